use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use cep_connect::{Pace, SourceKind};
use cep_io::{Format, Syntax};
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::host::{Store, Task};

struct Log(TempDir, Store);

impl Log {
    fn new(syntax: impl Into<Syntax>) -> Log {
        Log(tempfile::tempdir().unwrap(), Store::new(syntax))
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.0.path().join(format!("app.log{ending}"))
    }

    fn append(&self, ending: &str, bytes: impl AsRef<[u8]>) {
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(self.path(ending))
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    fn start(&self) -> Task {
        self.1.start(&SourceKind::File("app.log".into()), self.0.path())
    }

    async fn run_until(&self, texts: &[impl AsRef<str>]) {
        let task = self.start();
        self.1.catches_up_with(texts).await;
        task.kill().await;
    }
}

fn packed(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn parquet(users: &[&str]) -> Vec<u8> {
    let batch =
        RecordBatch::try_from_iter([("user", Arc::new(StringArray::from(users.to_vec())) as ArrayRef)]).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_awaited_and_followed_through_rotation() {
    let log = Log::new(Format::Lines);
    let task = log.start();
    assert!(task.has_failed().await.ends_with("is not there yet"));
    assert_eq!(log.1.get().pace, Pace::Behind);
    log.append("", "one\ntw");
    log.1.catches_up_with(&["one"]).await;
    assert_eq!(task.health.problem(), None);
    fs::rename(log.path(""), log.path(".1")).unwrap();
    log.append(".1", "o\n");
    log.append("", "three\nfo");
    log.1.catches_up_with(&["one", "two", "three"]).await;
    fs::write(log.path(".2"), "three\nfour\n").unwrap();
    fs::write(log.path(""), "five\n").unwrap();
    log.1.catches_up_with(&["one", "two", "three", "four", "five"]).await;
    task.kill().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_rotated_while_it_was_down_are_finished_first() {
    let log = Log::new(Format::Lines);
    log.append("", "one\n");
    log.run_until(&["one"]).await;
    fs::remove_file(log.path("")).unwrap();
    for (ending, bytes, age) in
        [(".3", b"old\n".into(), 30), (".2.gz", packed("one\ntwo"), 20), (".1", b"three\n".into(), 10)]
    {
        log.append(ending, bytes);
        File::open(log.path(ending)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
    }
    log.append(".1.gz", &packed("three\n")[..12]);
    log.append("", "four\n");
    log.run_until(&["one", "two", "three", "four"]).await;
    fs::write(log.path(""), "five, and longer\n").unwrap();
    log.run_until(&["one", "two", "three", "four", "five, and longer"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_is_stored_once_through_restarts() {
    let log = Log::new(Format::Lines);
    let lines: Vec<_> = (0..40_000).map(|number| format!("{number:0100}")).collect();
    log.append("", lines.join("\n") + "\n");
    log.1.get().hangs = true;
    for _ in 0..2 {
        let before = log.1.get().texts.len();
        let task = log.start();
        crate::host::until("more is stored", || log.1.get().texts.len() > before).await;
        assert_eq!(log.1.get().pace, Pace::Behind);
        task.kill().await;
    }
    log.1.get().hangs = false;
    log.run_until(&lines).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_framing_goes_on_after_a_restart() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (format, first, second, expected) in [
        (Format::Csv, b"ts,user\n1,\"a\nb\"\n".into(), b"2,c\n".into(), ["1,\"a\nb\"", "2,c"]),
        (Format::Jsonl, b"{\n\"a\":1}\n{\n".into(), b"\"a\":2}".into(), ["{\n\"a\":1}", "{\n\"a\":2}"]),
        (Format::Lines, utf16("\u{feff}één\n"), utf16("twee\n"), ["één", "twee"]),
        (Format::Lines, packed("one\n"), packed("two\n"), ["one", "two"]),
    ] {
        let log = Log::new(format);
        log.append("", first);
        log.run_until(&expected[..1]).await;
        log.append("", second);
        log.run_until(&expected).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_csv_header_outlasts_its_file() {
    let log = Log::new(Format::Csv);
    log.append("", "ts,user\n1,a\n");
    log.run_until(&["1,a"]).await;
    fs::write(log.path(""), "2,b\n").unwrap();
    log.run_until(&["1,a", "2,b"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_is_read_once() {
    let (log, rows) = (Log::new(Format::Parquet), [r#"{"user":"a"}"#, r#"{"user":"b"}"#]);
    log.append("", parquet(&["a"]));
    log.run_until(&rows[..1]).await;
    let task = log.start();
    log.1.catches_up_with(&rows[..1]).await;
    log.append(".new", parquet(&["b"]));
    fs::rename(log.path(".new"), log.path("")).unwrap();
    log.1.catches_up_with(&rows).await;
    task.kill().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_a_pause_has_split_costs_no_other_after_a_restart() {
    let log = Log::new(Syntax { multiline: true, ..Format::Lines.into() });
    let task = log.start();
    log.append("", "10:00:01 failed\n  at one\n");
    log.1.catches_up_with(&["10:00:01 failed\n  at one"]).await;
    log.append("", "  at two\n");
    log.1.catches_up_with(&["10:00:01 failed\n  at one", "  at two"]).await;
    task.kill().await;
    log.append("", "10:00:02 next\n");
    log.run_until(&["10:00:01 failed\n  at one", "  at two", "10:00:02 next"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_position_that_counted_the_lines_of_an_object_is_still_good() {
    let mut log = Log::new(Format::Lines);
    log.append("", "{\"ts\":1}\n{\"ts\":2,\n\"n\":2}\n");
    log.run_until(&["{\"ts\":1}", "{\"ts\":2,", "\"n\":2}"]).await;
    let position = log.1.get().position.clone();
    log.1 = Store::new(Format::Jsonl);
    log.1.get().position = position;
    log.append("", "{\"ts\":3}\n");
    log.run_until(&["{\"ts\":3}"]).await;
}
