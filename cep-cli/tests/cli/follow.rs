//! `--follow`. Each step waits for its match, so nothing here depends on how fast the machine is.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::folder::{Folder, fields_of};

struct Following(Child, Receiver<String>);

impl Following {
    fn start(folder: &Folder, arguments: &str) -> Following {
        Following::of(folder, &format!("--follow --lateness 0s {arguments}"))
    }

    fn of(folder: &Folder, arguments: &str) -> Following {
        let mut command = folder.command(&format!("run rules.cep {arguments}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (out, (lines, received)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || out.lines().try_for_each(|line| lines.send(line.unwrap())));
        Following(child, received)
    }

    fn next(&self) -> Value {
        fields_of(&self.1.recv_timeout(Duration::from_secs(60)).expect("a match"))
    }

    /// Presses Ctrl-C, and returns standard error.
    fn interrupt(mut self) -> String {
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.0.id())]).status().unwrap();
        let mut err = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut err).unwrap();
        err
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_file_is_followed_as_it_grows_is_renamed_and_is_cut_back() {
    let folder = Folder::with_rules("event E { ts: time, n: int } rule Echo { match E as e emit { e.n } }");
    let following = Following::start(folder.file("a.csv", "ts,n\n1000,1\n2000,"), "a.csv");
    let mut file = File::options().append(true).open(folder.path("a.csv")).unwrap();
    assert_eq!(following.next(), json!([1]));
    writeln!(file, "22").unwrap();
    assert_eq!(following.next(), json!([22]));

    fs::rename(folder.path("a.csv"), folder.path("a.csv.1")).unwrap();
    write!(file, "3000,3").unwrap();
    folder.file("a.csv", "n;ts\n4;4000\nx;5000\n");
    assert_eq!([following.next(), following.next(), following.next()], [json!([3]), json!([4]), json!([null])]);

    folder.file("a.csv", "6;6000.000000000000000\n7;70");
    assert_eq!(following.next(), json!([6]));
    // Lets the reader come to wait for the rest of the last line.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(
        following.interrupt().lines().take(3).collect::<Vec<_>>(),
        [
            "a.csv:3: bad value: `n`: \"x\" is not a number",
            "a.csv:2: not read, nor anything after it: the record lacks its line break or a closing quote",
            "6 records read, 0 ignored, 0 rejected, 0 late, 1 bad value; 6 matches, 0 still open"
        ]
    );
}

#[test]
fn an_absence_is_reported_while_every_input_is_idle() {
    let folder = Folder::with_rules(
        "event Order { ts: time, id: int } event Payment { ts: time, id: int }
         rule Unpaid { match Order -> not Payment by id within 500ms }",
    );
    let mut following = Following::start(folder.file("payments.csv", ""), "Order=- Payment=payments.csv");
    writeln!(following.0.stdin.as_mut().unwrap(), r#"{{"ts":1000,"id":7}}"#).unwrap();
    assert_eq!(following.next(), json!([7]));
}

#[test]
fn a_record_of_several_lines_comes_out_when_its_writer_pauses_and_an_empty_file_s_format_is_found_later() {
    let folder = Folder::with_rules(
        "event E { timestamp: time, message: string } rule Echo { match E as e emit { e.message } }",
    );
    let following = Following::start(folder.file("a.log", ""), "a.log --multiline");
    folder.file("a.log", "Jan 31 12:00:00 gate app: failed\n\tat one\n");
    assert_eq!(following.next(), json!(["failed\n\tat one"]));
}

#[test]
fn a_banner_does_not_settle_a_pipe_s_format() {
    let folder = Folder::with_rules("event E { ts: time, n: int } rule Echo { match E as e emit { e.n } }");
    let mut following = Following::start(&folder, "-");
    for n in 0..30 {
        let line = if n == 0 { "ts=1000 n=0".into() } else { json!({"ts": 1000 * (n + 1), "n": n}).to_string() };
        writeln!(following.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        assert_eq!(following.next(), json!([n]));
    }
}

#[test]
fn a_late_event_in_a_pipe_or_a_followed_file_is_repaired() {
    let rules = "event Order { ts: time, id: int }  event Payment { ts: time, id: int }
        rule Unpaid { match Order -> not Payment  by id  within 10s  emit { id } }";
    let event = |kind: &str, id: i64, ts: i64| format!("{}\n", json!({ "type": kind, "id": id, "ts": ts }));
    for input in ["-", "--follow a.jsonl"] {
        let folder = Folder::with_rules(rules);
        let mut following = Following::of(folder.file("a.jsonl", ""), &format!("--format jsonl {input}"));
        let mut writer: Box<dyn Write> = match input {
            "-" => Box::new(following.0.stdin.take().unwrap()),
            _ => Box::new(File::options().append(true).open(folder.path("a.jsonl")).unwrap()),
        };
        let next =
            || serde_json::from_str::<Value>(&following.1.recv_timeout(Duration::from_secs(60)).unwrap()).unwrap();
        writer.write_all((event("Order", 1, 1000) + &event("Payment", 9, 1500)).as_bytes()).unwrap();
        let alert = next();
        writer.write_all((event("Payment", 1, 1001) + &event("Order", 2, 1002)).as_bytes()).unwrap();
        let told = [next(), next()].map(|it| json!([it["rule"], it["fields"], it["late"]]));
        let withdrawn = json!(["cep.withdrawn", { "rule": "Unpaid", "id": alert["id"], "revision": 0 }, null]);
        assert_eq!(told, [withdrawn, json!(["Unpaid", { "id": 2 }, true])]);
        assert!(following.interrupt().contains("2 late, 2 of those repaired"));
    }
}
