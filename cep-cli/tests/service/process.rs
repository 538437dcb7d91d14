//! Services and other programs that run for as long as a test does.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::folder::{Folder, fields_of};

pub const ALONE: &str = "rules = [\"rules.cep\"]\nhttp = \"127.0.0.1:0\"\n";
pub const TO_FILE: &str = "[sinks.out]\nfile = \"out.jsonl\"\n";

pub fn is_long() -> bool {
    std::env::var_os("CEP_LONG").is_some()
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// The wall clock, in milliseconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(90) {
        if let Some(found) = found() {
            return found;
        }
        pause(10);
    }
    panic!("waited in vain until {what}");
}

/// One below those that the system and `cep up` hand out, so that it stays free while its server is down.
pub fn free_address() -> String {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || {
        format!("127.0.0.1:{}", 10_000 + (std::process::id() % 10) as u16 * 1000 + TAKEN.fetch_add(1, Relaxed) % 1000)
    };
    // A listener that tried it would live on for a moment in any child that another test starts just then.
    until("a port is free", || Some(next()).filter(|address| TcpStream::connect(address).is_err()))
}

/// Is killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    /// Its standard error is added to a file of the folder.
    pub fn start(folder: &Folder, log: &str, command: &mut Command) -> Process {
        let log = File::options().create(true).append(true).open(folder.path(log)).unwrap();
        Process(command.current_dir(folder.path("")).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn listening(folder: &Folder, log: &str, command: &mut Command, address: &str) -> Process {
        let mut process = Process::start(folder, log, command);
        until("it listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", folder.text(log));
            TcpStream::connect(address).ok()
        });
        process
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Ends it with SIGTERM, which it must take well.
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // When a test fails, `cep up` must get to stop its children.
        if std::thread::panicking() && matches!(self.0.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            (0..200).take_while(|_| matches!(self.0.try_wait(), Ok(None))).for_each(|_| pause(50));
        }
        _ = (self.0.kill(), self.0.wait());
    }
}

/// An HTTP server at `HOST:PORT`.
#[derive(Clone)]
pub struct Server(pub String);

impl Server {
    /// The status and the text of its answer, if there is one.
    pub fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<(u16, String)> {
        let config = ureq::config::Config::builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(30)));
        let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.0));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut answer = config.build().new_agent().run(request.body(body).unwrap()).ok()?;
        Some((answer.status().as_u16(), answer.body_mut().read_to_string().ok()?))
    }

    pub fn text(&self, path: &str) -> (u16, String) {
        self.ask("GET", path, &[], b"").unwrap()
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path).1).unwrap()
    }

    pub fn post(&self, path: &str, body: &str) -> (u16, Value) {
        let (code, text) = self.ask("POST", path, &[], body.as_bytes()).unwrap();
        (code, serde_json::from_str(&text).unwrap())
    }

    /// Gives the receipt.
    #[track_caller]
    pub fn send(&self, source: &str, records: impl ToString) -> Value {
        let (code, receipt) = self.post(&format!("/v1/sources/{source}"), &records.to_string());
        assert_eq!(code, 200, "{receipt}");
        receipt
    }

    /// As a sender should: again and again under one key, until the batch is stored.
    pub fn insist(&self, source: &str, key: usize, batch: &str) {
        let (path, key) = (format!("/v1/sources/{source}"), key.to_string());
        until("a batch is stored", || {
            self.ask("POST", &path, &[("Idempotency-Key", &key)], batch.as_bytes()).filter(|(code, _)| *code == 200)
        });
    }
}

pub struct Service {
    pub process: Process,
    server: Server,
}

impl std::ops::Deref for Service {
    type Target = Server;
    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Folder {
    /// Empty if there is no such file.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub fn append(&self, name: &str, text: &str) {
        std::io::Write::write_all(
            &mut File::options().create(true).append(true).open(self.path(name)).unwrap(),
            text.as_bytes(),
        )
        .unwrap();
    }

    /// Starts `c.toml`, whose port is 0.
    pub fn serve(&self) -> Service {
        _ = fs::remove_file(self.path("state/http.address"));
        let mut process = Process::start(self, "log", &mut self.command("serve c.toml"));
        let address = until("it serves", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", self.text("log"));
            fs::read_to_string(self.path("state/http.address")).ok()
        });
        Service { process, server: Server(address.trim().into()) }
    }

    /// A node that `cep up` has started.
    pub fn node(&self, name: &str) -> Server {
        Server(
            until("it serves", || fs::read_to_string(self.path(&format!("state/{name}/http.address"))).ok())
                .trim()
                .into(),
        )
    }

    /// A sink's file, once it has so many lines.
    #[track_caller]
    pub fn lines(&self, name: &str, count: usize) -> String {
        until(&format!("{name} has {count} lines"), || {
            Some(self.text(name)).filter(|text| text.matches('\n').count() >= count)
        })
    }

    /// Likewise, the values of each match's fields.
    #[track_caller]
    pub fn rows(&self, name: &str, count: usize) -> Value {
        self.lines(name, count).lines().map(fields_of).collect()
    }

    /// Waits until a sink's file is as long as `expected`, which it must then be.
    #[track_caller]
    pub fn holds(&self, name: &str, expected: &str) {
        let began = Instant::now();
        while self.text(name).len() < expected.len()
            && expected.starts_with(&self.text(name))
            && began.elapsed().as_secs() < 90
        {
            pause(50);
        }
        let found = self.text(name);
        let first = found.lines().zip(expected.lines()).enumerate().find(|(_, (found, expected))| found != expected);
        assert!(
            found == expected,
            "{} lines for {}; the first that differs is {first:?}",
            found.lines().count(),
            expected.lines().count()
        );
    }
}

/// The one of these that has a name.
#[track_caller]
pub fn named<'v>(list: &'v Value, name: &str) -> &'v Value {
    list.as_array().unwrap().iter().find(|thing| thing["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}
