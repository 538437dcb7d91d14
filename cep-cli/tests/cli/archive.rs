//! Replaying and querying an archive.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use cep_connect::archive::{Archived, Settings, write};
use cep_connect::{Health, Outlet};
use cep_core::Rules;
use cep_core::rules::program;
use cep_io::archive::Origin;
use cep_io::{Format, Records};
use cep_lang::{Nanos, SECOND};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::json;

use crate::folder::Folder;

/// 2025-01-31T13:05:00Z
const THEN: Nanos = 1_738_328_700 * SECOND;
const RULES: &str = "event Login { ts: time, user: string, cost: float }
    rule Twice { match Login as a -> Login as b  by user  within 1h  emit { user, b.cost } }";

struct Once(Option<Vec<Archived>>);

impl Outlet<Archived> for Once {
    async fn next(&mut self) -> Option<(u64, Vec<Archived>)> {
        Some((0, self.0.take()?))
    }

    fn done(&mut self, _: usize, _: Bytes) {}

    fn refuse(&mut self, _: usize, reason: String) {
        panic!("an archive takes all, but: {reason}");
    }

    async fn flush(&mut self) {}

    fn memo(&self) -> Bytes {
        Bytes::new()
    }
}

impl Folder {
    fn archive(&self, items: Vec<Archived>) -> &Folder {
        let settings = Settings { path: self.path("archive"), keep: None, period: SECOND };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(write(settings, Once(Some(items)), Health::new("archive".into())));
        self
    }

    /// A file with one row and one column.
    fn parquet(&self, name: &str, column: &str, version: Option<&str>) {
        let rows = RecordBatch::try_from_iter([(column, Arc::new(Int64Array::from(vec![7])) as ArrayRef)]).unwrap();
        let metadata = version.map(|version| vec![KeyValue::new("cep.archive.version".into(), version.to_owned())]);
        let properties = WriterProperties::builder().set_key_value_metadata(metadata).build();
        let file = File::create(self.file(name, "").path(name)).unwrap();
        let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties)).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    }
}

fn origin(name: &str, format: Format, event_type: &str, zone: &str) -> Origin {
    Origin { name: name.into(), format, event_type: Some(event_type.into()), zone: zone.into(), year: None }
}

fn sent(source: &Origin, arrival: Nanos, text: impl AsRef<[u8]>) -> Archived {
    let (rules, text) = (Rules::compile(RULES).unwrap(), Bytes::copy_from_slice(text.as_ref()));
    let mut blocks =
        Records::of_document(text, source.format.into(), &program(&rules).schema, usize::MAX - 1, usize::MAX).unwrap();
    assert_eq!(blocks.len(), 1);
    Archived::Records { source: source.clone(), arrival, records: blocks.remove(0) }
}

#[test]
fn a_replay_gives_the_matches_ids_and_faults_of_the_text() {
    let (folder, web) = (Folder::with_rules(RULES), origin("web", Format::Csv, "Login", "Europe/Berlin"));
    let header = b"ts;user;cost\n".as_slice();
    let first = b"2025-01-31 14:00:00;ann;1,5\nnever;bob;1\n2025-01-31 14:00:01;\"b\xe9\nb\";2\n".as_slice();
    let second = b"2025-01-31 14:00:02;ann;1,250\n2025-01-31 14:00:03;\"b\xe9\nb\";2,5\n".as_slice();
    folder.file("web.csv", [header, first, second].concat());
    folder.archive(vec![sent(&web, THEN, [header, first].concat())]);
    folder.archive(vec![sent(&web, THEN, [header, second].concat())]);
    let original = folder.run("Login=web.csv --tz Europe/Berlin");
    assert_eq!(original.rows(), json!([["ann", 1.25], ["b\u{fffd}E9\nb", 2.5]]));
    for arguments in ["archive/events/web", "archive/events --threads 1", "archive --threads 3"] {
        let replay = folder.run(arguments);
        assert_eq!((replay.code, &replay.out), (1, &original.out), "{}", replay.err);
        let places: Vec<_> = replay.told("web:").iter().map(|line| &line[..5]).collect();
        assert_eq!(places, ["web:2", "web:3", "web:5"]);
    }
}

#[test]
fn each_file_is_read_as_its_source_was_then() {
    let folder = Folder::with_rules(
        "event Login { ts: time, user: string }  event Ping { user: string }
         rule L { match Login as e  emit { e.source, e.user } }  rule P { match Ping as e  emit { e.source, e.user } }",
    );
    folder.archive(vec![
        sent(&origin("a/b", Format::Jsonl, "Login", "UTC"), 0, r#"{"ts": "2025-01-31 13:00:00", "user": "ann"}"#),
        sent(&origin("a/b", Format::Csv, "Login", "+02:00"), 0, "user,ts\nbob,2025-01-31 15:01:00\n"),
        sent(&origin("a/b", Format::Logfmt, "Ping", "UTC"), THEN, "user=cy"),
        sent(&origin("a/b", Format::Logfmt, "Ping", "UTC"), THEN + SECOND, "user=di"),
        sent(&origin("db", Format::Logfmt, "Ping", "UTC"), THEN - 60 * SECOND, "user=ed"),
    ]);
    for threads in [1, 3] {
        let ran = folder.run(&format!("archive --threads {threads}"));
        assert_eq!(
            ran.clean_rows(),
            json!([["a/b", "ann"], ["a/b", "bob"], ["db", "ed"], ["a/b", "cy"], ["a/b", "di"]])
        );
        let ends = ran.out.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["end"].clone());
        let times = ["00:00", "01:00", "04:00", "05:00", "05:01"].map(|time| json!(format!("2025-01-31T13:{time}Z")));
        assert_eq!(ends.collect::<Vec<_>>(), times);
    }
}

#[test]
fn a_folder_of_plain_files_is_one_input() {
    let folder = Folder::echoing("a: int, b: int");
    folder.parquet("plain/2.parquet", "b", None);
    folder.parquet("plain/1.parquet", "a", None);
    assert_eq!(folder.file("plain/notes.txt", "").run("plain").clean_rows(), json!([[7, null], [null, 7]]));
}

#[test]
fn bad_folders_are_refused_with_the_reason() {
    let folder = Folder::with_rules(RULES);
    let record = r#"{"ts": 1, "user": "ann"}"#;
    folder.archive(vec![
        sent(&origin("old", Format::Jsonl, "Gone", "UTC"), THEN, [record, record, ""].join("\n")),
        sent(&origin("far", Format::Jsonl, "Login", "Mars/Base"), THEN, record),
    ]);
    folder.file("empty/.hidden", "").file("damaged/1.parquet", "PAR1");
    folder.parquet("newer/1.parquet", "a", Some("2"));
    for (name, reason) in [
        ("empty", "it is a folder with no files to read"),
        ("damaged", "damaged/1.parquet: "),
        ("newer", "newer/1.parquet: it has version 2 of the archive's format, and this cep reads up to 1"),
        ("archive/events/old", "the source `old` has the type `Gone`, which the rules lack"),
        ("archive/events/far", "the source `far` has the zone \"Mars/Base\", which is not known here"),
    ] {
        let ran = folder.run(name);
        assert!(ran.code == 2 && ran.err.starts_with(&format!("error: cannot read {name}: {reason}")), "{}", ran.err);
    }
    assert_eq!(folder.run("Login=archive/events/old").clean_rows(), json!([["ann", null]]));

    folder.parquet("archive/events/old/z.parquet", "a", None);
    let ran = folder.run("Login=archive/events/old");
    assert_eq!((ran.code, ran.rows()), (1, json!([["ann", null]])));
    assert!(ran.err.contains("z.parquet: it is not of the same source as the folder's first file"), "{}", ran.err);
}

#[test]
fn declarations_are_inferred_from_a_source() {
    let (folder, text) = (Folder::with_rules(""), "ts,user,tries\n2025-01-31T13:00:00Z,ann,3\n");
    folder.file("web.csv", text).archive(vec![sent(&origin("web", Format::Csv, "Login", "UTC"), THEN, text)]);
    let declared = |input: &str| {
        let ran = folder.cep(&format!("infer {input}"));
        assert!(ran.out.contains("tries: int"), "{ran:?}");
        ran.out.lines().filter(|line| !line.starts_with('#')).collect::<String>()
    };
    assert_eq!(declared("archive/events/web"), declared("web.csv"));
}

#[cfg(feature = "sql")]
#[test]
fn queries_read_events_records_and_matches() {
    use cep_lang::Value;

    let (folder, web) = (Folder::with_rules(RULES), origin("web", Format::Csv, "Login", "UTC"));
    let found = |id: &str, fields: &[(&str, Value)]| {
        let fields = fields.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        Archived::Match { rule: "Twice".into(), id: id.into(), arrival: THEN, start: THEN, end: THEN, fields }
    };
    folder.archive(vec![
        sent(&web, THEN, "ts,user,cost,port\n1,ann,1.5,22\n2,ann,2.5,80\n"),
        found("01", &[("n", Value::Null)]),
        found("02", &[("n", Value::Int(3)), ("user", Value::String("ann".into()))]),
    ]);
    for (query, arguments, answer) in [
        ("select cost, source from Login", "rules.cep archive/events/web", "cost,source\n1.5,web\n2.5,web\n"),
        ("select cost from Twice", "rules.cep archive", "cost\n2.5\n"),
        ("select sum(port) as ports from web", "archive", "ports\n102\n"),
        ("select id, n + 1 as n, m.user from m", "m=archive/matches/Twice", "id,n,user\n01,,\n02,4,ann\n"),
        ("select count(*) as n from Twice", "archive/matches/Twice", "n\n2\n"),
    ] {
        assert_eq!(folder.answer(query, arguments), answer);
    }
}
