//! Following every file that fits a pattern, now or later.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cep_io::{Pattern, now};
use cep_lang::{Nanos, SECOND};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout_at};

use super::follower::{Follower, Tag};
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

struct Watcher<I> {
    pattern: Pattern,
    lanes: Lanes<String, Tag>,
    ledger: Ledger,
    /// The names that may be a rotation's work: when each was first seen, how it was at the last look, and since when.
    newcomers: BTreeMap<String, (Nanos, (Identity, u64), Nanos)>,
    has_seen_any: bool,
    inlet: I,
    health: Arc<Health>,
}

pub async fn run(pattern: Pattern, inlet: impl Inlet, health: Arc<Health>) {
    let Positions { of_path, mut by_name, mut renamed } = stored_position(&inlet);
    renamed.extend(
        by_name.extract_if(.., |name, _| !pattern.fits(&pattern.path_of(name))).map(|it| it.1).chain([of_path]),
    );
    let (ledger, has_seen_any) = (Ledger::default(), !by_name.is_empty());
    ledger.entries().stored = Positions { of_path: Position::default(), by_name: by_name.clone(), renamed };
    let mut watcher =
        Watcher { pattern, lanes: Lanes::new(), ledger, newcomers: BTreeMap::new(), has_seen_any, inlet, health };
    // Even a name that is gone may have left a rotated file to finish.
    by_name.into_iter().for_each(|(name, position)| watcher.follow(name, position));
    loop {
        let began = Instant::now();
        let pace = block_in_place(|| watcher.look());
        watcher.store_until(Instant::now() + LOOKING.max(4 * began.elapsed()), pace).await;
    }
}

impl<I: Inlet> Watcher<I> {
    fn follow(&mut self, name: String, position: Position) {
        let (path, feed) = (self.pattern.path_of(&name), self.lanes.add(name.clone(), 1));
        Follower::start(path, position, feed, Some((name, self.ledger.clone())), self.inlet.clone(), &self.health);
    }

    /// Follows the names that are new. Gives the time until which none is left out, if there is one.
    fn look(&mut self) -> Option<Nanos> {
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
        let mut begun = BTreeSet::new();
        for (name, &(file, size)) in &files {
            let is_taken = self.lanes.pace_of(name).is_some() || self.ledger.entries().is_held(file);
            if is_taken || !self.is_its_own(name, (file, size), &files, time) || !begun.insert(file) {
                continue;
            } else if self.lanes.count() >= FILES {
                problem = Some(format!("more than {FILES} files fit, and the others must wait"));
                break;
            }
            self.newcomers.remove(name);
            self.follow(name.clone(), Position::default());
        }
        self.ledger.entries().followers = self.lanes.count();
        self.has_seen_any |= !files.is_empty();
        let problem = problem.or_else(|| (!self.has_seen_any).then(|| "no file fits its pattern yet".into()));
        match &problem {
            Some(new) if self.health.problem().is_none_or(|known| !known.starts_with(new)) => self.health.fail(new),
            Some(_) => {}
            None => self.health.recover(),
        }
        problem.is_none().then_some(time)
    }

    /// Whether a name needs a follower now. `app.1.log` may be a log of its own, or a copy of `app.log`. So it waits until
    /// the follower of that has noted what it has read of it. A packed one is never written to, and is left to that follower.
    fn is_its_own<T>(&mut self, name: &str, state: (Identity, u64), files: &BTreeMap<String, T>, time: Nanos) -> bool {
        if name.ends_with(".gz")
            && live_names(name).any(|live| files.contains_key(&live) || self.lanes.pace_of(&live).is_some())
        {
            return false;
        }
        let Some(live) = self.ledger.entries().live_name(name) else { return true };
        let (seen, was, since) = self.newcomers.entry(name.into()).or_insert((time, state, time));
        *since = if std::mem::replace(was, state) == state { *since } else { time };
        let settled = if time - *seen > COPYING { *seen } else { *since + SECOND };
        self.lanes.pace_of(&live).is_none_or(|pace| matches!(pace, Pace::ReadUntil(read) if read > settled))
    }

    async fn store_until(&mut self, deadline: Instant, listed_at: Option<Nanos>) {
        while Instant::now() < deadline {
            let round = self.lanes.take(&self.inlet);
            let has_moved = !round.reached.is_empty() || !round.ended.is_empty();
            if has_moved {
                let position = {
                    let mut entries = self.ledger.entries();
                    for (name, (position, _hold), records) in round.reached {
                        entries.advance(name, Some(Position { records, ..position }));
                    }
                    round.ended.into_iter().for_each(|name| entries.advance(name, None));
                    encode(&entries.stored)
                };
                self.inlet.store(round.blocks, position).await;
            }
            self.inlet.set_pace(listed_at.map_or(Pace::Behind, |time| self.lanes.pace(time)));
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
