//! Finding an input's format, and the files in a folder.

use serde_json::json;

use crate::folder::Folder;
use crate::formats::gzip;

const SYSLOG: &str = "Jan 31 12:00:00 gate sshd[7]: hello\n";

#[test]
fn the_text_tells_the_format_and_the_summary_names_it() {
    let folder = Folder::echoing("timestamp: time, n: int");
    for (format, text) in [
        ("jsonl", "starting up\n{\"timestamp\": 1738324800, \"n\": 1}\n"),
        ("jsonl", "{\n  \"Records\": [{\"timestamp\": 1738324800, \"n\": 1}]\n}"),
        ("csv", "Report\ntimestamp;n\n1738324800;1\n"),
        ("logfmt", "timestamp=1738324800 n=1\n"),
        ("syslog", "\0\0\0\0\0\0<13>1 2025-01-31T12:00:00Z h a - - [x@1 n=\"1\"] hello\n"),
        ("zeek", "#separator \\x09\n#fields\ttimestamp\tn\n1738324800\t1\n"),
        ("w3c", "#Version: 1.0\n#Fields: timestamp n\n1738324800 1\n"),
        ("auditd", "type=LOGIN msg=audit(1738324800.000:7): n=1\n"),
        ("cef", "Jan 31 12:00:09 h CEF:0|v|p|1|2|name|3|rt=1738324800000 n=1\n"),
        ("leef", "LEEF:1.0|v|p|1|2|devTime=1738324800\tn=1\n"),
    ] {
        for (name, bytes) in [("a.log", text.into()), ("messages-20250131.gz", gzip(text.as_bytes()))] {
            let ran = folder.file(name, bytes).run(name);
            assert_eq!(ran.rows(), json!([["2025-01-31T12:00:00Z", 1]]), "{text}: {}", ran.err);
            assert_eq!(ran.told(&format!("{name} was")), [format!("{name} was read as {format}")]);
        }
        assert_eq!(folder.run("- <a.log").rows(), json!([["2025-01-31T12:00:00Z", 1]]), "{text}");
    }
}

#[test]
fn rules_for_plain_lines_get_whole_lines() {
    for declarations in [
        "event L { message: string }",
        r"event L when message ~ /^(?<ts>\w+ \d+ [\d:]+) gate/ { ts: time, message: string }",
        "event L when message ~ /gate/ { message: string }  event Other { timestamp: time, host: string }",
    ] {
        let folder = Folder::with_rules(&format!("{declarations}  rule R {{ match L as l  emit {{ l.message }} }}"));
        let lines = [SYSLOG.trim(), "Jan 31 12:00:01 gate sshd[7]: message repeated 2 times: [ hello]"];
        let ran = folder.file("auth.log", lines.join("\n")).run("auth.log");
        assert_eq!(ran.clean_rows(), json!(lines.map(|line| [line])), "{declarations}");
    }
}

#[test]
fn types_for_plain_lines_and_for_a_format_read_one_file_side_by_side() {
    let folder = Folder::with_rules(
        r"event Hello when message ~ /^hello/ { timestamp: time, host: string }
          event Slow when message ~ /^(?<ts>\w+ \d+ [\d:]+) .* took (?<took>\d+)/ { ts: time }
          rule R { match Hello as h -> Slow as s  within 1m  emit { h.host, s.took } }",
    );
    folder.file("auth.log", format!("{SYSLOG}  a stray line\nJan 31 12:00:09 web app[1]: it took 80\n"));
    assert_eq!(folder.run("auth.log").clean_rows(), json!([["gate", "80"]]));
}

#[test]
fn syslog_is_found_whatever_its_messages_hold() {
    let folder = Folder::echoing("timestamp: time, host: string");
    let (request, cef) =
        (r#"nginx: 10.0.0.1 - - [31/Jan/2025:12:00:00 +0000] "GET / HTTP/1.1" 200 1"#, "CEF:0|v|p|1|2|n|3|a=1");
    for messages in [[request; 4], [cef, cef, cef, "sshd: hello"]] {
        folder.file("a.log", messages.map(|message| format!("Jan 31 12:00:00 gate {message}\n")).concat());
        assert_eq!(folder.run("a.log --year 2025").clean_rows(), json!(vec![["2025-01-31T12:00:00Z", "gate"]; 4]));
    }
    folder.file("a.log", "date=2025-01-31 time=12:00:00 devname=fw type=traffic host=gate");
    assert_eq!(folder.run("a.log").clean_rows(), json!([["2025-01-31T12:00:00Z", "gate"]]));
}

#[test]
fn a_parquet_file_hides_no_log_beside_it() {
    let folder = Folder::echoing("ts: time, n: int");
    let column = |value| std::sync::Arc::new(arrow_array::Int64Array::from(vec![value])) as _;
    folder
        .file("f/a.parquet", crate::formats::parquet(vec![("ts", column(1)), ("n", column(1))]))
        .file("f/b.log", "ts=0 n=2");
    assert_eq!(folder.run("f").clean_rows(), json!([["1970-01-01T00:00:00Z", 2], ["1970-01-01T00:00:01Z", 1]]));
}

#[test]
fn a_folder_s_files_are_read_each_in_its_format_and_one_that_is_no_log_stops_nothing() {
    let folder = Folder::with_rules(
        "event E { timestamp: time, host: string }
         rule Last { match E as e -> not E  by host  within 1m  emit { host, e.source } }",
    );
    folder
        .file("logs/auth.log", SYSLOG)
        .file("logs/old/b.json.gz", gzip(br#"{"timestamp": "2025-01-31 13:00", "host": "b"}"#));
    folder
        .file("logs/wtmp", b"\x07\0\0\x01\0\0\x02\0\0\x03\0")
        .file("logs/.auth.log.swp", "junk")
        .file("logs/rules.cep", "junk");
    std::os::unix::fs::symlink("auth.log", folder.path("logs/current")).unwrap();
    let ran = folder.run("logs --year 2025");
    assert_eq!((ran.code, ran.rows()), (1, json!([["gate", "logs/auth.log"]])));
    assert_eq!(
        ran.told("logs/"),
        [
            "logs/wtmp:1: rejected: it is neither text nor Parquet; UTF-16 needs a byte order mark",
            "logs/auth.log was read as syslog"
        ]
    );
    // This one may hold the event that is missed.
    let ran = folder.file("logs/auth.log.2.xz", b"\xfd7zXZ\0").run("logs --year 2025");
    assert_eq!(ran.rows(), json!([]));
    assert_eq!(
        ran.told("logs/auth.log.2"),
        ["logs/auth.log.2.xz:1: rejected: it is packed with xz: unpack it, or pack it with gzip"]
    );
}
