//! Sums, spreads and slopes of floats.
//!
//! Subtracting a float that leaves a window would let one huge value spoil every later result.
//! So nothing is subtracted: a window is two stacks of partial results, which are only ever merged.

use std::hash::{Hash, Hasher};

use cep_lang::Nanos;

use super::seconds;
use crate::snapshot::Moments;

impl Moments {
    fn of(time: Nanos, value: f64) -> Moments {
        Moments { count: 1.0, sum: value, mean: value, origin: time, ..Moments::default() }
    }

    /// The pairwise update of Chan, Golub and LeVeque. With a half-life, it has only a sum and a count, in which each
    /// point has its weight at the time of the last.
    fn then(self, later: Moments, half_life: Option<Nanos>) -> Moments {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        } else if let Some(half_life) = half_life {
            let weight = libm::exp2(self.origin.saturating_sub(later.origin) as f64 / half_life as f64);
            return Moments { count: self.count * weight + later.count, sum: self.sum * weight + later.sum, ..later };
        }
        let count = self.count + later.count;
        let weight = self.count * later.count / count;
        let rise = later.mean - self.mean;
        let run = seconds(later.origin.saturating_sub(self.origin)) + later.mean_second - self.mean_second;
        Moments {
            count,
            sum: self.sum + later.sum,
            mean: self.mean + rise * later.count / count,
            spread: self.spread + later.spread + rise * rise * weight,
            origin: self.origin,
            mean_second: self.mean_second + run * later.count / count,
            second_spread: self.second_spread + later.second_spread + run * run * weight,
            joint_spread: self.joint_spread + later.joint_spread + rise * run * weight,
        }
    }

    /// Not finite for fewer than two points.
    pub(crate) fn stddev(&self) -> f64 {
        (self.spread / (self.count - 1.0)).sqrt()
    }

    /// Not finite unless the points have different times.
    pub(crate) fn slope(&self) -> f64 {
        self.joint_spread / self.second_spread
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Series {
    /// For each older point, newest first, the moments from it to the newest of them.
    older: Vec<Moments>,
    pub(super) newer: Moments,
    /// The points of `newer`, if they may have to leave.
    points: Vec<(Nanos, f64)>,
    half_life: Option<Nanos>,
}

impl Series {
    pub fn fading(half_life: Nanos) -> Series {
        Series { half_life: Some(half_life), ..Series::default() }
    }

    pub fn add(&mut self, time: Nanos, value: f64, slides: bool) {
        self.newer = self.newer.then(Moments::of(time, value), self.half_life);
        self.points.extend(slides.then_some((time, value)));
    }

    pub fn remove_oldest(&mut self) {
        if self.older.is_empty() {
            self.fold();
        }
        self.older.pop();
    }

    /// Moves all points to the older stack, which must be empty.
    pub fn fold(&mut self) {
        let mut rest = Moments::default();
        self.older.extend(self.points.drain(..).rev().map(|(time, value)| {
            rest = Moments::of(time, value).then(rest, self.half_life);
            rest
        }));
        self.newer = Moments::default();
    }

    /// How many points are on the older stack.
    pub fn folded(&self) -> usize {
        self.older.len()
    }

    pub fn moments(&self) -> Moments {
        self.older.last().copied().unwrap_or_default().then(self.newer, self.half_life)
    }

    pub fn len(&self) -> usize {
        self.older.len() + self.points.len()
    }
}

// After an overflow a series may differ from itself, which only keeps two ways from merging.
impl Eq for Series {}

impl Hash for Series {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ((self.newer.sum + 0.0).to_bits(), self.newer.origin).hash(state);
    }
}
