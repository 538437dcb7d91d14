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
    let mut arrivals = BTreeMap::new();
    // For each key of a rule whose steps come in an order, its events.
    let mut sequences = BTreeMap::<(usize, Vec<Value>), BTreeSet<u64>>::new();
    for events in waiting.iter().filter_map(|stored| Events::restore(plan, stored)) {
        let event_type = events.table.event_type;
        let steps = (0..).zip(&plan.rules).flat_map(|(number, rule)| rule.steps.iter().map(move |step| (number, step)));
        let steps = Vec::from_iter(steps.filter(|(_, step)| step.event_type == event_type));
        let parts: foldhash::HashSet<&Expr> = steps.iter().flat_map(|(_, step)| &step.key).collect();
        for (row, place) in events.places.iter().enumerate().filter(|(_, place)| place.time > outage.start) {
            match plan.types[event_type].time_field() {
                Some(_) => _ = dated.insert(place.ordinal),
                None => _ = arrivals.insert(place.ordinal, place.time),
            }
            senders.entry(place.ordinal).or_default().extend(parts.iter().map(|part| events.evaluate(row, part)));
            for (rule, step) in steps.iter().filter(|(rule, _)| plan.rules[*rule].steps.len() > 1) {
                let key = step.key.iter().map(|part| events.evaluate(row, part)).collect();
                sequences.entry((*rule, key)).or_default().insert(place.ordinal);
            }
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
    let length = u128::from(outage.end.abs_diff(outage.start));
    let dates = |ordinals: &Vec<u64>| {
        let date =
            |at: u128| outage.start.saturating_add_unsigned((length * at).div_ceil(ordinals.len() as u128) as u64);
        Vec::from_iter(ordinals.iter().copied().zip((1..).map(date)))
    };
    let by_sender = BTreeMap::from_iter(resent.iter().flat_map(dates));
    let keeps_order =
        |ordinals: &BTreeSet<u64>| ordinals.iter().filter_map(|it| by_sender.get(it).or(arrivals.get(it))).is_sorted();
    match 2 * by_sender.len() > all.len() && sequences.values().all(keeps_order) {
        true => by_sender,
        false => BTreeMap::from_iter(dates(&all.iter().map(|(ordinal, _)| *ordinal).collect())),
    }
}

/// Gives some waiting events other times, by their ordinals.
pub fn redate(waiting: &mut [snapshot::Events], times: &BTreeMap<u64, Nanos>) {
    for events in waiting {
        let mut rows: Vec<Row> = snapshot::decode_all(&events.rows).unwrap_or_default();
        rows.iter_mut().for_each(|(place, ..)| place.time = times.get(&place.ordinal).copied().unwrap_or(place.time));
        events.rows = snapshot::encode_all(rows);
    }
}
