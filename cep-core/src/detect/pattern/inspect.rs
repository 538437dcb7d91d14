//! Looking at a key's attempts without changing them, in a program that keeps events.

use cep_lang::plan::{Matching, Nfa, State, StepSet, Target, Var};
use cep_lang::{Nanos, Value};

use super::Attempts;
use super::memory::{self, Memory, Partials};
use super::runs::NodeId;
use super::waiting::Group;
use crate::detect::{Compiled, Event, match_reader};
use crate::miss::{Cause, Failure, Refusal};
use crate::witness::{Events, Witness};

/// Names a group for as long as it neither moves nor grows.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RunId {
    pub state: usize,
    runs: NodeId,
}

/// One attempt's place in a group. The default is the place before any event.
#[derive(Default)]
pub struct RunView {
    pub id: RunId,
    /// The number of the attempt's first event.
    pub start: u64,
    /// When it expires, or completes by the clock.
    pub deadline: Nanos,
    memory: Memory,
    prev: Option<Witness>,
}

/// What an event or a deadline does to a [`RunView`].
pub enum Verdict {
    Waits(Option<Refusal>),
    Takes { by: Option<Witness>, completes: bool },
    Ends(Cause, Option<Refusal>),
}

impl Attempts {
    /// The newest attempt of each group.
    pub fn stands(&self, compiled: Compiled) -> Vec<RunView> {
        let newest = |(state, group): (usize, &Group)| {
            let likely = self.runs.nodes.get(group.runs)?.newest;
            let is_plain = !compiled.analysis.is_timed_at(state) && self.events.ring.get(likely)?.opens;
            let start = if is_plain { likely } else { self.starts_of(compiled, state, group).pop()? };
            Some(self.stand(compiled, state, group, start))
        };
        self.waiting.groups().filter_map(newest).collect()
    }

    /// Every attempt of each group.
    pub fn all_stands(&self, compiled: Compiled) -> Vec<RunView> {
        let of_group = |(state, group)| {
            self.starts_of(compiled, state, group)
                .into_iter()
                .map(move |start| self.stand(compiled, state, group, start))
        };
        self.waiting.groups().flat_map(of_group).collect()
    }

    fn starts_of(&self, compiled: Compiled, state: usize, group: &Group) -> Vec<u64> {
        let (analysis, numbers) = (compiled.analysis, self.events.ring.numbers());
        let first = match analysis.is_timed_at(state) {
            true => self.first_after(group.memory.entered.saturating_sub(analysis.within)),
            false => numbers.start,
        };
        let end = self.runs.nodes.get(group.runs).map_or(0, |node| node.newest + 1);
        self.select(&[group.runs], first..end).starts()
    }

    fn stand(&self, compiled: Compiled, state: usize, group: &Group, start: u64) -> RunView {
        let deadline = match compiled.analysis.is_timed_at(state) {
            true => group.memory.due(compiled.analysis),
            false => self.events.ring[start].place.time.saturating_add(compiled.analysis.within),
        };
        let prev = group.memory.prev.map(|(event, step)| self.events.witness(compiled, event, step.into()));
        RunView { id: RunId { state, runs: group.runs }, start, deadline, memory: group.memory.clone(), prev }
    }

    pub fn events_of(&self, compiled: Compiled, stand: &RunView) -> Events {
        let run = self.select(&[stand.id.runs], stand.start..stand.start + 1).earliest();
        run.iter()
            .flat_map(|run| &run.0)
            .map(|&(event, step)| self.events.witness(compiled, event, step.into()))
            .collect()
    }

    /// Whether the attempt that this event began still has a run.
    pub fn is_open(&self, start: u64) -> bool {
        let roots = || self.waiting.groups().map(|(_, group)| group.runs).collect::<Vec<_>>();
        self.events.ring.get(start).is_some() && self.select(&roots(), start..start + 1).earliest().is_some()
    }

    /// Until when a leading `not` keeps attempts from beginning, if it does so at `now`.
    pub fn barred_until(&self, now: Nanos) -> Option<Nanos> {
        self.barred_until.filter(|until| *until > now)
    }
}

impl RunView {
    pub fn state<'p>(&self, compiled: Compiled<'p>, matching: &'p Matching) -> &'p State {
        matching.nfa.states.get(self.id.state).unwrap_or(&compiled.analysis.past_window)
    }

    pub fn at_deadline(&self, compiled: Compiled, matching: &Matching, key: &[Value]) -> Verdict {
        let state = self.state(compiled, matching);
        if !state.closes {
            return Verdict::Ends(Cause::Expired { awaited: state.awaited, too_late: None }, None);
        }
        match failed_check(compiled, key, &self.memory.partials, |steps| !self.memory.settled.covers(steps)) {
            Some(failure) => Verdict::Ends(Cause::Where(failure), None),
            None => Verdict::Takes { by: None, completes: true },
        }
    }

    /// `views` are the event as each step sees it that has its type and its key.
    pub fn offer(
        &self,
        compiled: Compiled,
        matching: &Matching,
        key: &[Value],
        event: &Event,
        views: &[Witness],
    ) -> Verdict {
        let (rule, state) = (compiled.rule, self.state(compiled, matching));
        let fitting = |steps: StepSet| {
            views.iter().find(|view| steps.has(view.step) && self.failure(compiled, key, view).is_none())
        };
        if let Some(until) = fitting(rule.until) {
            return Verdict::Ends(Cause::Until(until.clone()), None);
        }
        let refusal = match self.take(compiled, matching, key, event, views) {
            Verdict::Waits(refusal) => refusal,
            decided => return decided,
        };
        let silences = self.memory.silence_ends(matching, compiled.analysis);
        let over = silences.filter(|(_, end)| compiled.analysis.is_timed(state) && *end <= event.place.time);
        if let Some(forbidden) = fitting(state.forbidden - over.map(|(step, _)| step).collect()) {
            return Verdict::Ends(Cause::Forbidden(forbidden.clone()), None);
        }
        match views.iter().find(|view| matching.strict && !rule.until.has(view.step)) {
            Some(_) if state.closes => self.at_deadline(compiled, matching, key),
            // The repeat before takes it, on another run.
            Some(_) if fitting(state.left_early).is_some() => Verdict::Waits(None),
            Some(skipped) => Verdict::Ends(Cause::Gap(skipped.clone()), refusal),
            None => Verdict::Waits(refusal),
        }
    }

    /// Whether one of the steps that it waits for takes the event.
    pub fn take(
        &self,
        compiled: Compiled,
        matching: &Matching,
        key: &[Value],
        event: &Event,
        views: &[Witness],
    ) -> Verdict {
        let (state, mut nearest) = (self.state(compiled, matching), None);
        for view in views.iter().filter(|view| state.awaited.has(view.step)) {
            if let Some(failure) = self.failure(compiled, key, view) {
                Refusal { event: view.clone(), failure }.vie_for(&mut nearest);
                continue;
            }
            let (mut partials, mut taken) = (self.memory.partials.clone(), None);
            memory::add(compiled, &mut partials, view.step, event.place.time, event.row);
            for edge in state.edges.iter().filter(|edge| edge.step == view.step) {
                let is_due = self.memory.checks_due(edge, compiled.analysis, self.id.state == Nfa::START);
                let Some(failure) = failed_check(compiled, key, &partials, is_due) else {
                    taken = taken.max(Some(!matches!(edge.target, Target::State(_))));
                    continue;
                };
                let refusal = Refusal { event: view.clone(), failure };
                if edge.target == Target::Full {
                    return Verdict::Ends(Cause::Where(refusal.failure.clone()), Some(refusal));
                }
                refusal.vie_for(&mut nearest);
            }
            if let Some(completes) = taken {
                return Verdict::Takes { by: Some(view.clone()), completes };
            }
        }
        Verdict::Waits(nearest)
    }

    /// How the condition of the step fails for its view of an event.
    fn failure(&self, compiled: Compiled, key: &[Value], view: &Witness) -> Option<Failure> {
        let read = |var: &Var| match var {
            Var::Prev(fields) => {
                let field = |prev: &Witness| {
                    Some(prev.read(&Var::Field(fields.iter().find(|(step, _)| *step == prev.step)?.1)))
                };
                self.prev.as_ref().and_then(field).unwrap_or_default()
            }
            Var::Key(part) => key[*part].clone(),
            Var::Aggregate(at) => memory::partial_value(compiled, &self.memory.partials, *at),
            Var::Field(_) | Var::Item | Var::Bound(_) => view.read(var),
        };
        let step = &compiled.rule.steps[view.step];
        Failure::of(step.filters.iter().chain(&step.relations), &read)
    }
}

fn failed_check(
    compiled: Compiled,
    key: &[Value],
    partials: &Partials,
    is_due: impl Fn(StepSet) -> bool,
) -> Option<Failure> {
    let due = compiled.rule.checks.iter().filter(|check| is_due(check.steps)).map(|check| &check.condition);
    Failure::of(due, &match_reader(key, |at| memory::partial_value(compiled, partials, at)))
}
