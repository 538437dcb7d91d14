use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch, StringArray, StructArray};
use cep_connect::{Pace, SourceKind};
use cep_io::{Format, Syntax};
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::host::{Store, Task};

/// A folder `logs`, in one of its own, with a source of this `file`.
pub struct Log(TempDir, pub Store, &'static str);

impl Log {
    pub fn new(syntax: impl Into<Syntax>) -> Log {
        Log::of("app.log", syntax)
    }

    pub fn of(file: &'static str, syntax: impl Into<Syntax>) -> Log {
        Log(tempfile::tempdir().unwrap(), Store::new(syntax), file)
    }

    /// An ending of `app.log`, or another name.
    pub fn path(&self, name: &str) -> PathBuf {
        let is_ending = name.is_empty() || name.starts_with('.') && !name.starts_with("..");
        let path = self.0.path().join("logs").join(if is_ending { format!("app.log{name}") } else { name.into() });
        fs::create_dir_all(self.0.path().join("logs"))
            .and_then(|()| fs::create_dir_all(path.parent().unwrap()))
            .unwrap();
        path
    }

    /// Has the real logrotate rotate `app.log` with these directives, and then writes a line.
    pub fn rotate(&self, directives: &str, line: &str) {
        let folder = self.path("x").with_file_name("");
        fs::write(
            folder.join("../conf"),
            format!("{} {{\nrotate 9\ncreate\n{directives}\n}}", self.path("").display()),
        )
        .unwrap();
        // A file's time is only as fine as the kernel's tick.
        std::thread::sleep(Duration::from_millis(20));
        crate::programs::run("logrotate --force --state ../state ../conf", &folder);
        std::thread::sleep(Duration::from_millis(20));
        self.append("", format!("{line}\n"));
    }

    pub fn append(&self, ending: &str, bytes: impl AsRef<[u8]>) {
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(self.path(ending))
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    pub fn start(&self) -> Task {
        self.1.start(&SourceKind::File(self.2.into()), &self.0.path().join("logs"))
    }

    pub async fn run_until(&self, texts: &[impl AsRef<str>]) {
        let task = self.start();
        self.1.catches_up_with(texts).await;
        task.kill().await;
    }
}

pub fn packed(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn parquet(users: &[&str]) -> Vec<u8> {
    parquet_of(RecordBatch::try_from_iter([("user", Arc::new(StringArray::from(users.to_vec())) as ArrayRef)]).unwrap())
}

fn parquet_of(batch: RecordBatch) -> Vec<u8> {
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

/// The kubelet packs what it rotated the time before, and then renames the log.
fn rotate_as_kubelet(log: &Log, number: usize) {
    let named = |number: usize, ending| log.path(&format!("pod/0.log.20260101-12000{number}{ending}"));
    std::thread::sleep(Duration::from_millis(20));
    if let Ok(older) = fs::read_to_string(named(number - 1, "")) {
        fs::write(named(number - 1, ".gz"), packed(&older)).unwrap();
        fs::remove_file(named(number - 1, "")).unwrap();
    }
    fs::rename(log.path("pod/0.log"), named(number, "")).unwrap();
    log.append("pod/0.log", format!("{}\n", number + 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_kubelet_s_rotation_is_followed_through_its_link() {
    for file in ["app.log", "*.log"] {
        let (log, lines) = (Log::of(file, Format::Lines), Vec::from_iter((1..=9).map(|line| line.to_string())));
        log.append("pod/0.log", "1\n");
        std::os::unix::fs::symlink("pod/0.log", log.path("")).unwrap();
        let task = log.start();
        for number in 1..=3 {
            log.1.catches_up_with(&lines[..number]).await;
            rotate_as_kubelet(&log, number);
        }
        log.1.catches_up_with(&lines[..4]).await;
        task.kill().await;
        (4..=6).for_each(|number| rotate_as_kubelet(&log, number));
        log.run_until(&lines[..7]).await;
        // It keeps only so many, and the one that was being read may be gone too.
        std::thread::sleep(Duration::from_secs(1));
        (7..=8).for_each(|number| rotate_as_kubelet(&log, number));
        (1..=7).for_each(|number| fs::remove_file(log.path(&format!("pod/0.log.20260101-12000{number}.gz"))).unwrap());
        log.run_until(&lines).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs logrotate"]
async fn logrotate_loses_no_line_wherever_it_puts_its_files() {
    for directives in
        ["olddir old", "olddir ../old\ncompress", "extension .log", "extension .log\ncompress\ncopytruncate"]
    {
        let log = Log::new(Format::Lines);
        _ = (log.path("old/x"), log.path("../old/x"));
        log.append("", "1\n");
        log.run_until(&["1"]).await;
        log.append("", "2\n");
        ["3", "4", "5"].iter().for_each(|line| log.rotate(directives, line));
        log.run_until(&["1", "2", "3", "4", "5"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_to_the_log_of_the_day_loses_no_day() {
    let log = Log::new(Format::Lines);
    for day in 1..=3 {
        log.append(&format!("days/2026010{day}.log"), format!("{day}\n"));
        _ = fs::remove_file(log.path(""));
        std::os::unix::fs::symlink(format!("days/2026010{day}.log"), log.path("")).unwrap();
        if day == 1 {
            log.run_until(&["1"]).await;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    log.run_until(&["1", "2", "3"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_program_s_log_is_no_rotated_one() {
    let log = Log::new(Format::Lines);
    log.append("", "1\n");
    log.run_until(&["1"]).await;
    fs::rename(log.path(""), log.path(".1")).unwrap();
    log.append("app-2.log", "other\n");
    log.append("../other/app.log.1", "other\n");
    log.append("", "2\n");
    log.run_until(&["1", "2"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_s_nulls_structs_and_long_items_are_stored_whole() {
    let (log, long) = (Log::new(Format::Parquet), "x".repeat(100));
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.append_value([Some(&long)]);
    let members = StructArray::try_from(vec![("name", Arc::new(StringArray::from(vec!["ann"])) as ArrayRef)]).unwrap();
    let columns: [(_, ArrayRef); 3] = [
        ("user", Arc::new(StringArray::new_null(1))),
        ("owner", Arc::new(members)),
        ("tags", Arc::new(lists.finish())),
    ];
    log.append("", parquet_of(RecordBatch::try_from_iter(columns).unwrap()));
    log.run_until(&[format!(r#"{{"user":null,"owner":{{"name":"ann"}},"tags":["{long}"]}}"#)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_empty_or_not_there_is_read_whole_after_its_rotation() {
    for (file, was_there) in [("app.log", true), ("*.log", true), ("*.log", false)] {
        let log = Log::of(file, Format::Lines);
        log.append(if was_there { "" } else { "other.log" }, "");
        log.run_until(&[""; 0]).await;
        std::thread::sleep(Duration::from_millis(20));
        log.append(".1", "1\n");
        log.append("", "2\n");
        log.run_until(&["1", "2"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_comes_back_or_is_replaced_by_a_longer_copy_is_not_read_again() {
    for file in ["disk/app.log", "disk/*.log"] {
        let log = Log::of(file, Format::Lines);
        log.append("disk/app.log", "1\n");
        log.run_until(&["1"]).await;
        fs::rename(log.path("disk"), log.path("../away")).unwrap();
        let _task = log.start();
        tokio::time::sleep(Duration::from_millis(1500)).await;
        log.append("../away/app.log", "2\n");
        fs::rename(log.path("../away"), log.path("disk")).unwrap();
        log.1.receives(&["1", "2"]).await;
        // The same bytes, a copy that ends within a line, and the whole.
        for copy in ["1\n2\n", "1\n2\n3\n4", "1\n2\n3\n44\n"] {
            log.append("copy", copy);
            fs::rename(log.path("copy"), log.path("disk/app.log")).unwrap();
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        log.1.receives(&["1", "2", "3", "44"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_log_does_not_hold_up_what_was_rotated_before_it() {
    for file in ["app.log", "*.log", "app.log*"] {
        let log = Log::of(file, Format::Lines);
        let rotate = || {
            log.rotate("compress\ndelaycompress", "");
            fs::write(log.path(""), "").unwrap();
        };
        log.append("", "1\n");
        log.run_until(&["1"]).await;
        rotate();
        log.append("", "2\n");
        rotate();
        log.run_until(&["1", "2"]).await;
        log.rotate("compress\ndelaycompress", "3");
        log.run_until(&["1", "2", "3"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_log_does_not_take_a_sibling_for_its_rotation() {
    let log = Log::of("web", Format::Lines);
    log.append("web", "");
    log.run_until(&[""; 0]).await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    log.append("web-2", "other\n");
    log.run_until(&[""; 0]).await;
    log.append("web-2", "other\n");
    let _task = log.start();
    tokio::time::sleep(Duration::from_millis(300)).await;
    log.append("web", "own\n");
    log.1.receives(&["own"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_packed_file_is_read_if_its_name_was_known_with_other_contents() {
    let log = Log::of("*", Format::Lines);
    log.append("export", "");
    log.run_until(&[""; 0]).await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    fs::remove_file(log.path("export")).unwrap();
    log.append("export.gz", packed("1\n"));
    let _task = log.start();
    log.1.receives(&["1"]).await;
    // Its follower has ended by then.
    tokio::time::sleep(Duration::from_secs(3)).await;
    log.append("../next", packed("2\n"));
    fs::rename(log.path("../next"), log.path("export.gz")).unwrap();
    log.1.receives(&["1", "2"]).await;
}
