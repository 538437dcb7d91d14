//! Giving a rule or a part of one its rows: those that prime it, those that it has passed, and those that come next.

use std::collections::BTreeSet;

use cep_core::exec::{Conditions, Inputs, Limits, Outputs, Shard};
use cep_core::place::{Place, RowKind};
use cep_core::program::Program;
use cep_lang::Nanos;

use super::inbox::{Inbox, Waiting};
use super::pace::Pace;
use crate::stream::{Body, Item, Rows};

/// What a rule or its part sees in some chunks.
pub fn inputs<'i>(program: &'i Program, rule: usize, chunks: &'i [Waiting]) -> Inputs<'i> {
    let mut inputs = Inputs::new(program, rule);
    for (tap, chunk) in chunks {
        if let Rows::Events(events) = chunk.block() {
            inputs.add_events(tap.seen, tap.fits, events, chunk.rows());
        }
        for Item { place, id, body } in chunk.items() {
            match body {
                Body::Passed(passages) => inputs.add_passages(tap.gate, place, *id, passages),
                Body::Keyed(keyed) => inputs.add_keyed(place, *id, keyed),
                _ => {}
            }
        }
    }
    inputs
}

/// One run of a shard.
pub struct Run<'r> {
    pub program: &'r Program,
    pub rule: usize,
    pub shard: &'r mut Shard,
    pub pace: &'r Pace,
    pub made: Outputs,
    /// Roughly how long its repairs took.
    pub cost: Nanos,
}

impl<'r> Run<'r> {
    /// Takes the rows that `is_ready` picks, and lets time pass up to `time`. All the rows of the past must have come.
    pub fn take(&mut self, inbox: &mut Inbox, is_ready: impl Fn(&Place) -> bool, time: Nanos) {
        if let Some(cut_over) = self.shard.priming_until() {
            // The old version has not had the other kinds of rows, so what they change is news.
            let unrepaired = self.shard.unrepaired();
            let is_known = |place: &Place| cut_over.has_passed(place) && unrepaired.binary_search(place).is_err();
            self.run(inbox.extract(|kind| kind == RowKind::Past, is_known), cut_over.time);
            self.shard.cut_over();
        }
        let position = self.shard.position.clone();
        if inbox.earliest <= position.time {
            self.repair(inbox.take(|place| position.has_passed(place)));
        }
        let mut ready = if inbox.earliest <= time { inbox.take(is_ready) } else { Inbox::default() };
        // A row, its withdrawal and its replacement have one place, and must not pass for one event.
        let withdrawals = ready.waiting.iter().filter(|(_, chunk)| chunk.kind().is_withdrawal());
        let times: BTreeSet<_> =
            withdrawals.flat_map(|(_, it)| it.rows().iter().map(|&row| it.place(row).time)).collect();
        let corrections = ready.extract(
            |kind| !times.is_empty() && !matches!(kind, RowKind::InOrder | RowKind::Past),
            |place| times.contains(&place.time),
        );
        self.run(ready, time);
        self.repair(corrections);
    }

    fn conditions(&self, watermark: Nanos) -> Conditions<'r> {
        let Pace { limits, retention, outages, .. } = self.pace;
        Conditions { limits: Limits { watermark, ..*limits }, retention: *retention, outages }
    }

    fn run(&mut self, mut ready: Inbox, time: Nanos) {
        loop {
            let (chunks, so_far) = ready.take_some();
            let conditions = self.conditions(so_far.unwrap_or(time).max(self.shard.position.time));
            self.made.extend(self.shard.run(inputs(self.program, self.rule, &chunks), conditions));
            if so_far.is_none() {
                return;
            }
        }
    }

    fn repair(&mut self, late: Inbox) {
        // Corrections are made to what was sent, so first it must have the rows on which that has rested.
        let (known, others): (Vec<_>, _) = late.waiting.iter().partition(|(tap, _)| tap.is_known);
        for (is_known, all) in (!known.is_empty()).then_some((true, known)).into_iter().chain([(false, others)]) {
            for waiting @ (_, chunk) in all {
                let inputs = inputs(self.program, self.rule, std::slice::from_ref(waiting));
                self.shard.amend(&inputs, chunk.kind().is_withdrawal(), self.pace.retention);
            }
            let (made, cost) = self.shard.repair(self.conditions(self.shard.position.time), is_known);
            self.made.extend(made);
            self.cost += cost;
        }
    }
}
