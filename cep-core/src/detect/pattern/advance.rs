//! What one event does to one group of runs.

use cep_lang::plan::{Edge, Matching, Nfa, State, StepSet, Target, Var};
use cep_lang::{Nanos, Value};
use smallvec::SmallVec;

use super::analysis::judged_at;
use super::memory::{self, Memory, Partials};
use super::runs::{NodeId, Runs};
use super::waiting::Group;
use crate::detect::Compiled;
use crate::detect::retained::RetainedEvents;
use crate::eval::holds;
use crate::work;

/// Which edges an event may follow. Only `chronicle` has need of any but `Any`.
#[derive(Clone, Copy, PartialEq)]
pub enum Edges {
    Any,
    /// Looks for a match, and leaves every run where it is.
    Completing,
    /// In a replay: what would have completed in the past is passed over.
    Unfinished,
    /// The event is used up, though a `not` still sees it.
    None,
}

/// An event on its way through a key's groups.
#[derive(Clone, Copy)]
pub struct Advance<'a> {
    pub compiled: Compiled<'a>,
    pub matching: &'a Matching,
    pub key: &'a [Value],
    /// The event's number among the kept ones, should it be kept.
    pub number: u64,
    pub time: Nanos,
    pub fits: StepSet,
    pub row: &'a [Value],
    pub edges: Edges,
}

/// Runs that are complete, but for the deferred parts of `where`.
#[derive(Clone, Copy)]
pub struct Completed {
    pub runs: NodeId,
    /// See [`Memory::repeat_end`].
    pub repeat_end: u64,
}

impl Completed {
    pub fn of(group: &Group) -> Completed {
        Completed { runs: group.runs, repeat_end: group.memory.repeat_end }
    }
}

/// What came of it.
#[derive(Default)]
pub struct Outcome {
    pub arrivals: SmallVec<[(usize, Group); 4]>,
    pub completed: SmallVec<[Completed; 2]>,
    pub opens: bool,
    pub continues: bool,
}

impl<'a> Advance<'a> {
    #[inline]
    pub fn state(&self, number: usize) -> &'a State {
        self.matching.nfa.states.get(number).unwrap_or(&self.compiled.analysis.past_window)
    }

    /// Begins an attempt, if the event fits an opening step.
    #[inline]
    pub fn open(&self, events: &RetainedEvents, runs: &mut Runs, outcome: &mut Outcome) {
        let start = &self.matching.nfa.states[Nfa::START];
        let memory = Memory {
            start: if self.compiled.analysis.remembers_start { self.time } else { 0 },
            repeat_end: if self.compiled.analysis.deferred.is_empty() { 0 } else { u64::MAX },
            ..Memory::default()
        };
        for step in self.fitting(start.awaited, &memory, events).iter() {
            outcome.opens |= self.take(start, step, StepSet::NONE, (None, &memory, Partials::new()), runs, outcome);
        }
    }

    /// Moves a group on, and says whether it also stays where it is. `after` in `dfa/transitions.rs` must do alike.
    #[inline]
    pub fn offer(
        &self,
        state: &State,
        group: &mut Group,
        events: &RetainedEvents,
        runs: &mut Runs,
        outcome: &mut Outcome,
    ) -> bool {
        work::count(1);
        let analysis = self.compiled.analysis;
        let is_timed = analysis.is_timed(state);
        let window_end = if is_timed { group.memory.entered } else { self.time };
        if !group.is_live(events, runs, window_end.saturating_sub(analysis.within))
            || is_timed && group.memory.due(analysis) <= self.time
        {
            return false;
        }
        let fitting = self.fitting(judged_at(state), &group.memory, events);
        let mut struck = fitting & state.forbidden;
        if is_timed {
            let over = group.memory.silence_ends(self.matching, analysis).filter(|(_, end)| *end <= self.time);
            struck = struck - over.map(|(step, _)| step).collect();
        }
        if is_timed && struck.is_empty() && fitting.meets(state.left_early) {
            outcome.arrivals.extend(self.past_window(group, events, runs));
        }
        let mut moved_on = false;
        for step in (fitting & state.awaited).iter() {
            // Partials that are handed on rather than shared grow in place.
            let partials = match !group.memory.partials.is_empty() && self.surely_moves_on(state, step, fitting) {
                true => std::mem::take(&mut group.memory.partials),
                false => group.memory.partials.clone(),
            };
            let took = self.take(state, step, struck, (Some(group.runs), &group.memory, partials), runs, outcome);
            outcome.continues |= took;
            moved_on |= took && !self.matching.any.has(step);
        }
        let passes_over = !moved_on && struck.is_empty() && !fitting.meets(state.left_early);
        if self.matching.strict && passes_over && state.closes && group.memory.may_complete(self.compiled, self.key) {
            outcome.completed.push(Completed::of(group));
        }
        self.edges == Edges::Completing || passes_over && !self.matching.strict
    }

    /// The runs of `group` whose window is over, which owe this event to no repeat.
    fn past_window(&self, group: &Group, events: &RetainedEvents, runs: &mut Runs) -> Option<(usize, Group)> {
        let within = self.compiled.analysis.within;
        let in_window = events.ring.partition_point(|event| event.place.time <= self.time.saturating_sub(within));
        let past = Group { runs: runs.began_before(group.runs, in_window)?, memory: group.memory.clone() };
        let is_live = past.is_live(events, runs, past.memory.entered.saturating_sub(within));
        is_live.then_some((self.matching.nfa.states.len(), past))
    }

    fn surely_moves_on(&self, state: &State, step: usize, fitting: StepSet) -> bool {
        let is_sure = |edge: &Edge| {
            edge.step == step && !edge.settles.meets(self.compiled.analysis.checked) && edge.target != Target::Complete
        };
        self.edges == Edges::Any
            && fitting == StepSet::of(step)
            && !self.matching.any.has(step)
            && !state.forbidden.has(step)
            && state.edges.iter().any(is_sure)
    }

    /// Those of `steps` whose whole condition the event meets.
    #[inline]
    fn fitting(&self, steps: StepSet, memory: &Memory, events: &RetainedEvents) -> StepSet {
        let candidates = self.fits & steps;
        let related = (candidates & self.compiled.analysis.related).iter();
        candidates - related.filter(|&step| !self.relates(step, memory, events)).collect()
    }

    /// Whether the conditions of `step` that read earlier events hold.
    #[inline]
    fn relates(&self, step: usize, memory: &Memory, events: &RetainedEvents) -> bool {
        let read = self.reader(step, memory.prev, &memory.partials, events);
        self.compiled.rule.steps[step].relations.iter().all(|relation| holds(&relation.expr, &read))
    }

    /// What the conditions of `step` read, of this event and of a run.
    #[inline]
    pub fn reader(
        &self,
        step: usize,
        prev: Option<(u64, u8)>,
        partials: &Partials,
        events: &RetainedEvents,
    ) -> impl Fn(&Var) -> Value {
        let layout = self.compiled.layout;
        move |var| {
            let value = match var {
                Var::Field(field) => layout.field_slot(step, *field).map(|slot| &self.row[slot]),
                Var::Prev(fields) => prev.and_then(|(event, taker)| {
                    let (taker, field) = fields.iter().find(|(step, _)| *step == usize::from(taker))?;
                    Some(events.value(event, layout.field_slot(*taker, *field)?))
                }),
                Var::Key(part) => self.key.get(*part),
                Var::Item | Var::Bound(_) => None,
                Var::Aggregate(at) => return memory::partial_value(self.compiled, partials, *at),
            };
            value.cloned().unwrap_or_default()
        }
    }

    /// Follows the edges of `step`, and says whether any took the event.
    #[inline]
    fn take(
        &self,
        state: &State,
        step: usize,
        struck: StepSet,
        (before, memory, mut partials): (Option<NodeId>, &Memory, Partials),
        runs: &mut Runs,
        outcome: &mut Outcome,
    ) -> bool {
        let analysis = self.compiled.analysis;
        memory::add(self.compiled, &mut partials, step, self.time, self.row);
        let mut node = None;
        for edge in state.edges.iter().filter(|edge| edge.step == step && !edge.crosses.meets(struck)) {
            let completes = !matches!(edge.target, Target::State(_));
            match (self.edges, completes) {
                (Edges::None, _) | (Edges::Completing, false) | (Edges::Unfinished, true) => continue,
                _ => {}
            }
            let settled = memory.settled | edge.settles & analysis.checked;
            let is_due = memory.checks_due(edge, analysis, before.is_none());
            let holds = memory::checks_hold(self.compiled, self.key, &partials, is_due);
            if !holds && edge.target != Target::Full {
                continue;
            }
            let runs = *node.get_or_insert_with(|| runs.take(before, self.number, step));
            let repeat_end = memory.repeat_end(edge, analysis, self.number);
            let Target::State(target) = edge.target else {
                outcome.completed.extend(holds.then_some(Completed { runs, repeat_end }));
                continue;
            };
            let there = &self.matching.nfa.states[target];
            let memory = Memory {
                settled,
                prev: judged_at(there).meets(analysis.reads_prev).then_some((self.number, step as u8)),
                start: memory.start,
                entered: if analysis.is_timed(there) { self.time } else { 0 },
                repeat_end,
                partials: memory::still_read(analysis, &partials, target, settled),
            };
            outcome.arrivals.push((target, Group { runs, memory }));
        }
        node.is_some()
    }
}
