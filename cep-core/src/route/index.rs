//! Among many constraints, finding those that a value meets.

use std::ops::Range;

use cep_lang::Value;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::predicates::{Constraint, magnitude};
use crate::key::Packed;

/// The numbers of some constraints.
type Numbers = SmallVec<[u32; 4]>;

pub enum Index {
    /// The values that can be packed, and all of them.
    Values(HashMap<Packed, Numbers>, HashMap<Value, Numbers>),
    /// By their lower bounds. Each stretch is a tree, with its root in the middle.
    Ranges(Vec<Span>),
}

pub struct Span {
    low: f64,
    high: f64,
    /// Of all in the tree whose root it is.
    highest: f64,
    number: u32,
}

impl Index {
    /// The constraints must be of one kind.
    pub fn of(constraints: &[&Constraint]) -> Index {
        let (mut values, mut spans) = (HashMap::<_, Numbers>::default(), Vec::new());
        for (constraint, number) in constraints.iter().zip(0..) {
            match constraint {
                Constraint::OneOf(own) => {
                    own.iter().for_each(|&value| values.entry(value.clone()).or_default().push(number))
                }
                &&Constraint::Between(low, high) => spans.push(Span { low, high, highest: high, number }),
            }
        }
        if !spans.is_empty() {
            spans.sort_by(|one, other| one.low.total_cmp(&other.low));
            note_highest(&mut spans);
            return Index::Ranges(spans);
        }
        let packed = values.iter().map(|(value, numbers)| (Packed::of(std::slice::from_ref(value)), numbers.clone()));
        Index::Values(packed.filter(|(packed, _)| *packed != Packed::UNPACKED).collect(), values)
    }

    /// The numbers of the constraints that a value meets, if they can be had without it.
    #[inline(always)]
    pub fn find_packed(&self, packed: Packed) -> Option<&[u32]> {
        let Index::Values(values, _) = self else { return None };
        (packed != Packed::UNPACKED).then(|| values.get(&packed).map_or(&[][..], |numbers| numbers))
    }

    /// Those that `value` or one of its items meets, with `found` as room to work in.
    pub fn find<'i>(&'i self, value: &Value, found: &'i mut Vec<u32>) -> &'i [u32] {
        found.clear();
        match (self, value.items()) {
            (Index::Values(_, values), [only]) => return values.get(only).map_or(&[], |numbers| numbers),
            (Index::Values(_, values), items) => {
                found.extend(items.iter().filter_map(|item| values.get(item)).flatten())
            }
            (Index::Ranges(spans), _) => {
                magnitude(value).into_iter().for_each(|at| stab(spans, 0..spans.len(), at, found))
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

fn note_highest(spans: &mut [Span]) -> f64 {
    let (lower, rest) = spans.split_at_mut(spans.len() / 2);
    let Some((root, upper)) = rest.split_first_mut() else { return f64::NEG_INFINITY };
    root.highest = root.high.max(note_highest(lower)).max(note_highest(upper));
    root.highest
}

fn stab(spans: &[Span], Range { mut start, end }: Range<usize>, at: f64, found: &mut Vec<u32>) {
    while start < end {
        let middle = start.midpoint(end);
        let root = &spans[middle];
        if root.highest < at {
            return;
        }
        stab(spans, start..middle, at, found);
        if root.low > at {
            return;
        }
        found.extend((at <= root.high).then_some(root.number));
        start = middle + 1;
    }
}
