//! The filters on a node's streams of one type, which share their conditions and indexes.

use cep_lang::plan::{Condition, StepSet};

use super::filters::{Filters, Fit, Fits};
use crate::events::Events;
use crate::fast_paths::FastPaths;

/// Finds the events that pass each of many filters.
pub struct Selector {
    filters: Filters,
    count: usize,
}

/// The rows of each filter.
struct Rows(Vec<Vec<u16>>);

impl Fits for Rows {
    #[inline]
    fn add(&mut self, fits: impl Iterator<Item = Fit>) {
        for Fit { row, port, .. } in fits {
            let rows = &mut self.0[port as usize];
            if rows.last() != Some(&(row as u16)) {
                rows.push(row as u16);
            }
        }
    }

    fn is_full(&self) -> bool {
        false
    }
}

impl Selector {
    /// Each filter passes the events that meet all its conditions.
    pub fn new(filters: &[&[Condition]]) -> Selector {
        let wanted: Vec<_> =
            filters.iter().zip(0..).map(|(&conditions, port)| (port, StepSet::of(0), conditions)).collect();
        Selector { filters: Filters::new(&wanted, FastPaths::default()), count: filters.len() }
    }

    /// For each filter, the rows that pass it, in order.
    pub fn select(&self, events: &Events) -> Vec<Vec<u16>> {
        let mut rows = Rows(vec![Vec::new(); self.count]);
        self.filters.apply(&events.table, &mut rows);
        rows.0
    }
}
