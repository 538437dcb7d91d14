//! Dating a backlog of events that have no times of their own.
//!
//! They would all get the moment at which their source came back, which is a burst after a silence. They happened over
//! the whole outage, and without more to go by that was at an even rate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cep_lang::plan::{Expr, Plan};
use cep_lang::{Nanos, Value};

use crate::events::Events;
use crate::snapshot::{self, Row};

/// A sender has resent a backlog if so many of its events come in a row, and those are a quarter of all that it sent.
const RUN: usize = 3;

/// New times over an outage, by ordinal, for those of some waiting events that have none of their own.
#[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling, not by its cache")]
pub fn spread(plan: &Plan, waiting: &[snapshot::Events], outage: Range<Nanos>) -> BTreeMap<u64, Nanos> {
    // An event's sender is not known, so the keys that rules give it stand for that.
    let (mut senders, mut dated) = (BTreeMap::<u64, BTreeSet<Value>>::new(), BTreeSet::new());
    for events in waiting.iter().filter_map(|stored| Events::restore(plan, stored)) {
        let event_type = events.table.event_type;
        let steps = plan.rules.iter().flat_map(|rule| &rule.steps).filter(|step| step.event_type == event_type);
        let parts: foldhash::HashSet<&Expr> = steps.flat_map(|step| &step.key).collect();
        for (row, place) in events.places.iter().enumerate().filter(|(_, place)| place.time > outage.start) {
            dated.extend(plan.types[event_type].time_field().map(|_| place.ordinal));
            senders.entry(place.ordinal).or_default().extend(parts.iter().map(|part| events.evaluate(row, part)));
        }
    }
    senders.retain(|ordinal, _| !dated.contains(ordinal));
    let (all, mut by_sender) = (Vec::from_iter(senders), BTreeMap::<_, (Vec<u64>, usize)>::new());
    for run in all.chunk_by(|one, next| one.1 == next.1) {
        let (ordinals, longest) = by_sender.entry(&run[0].1).or_default();
        ordinals.extend(run.iter().map(|(ordinal, _)| ordinal));
        *longest = run.len().max(*longest);
    }
    // Either senders have each kept a backlog of their own, or a broker has kept one for all, in the right order.
    let has_resent = |(ordinals, longest): &(Vec<u64>, usize)| *longest >= RUN.max(ordinals.len() / 4);
    let resent = Vec::from_iter(by_sender.into_values().filter(has_resent).map(|(ordinals, _)| ordinals));
    let backlogs = match 2 * resent.iter().map(Vec::len).sum::<usize>() > all.len() {
        true => resent,
        false => vec![Vec::from_iter(all.iter().map(|(ordinal, _)| *ordinal))],
    };
    let length = u128::from(outage.end.abs_diff(outage.start));
    let dates = |ordinals: Vec<u64>| {
        let count = ordinals.len() as u128;
        ordinals
            .into_iter()
            .zip((1..).map(move |at| outage.start.saturating_add_unsigned((length * at).div_ceil(count) as u64)))
    };
    backlogs.into_iter().flat_map(dates).collect()
}

/// Gives some waiting events other times, by their ordinals.
pub fn redate(waiting: &mut [snapshot::Events], times: &BTreeMap<u64, Nanos>) {
    for events in waiting {
        let mut rows: Vec<Row> = snapshot::decode_all(&events.rows).unwrap_or_default();
        rows.iter_mut().for_each(|(place, ..)| place.time = times.get(&place.ordinal).copied().unwrap_or(place.time));
        events.rows = snapshot::encode_all(rows);
    }
}
