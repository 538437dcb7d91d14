//! Bad input is named, kept and survived.

use std::fs;
use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::formats::{gzip, parquet};

const COUNTING: &str = "event E { ts: time, n: int } rule Echo { match E as e emit { e.n } }";

#[test]
fn each_fault_is_named_and_kept_and_the_run_goes_on() {
    let lines = [
        r#"{"ts":100,"n":1}"#,
        r#"{"ts":101,"n":"#,
        "",
        r#"{"ts":"soon","n":2}"#,
        r#"{"n":3}"#,
        r#"{"ts":102,"n":"\u001b[2J"}"#,
        r#"{"ts":103,"n":1e999}"#,
        "7",
        r#"{"ts":90,"n":4}"#,
        r#"{"type":"Other"}"#,
        r#"{"ts":104,"n":5}"#,
    ];
    let folder = Folder::with_rules(COUNTING);
    let ran = folder.file("a.jsonl", lines.join("\n")).run("a.jsonl --rejects bad.jsonl --lateness 5s");
    assert_eq!((ran.code, ran.rows()), (1, json!([[1], [null], [null], [5]])));
    assert_eq!(
        ran.err,
        r#"a.jsonl:2: rejected: it is not valid JSON: EOF while parsing a value at column 14
a.jsonl:4: rejected: `ts`: "soon" is not a time: if it is one, declare its layout, as in time("%d.%m.%y %H:%M")
a.jsonl:5: rejected: it has no time: `ts` is missing or empty
a.jsonl:6: bad value: `n`: "\u{1b}[2J" is not a number
a.jsonl:7: bad value: `n`: 1e999 cannot be read
a.jsonl:8: rejected: it is not a JSON object
a.jsonl:9: late: it is 13s older than the latest time so far
10 records read, 1 ignored, 4 rejected, 1 late, 2 bad values; 4 matches, 0 still open
hint: --lateness 13s would have admitted the late records, and --sort takes any order
"#
    );
    let kept = fs::read_to_string(folder.path("bad.jsonl")).unwrap();
    let kept: Vec<Value> = kept.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        kept.iter().map(|entry| &entry["record"]).collect::<Vec<_>>(),
        [1, 3, 4, 5, 6, 7, 8].map(|at| lines[at])
    );
    let reason = "it is not a JSON object";
    assert_eq!(kept[5], json!({ "file": "a.jsonl", "line": 8, "kind": "rejected", "reason": reason, "record": "7" }));
}

#[test]
fn a_flood_of_faults_is_counted_and_all_of_it_kept() {
    let folder = Folder::with_rules(COUNTING);
    let ran = folder.file("a.jsonl", "junk\n".repeat(500)).run("a.jsonl --rejects bad.jsonl");
    assert_eq!(ran.told("a.jsonl").len(), 21);
    assert_eq!(ran.told("500"), ["500 records read, 0 ignored, 500 rejected, 0 late; 0 matches, 0 still open"]);
    assert_eq!(fs::read_to_string(folder.path("bad.jsonl")).unwrap().lines().count(), 500);
}

#[test]
fn records_past_the_limits_are_refused_and_those_at_them_read() {
    let folder = Folder::with_rules(COUNTING);
    let long = |n: usize, bytes: usize| format!(r#"{{"ts":1,"n":{n},"x":"{}"}}"#, "x".repeat(bytes - 21));
    let deep = |n: usize, depth: usize| {
        format!(r#"{{"ts":1,"n":{n},"x":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    let records = [
        long(1, 1 << 20),
        long(2, (1 << 20) + 1),
        long(3, 3 << 20),
        deep(4, 100),
        deep(5, 101),
        deep(6, 100_000),
        long(7, 21),
    ];
    for (name, text) in [("a.jsonl", records.join("\r\n")), ("a.json", format!("[{}]", records.join(",\n")))] {
        let ran = folder.file(name, text).run(name);
        assert_eq!(ran.rows(), json!([[1], [4], [7]]), "{name}");
        let (long, deep) = ("longer than 1 MiB", "nested more than 100 deep");
        assert_eq!(
            ran.told(name),
            [(2, long), (3, long), (5, deep), (6, deep)]
                .map(|(line, why)| format!("{name}:{line}: rejected: it is {why}"))
        );
    }
    let ran = folder.file("a.csv", format!("ts,n,x\n1,1,\"{}\"\n1,2,\n", "x".repeat(2 << 20))).run("a.csv");
    assert_eq!((ran.rows(), ran.told("a.csv")), (json!([[2]]), vec!["a.csv:2: rejected: it is longer than 1 MiB"]));
}

#[test]
fn an_input_that_breaks_off_keeps_what_came_before() {
    let folder = Folder::with_rules(COUNTING);
    let packed = gzip(b"{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2}\n");
    let ran = folder.file("a.jsonl.gz", &packed[..packed.len() - 4]).run("a.jsonl.gz");
    assert_eq!((ran.code, ran.rows()), (1, json!([[1], [2]])));
    assert_eq!(
        ran.told("a."),
        ["a.jsonl.gz:3: rejected: the input cannot be read from here on: unexpected end of file"]
    );
    let ran = folder.file("a.json", "[{\"ts\":1,\"n\":1},\n").run("a.json");
    assert_eq!(
        (ran.rows(), ran.told("a.")),
        (json!([[1]]), vec!["a.json:2: rejected: the input ends inside its array"])
    );
}

#[test]
fn a_record_that_is_cut_short_swallows_no_other() {
    let folder = Folder::with_rules(COUNTING);
    for (text, rejected_lines) in [
        ("[INFO] starting, at last\n{\"ts\":1,\"x\":\"cut\n{\"ts\":2,\"n\":2}\n", [1, 2]),
        ("{\n\"ts\":1\n{\"ts\":1,\"x\":\"cut\n{\"ts\":2,\"n\":2}\n", [1, 3]),
        ("[{\"ts\":1 {\"ts\":2,\"n\":2},\n7]", [1, 2]),
    ] {
        let ran = folder.file("a.json", text).run("a.json");
        let places: Vec<_> = ran.told("a.json").iter().map(|told| told.split(": ").next().unwrap()).collect();
        assert_eq!(ran.rows(), json!([[2]]), "{text}");
        assert_eq!(places, rejected_lines.map(|line| format!("a.json:{line}")), "{text}");
    }
}

#[test]
fn what_a_damaged_input_might_have_held_is_not_reported_absent() {
    let folder = Folder::with_rules(
        "event Order { ts: time, id: int } event Payment { ts: time, id: int }
         rule Unpaid { match Order -> not Payment by id within 30s }",
    );
    let packed = gzip(b"ts,id\n40,9\n");
    folder.file("orders.csv", "ts,id\n0,1\n50,2\n99,3").file("paid.csv.gz", &packed[..packed.len() - 4]);
    let ran = folder.run("Order=orders.csv Payment=paid.csv.gz --drain");
    assert_eq!(ran.rows(), json!([[1]]));
    assert_eq!(ran.told("5 "), ["5 records read, 0 ignored, 1 rejected, 0 late; 1 match, 2 still open"]);
}

#[test]
fn bytes_that_are_not_text_neither_hide_an_event_nor_join_two_keys() {
    let folder =
        Folder::with_rules("event E { ts: time, name: string } rule R { match E{2} by name within 1m emit { name } }");
    let ran = folder.file("a.csv", b"ts,name\n1,caf\xe9\n2,caf\xe8\n3,caf\xe9\n").run("a.csv");
    assert_eq!(ran.rows(), json!([["caf\u{fffd}E9"]]));
    assert_eq!(
        ran.told("a.csv:2"),
        ["a.csv:2: bad value: it has bytes that are not UTF-8, read as \u{fffd} and their digits: name its --encoding"]
    );
    assert_eq!(folder.run("a.csv --encoding latin-1").clean_rows(), json!([["café"]]));
    folder.file("c.csv", b"ts,name\n1,a\xfe\n2,a\xfd\n3,\x93\xfa\n4,\x93\xfa\n");
    let ran = folder.run("c.csv --encoding shift_jis");
    assert_eq!((ran.code, ran.rows()), (1, json!([["日"]])));
    folder.file("b.log", b"\xef\xbb\xbfts=1 name=\xc3\xa9\nts=2 name=\xc3\xa9\n");
    assert_eq!(folder.run("b.log --encoding latin1").clean_rows(), json!([["é"]]));
}

#[test]
fn a_rule_that_could_not_match_gets_a_warning() {
    let folder = Folder::with_rules(
        "event Login { ts: time, user: string } event Logout { ts: time, user: string }
         rule Short { match Login -> Logout by user within 1m }",
    );
    let ran = folder
        .file("a.jsonl", "{\"type\":\"Login\",\"ts\":1,\"name\":\"ann\"}\n{\"type\":\"logout\",\"ts\":2}")
        .run("a.jsonl");
    assert_eq!(
        (ran.code, ran.err.as_str()),
        (
            0,
            "warning: no `Logout` occurred, which `Short` can match; the ignored records' `type` is \"logout\". To give a \
             whole input that type, write Logout=a.jsonl\n\
             warning: `user` was null in every `Login`, and `Short` read it; does the input have good values under `user`?\n\
             2 records read, 1 ignored, 0 rejected, 0 late, 1 null key; 0 matches, 0 still open\n"
        )
    );
}

#[test]
fn at_the_limit_on_state_the_hungriest_rule_loses_its_oldest_attempts() {
    let folder = Folder::with_rules(
        "event E { ts: time, n: int }
         rule Modest { match E(n == 0) -> E(n == -1) within 1d emit { n: -1 } }
         rule Hungry { match E(n > 0) -> E(n < -1) on (0 - n) by n within 1d emit { n } }",
    );
    let opening: String = (0..5000).map(|n| format!("{n},{n}\n")).collect();
    folder.file("a.csv", format!("ts,n\n{opening}5000,-1\n5000,-2\n5000,-4999\n"));
    assert_eq!(folder.run("a.csv").clean_rows(), json!([[-1], [2], [4999]]));
    let ran = folder.run("a.csv --max-state 100KB");
    assert_eq!((ran.code, ran.rows()), (1, json!([[-1], [4999]])));
    let warning = ran.told("warning: at --max-state").concat();
    assert!(
        warning.ends_with(
            "attempts, window events or doubtful matches of `Hungry` were dropped; raise it, or shorten the window"
        ),
        "{}",
        ran.err
    );
}

#[test]
fn mangled_files_of_every_format_never_crash() {
    let folder = Folder::echoing("timestamp: time, message: string, status: int, tags: [ip]");
    let columns = parquet(vec![
        ("timestamp", Arc::new(Int64Array::from_iter_values(0..50))),
        ("message", Arc::new(StringArray::from_iter_values((0..50).map(|at| "ab".repeat(at % 5))))),
    ]);
    let samples: [(&str, &[u8]); _] = [
        ("jsonl", "{\"timestamp\":1.5,\"message\":\"é\\u00e9\",\"tags\":[\"::1\"]}\n".as_bytes()),
        ("jsonl", b"[{\"timestamp\":\"2025-01-31 12:00\"},[1],2]"),
        ("csv", "timestamp;message;status\r\n31.01.2025 1:05 PM;\"é\"\"\n\";1.234,0\n".as_bytes()),
        ("syslog", "<13>Jan  1 00:00:02 h a[1]: é\n<165>1 2025-12-31T23:00:04Z h a - - [a x=\"]\"] é\n".as_bytes()),
        ("clf", "::1 - é [31/Jan/2025:12:00:01 +0000] \"GET /é HTTP/1.1\" 408 - \"-\" \"\\\"\"\n".as_bytes()),
        ("logfmt", "timestamp=1 message=\"é \\\"\" status\n".as_bytes()),
        ("syslog", b"<189>29: h: *Apr 29 13:58:40.4 UTC: %SYS-5-X: \x1b[1mm\nJan 1 00:00:02 h a: message repeated 2 times: [ a=1 b=2]\n"),
        ("zeek", b"#separator \\x09\n#fields\ttimestamp\ttags\n#types\ttime\tset[addr]\n1.5\t::1,\\x2d\n"),
        ("w3c", "#Date: 2025-01-31\n#Fields: timestamp message\n1 \"é \"\"\" -\n".as_bytes()),
        ("auditd", "type=EXECVE msg=audit(1.5:2): a0=\"é\" a1[0]=C3A9 msg='status=(é)'\x1dS={ a=1 }\n".as_bytes()),
        ("cef", "CEF:0|é|\\||1|2|n|3|rt=1 message=é\\= b\nLEEF:2.0|é|p|1|2|x5e|devTime=1^message=é\n".as_bytes()),
        ("cri", "2025-01-31T12:00:00Z stdout P é\n2025-01-31T12:00:00Z stdout F é\n".as_bytes()),
        ("jsonl", b"{\"Records\":[{\"timestamp\":1,\n\"message\":{\"a\":[1]}}],\"x\":2}\n"),
        ("parquet", &columns),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (format, sample) in samples {
        for round in 0..90 {
            let mut bytes = if format == "parquet" { sample.to_vec() } else { sample.repeat(40) };
            for _ in 0..if format == "parquet" { 2 } else { 80 } {
                let at = random.usize(..bytes.len());
                bytes[at] = if random.bool() { random.u8(..) } else { sample[random.usize(..sample.len())] };
            }
            let ran = folder.file("mangled", &bytes).run(&match round % 3 {
                0 => "mangled --multiline".into(),
                _ => format!("mangled --format {format}"),
            });
            assert!(ran.code <= 2 && !ran.err.contains("panicked"), "{format}: {}", ran.err);
        }
    }
}

#[test]
fn a_float_that_may_have_lost_digits_is_no_int() {
    let folder = Folder::echoing("ts: time, n: int");
    folder.file("a.jsonl", "{\"ts\":1,\"n\":9007199254740991.0}\n{\"ts\":2,\"n\":9007199254740993.0}");
    let ran = folder.run("a.jsonl");
    assert_eq!(
        (ran.code, ran.rows()),
        (1, json!([["1970-01-01T00:00:01Z", 9007199254740991_i64], ["1970-01-01T00:00:02Z", null]]))
    );
    assert!(ran.err.contains("may have been rounded"), "{}", ran.err);
}
