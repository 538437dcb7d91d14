//! `cep infer`: what it declares, and that the declarations read the sample cleanly.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use crate::folder::Folder;

/// Infers, and runs the result on the same file with the flags that it names. Gives all but the first line.
#[track_caller]
fn inferred(name: &str, contents: impl AsRef<[u8]>) -> String {
    let folder = Folder::with_rules("");
    folder.file(name, contents);
    inferred_in(&folder, name)
}

#[track_caller]
fn inferred_in(folder: &Folder, input: &str) -> String {
    let ran = folder.cep(&format!("infer {input}"));
    assert_eq!((ran.code, ran.err.as_str()), (0, ""));
    let names = ran.out.lines().filter_map(|line| line.strip_prefix("event ")?.split(' ').next());
    // Without `emit`, a rule reads every field.
    let rules: String = names.map(|name| format!("rule Every{name} {{ match {name} as e }}\n")).collect();
    folder.file("rules.cep", ran.out.clone() + &rules);
    let flags = ran.out.lines().find_map(|line| line.strip_prefix("# Read with")).unwrap_or("");
    let run = folder.run(&format!("{input} {flags}"));
    assert!(run.code == 0 && run.err.contains(" 0 ignored"), "{}\n{}", ran.out, run.err);
    folder.file("inferred.cep", &ran.out);
    assert_eq!(folder.cep("fmt --check inferred.cep").code, 0, "{}", ran.out);
    ran.out.split_once('\n').unwrap().1.into()
}

/// The declaration of a CSV column `x` with these cells, beside a time.
#[track_caller]
fn column(cells: &[&str]) -> String {
    let rows: String = cells.iter().map(|cell| format!("2025-01-31 12:00:00,\"{cell}\"\n")).collect();
    inferred("a.csv", format!("ts,x\n{rows}")).lines().nth(2).unwrap().trim().into()
}

#[test]
fn cells_get_the_narrowest_type_that_keeps_their_meaning() {
    for (cells, expected) in [
        (&["1", "0", ""][..], "int"),
        (&["1", "2.5"], "float"),
        (&["12.0", "13.0"], "float"),
        (&["1,234.5", "1,234"], "float"),
        (&["1,234", "2"], "string"),
        (&["007", "12"], "string"),
        (&["+4915112345678"], "string"),
        (&["12345678901234567890123"], "string"),
        (&["yes", "No", "null"], "bool"),
        (&["10.0.0.1", "::1", "-"], "ip"),
        (&["123.123.123.123"], "ip"),
        (&["10.0.0.1", "localhost"], "string"),
        (&["1.9.4", "1.10.12"], "string"),
        (&["555 123 456", "555 123 457"], "int"),
        (&["250131 130500"], r#"time("%y%m%d %H%M%S")"#),
        (&["15ms", "1m30s"], "duration"),
        (&["2025-01-01", "2025-02-01"], "time"),
        (&["", ""], "string  # empty in the sample"),
        (&["1", "2", "3", "4", "5", "6", "7", "8", "9", "n/a"], r#"string  # int, but for values such as "n/a""#),
    ] {
        assert_eq!(column(cells), format!("x: {expected}"), "{cells:?}");
    }
}

#[test]
fn the_time_is_found_and_put_first() {
    for (name, first, second, expected) in [
        ("at", "1738324800", "1738324801.5", "at: time"),
        ("createdAt", "1738324800000", "1738324801000", "createdAt: time"),
        ("ts", "1738324800000000000", "1738324801000000000", "ts: time"),
        ("t", "0", "0.5", "t: time  # check this: taken as a count since 1970"),
        ("day", "31/01/2025 13:05", "01/02/2025 13:05", r#"day: time("%d/%m/%Y %H:%M")"#),
        ("day", "1/31/2025 1:05:00 PM", "2/1/2025 1:05:00 PM", r#"day: time("%m/%d/%Y %I:%M:%S %p")"#),
        ("day", "01/02/2025", "02/02/2025", r#"day: time("%d/%m/%Y")  # check this: "%m/%d/%Y" fits too"#),
        ("date", "20250131", "20250201", r#"date: time("%Y%m%d")"#),
        ("when", "Jan 31 13:05:00", "Jan 31 13:05:01", r#"when: time("%b %d %H:%M:%S%.f")"#),
    ] {
        let declared = inferred("a.csv", format!("n,{name}\n2,{first}\n1,{second}\n"));
        assert_eq!(declared, format!("event A {{\n  {expected}\n  n: int\n}}\n"));
    }
    assert_eq!(
        inferred("a.jsonl", "{\"load_time\": 1738324000, \"timestamp\": 1738324850}\n{\"timestamp\": 1738324800}"),
        "event A {\n  timestamp: time\n  load_time: time\n}\n"
    );
    assert_eq!(
        inferred("a.csv", "time,born\n30,2001-02-03\n20,\n25,\n"),
        "# No time was found, so events happen as they are read.\nevent A {\n  time: int\n  born: string\n}\n"
    );
}

#[test]
fn a_large_number_is_a_time_only_if_its_name_says_so() {
    let row = "1738324800,".repeat(5);
    assert_eq!(
        inferred("a.csv", format!("ts,start_offset,end_price,created_utc,startMs,\n{row}\n")),
        "event A {\n  ts: time\n  start_offset: int\n  end_price: int\n  created_utc: time\n  startMs: time\n}\n"
    );
}

#[test]
fn a_date_and_a_time_of_day_are_joined() {
    assert_eq!(
        inferred("a.csv", "Date,Time of Day\n31.01.2025,12:00:00\n"),
        "event A {\n  ts: time = Date + `Time of Day`\n  Date: time\n  time_of_day: string\n}\n"
    );
    assert_eq!(
        inferred("a.csv", "date,time_taken\n2025-01-31,01:30:00\n"),
        "event A {\n  date: time\n  time_taken: string\n}\n"
    );
}

#[test]
fn a_type_does_not_depend_on_where_its_values_stand() {
    for (odd, expected) in [("00501", "string"), ("2.5", "float"), ("", "int")] {
        for at in [0, 10_500] {
            let row = |n| format!("2025-01-31,{}\n", if n == at { odd } else { "12" });
            let folder = Folder::with_rules("");
            folder.file("a.csv", format!("ts,x\n{}", (0..10_501).map(row).collect::<String>()));
            assert!(folder.cep("infer a.csv").out.contains(&format!("\n  x: {expected}")), "{odd} at {at}");
            assert!(folder.cep("repl a.csv").out.contains(&format!("\n  x: {expected}")), "{odd} at {at}");
            #[cfg(feature = "sql")]
            assert_eq!(
                folder.answer("describe a", "a.csv"),
                format!("column,type\nts,time\nx,{expected}\nsource,string\n")
            );
        }
    }
}

#[test]
fn windows_and_zeek_logs_are_split_by_their_kinds_of_event() {
    let records = r#"{"@timestamp": "2025-01-31T12:00:00Z", "Channel": "Security", "EventID": 4624, "LogonType": 3, "Host": "a"}
        {"@timestamp": "2025-01-31T12:00:01Z", "Channel": "Microsoft-Windows-Sysmon/Operational", "EventID": 1, "Image": "x", "Host": "a"}"#;
    assert_eq!(
        inferred("win.json", records),
        r#"event Win when EventID is not null {
  timestamp: time = `@timestamp`
  Channel: string
  EventID: int
  Host: string
}

event Security4624 extends Win when Channel == "Security" and EventID == 4624 {
  LogonType: int
}

event Sysmon1 extends Win when Channel == "Microsoft-Windows-Sysmon/Operational" and EventID == 1 {
  Image: string
}
"#
    );
    let folder = Folder::with_rules("");
    let log =
        |path, field, value| format!("#separator \\x09\n#path\t{path}\n#fields\tts\t{field}\n1738324800.5\t{value}\n");
    folder.file("zeek/conn.log", log("conn", "proto", "tcp")).file("zeek/dns.log", log("dns", "rcode", "3"));
    assert_eq!(
        inferred_in(&folder, "zeek"),
        "event Zeek when _path is not null {\n  ts: time\n  _path: string\n}\n\n\
         event Conn extends Zeek when _path == \"conn\" {\n  proto: string\n}\n\n\
         event Dns extends Zeek when _path == \"dns\" {\n  rcode: int\n}\n"
    );
}

#[test]
fn json_gives_paths_lists_and_names_that_can_be_typed() {
    let records = [
        json!({"@timestamp": "2025-01-31T12:00:00Z", "user": {"name": "ann", "2fa": true}, "User-Agent": "x", "in": 1,
               "source": 7, "zip": "12345", "tags": ["a"], "grid": [[1]], "who": "x", "userId": 1, "a`b": 1, "1st": 1}),
        json!({"@timestamp": "2025-01-31T12:00:01Z", "tags": "b", "who": {"id": 1}, "user_id": "u7"}),
    ];
    assert_eq!(
        inferred("web-hits.json", serde_json::to_string_pretty(&records).unwrap()),
        r#"event WebHits {
  timestamp: time = `@timestamp`
  user.name: string
  user.2fa: bool
  user_agent: string
  `in`: int
  source: int
  zip: string
  tags: [string]
  userId: string
  `1st`: int
  who.id: int
  user_id: string
  # Left out: "grid", which has lists in lists
  # Left out: "who", which mixes objects with other values
  # Left out: "a`b", whose name cannot be written
}
"#
    );
}

#[test]
fn objects_in_lists_have_fields_of_their_own() {
    let record = json!({"ts": 1738324800, "peers": [{"id": 1, "Load Now": 0.5}, {"id": 2, "checks": [{"ok": true}]}]});
    assert_eq!(
        inferred("a.jsonl", record.to_string()),
        "event A {\n  ts: time\n  peers: [{\n    id: int\n    load_now: float\n    checks: [{\n      ok: bool\n    }]\n  }]\n}\n"
    );
}

#[test]
fn common_messages_become_subtypes() {
    let line = |n: usize| {
        let (user, time) = (["ann", "bob", ""][n % 3], format!("2025-01-31 12:00:0{n},500"));
        format!("[{time}] Login of user {user} from 10.0.0.{n} (port={n}).\n[{time}] GET /a/b took {n}ms\n")
    };
    assert_eq!(
        inferred("app.log", (1..5).map(line).collect::<String>()),
        r"event App when message ~ /(?<ts>\d{4}[-\/.]\d\d[-\/.]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d\b)?)/ {
  ts: time
  message: string
}

event LoginUser extends App when message ~ /Login of user (?<user>\S*) from (?<ip>\S+) \(port=(?<port>\d+)\)\.$/ {
  ip: ip,
  port: int
}

event GetTook extends App when message ~ /GET \/a\/b took (?<took>\S+)$/ { took: duration }
"
    );
}

#[test]
fn each_value_of_type_is_a_subtype() {
    let records = r#"{"type": "Order", "ts": 1738324800, "id": 1, "total": 2.5}
                     {"type": "order.paid", "ts": 1738324801, "id": 1}"#;
    assert_eq!(
        inferred("shop.jsonl", records),
        "event Shop when type is not null {\n  ts: time\n  type: string\n  id: int\n}\n\n\
         event Order extends Shop {\n  total: float\n}\n\n\
         event OrderPaid extends Shop when type == \"order.paid\" {}\n"
    );
    assert_eq!(
        inferred("shop.jsonl", records.replacen("ts", "time", 1)),
        "event Order {\n  time: time\n  id: int\n  total: float\n}\n\n\
         event OrderPaid when type == \"order.paid\" {\n  ts: time\n  id: int\n}\n"
    );
    assert_eq!(inferred("a.csv", "ts,Type\n1738324800,7\n"), "event A when true {\n  ts: time\n  Type: int\n}\n");
    assert_eq!(
        inferred_in(Folder::with_rules("").file("shop.jsonl", records), "Sale=shop.jsonl"),
        "event Sale {\n  ts: time\n  type: string\n  id: int\n  total: float\n}\n"
    );
}

#[test]
fn a_spreadsheet_is_read_as_it_was_saved() {
    let text =
        "\u{feff}Messwerte;;\r\nZeit;Temperatur (°C);Stück\r\n31.01.2025 13:05;1,5;1.234\r\n31.01.2025 13:06;2;5\r\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        inferred("a.csv", utf16),
        "event A {\n  Zeit: time\n  temperatur_c: float = `Temperatur (°C)`\n  Stück: int\n}\n"
    );
}

#[test]
fn the_text_tells_the_format_where_the_name_does_not() {
    for (line, format) in [
        ("Jan 31 13:05:00 gate sshd[7]: hello", "syslog"),
        ("<34>1 2025-01-31T12:00:00Z gate su - ID47 - hello", "syslog"),
        (r#"10.0.0.1 - - [31/Jan/2025:13:05:00 +0000] "GET / HTTP/1.1" 200 -"#, "clf"),
        (r#"ts=2025-01-31T12:00:00Z msg="disk full" retry"#, "logfmt"),
        (r#"{"ts": 1738324800}"#, "jsonl"),
        ("ts\tn\n1738324800\t1", "csv"),
    ] {
        assert_eq!(inferred("a.log", line).lines().next().unwrap(), format!("# Read with --format {format}"));
    }
}

#[test]
fn parquet_columns_keep_their_types() {
    let columns: [(&str, ArrayRef); 4] = [
        ("load", Arc::new(Float64Array::from(vec![1.0]))),
        ("seen", Arc::new(TimestampMillisecondArray::from(vec![5]))),
        ("peer", Arc::new(StringArray::from(vec!["10.0.0.1"]))),
        ("hash", Arc::new(UInt64Array::from(vec![u64::MAX]))),
    ];
    let (batch, folder) = (RecordBatch::try_from_iter(columns).unwrap(), Folder::with_rules(""));
    let mut writer =
        ArrowWriter::try_new(File::create(folder.path("a.parquet")).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    assert_eq!(
        inferred_in(&folder, "a.parquet"),
        "event A {\n  seen: time\n  load: float\n  peer: ip\n  hash: string\n}\n"
    );
}

#[test]
fn the_sample_is_bounded() {
    let rows: String = (0..10_001).map(|n| format!("{n},{}\n", if n < 10_000 { "1" } else { "x" })).collect();
    let ran = Folder::with_rules("").file("a.csv", format!("ts,n\n{rows}")).cep("infer - <a.csv");
    assert_eq!(
        ran.out,
        "# From a sample of 10,000 records.\n# Read with --format csv\n\
         event Event {\n  ts: time  # check this: taken as a count since 1970\n  n: int\n}\n"
    );
}

#[test]
fn what_cannot_be_sampled_is_refused_with_its_cause() {
    for (name, contents, cause) in [
        ("a.log", "", "it has no records"),
        ("a.csv", "1738324800,7\n1738324801,8\n", "it has no header: add a first row that names the columns"),
        ("a.csv", "a,a\n1,2\n", "two columns are named \"a\": rename one"),
        ("a.json", "hello\n", "no record can be read; of the first, it is not a JSON object"),
        ("a.bin", "\0\0\0\0\0", "it is neither text nor Parquet; UTF-16 needs a byte order mark"),
    ] {
        let ran = Folder::with_rules("").file(name, contents).cep(&format!("infer {name}"));
        assert_eq!((ran.code, ran.err), (2, format!("error: cannot read {name}: {cause}\n")));
    }
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    const TEXTS: [&str; 10] = ["", "7", "007", "1,5", "true", "10.0.0.1", "5m", "null", "\u{1b}[2J", "[1]"];
    match random.usize(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => random.i64(-5..5).into(),
        3 => random.f64().into(),
        4 => TEXTS[random.usize(..TEXTS.len())].into(),
        5 => (0..random.usize(..3)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_object(random, depth - 1),
    }
}

fn random_object(random: &mut fastrand::Rng, depth: usize) -> Value {
    const NAMES: [&str; 14] = ["a", "A", "a.b", "b", "a b", "a_b", "not", "", "1", "é²", "source", "prev", "a.", "\n"];
    (0..random.usize(..5)).map(|_| (NAMES[random.usize(..NAMES.len())], random_value(random, depth))).collect()
}

#[test]
fn any_json_gets_declarations_that_read_it_cleanly() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let record = |_| {
            let mut record = random_object(&mut random, 3);
            record["ts"] = 1_738_324_800.into();
            if seed % 3 == 0 {
                record["type"] = ["A", "b c", "not", "\"\u{1b}"][random.usize(..4)].into();
            }
            format!("{record}\n")
        };
        inferred("a.jsonl", (0..4).map(record).collect::<String>());
    }
}
