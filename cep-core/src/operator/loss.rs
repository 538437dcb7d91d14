//! Dropping state without inventing matches.
//!
//! A key that has lost its state may seem new, or silent, or below a threshold, when it is not. So an operator
//! remembers the hashes of the keys that it has dropped, and withholds their matches until their state is sure to be
//! right again. If the hashes outgrow the keys, or a rule upstream has lost matches, that holds for all keys.

use cep_lang::plan::{Shape, StepSet, Window};
use cep_lang::{Nanos, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::detect::{Compiled, Detector, Reach};
use crate::snapshot::{self, DroppedKeys};

/// Why one key's matches are withheld.
#[derive(Clone, Copy)]
pub struct Doubt {
    hash: u32,
    /// Whether its attempts or window may be wrong, and not just its `suppress` or episode.
    pub is_incomplete: bool,
}

pub struct Losses {
    reach: Reach,
    known: snapshot::Losses,
}

/// It is stored, and so the same in every process.
fn hash_of(key: &[Value]) -> u32 {
    xxh3_64(&snapshot::encode(key)) as u32
}

impl Losses {
    pub fn new(compiled: Compiled, known: Option<snapshot::Losses>) -> Box<Losses> {
        let none = || snapshot::Losses { announced: Nanos::MIN, ..Default::default() };
        Box::new(Losses { reach: Reach::of(compiled), known: known.unwrap_or_else(none) })
    }

    pub fn save(&self) -> snapshot::Losses {
        self.known.clone()
    }

    pub fn bytes(&self) -> usize {
        let dropped = self.known.dropped.iter().map(|keys| size_of_val(&keys.hashes[..]));
        dropped.sum::<usize>() + self.known.unsure.len() * 2 * size_of::<(u32, Nanos)>()
    }

    /// After this time no key is unsure.
    pub fn announced(&self) -> Nanos {
        self.known.announced
    }

    /// It goes further than it must, so that it seldom changes.
    pub fn announce(&mut self, until: Nanos) {
        if until > self.known.announced {
            self.known.announced = until.saturating_add(self.reach.after(0) / 4);
        }
    }

    /// Any key may lack events up to this time.
    pub fn lose_all(&mut self, until: Nanos) {
        self.known.all_until = self.known.all_until.max(Some(until));
        self.announce(self.reach.after(until));
    }

    /// Whether all keys have ever been unsure.
    pub fn has_lost_all(&self) -> bool {
        self.known.all_until.is_some()
    }

    /// Notes some keys, none of which had an event after `until`.
    pub fn drop_keys(&mut self, keys: impl Iterator<Item = impl AsRef<[Value]>>, until: Nanos) {
        let (dropped, span) = (&mut self.known.dropped, self.reach.after(0) / 4);
        if dropped.last().is_none_or(|last| until > last.since.saturating_add(span)) {
            dropped.push(DroppedKeys { since: until, until, hashes: Vec::new() });
        }
        let last = dropped.len() - 1;
        let last = &mut dropped[last];
        last.hashes.extend(keys.map(|key| hash_of(key.as_ref())));
        last.hashes.sort();
        last.hashes.dedup();
        last.until = last.until.max(until);
        let until = last.until;
        self.announce(self.reach.after(until));
    }

    /// Forgets the keys that are sure again at `now`. If the rest take `most_bytes`, all keys stand for them.
    pub fn trim(&mut self, now: Nanos, most_bytes: usize) {
        self.known.dropped.retain(|keys| self.reach.after(keys.until) >= now);
        self.known.unsure.retain(|_, until| *until >= now);
        if self.bytes() >= most_bytes.max(1) {
            (self.known.dropped, self.known.unsure) = Default::default();
            self.lose_all(now);
        }
    }

    /// Judges a key before its detector takes an event or a deadline.
    pub fn doubt(&self, compiled: Compiled, key: &[Value], detector: &Detector, now: Nanos) -> Option<Doubt> {
        let (hash, known) = (hash_of(key), &self.known);
        let dropped = known.dropped.iter().filter(|keys| keys.hashes.binary_search(&hash).is_ok());
        let lost_until = dropped.map(|keys| keys.until).chain(known.all_until).max();
        let (is_incomplete, is_recent) = lost_until.map_or((false, false), |lost| match compiled.rule.shape {
            Shape::Window(windowing) if let Window::LastEvents(most) = windowing.window => (
                detector.count() < most as u64 || detector.oldest() <= Some(lost),
                now <= lost.saturating_add(self.reach.suppress),
            ),
            _ => (now <= lost.saturating_add(self.reach.state), now <= self.reach.after(lost)),
        });
        let is_carried = known.unsure.get(&hash).is_some_and(|until| now <= *until);
        (is_incomplete || is_recent || is_carried).then_some(Doubt { hash, is_incomplete })
    }

    /// Keeps a key unsure for longer if what has just happened to it may have had another outcome with all its state.
    /// `fits` are the steps of its event, if it had one.
    pub fn carry_on(
        &mut self,
        compiled: Compiled,
        doubt: Doubt,
        detector: &mut Detector,
        now: Nanos,
        fits: Option<StepSet>,
        withheld: bool,
    ) {
        let Reach { suppress, carriers, .. } = self.reach;
        let is_window = matches!(compiled.rule.shape, Shape::Window(_));
        let may_match = detector.episode(compiled, doubt.is_incomplete) || is_window && doubt.is_incomplete || withheld;
        let is_carrier =
            carriers.zip(fits).is_some_and(|(carriers, fits)| carriers == StepSet::ALL || carriers.meets(fits));
        let until = match () {
            _ if is_carrier => self.reach.after(now),
            _ if !is_window && withheld => {
                if carriers.is_some() {
                    self.reach.after(now)
                } else {
                    now.saturating_add(suppress)
                }
            }
            _ if may_match && (suppress > 0 || compiled.rule.clear.is_some()) => self.reach.after(now),
            _ => {
                // No match is under way, so only an earlier one's `suppress` is in doubt.
                let known = self.known.unsure.get_mut(&doubt.hash).filter(|_| is_window && carriers.is_none());
                return known.into_iter().for_each(|until| *until = now.saturating_add(suppress).min(*until));
            }
        };
        let known = self.known.unsure.entry(doubt.hash).or_insert(until);
        *known = until.max(*known);
        self.announce(until);
    }
}
