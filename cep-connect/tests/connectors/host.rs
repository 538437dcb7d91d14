//! A host that keeps everything in memory.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cep_connect::{Health, Inlet, Outgoing, Outlet, Pace, SinkKind, SourceKind, open_sink, open_source};
use cep_core::decode::{InputOptions, Schema};
use cep_io::{RecordReader, Records, Syntax, now};
use cep_lang::SourceFile;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !holds() {
        assert!(begun.elapsed() < Duration::from_secs(30), "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// From a TOML value.
pub fn parse<T: DeserializeOwned>(value: &str) -> Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Config<T> {
        value: T,
    }
    let config = toml::from_str::<Config<T>>(&format!("value = {value}"));
    config.map(|config| config.value).map_err(|error| error.message().into())
}

pub struct Task {
    handle: JoinHandle<()>,
    pub health: Arc<Health>,
}

impl Task {
    pub async fn kill(self) {
        self.handle.abort();
        assert!(self.handle.await.unwrap_err().is_cancelled());
    }

    pub async fn has_failed(&self) -> String {
        let mut problem = None;
        until("it fails", || {
            problem = self.health.problem();
            problem.is_some()
        })
        .await;
        problem.unwrap()
    }
}

pub struct Stored {
    pub texts: Vec<String>,
    /// Of the records that have one.
    pub envelopes: Vec<String>,
    pub position: Bytes,
    pub pace: Pace,
    /// While set, `store` does its work and does not return.
    pub hangs: bool,
}

#[derive(Clone)]
pub struct Store(Syntax, Arc<Mutex<Stored>>);

impl Store {
    pub fn new(syntax: impl Into<Syntax>) -> Store {
        Store(
            syntax.into(),
            Arc::new(Mutex::new(Stored {
                texts: Vec::new(),
                envelopes: Vec::new(),
                position: Bytes::new(),
                pace: Pace::Behind,
                hangs: false,
            })),
        )
    }

    pub fn get(&self) -> MutexGuard<'_, Stored> {
        self.1.lock().unwrap()
    }

    pub fn start(&self, kind: &SourceKind, folder: &Path) -> Task {
        self.set_pace(Pace::Behind);
        let health = Health::new("source".into());
        Task { handle: tokio::spawn(open_source(kind, folder, self.clone(), Arc::clone(&health)).unwrap()), health }
    }

    pub async fn reaches(&self, pace: Pace) {
        until(&format!("the pace is {pace:?}"), || self.get().pace == pace).await;
    }

    pub async fn receives(&self, texts: &[impl AsRef<str>]) {
        until("the records are stored", || self.get().texts.len() >= texts.len()).await;
        assert_eq!(self.get().texts, texts.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    }

    /// These are stored by the time that the source claims to have read all there is now.
    pub async fn catches_up_with(&self, texts: &[impl AsRef<str>]) {
        let asked = now();
        until("it has caught up", || matches!(self.get().pace, Pace::ReadUntil(time) if time > asked)).await;
        assert_eq!(self.get().texts, texts.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    }
}

impl Inlet for Store {
    fn syntax(&self) -> Syntax {
        self.0
    }

    fn schema(&self) -> Arc<Schema> {
        let file = SourceFile {
            name: "rules".into(),
            text: "event Login { ts: time, user: string, owner.name: string, tags: [string] }".into(),
        };
        Arc::new(Schema::of_all_fields(&cep_lang::compile(&[file], &mut |_| Ok(Vec::new())).unwrap()))
    }

    fn record_reader(&self) -> RecordReader {
        RecordReader::new(self.0.format, &InputOptions::named("test"), &self.schema())
    }

    fn live_zone(&self) -> Option<jiff::tz::TimeZone> {
        None
    }

    fn position(&self) -> Bytes {
        self.get().position.clone()
    }

    async fn store(&self, records: Vec<Records>, position: Bytes) {
        {
            let mut stored = self.get();
            stored.texts.extend(records.iter().flat_map(|some| (0..some.count()).map(|at| some.text(at).into())));
            let envelopes =
                records.iter().flat_map(|some| some.spans.iter().flat_map(|span| span.envelope_in(&some.envelopes)));
            stored.envelopes.extend(envelopes.map(|envelope| envelope.parts().1.into()));
            if !position.is_empty() {
                stored.position = position;
            }
        }
        until("it may return", || records.is_empty() || !self.get().hangs).await;
    }

    fn set_pace(&self, pace: Pace) {
        self.get().pace = pace;
    }
}

pub fn outgoing(number: usize) -> Outgoing {
    let json = format!(r#"{{"rule":"Hot","id":"id{number}","fields":{{"n":{number}}},"meta":{{}}}}"#);
    Outgoing { json, id: format!("id{number}"), ..Outgoing::default() }
}

#[derive(Default)]
pub struct Queued {
    items: Vec<Outgoing>,
    handed_out: usize,
    is_closed: bool,
    /// How many are done, and the memo.
    done: (usize, Bytes),
    flushed: (usize, Bytes),
    /// Ids and reasons.
    refused: Vec<(String, String)>,
}

#[derive(Clone, Default)]
pub struct Queue(Arc<Mutex<Queued>>);

impl Queue {
    fn get(&self) -> MutexGuard<'_, Queued> {
        self.0.lock().unwrap()
    }

    pub fn push(&self, items: impl IntoIterator<Item = Outgoing>) {
        self.get().items.extend(items);
    }

    pub fn done_count(&self) -> usize {
        self.get().done.0
    }

    pub fn refused(&self) -> Vec<(String, String)> {
        self.get().refused.clone()
    }

    /// As in a crash.
    pub fn forget_what_is_not_flushed(&self) {
        let mut queued = self.get();
        queued.done = queued.flushed.clone();
    }

    pub fn start(&self, kind: &SinkKind, folder: &Path) -> Task {
        let mut queued = self.get();
        (queued.handed_out, queued.is_closed) = (queued.done.0, false);
        drop(queued);
        let (health, (_, in_force)) =
            (Health::new("sink".into()), tokio::sync::watch::channel([("Hot".into(), 1)].into()));
        Task {
            handle: tokio::spawn(open_sink(kind, folder, self.clone(), in_force, Arc::clone(&health)).unwrap()),
            health,
        }
    }

    pub async fn drains(&self) {
        let count = self.get().items.len();
        until("all are done", || self.done_count() == count).await;
    }

    pub async fn finish(&self, task: Task) {
        self.get().is_closed = true;
        until("the sink ends", || task.handle.is_finished()).await;
        task.handle.await.unwrap();
        let queued = self.get();
        assert_eq!(queued.done.0, queued.items.len());
    }
}

impl Outlet<Outgoing> for Queue {
    async fn next(&mut self) -> Option<(u64, Vec<Outgoing>)> {
        until("there is more", || {
            let queued = self.get();
            queued.is_closed || queued.handed_out < queued.items.len()
        })
        .await;
        let mut queued = self.get();
        let first = queued.handed_out;
        let items: Vec<_> = queued.items[first..].iter().take(3).cloned().collect();
        queued.handed_out += items.len();
        (!items.is_empty()).then_some((first as u64, items))
    }

    fn done(&mut self, count: usize, memo: Bytes) {
        let mut queued = self.get();
        queued.done = (queued.done.0 + count, memo);
        assert!(queued.done.0 <= queued.handed_out);
    }

    fn refuse(&mut self, item: usize, reason: String) {
        let mut queued = self.get();
        let id = queued.items[queued.done.0 + item].id.clone();
        queued.refused.push((id, reason));
    }

    async fn flush(&mut self) {
        let mut queued = self.get();
        queued.flushed = queued.done.clone();
    }

    fn memo(&self) -> Bytes {
        self.get().done.1.clone()
    }
}
