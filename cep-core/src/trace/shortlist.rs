//! Keeping the few misses that say the most.

use std::cmp::{Ordering, Reverse};
use std::mem::discriminant;

use super::Question;
use crate::miss::Miss;

/// The nearest few for each cause, of which no two tell of the same events.
#[derive(Default)]
pub struct Shortlist(Vec<Miss>);

impl Shortlist {
    pub fn offer(&mut self, miss: Miss, question: &Question) {
        let is_twin = |known: &Miss| known.key == miss.key && known.events.overlaps(&miss.events);
        let at = self.0.partition_point(|known| nearer(known, &miss, question).is_le());
        if self.0[..at].iter().any(is_twin) {
            return;
        }
        self.0.retain(|known| !is_twin(known));
        let cause = discriminant(&miss.cause);
        self.0.insert(at, miss);
        let mut alike = 0;
        self.0.retain(|known| {
            alike += usize::from(discriminant(&known.cause) == cause);
            alike <= question.most || discriminant(&known.cause) != cause
        });
    }

    pub fn retain(&mut self, keep: impl Fn(&Miss) -> bool) {
        self.0.retain(keep);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn take(&mut self) -> Vec<Miss> {
        std::mem::take(&mut self.0)
    }

    /// Nearest first. Unless a time is asked about, every cause gets a place before any gets a second.
    pub fn into_nearest(mut self, question: &Question) -> Vec<Miss> {
        while self.0.len() > question.most {
            let alike_before = |at: &usize| {
                let is_alike = |other: &&Miss| discriminant(&other.cause) == discriminant(&self.0[*at].cause);
                self.0[..*at].iter().filter(is_alike).filter(|_| question.time.is_none()).count()
            };
            self.0.remove((0..self.0.len()).max_by_key(alike_before).unwrap_or(0));
        }
        self.0
    }
}

fn nearer(one: &Miss, other: &Miss, question: &Question) -> Ordering {
    let first = |miss: &Miss| (question.distance(miss.start(), miss.end), miss.lacking);
    let last = |miss: &Miss| (Reverse(miss.events.count()), miss.end);
    let order = first(one).cmp(&first(other)).then(one.gap().total_cmp(&other.gap()));
    order.then(last(one).cmp(&last(other))).then_with(|| one.key.cmp(&other.key))
}
