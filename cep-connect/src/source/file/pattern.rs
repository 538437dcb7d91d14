//! Following every file that fits a pattern, now or later.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cep_io::{Pattern, now};
use cep_lang::{Nanos, SECOND};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout_at};

use super::follower::{Follower, Member, Tag};
use super::ledger::{Identity, Ledger, identity};
use super::rotation::live_names;
use super::{Position, Positions};
use crate::source::lanes::Lanes;
use crate::source::{encode, stored_position};
use crate::{Health, Inlet, Pace};

/// Each takes a thread.
const FILES: usize = 4096;
const LOOKING: Duration = Duration::from_millis(500);
/// A copy that rotation makes is whole after this long. A file that keeps growing is no such copy.
const COPYING: Nanos = 30 * SECOND;
/// For so long the position of a name that is gone is kept, in case it comes back.
const REMEMBERED: Nanos = 600 * SECOND;

struct Watcher<I> {
    pattern: Pattern,
    lanes: Lanes<String, Tag>,
    ledger: Ledger,
    /// The names that may be a rotation's work: when each was first seen, how it was at the last look, and since when.
    newcomers: BTreeMap<String, (Nanos, (Identity, u64), Nanos)>,
    /// How each `NAME.gz` was when the follower of `NAME` last had the chance to read it.
    packed: BTreeMap<String, (Identity, u64)>,
    /// Since when each name with a position has had no file.
    gone: BTreeMap<String, Nanos>,
    has_seen_any: bool,
    inlet: I,
    health: Arc<Health>,
}

pub async fn run(pattern: Pattern, inlet: impl Inlet, health: Arc<Health>) {
    let Positions { of_path, mut by_name, mut renamed, looked } = stored_position(&inlet);
    renamed.extend(
        by_name.extract_if(.., |name, _| !pattern.fits(&pattern.path_of(name))).map(|it| it.1).chain([of_path]),
    );
    let (ledger, has_seen_any) = (Ledger::default(), !by_name.is_empty());
    ledger.entries().stored = Positions { of_path: Position::default(), by_name: by_name.clone(), renamed, looked };
    let mut watcher = Watcher {
        pattern,
        lanes: Lanes::new(),
        ledger,
        newcomers: BTreeMap::new(),
        packed: BTreeMap::new(),
        gone: BTreeMap::new(),
        has_seen_any,
        inlet,
        health,
    };
    // Even a name that is gone may have left a rotated file to finish.
    by_name.into_iter().for_each(|(name, position)| watcher.follow(name, position, None));
    if looked.is_none() {
        watcher
            .inlet
            .store(Vec::new(), encode(&Positions { looked: Some(now()), ..stored_position(&watcher.inlet) }))
            .await;
    }
    loop {
        let began = Instant::now();
        let looked = block_in_place(|| watcher.look());
        watcher.store_until(Instant::now() + LOOKING.max(4 * began.elapsed()), looked).await;
    }
}

impl<I: Inlet> Watcher<I> {
    fn follow(&mut self, name: String, position: Position, judged: Option<Identity>) {
        let (path, feed) = (self.pattern.path_of(&name), self.lanes.add(name.clone(), 1));
        Follower::start(
            path,
            position,
            feed,
            Some(Member { name, ledger: self.ledger.clone(), judged }),
            self.inlet.clone(),
            &self.health,
        );
    }

    /// Follows the names that are new. Gives the time at which it began to look.
    fn look(&mut self) -> Nanos {
        let (time, mut files, mut problem) = (now(), BTreeMap::new(), None);
        for found in self.pattern.files() {
            match found.and_then(|path| Ok((self.pattern.name_of(&path), path.metadata()?))) {
                Ok((name, about)) => _ = files.insert(name, (identity(&about), about.len())),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => problem = Some(cause.to_string()),
            }
        }
        self.ledger.entries().list(files.values().map(|(file, _)| *file).collect());
        self.newcomers.retain(|name, _| files.contains_key(name));
        self.forget(&files, time);
        self.revisit_packed(&files);
        let (mut begun, looked) = (BTreeSet::new(), self.ledger.entries().stored.looked.replace(time));
        for (name, &(file, size)) in &files {
            let is_taken = self.lanes.pace_of(name).is_some() || self.ledger.entries().is_held(file);
            if is_taken || !self.is_its_own(name, (file, size), &files, time) || !begun.insert(file) {
                continue;
            } else if self.lanes.count() >= FILES {
                problem = Some(format!("more than {FILES} files fit, and the others must wait"));
                break;
            }
            self.newcomers.remove(name);
            let known = self.ledger.entries().stored.by_name.get(name).cloned();
            self.follow(name.clone(), known.unwrap_or(Position { written: looked, ..Position::default() }), Some(file));
        }
        self.ledger.entries().followers = self.lanes.count();
        self.has_seen_any |= !files.is_empty();
        let problem = problem.or_else(|| (!self.has_seen_any).then(|| "no file fits its pattern yet".into()));
        match &problem {
            Some(new) if self.health.problem().is_none_or(|known| !known.starts_with(new)) => self.health.fail(new),
            Some(_) => {}
            None => self.health.recover(),
        }
        time
    }

    /// `NAME.gz` is left to the follower of `NAME`. If it changes after that has ended, one is started again.
    fn revisit_packed(&mut self, files: &BTreeMap<String, (Identity, u64)>) {
        self.packed.retain(|name, _| files.contains_key(name));
        for (name, &state) in files {
            let Some(plain) = name.strip_suffix(".gz").filter(|plain| !files.contains_key(*plain)) else { continue };
            let Some(position) = self.ledger.entries().stored.by_name.get(plain).cloned() else { continue };
            if self.lanes.pace_of(&plain.into()).is_some() {
                self.packed.entry(name.clone()).or_insert(state);
            } else if self.packed.insert(name.clone(), state) != Some(state) {
                self.follow(plain.into(), position, None);
            }
        }
    }

    /// Forgets the names that have long had no file, not even a packed one. While nothing fits, a disk may be missing.
    fn forget<T>(&mut self, files: &BTreeMap<String, T>, time: Nanos) {
        let packed =
            BTreeSet::from_iter(files.keys().filter(|name| name.ends_with(".gz")).flat_map(|name| live_names(name)));
        let is_gone = |name: &&String| {
            !files.contains_key(*name) && !packed.contains(*name) && self.lanes.pace_of(name).is_none()
        };
        let mut entries = self.ledger.entries();
        let gone = entries.stored.by_name.keys().filter(is_gone).filter(|_| !files.is_empty());
        self.gone = gone.map(|name| (name.clone(), self.gone.get(name).copied().unwrap_or(time))).collect();
        self.gone
            .iter()
            .filter(|(_, since)| time - **since > REMEMBERED)
            .for_each(|(name, _)| entries.advance(name.clone(), None));
    }

    /// Whether a name needs a follower now. What may be a copy of another log waits until the follower of that has noted
    /// what it has read of it. A packed one is never written to, and is left to that follower.
    fn is_its_own<T>(&mut self, name: &str, state: (Identity, u64), files: &BTreeMap<String, T>, time: Nanos) -> bool {
        let is_known =
            |live: String| files.contains_key(&live) || self.ledger.entries().stored.by_name.contains_key(&live);
        if name.ends_with(".gz") && live_names(name).any(is_known) {
            return false;
        }
        let Ok(Some(live)) = self.ledger.original_of(name, &self.pattern.path_of(name), &|| Ok(())) else {
            return true;
        };
        let (seen, was, since) = self.newcomers.entry(name.into()).or_insert((time, state, time));
        *since = if std::mem::replace(was, state) == state { *since } else { time };
        let settled = if time - *seen > COPYING { *seen } else { *since + SECOND };
        self.lanes.pace_of(&live).is_none_or(|pace| matches!(pace, Pace::ReadUntil(read) if read > settled))
    }

    async fn store_until(&mut self, deadline: Instant, looked: Nanos) {
        while Instant::now() < deadline {
            let round = self.lanes.take(&self.inlet);
            if !round.reached.is_empty() {
                let position = {
                    let mut entries = self.ledger.entries();
                    for (name, (position, _hold), records) in round.reached {
                        entries.advance(name, Some(Position { records, ..position }));
                    }
                    encode(&entries.stored)
                };
                self.inlet.store(round.blocks, position).await;
            }
            self.inlet.set_pace(self.lanes.pace(looked));
            if !round.is_full {
                // Every round asks each lane and stores each position, so many files get fewer rounds.
                if !self.lanes.has_backlog() && self.lanes.count() > 10 {
                    sleep(Duration::from_micros(250 * self.lanes.count() as u64).min(LOOKING / 2)).await;
                }
                _ = timeout_at(deadline, self.lanes.changed()).await;
            }
        }
    }
}
