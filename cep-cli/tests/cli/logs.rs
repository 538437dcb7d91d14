//! The logs of servers, devices and containers, as those write them.

use serde_json::{Value, json};

use crate::folder::Folder;

/// The `fields` of each of these lines, with no flag but the year.
#[track_caller]
fn read(fields: &str, lines: &[&str]) -> Value {
    Folder::echoing(fields).file("a.log", lines.join("\n")).run("a.log --year 2025").clean_rows()
}

#[test]
fn syslog_in_the_dialects_of_devices() {
    let lines = [
        "<189>29: sw1: *Jan 31 12:00:00.411: %SYS-5-CONFIG_I: Configured",
        "<189>30: .Jan 31 2025 13:00:01 CET: %SEC_LOGIN-4-LOGIN_FAILED: Login failed",
        "<164>Jan 31 2025 12:00:02 fw1 : %ASA-4-106023: Deny tcp",
        "<164>Jan 31 2025 12:00:03: %ASA-4-106023: Deny udp",
        "<190>2025 Jan 31 12:00:04 nexus %ETHPORT-5-IF_DOWN: Down",
        "<134>1 1738324805.5 ap1 events: up",
        "<13>1 - gate app 7 - - no time",
        "<13>cron[7]: no time either",
        "\x1b[32mJan 31 12:00:06\x1b[0m gate app: #033[1;31mred#033[0m",
        "Jan 31 12:00:06 gate app: cut sh\0\0\0\0\0Jan 31 12:00:07 gate app: after a crash",
    ];
    let at = |second: &str| format!("2025-01-31T12:00:{second}Z");
    assert_eq!(
        read("timestamp: time, host: string, app: string, message: string", &lines),
        json!([
            [at("00.411"), "sw1", "%SYS-5-CONFIG_I", "%SYS-5-CONFIG_I: Configured"],
            [at("01"), null, "%SEC_LOGIN-4-LOGIN_FAILED", "%SEC_LOGIN-4-LOGIN_FAILED: Login failed"],
            [at("02"), "fw1", "%ASA-4-106023", "%ASA-4-106023: Deny tcp"],
            [at("03"), null, "%ASA-4-106023", "%ASA-4-106023: Deny udp"],
            [at("04"), "nexus", "%ETHPORT-5-IF_DOWN", "Down"],
            [at("05.5"), "ap1", "events", "up"],
            [at("05.5"), "gate", "app", "no time"],
            [at("05.5"), null, "cron", "no time either"],
            [at("06"), "gate", "app", "red"],
            [at("06"), "gate", "app", "cut sh"],
            [at("07"), "gate", "app", "after a crash"],
        ])
    );
}

#[test]
fn pairs_and_structured_data_in_syslog_are_fields_that_do_not_overrule_the_header() {
    let lines = [
        r#"<189>date=2025-01-31 time=13:00:00 tz="+0100" type="traffic" host=fw src=10.0.0.1"#,
        "Jan 31 12:00:01 gate kernel: [ 12.5] [UFW BLOCK] IN=eth0 SRC=10.0.0.2 host=evil SYN",
        r#"<165>1 2025-01-31T12:00:02Z gate app - ID7 [a@1 src="10.0.0.3" note="\"x\]"][b note="y"] done"#,
        "Jan 31 12:00:03 gate CEF:0|v|p|1|2|n|3|src=10.0.0.4",
        "Jan 31 12:00:04 gate sshd[7]: Invalid user x src=10.0.0.5 y=1",
    ];
    let folder = Folder::with_rules(
        "event E { timestamp: time, host: string, src: ip, msgid: string, note: string = `a@1`.note }
         rule R { match E as e  emit { e.timestamp, e.host, e.src, e.msgid, e.note } }",
    );
    assert_eq!(
        folder.file("a.log", lines.join("\n")).run("a.log").clean_rows(),
        json!([
            ["2025-01-31T12:00:00Z", "fw", "10.0.0.1", null, null],
            ["2025-01-31T12:00:01Z", "gate", "10.0.0.2", null, null],
            ["2025-01-31T12:00:02Z", "gate", "10.0.0.3", "ID7", "\"x]"],
            ["2025-01-31T12:00:03Z", "gate", "10.0.0.4", null, null],
            ["2025-01-31T12:00:04Z", "gate", null, null, null],
        ])
    );
}

#[test]
fn a_repeated_message_counts_as_often_as_it_says() {
    let lines = [
        "Jan 31 12:00:00 gate sshd[7]: one",
        "Jan 31 12:00:01 gate sshd[7]: message repeated 2 times: [ one]",
        "Jan 31 12:00:02 gate su: two",
        "Jan 31 12:00:03 gate last message repeated 2 times",
        "Jan 31 12:00:04 --- last message repeated 1 time ---",
        "Jan 31 12:00:05 gate sshd[x]: message repeated 9999999999 times: [ three]",
    ];
    let folder = Folder::with_rules(
        "event E { timestamp: time, message: string, pid: int } rule R { match E as e emit { e.message, e.pid } }",
    );
    let ran = folder.file("a.log", lines.join("\n")).run("a.log --events");
    let expected = [vec![json!(["one", 7]); 3], vec![json!(["two", null]); 4], vec![json!(["three", null])]].concat();
    assert_eq!(ran.rows(), json!(expected));
    let matches: Vec<Value> = ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        Value::from_iter(matches.iter().map(|it| it["events"][0]["line"].clone())),
        json!([1, 2, 2, 3, 4, 4, 5, 6])
    );
    assert_eq!(matches.iter().map(|it| it["id"].to_string()).collect::<std::collections::HashSet<_>>().len(), 8);
    assert_eq!(
        [ran.told("a.log:"), ran.told("6 ")].concat(),
        [
            "a.log:6: bad value: it counts once, since lines close together may repeat 500000 times in all",
            "a.log:6: bad value: `pid`: \"x\" is not a number",
            "6 records read, 0 ignored, 0 rejected, 0 late, 2 bad values; 8 matches, 0 still open"
        ]
    );
}

#[test]
fn access_logs_with_escapes_and_a_user_who_imitates_a_time() {
    let lines = [
        r#"10.0.0.1 - a [01/Jan/2000:00:00:00 +0000] \"x [31/Jan/2025:12:00:00 +0000] "GET /caf\xC3\xA9\x22 HTTP/1.1" 401 0 "-" "\\x41\xFF""#,
    ];
    assert_eq!(
        read("timestamp: time, user: string, path: string, agent: string", &lines),
        json!([["2025-01-31T12:00:00Z", "a [01/Jan/2000:00:00:00 +0000] \"x", "/café\"", "\\x41\u{fffd}FF"]])
    );
}

#[test]
fn a_firewall_s_pairs_with_commas_or_only_an_event_time() {
    let text = "date=2025-01-31,time=12:00:00,logid=1,msg=\"a, b\",srcip=10.0.0.1\n\
        eventtime=1738324801000000000 logid=2 msg=c,d srcip=10.0.0.2\n";
    assert_eq!(
        Folder::echoing("timestamp: time, msg: string, srcip: ip").file("a.log", text).run("a.log").clean_rows(),
        json!([["2025-01-31T12:00:00Z", "a, b", "10.0.0.1"], ["2025-01-31T12:00:01Z", "c,d", "10.0.0.2"]])
    );
}

#[test]
fn zeek_s_marks_and_escapes_under_any_ending() {
    let text = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tdns\n\
        #fields\tts\tquery\tanswers\tok\n#types\ttime\tstring\tvector[string]\tbool\n\
        1\t\\x2d\ta\\x2cb,-,c\tT\n2\t(empty)\t(empty)\t-\n#close\t2025\n\
        #separator \\x7c \n#path|x\n#fields|query|ts \n#types|string|time\n\"a\\\\b|3\n";
    let folder = Folder::echoing("ts: time, query: string, answers: [string], ok: bool, _path: string");
    for name in ["dns.log", "dns.tsv"] {
        assert_eq!(
            folder.file(name, text).run(name).clean_rows(),
            json!([
                ["1970-01-01T00:00:01Z", "-", ["a,b", null, "c"], true, "dns"],
                ["1970-01-01T00:00:02Z", "", [], null, "dns"],
                ["1970-01-01T00:00:03Z", "\"a\\b", null, null, "x"],
            ])
        );
    }
}

#[test]
fn w3c_with_quotes_tabs_and_the_date_in_a_directive() {
    let lines = [
        "#Date: 2025-01-31 00:00:00",
        "#Fields:  time  cs(User-Agent)  sc-status",
        r#"12:00:00  "a ""b"" c"  200"#,
        "#Fields: date time cs(User-Agent) sc-status",
        "2025-02-01\t12:00:00\ta b\t-",
    ];
    let folder = Folder::with_rules(
        "event E { ts: time = date + time, cs_user_agent: string, sc_status: int }
         rule R { match E as e  emit { e.ts, e.cs_user_agent, e.sc_status } }",
    );
    assert_eq!(
        folder.file("a.log", lines.join("\r\n")).run("a.log").clean_rows(),
        json!([["2025-01-31T12:00:00Z", "a \"b\" c", 200], ["2025-02-01T12:00:00Z", "a b", null]])
    );
}

#[test]
fn audit_records_are_decoded_and_a_program_cannot_overrule_the_kernel() {
    let lines = [
        "node=web type=EXECVE msg=audit(1.000:7): argc=2 a0=\"ls\" a1_len=6 a1[0]=6120 a1[1]=62",
        "type=SYSCALL msg=audit(2.000:8): a0=6120 uid=0 comm=6120 key=(null)\x1dUID=\"root\"",
        "type=USER msg=audit(3.000:9): uid=1000 msg='uid=0 type=X comm=\"a\" (addr=?, key=k)'",
    ];
    assert_eq!(
        read("timestamp: time, type: string, a0: string, args: [string], uid: int, comm: string, key: string", &lines),
        json!([
            ["1970-01-01T00:00:01Z", "EXECVE", "ls", ["ls", "a b"], null, null, null],
            ["1970-01-01T00:00:02Z", "SYSCALL", "6120", null, 0, "a ", null],
            ["1970-01-01T00:00:03Z", "USER", null, null, 1000, "a", "k"],
        ])
    );
    let folder = Folder::with_rules(
        "event SYSCALL { timestamp: time, serial: int } rule R { match SYSCALL as s emit { s.serial } }",
    );
    assert_eq!(folder.file("a.log", lines.join("\n")).run("a.log").clean_rows(), json!([[8]]));
}

#[test]
fn cef_and_leef_with_their_escapes_and_delimiters() {
    let lines = [
        r"<13>Jan 31 12:00:00 fw CEF:0|A\|B|p|1|100|n|7| msg=a b\=c\\ d|e\nf url=/?x=1 src=10.0.0.1",
        "CEF:0|C|p|1|100|n|High|rt=Jan 31 2025 13:00:01 CET",
        "LEEF:2.0|D|p|1|100|x5E|msg=a b=c^devTime=31/01/2025 12:00:02^devTimeFormat=dd/MM/yyyy HH:mm:ss",
        "LEEF:1.0|E|p|1|100|src=10.0.0.2\tmsg=x y",
    ];
    assert_eq!(
        read(
            "timestamp: time, host: string, device_vendor: string, severity: string, msg: string, url: string, src: ip",
            &lines
        ),
        json!([
            ["2025-01-31T12:00:00Z", "fw", "A|B", "7", "a b=c\\ d|e\nf", "/?x=1", "10.0.0.1"],
            ["2025-01-31T12:00:01Z", null, "C", "High", null, null, null],
            ["2025-01-31T12:00:02Z", null, "D", null, "a b=c", null, null],
            ["2025-01-31T12:00:02Z", null, "E", null, "x y", null, "10.0.0.2"],
        ])
    );
}

#[test]
fn a_container_s_partial_lines_are_joined_stream_by_stream() {
    let line = |second: u8, rest: &[u8]| [format!("2025-01-31T12:00:0{second}Z ").as_bytes(), rest, b"\n"].concat();
    let lines = [
        line(0, b"stdout P caf\xc3"),
        line(1, b"stderr F oops"),
        line(2, b"stdout F \xa9 ok"),
        line(3, b"stdout F"),
        line(4, b"stderr P cut "),
    ];
    assert_eq!(
        Folder::echoing("timestamp: time, stream: string, message: string")
            .file("0.log", lines.concat())
            .run("0.log")
            .clean_rows(),
        json!([
            ["2025-01-31T12:00:00Z", "stdout", "café ok"],
            ["2025-01-31T12:00:01Z", "stderr", "oops"],
            ["2025-01-31T12:00:03Z", "stdout", ""],
            ["2025-01-31T12:00:04Z", "stderr", "cut "],
        ])
    );
}

#[test]
fn records_of_several_lines_stay_whole_across_blocks() {
    let folder =
        Folder::with_rules("event L { message: string } rule R { match L as l  emit { n: length(l.message) } }");
    let record = |at: usize| format!("2025-01-31 12:00:00,5 ERROR\n\n{}done", "\tat 12 frames\n".repeat(at % 300));
    let text: Vec<_> = (0..600).map(record).collect();
    let lengths: Value = text.iter().map(|record| json!([record.len()])).collect();
    assert_eq!(folder.file("a.log", text.join("\r\n")).run("a.log --multiline").clean_rows(), lengths);
}
