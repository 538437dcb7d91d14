//! The archive's writer, fed by an outlet that can lose what it was told.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use bytes::Bytes;
use cep_connect::archive::{Archived, Settings, write};
use cep_connect::{Health, Outlet};
use cep_io::archive::Origin;
use cep_io::arrays::rows_of;
use cep_io::{Format, Records, now};
use cep_lang::{Nanos, SECOND, Value};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;

const HOUR: Nanos = 3600 * SECOND;
/// 2025-01-31T13:05:00Z
const THEN: Nanos = 1_738_328_700 * SECOND;

/// What a host has on disk: how many items are done, and the memo.
type Stored = Arc<Mutex<(usize, Bytes)>>;

struct Fake {
    items: Vec<Archived>,
    handed: usize,
    stored: Stored,
    stays_open: bool,
}

impl Outlet<Archived> for Fake {
    async fn next(&mut self) -> Option<(u64, Vec<Archived>)> {
        if self.handed == self.items.len() && self.stays_open {
            std::future::pending::<()>().await;
        }
        let item = self.items.get(self.handed)?.clone();
        self.handed += 1;
        Some((self.handed as u64 - 1, vec![item]))
    }

    fn done(&mut self, count: usize, memo: Bytes) {
        let mut stored = self.stored.lock().unwrap();
        *stored = (stored.0 + count, memo);
    }

    fn refuse(&mut self, _: usize, reason: String) {
        panic!("an archive takes all, but: {reason}");
    }

    async fn flush(&mut self) {}

    fn memo(&self) -> Bytes {
        self.stored.lock().unwrap().1.clone()
    }
}

struct Host {
    folder: TempDir,
    settings: Settings,
    stored: Stored,
    health: Arc<Health>,
}

impl Host {
    fn new() -> Host {
        let folder = TempDir::new().unwrap();
        let settings = Settings { path: folder.path().join("archive"), keep: None, period: HOUR };
        Host { folder, settings, stored: Stored::default(), health: Health::new("archive".into()) }
    }

    /// Starts with a queue that has had these items since its beginning.
    fn start(&self, items: &[Archived], stays_open: bool) -> tokio::task::JoinHandle<()> {
        let outlet = Fake { items: items.to_vec(), handed: self.done(), stored: Arc::clone(&self.stored), stays_open };
        tokio::spawn(write(self.settings.clone(), outlet, Arc::clone(&self.health)))
    }

    async fn run(&self, items: &[Archived]) {
        self.start(items, false).await.unwrap();
    }

    fn done(&self) -> usize {
        self.stored.lock().unwrap().0
    }

    fn path(&self, below: &str) -> PathBuf {
        self.settings.path.join(below)
    }

    fn files(&self, below: &str) -> Vec<RecordBatch> {
        let read = |name: String| {
            let file = File::open(self.path(below).join(name)).unwrap();
            ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().next().unwrap().unwrap()
        };
        names_in(&self.path(below)).into_iter().map(read).collect()
    }

    /// The records of each of a source's files, joined.
    fn records(&self, source: &str) -> Vec<String> {
        let joined = |file: &RecordBatch| file["record"].as_string::<i32>().iter().flatten().collect();
        self.files(&format!("events/{source}")).iter().map(joined).collect()
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn arrived(name: &str, format: Format, arrival: Nanos, text: &str) -> Archived {
    let source = Origin { name: name.into(), format, event_type: None, zone: "UTC".into(), year: None };
    Archived::Records { source, arrival, records: Records::of_texts(text.split(' ')) }
}

fn lines(name: &str, text: &str) -> Archived {
    arrived(name, Format::Lines, THEN, text)
}

fn found(field: &str, value: Value) -> Archived {
    let fields = vec![(field.into(), value)];
    Archived::Match { rule: "R".into(), id: "00ff".into(), arrival: THEN, start: 1, end: 2, fields }
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn files_end_where_the_origin_changes_and_sort_in_order_though_the_clock_goes_back() {
    let host = Host::new();
    let earlier = arrived("web", Format::Logfmt, THEN - 24 * HOUR, "d");
    host.run(&[lines("web", "a b"), lines("db", "x"), lines("web", "c"), earlier]).await;
    assert_eq!(host.records("web"), ["abc", "d"]);
    assert_eq!(host.records("db"), ["x"]);
    let names = names_in(&host.path("events/web"));
    let beginnings: Vec<_> = names.iter().map(|name| &name[..29]).collect();
    assert_eq!(beginnings, ["0000000001_2025-01-31T130500Z", "0000000002_2025-01-30T130500Z"]);
    assert_eq!((host.done(), host.health.problem()), (4, None));
}

#[tokio::test]
async fn matches_share_a_file_until_a_name_or_a_type_changes() {
    let (host, text) = (Host::new(), || Value::String("x".into()));
    let values = [("n", Value::Null), ("n", Value::Int(7)), ("n", text()), ("id", text())];
    host.run(&values.map(|(name, value)| found(name, value))).await;
    let files = host.files("matches/R");
    let heads =
        |file: &RecordBatch| file.schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
    assert_eq!(heads(&files[2]), ["rule", "id", "start", "end", "fields.id"]);
    let row =
        |value| vec![Value::String("R".into()), Value::String("00ff".into()), Value::Time(1), Value::Time(2), value];
    assert_eq!(
        files.iter().map(|file| rows_of(file).collect::<Vec<_>>()).collect::<Vec<_>>(),
        [vec![row(Value::Null), row(Value::Int(7))], vec![row(text())], vec![row(text())]]
    );
}

#[tokio::test]
async fn what_comes_again_after_a_crash_is_stored_once() {
    let items = [lines("web", "a"), lines("db", "x"), found("n", Value::Int(1)), lines("web", "b"), lines("db", "y")];
    for (handed, is_db_finished) in (2..=items.len()).flat_map(|handed| [(handed, true), (handed, false)]) {
        let host = Host::new();
        host.run(&items[..handed]).await;
        host.stored.lock().unwrap().0 = 0;
        if !is_db_finished {
            let db = host.path("events/db");
            fs::rename(db.join(&names_in(&db)[0]), db.join(".unfinished")).unwrap();
        }
        host.run(&items).await;
        assert_eq!([host.records("web").concat(), host.records("db").concat()], ["ab", "xy"]);
        assert_eq!(host.files("matches/R").iter().map(RecordBatch::num_rows).collect::<Vec<_>>(), [1]);
        assert_eq!(host.done(), items.len());
    }
}

#[tokio::test]
async fn a_new_queue_is_not_taken_for_the_old_one() {
    let mut host = Host::new();
    host.run(&[lines("web", "a"), lines("web", "b")]).await;
    host.stored = Stored::default();
    host.run(&[lines("web", "c")]).await;
    assert_eq!(host.records("web"), ["ab", "c"]);
}

#[tokio::test]
async fn a_failed_write_is_told_and_tried_again() {
    let mut host = Host::new();
    host.settings.period = SECOND / 20;
    fs::create_dir_all(host.path("events")).unwrap();
    fs::write(host.path("events/web"), "in the way").unwrap();
    let task = host.start(&[lines("web", "a"), lines("db", "x")], true);
    until(|| host.health.failures.load(Relaxed) >= 2).await;
    assert!(host.health.problem().unwrap().contains("events/web: "));
    assert_eq!(host.done(), 0);
    fs::remove_file(host.path("events/web")).unwrap();
    until(|| host.done() == 2).await;
    assert_eq!([host.records("web"), host.records("db")], [["a"], ["x"]]);
    assert_eq!(host.health.problem(), None);
    task.abort();
}

#[tokio::test]
async fn much_is_written_before_its_period_is_over() {
    let host = Host::new();
    let task = host.start(&vec![lines("web", &"x".repeat(1 << 20)); 70], true);
    until(|| host.done() > 0).await;
    assert_eq!((host.done(), names_in(&host.path("events/web")).len()), (64, 1));
    task.abort();
}

#[tokio::test]
async fn retention_removes_only_our_old_files() {
    let mut host = Host::new();
    host.run(&[lines("web", "old"), found("n", Value::Null), arrived("web", Format::Logfmt, now(), "new")]).await;
    fs::write(host.path("matches/R/2020-01-01.parquet"), "a user's").unwrap();
    fs::write(host.path("matches/R/.unfinished"), "half").unwrap();
    (host.settings.keep, host.stored) = (Some(HOUR), Stored::default());
    host.run(&[]).await;
    assert_eq!(host.records("web"), ["new"]);
    assert_eq!(names_in(&host.path("matches/R")), ["2020-01-01.parquet"]);
}

#[tokio::test]
async fn odd_names_stay_in_folders_of_their_own() {
    let (host, long) = (Host::new(), "é".repeat(300));
    let names = ["..", "../../x", "/", "%2F", "a b\0", "", &long, &format!("{long}2")];
    host.run(&names.map(|name| lines(name, "a"))).await;
    let folders = names_in(&host.path("events"));
    assert_eq!(folders[..5], ["%252F", "%2E.", "%2E.%2F..%2Fx", "%2F", "a%20b%00"]);
    assert_eq!(folders.iter().flat_map(|folder| host.records(folder)).collect::<Vec<_>>(), ["a"; 8]);
    assert_eq!([names_in(host.folder.path()), names_in(&host.path(""))], [["archive"], ["events"]]);
}
