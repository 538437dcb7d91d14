//! Running a subscription's rules on what it has read, a little at a time, so that all subscribers have their turns.

use cep_core::matches::corrected;
use cep_core::place::{NEVER, Watermark};
use cep_lang::{Nanos, SECOND};

use super::{Causes, Input, Phase, Subscription, Telling};
use crate::machine::{Release, release};
use crate::node::News;

/// Its rules take so much of their events' time at once. In one turn they take so many steps, or find so many matches.
const STEP: Nanos = SECOND / 10;
pub const TURN: usize = 1000;

impl Subscription {
    /// Has its rules go on in steps, for as long as the `budget` lasts, since time alone can make matches without number.
    pub(super) fn run(&mut self, telling: Telling, mut budget: usize) {
        loop {
            let behind = || self.inputs.values().filter(|input| input.watermark() < input.reached());
            let least = behind().map(Input::watermark).min().unwrap_or(NEVER);
            // What is due before that waits for another source.
            let deadline = self.node.next_due(&self.query.deployment.network).filter(|due| *due >= least);
            let due = behind().filter_map(|input| input.buffer.progress().next_event).chain(deadline).min();
            let found = self.step(telling, due.unwrap_or(NEVER).max(least).saturating_add(STEP));
            self.is_behind = self.inputs.values().any(|input| input.watermark() < input.reached());
            budget = budget.saturating_sub(1 + found);
            if !self.is_behind || budget == 0 {
                break;
            }
        }
        let waiting = self.inputs.values().filter_map(|input| input.buffer.progress().next_event);
        self.due = waiting.chain(self.node.next_due(&self.query.deployment.network)).min().unwrap_or(NEVER);
    }

    /// Gives roughly how many matches there were.
    fn step(&mut self, telling: Telling, horizon: Nanos) -> usize {
        let network = &self.query.deployment.network;
        for (&source, input) in &mut self.inputs {
            input.buffer.set_watermark(input.reached().min(horizon).max(input.watermark()));
            let Release { blocks, watermark, .. } = release(&network.graph, source, &mut input.buffer, None);
            let watermark = if watermark.time == Nanos::MIN { Watermark::START } else { watermark };
            self.node.enter(network, source, blocks, watermark, false);
        }
        self.node.pulse(network);
        // A replay would take what follows from those for told.
        if self.node.has_overtaken_rows() {
            self.node.lose_patience(network);
            self.node.pulse(network);
        }
        let all = self.node.poll_news();
        let count = all.len();
        for news in all {
            match news {
                News::Matched { delivery, .. } if delivery.reported.end >= self.bookmark.since => {
                    let cause = delivery.place.cause();
                    let found = corrected(&network.graph.program, delivery.reported, delivery.kind, delivery.revision);
                    let is_after = |known: &Causes| known.get(found.rule()) < Some(&cause);
                    if telling == Telling::All || is_after(&self.told) {
                        is_after(&self.latest).then(|| self.latest.insert(found.rule().into(), cause));
                        self.matches.push(found);
                    }
                }
                News::Counted { rule, dropped: 1.., .. } if self.phase == Phase::Running => {
                    let name = &network.graph.program.plan.rules[rule].name;
                    self.gaps.push(format!(
                        "`{name}` has dropped state, late events, or matches that those could have changed"
                    ));
                }
                _ => {}
            }
        }
        count
    }

    /// If it had gone on without some source, it does so again.
    pub(super) fn pass_what_was_told(&mut self) {
        if self.slowest().is_some_and(|it| it.replay.is_some() || it.watermark() <= self.told_until) {
            self.node.lose_patience(&self.query.deployment.network);
            self.run(Telling::Untold, usize::MAX);
        }
    }

    pub(super) fn replay(&mut self, now: Nanos) {
        self.run(Telling::Untold, TURN);
        let mut lacking = self.inputs.values().filter(|input| input.replay.is_some()).peekable();
        let is_whole = lacking.peek().is_none();
        if !self.is_behind && (is_whole || self.query.is_impatient() && lacking.all(|input| input.is_silent(now))) {
            self.pass_what_was_told();
            self.phase = Phase::Running;
        }
    }
}
