//! The service, used and restarted as an operator would.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const USERS: usize = 16;

struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(folder: &Path) -> Service {
        let mut command = Command::new(env!("CARGO_BIN_EXE_monitor"));
        command.args(["rules.cep", "state", "0"]).current_dir(folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut process, mut said) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
        Service { address: said.strip_prefix("listening on ").expect(&said).trim().into(), process }
    }

    /// The lines of the response, after the one with this status.
    fn ask(&self, request: &str, body: &str, status: &str) -> impl Iterator<Item = String> + use<> {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(socket, "{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap().split(' ').nth(1), Some(status));
        // Keep-alives would hold off the timeout for ever.
        lines.take(200)
    }

    fn fail_logins(&self, users: impl Iterator<Item = usize>) {
        thread::scope(|tasks| {
            for user in users {
                tasks.spawn(move || _ = self.ask(&format!("POST /login/u{user:02}"), "wrong", "401"));
            }
        });
    }

    /// The matches that it printed.
    fn stop(mut self) -> Vec<String> {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        let printed = BufReader::new(self.process.stdout.take().unwrap()).lines().map(Result::unwrap).collect();
        assert!(self.process.wait().unwrap().success());
        printed
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn summary(json: &str) -> String {
    let found: Value = serde_json::from_str(json).unwrap();
    format!("{} {}", found["rule"].as_str().unwrap(), found["fields"])
}

#[test]
fn patterns_go_on_after_a_restart_with_edited_rules_and_absences_need_no_request() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.cep"), include_str!("../rules.cep").replace("15m", "200ms")).unwrap();

    let service = Service::start(folder.path());
    service.fail_logins((0..USERS).chain(0..USERS));
    assert_eq!(service.stop(), [""; 0]);

    let edited = fs::read_to_string(folder.path().join("rules.cep")).unwrap().replace("10m", "20m");
    fs::write(folder.path().join("rules.cep"), edited).unwrap();
    let service = Service::start(folder.path());
    let mut alerts =
        service.ask("GET /alerts", "", "200").filter_map(|line| line.strip_prefix("data: ").map(String::from));
    // A good login breaks the run of failures.
    _ = service.ask("POST /login/u00", "open sesame", "200");
    service.fail_logins(0..USERS);
    _ = service.ask("POST /orders/7", "", "201");
    let heard: Vec<_> = alerts.by_ref().take(USERS).collect();

    let mut summaries: Vec<_> = heard.iter().map(|json| summary(json)).collect();
    summaries.sort();
    let guessers = (1..USERS).map(|user| format!(r#"Guessing {{"user":"u{user:02}"}}"#));
    assert_eq!(summaries, guessers.chain([r#"Unpaid {"order":"7"}"#.into()]).collect::<Vec<_>>());
    // An open stream does not hold up the stop.
    assert_eq!(service.stop(), heard);
    assert_eq!(alerts.next(), None);
}
