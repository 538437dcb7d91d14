//! The growth of a counter that now and then begins again at zero.

use std::collections::VecDeque;

use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::seconds;

/// Readings have a fixed point, so that one which leaves a window takes away exactly what it brought.
const FRACTION_BITS: u32 = 48;
const ONE: f64 = (1_u64 << FRACTION_BITS) as f64;

/// Its serde encoding is part of the stored format.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counter {
    /// Only the first and the last, unless they may have to leave.
    readings: VecDeque<(Nanos, i128)>,
    /// The sum of those that came right before a reset.
    carried: i128,
}

impl Counter {
    pub fn add(&mut self, time: Nanos, value: &Value, slides: bool) {
        let reading = match value {
            Value::Int(number) => i128::from(*number) << FRACTION_BITS,
            other => (other.as_float().unwrap_or_default() * ONE) as i128,
        };
        if let Some(&(_, before)) = self.readings.back().filter(|(_, before)| reading < *before) {
            self.carried = self.carried.wrapping_add(before);
        }
        self.readings.truncate(if slides { usize::MAX } else { 1 });
        self.readings.push_back((time, reading));
    }

    pub fn remove_oldest(&mut self) {
        if let (Some((_, oldest)), Some(&(_, next))) = (self.readings.pop_front(), self.readings.front())
            && next < oldest
        {
            self.carried = self.carried.wrapping_sub(oldest);
        }
    }

    /// From the first reading to the last, with the time between them.
    fn growth(&self) -> Option<(i128, Nanos)> {
        let (first, last) = self.readings.front().zip(self.readings.back()).filter(|_| self.len() > 1)?;
        Some((last.1.checked_sub(first.1)?.checked_add(self.carried)?, last.0.saturating_sub(first.0)))
    }

    pub fn increase(&self, is_int: bool) -> Option<Value> {
        let (growth, _) = self.growth()?;
        Some(if is_int {
            Value::Int((growth >> FRACTION_BITS).try_into().ok()?)
        } else {
            Value::float(growth as f64 / ONE)
        })
    }

    pub fn rate(&self) -> Option<Value> {
        self.growth().map(|(growth, span)| Value::float(growth as f64 / ONE / seconds(span)))
    }

    pub fn len(&self) -> usize {
        self.readings.len()
    }
}
