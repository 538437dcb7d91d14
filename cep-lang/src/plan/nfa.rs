//! A pattern unrolled into the states at which a run can stand, and the edges between them.
//!
//! Choices that take no event (which side of an `or`, one more turn or on) are made as an edge is
//! followed, so each state waits for one step, or for one in each operand of an `and`.

use std::collections::HashMap;

use super::{Mode, Pattern, StepSet};
use crate::limits;

/// A pattern's states. A run begins by following an edge of the first, [`Nfa::START`].
#[derive(Debug, Default)]
pub struct Nfa {
    /// The states, which [`Target::State`] indexes.
    pub states: Vec<State>,
}

/// Where a run waits.
#[derive(Debug, Default)]
pub struct State {
    /// Where in the pattern it is, in terms that do not depend on how states are numbered. Stored state uses this.
    pub name: String,
    /// What it can take next, grouped by step.
    pub edges: Vec<Edge>,
    /// The steps of those edges.
    pub awaited: StepSet,
    /// The `not`s in force here.
    pub forbidden: StepSet,
    /// The repeats just left below their maximum. Passing over one of their events ends the run.
    pub left_early: StepSet,
    /// Whether a run here completes when its time is up: in a closing `not`, or in a closing
    /// repeat that has its minimum.
    pub closes: bool,
}

/// Taking one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The step that takes it.
    pub step: usize,
    /// Where the run stands then.
    pub target: Target,
    /// The steps whose events are final from here on, so that `where` may check them.
    pub settles: StepSet,
    /// The `not`s of other operands, which stay in force across this event.
    pub crosses: StepSet,
}

/// Where an edge leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// Another state.
    State(usize),
    /// The end of the pattern. An event with which `where` fails does not fit.
    Complete,
    /// The maximum of the closing repeat. The event is taken whatever `where` says.
    Full,
}

impl Nfa {
    /// The state before any event.
    pub const START: usize = 0;

    /// Unrolls a part of a pattern so that it follows every choice of events, or gives up past the limit on states.
    pub fn of_part(part: &Pattern) -> Option<Nfa> {
        Nfa::build(part, StepSet::NONE, Mode::All)
    }

    /// Unrolls `pattern`, which `absent_after` closes, or gives up past the limit on states.
    pub(crate) fn build(pattern: &Pattern, absent_after: StepSet, mode: Mode) -> Option<Nfa> {
        let mut unroller = Unroller {
            repeated: pattern.repeated_steps(),
            gives_back: mode == Mode::All,
            fuel: 40 * limits::NFA_STATES,
        };
        let mut todo = Vec::new();
        if !absent_after.is_empty() {
            todo.push(Todo::Silence(absent_after));
        }
        todo.push(Todo::Match(pattern));
        let mut positions: Vec<Position> = Vec::new();
        let mut numbers = HashMap::new();
        let mut moves = Vec::new();
        for (opening, skipped) in unroller.unfold(todo, Marks::default())? {
            if let Reached::Waiting(position) = opening {
                let first = unroller.moves(&position)?.into_iter();
                moves.extend(first.map(|first| Move { settles: first.settles | skipped, ..first }));
            }
        }
        let (mut states, mut state) = (Vec::new(), State::default());
        loop {
            for Move { step, reached, settles, crosses } in moves {
                let target = match reached {
                    Reached::End => Target::Complete,
                    Reached::Full => Target::Full,
                    Reached::Waiting(position) => {
                        Target::State(*numbers.entry(position).or_insert_with_key(|position| {
                            positions.push(position.clone());
                            positions.len()
                        }))
                    }
                };
                state.edges.push(Edge { step, target, settles, crosses });
                state.awaited |= StepSet::of(step);
            }
            state.edges.sort();
            state.edges.dedup();
            states.push(state);
            if positions.len() > limits::NFA_STATES {
                return None;
            }
            let Some(position) = positions.get(states.len() - 1) else {
                return Some(Nfa { states });
            };
            state = State {
                name: position.name(),
                forbidden: position.all_forbidden(),
                left_early: position.left_early,
                closes: position.closes,
                ..State::default()
            };
            moves = unroller.moves(position)?;
        }
    }

    /// For each step, those that may have taken the event before its condition is judged.
    pub(crate) fn predecessors(&self) -> [StepSet; limits::STEPS] {
        let mut before = [StepSet::NONE; limits::STEPS];
        for edge in self.states.iter().flat_map(|state| &state.edges) {
            if let Target::State(target) = edge.target {
                let state = &self.states[target];
                for step in (state.awaited | state.forbidden).iter() {
                    before[step] |= StepSet::of(edge.step);
                }
            }
        }
        before
    }
}

/// What is left to match. The next thing to do is the last in a list of these.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Todo<'p> {
    Match(&'p Pattern),
    /// A repeat that has had this many turns.
    Again(&'p Pattern, u32),
    Silence(StepSet),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Position<'p> {
    wait: Wait<'p>,
    then: Vec<Todo<'p>>,
    forbidden: StepSet,
    left_early: StepSet,
    closes: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Wait<'p> {
    Steps(StepSet),
    /// How many more operands must complete, and where each stands that has not.
    Operands(usize, Vec<Option<Position<'p>>>),
}

impl Position<'_> {
    /// The steps that it awaits, the turn of each repeat around it, and the steps that end a run here.
    fn name(&self) -> String {
        let awaited = match &self.wait {
            Wait::Steps(steps) => format!("steps {:x}", steps.bits()),
            Wait::Operands(needed, operands) => {
                let names: Vec<_> =
                    operands.iter().map(|it| it.as_ref().map_or("done".into(), Position::name)).collect();
                format!("{needed} of ({})", names.join("; "))
            }
        };
        let turn = |todo: &Todo| if let Todo::Again(_, turn) = todo { format!(" turn {turn}") } else { String::new() };
        let turns: String = self.then.iter().map(turn).collect();
        let closes = if self.closes { " closes" } else { "" };
        format!("{awaited}{turns}{closes} not {:x} left {:x}", self.forbidden.bits(), self.left_early.bits())
    }

    fn all_forbidden(&self) -> StepSet {
        match &self.wait {
            Wait::Steps(_) => self.forbidden,
            Wait::Operands(_, operands) => {
                self.forbidden | operands.iter().flatten().map(Position::all_forbidden).collect()
            }
        }
    }
}

#[derive(Clone)]
enum Reached<'p> {
    Waiting(Position<'p>),
    End,
    Full,
}

impl<'p> Reached<'p> {
    fn position(self) -> Option<Position<'p>> {
        match self {
            Reached::Waiting(position) => Some(position),
            Reached::End | Reached::Full => None,
        }
    }
}

/// What a run picks up between one event and its next state.
#[derive(Clone, Copy, Default)]
struct Marks {
    forbidden: StepSet,
    left_early: StepSet,
    settles: StepSet,
}

struct Move<'p> {
    step: usize,
    reached: Reached<'p>,
    settles: StepSet,
    crosses: StepSet,
}

struct Unroller {
    repeated: StepSet,
    /// Whether repeats may pass over events.
    gives_back: bool,
    /// Bounds the work: choices can multiply long before they show as states.
    fuel: usize,
}

impl Unroller {
    fn spend(&mut self, work: usize) -> Option<()> {
        self.fuel = self.fuel.checked_sub(work)?;
        Some(())
    }

    /// Every position that `todo` leads to without taking an event, and the steps settled on the way.
    fn unfold<'p>(&mut self, mut todo: Vec<Todo<'p>>, mut marks: Marks) -> Option<Vec<(Reached<'p>, StepSet)>> {
        self.spend(1)?;
        let waiting = |wait, then, closes, marks: Marks| {
            let position = Position { wait, then, forbidden: marks.forbidden, left_early: marks.left_early, closes };
            (Reached::Waiting(position), marks.settles)
        };
        let (pattern, turns) = match todo.pop() {
            None => return Some(vec![(Reached::End, marks.settles)]),
            Some(Todo::Silence(steps)) => {
                marks.forbidden |= steps;
                return Some(vec![waiting(Wait::Steps(StepSet::NONE), todo, true, marks)]);
            }
            Some(Todo::Match(pattern)) => (pattern, 0),
            Some(Todo::Again(pattern, turns)) => (pattern, turns),
        };
        let mut reached = Vec::new();
        match pattern {
            Pattern::Steps(steps) => reached.push(waiting(Wait::Steps(*steps), todo, false, marks)),
            Pattern::Not(step) => {
                marks.forbidden |= StepSet::of(*step);
                return self.unfold(todo, marks);
            }
            Pattern::Sequence(terms) => {
                todo.extend(terms.iter().rev().map(Todo::Match));
                return self.unfold(todo, marks);
            }
            Pattern::Either(sides) => {
                for side in sides {
                    reached.extend(self.unfold([&todo[..], &[Todo::Match(side)]].concat(), marks)?);
                }
            }
            Pattern::SomeOf(needed, operands) => {
                for operands in self.openings(operands)? {
                    reached.push(waiting(Wait::Operands(*needed, operands), todo.clone(), false, marks));
                }
            }
            Pattern::Repeat { body, min, max, closing } => {
                let has_room = max.is_none_or(|max| turns < max);
                // Without a maximum, all counts past the minimum have the same future.
                let again = Todo::Again(pattern, if max.is_some() { turns + 1 } else { (turns + 1).min(*min) });
                if *closing {
                    return Some(vec![match has_room {
                        true => waiting(Wait::Steps(body.steps()), vec![again], turns >= *min, marks),
                        false => (Reached::Full, marks.settles),
                    }]);
                }
                if has_room {
                    reached = self.unfold([&todo[..], &[again, Todo::Match(body)]].concat(), marks)?;
                }
                if turns >= *min {
                    if has_room && !self.gives_back && matches!(**body, Pattern::Steps(_)) {
                        marks.left_early |= body.steps();
                    }
                    marks.settles |= body.steps() - still_repeating(&todo);
                    reached.extend(self.unfold(todo, marks)?);
                }
            }
        }
        Some(reached)
    }

    /// Every way for all the operands to stand before their first events.
    fn openings<'p>(&mut self, operands: &'p [Pattern]) -> Option<Vec<Vec<Option<Position<'p>>>>> {
        let mut combinations = vec![Vec::new()];
        for operand in operands {
            let choices = self.unfold(vec![Todo::Match(operand)], Marks::default())?;
            self.spend(combinations.len() * choices.len() * operands.len())?;
            let extend = |earlier: &Vec<_>| {
                let with = |(choice, _): &(Reached<'p>, _)| [&earlier[..], &[choice.clone().position()]].concat();
                choices.iter().map(with).collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        Some(combinations)
    }

    fn moves<'p>(&mut self, position: &Position<'p>) -> Option<Vec<Move<'p>>> {
        let mut moves = Vec::new();
        let mut go_on = |unroller: &mut Self, step, settles, crosses| {
            let settles = settles - still_repeating(&position.then);
            let onward = unroller.unfold(position.then.clone(), Marks { settles, ..Marks::default() })?;
            moves.extend(onward.into_iter().map(|(reached, settles)| Move { step, reached, settles, crosses }));
            Some(())
        };
        let mut side_by_side = Vec::new();
        match &position.wait {
            Wait::Steps(steps) => {
                for step in steps.iter() {
                    go_on(self, step, StepSet::of(step) - self.repeated, StepSet::NONE)?;
                }
            }
            Wait::Operands(needed, operands) => {
                for (at, operand) in operands.iter().enumerate() {
                    let Some(operand) = operand else { continue };
                    let mut others = operands.clone();
                    others[at] = None;
                    let forbidden: StepSet = others.iter().flatten().map(Position::all_forbidden).collect();
                    for Move { step, reached, settles, crosses } in self.moves(operand)? {
                        self.spend(operands.len())?;
                        let mut operands = others.clone();
                        operands[at] = reached.position();
                        let (needed, crosses) = (needed - usize::from(operands[at].is_none()), crosses | forbidden);
                        if needed == 0 {
                            go_on(self, step, settles, crosses)?;
                            continue;
                        }
                        let next = Position {
                            wait: Wait::Operands(needed, operands),
                            then: position.then.clone(),
                            forbidden: StepSet::NONE,
                            left_early: StepSet::NONE,
                            closes: false,
                        };
                        side_by_side.push(Move {
                            step,
                            settles: settles - still_repeating(&next.then),
                            reached: Reached::Waiting(next),
                            crosses,
                        });
                    }
                }
            }
        }
        moves.append(&mut side_by_side);
        Some(moves)
    }
}

/// The steps of the repeats that are under way, which may yet take more events.
fn still_repeating(todo: &[Todo]) -> StepSet {
    let steps = |todo: &Todo| match todo {
        Todo::Again(repeat, _) => repeat.steps(),
        _ => StepSet::NONE,
    };
    todo.iter().map(steps).collect()
}
