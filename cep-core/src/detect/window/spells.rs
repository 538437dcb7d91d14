//! `time_while`: the stretches of time in which a key's latest event made a condition true.

use std::collections::VecDeque;

use cep_lang::Nanos;
use serde::{Deserialize, Serialize};

/// Its serde encoding is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Spells {
    /// From when to when. The last one may end in the future, if no event cuts it short.
    all: VecDeque<(Nanos, Nanos)>,
    /// The length of all but the last.
    closed: Nanos,
    /// What lay in the window when that was last measured.
    pub measured: Nanos,
}

impl Spells {
    /// An event says that the condition holds until some time, or that it does not.
    pub fn note(&mut self, now: Nanos, holds_until: Option<Nanos>) {
        match self.all.back_mut() {
            Some((_, end)) if *end >= now => *end = holds_until.unwrap_or(now),
            last => {
                let Some(until) = holds_until else { return };
                self.closed = self.closed.saturating_add(last.map_or(0, |(start, end)| end.saturating_sub(*start)));
                self.all.push_back((now, until));
            }
        }
    }

    /// Also forgets what lies before the window.
    pub fn measure(&mut self, start: Nanos, now: Nanos) {
        while let Some((from, to)) = self.all.pop_front_if(|(_, to)| *to <= start) {
            self.closed = if self.all.is_empty() { 0 } else { self.closed.saturating_sub(to.saturating_sub(from)) };
        }
        self.measured = self.all.front().zip(self.all.back()).map_or(0, |(&(first, _), &(from, to))| {
            let all = i128::from(self.closed) + i128::from(to.min(now)) - i128::from(from);
            (all - (i128::from(start) - i128::from(first)).max(0)).max(0) as Nanos
        });
    }

    /// When the last one ends.
    pub fn end(&self) -> Option<Nanos> {
        self.all.back().map(|(_, end)| *end)
    }

    pub fn bytes(&self) -> usize {
        usize::from(!self.all.is_empty()) * size_of::<Spells>() + self.all.len() * size_of::<(Nanos, Nanos)>()
    }
}
