//! The names of the NFA states that format 1 knew by number.
//!
//! It numbered them in the order in which they were found, breadth first. This finds them in that order, whatever
//! today's compiler does.

use cep_lang::plan::{Pattern, StepSet};
use indexmap::IndexSet;

/// What is left to match, the next thing last: a pattern, with its turns so far if it is a repeat under way.
type Rest<'p> = Vec<(&'p Pattern, Option<u32>)>;

/// The steps of the `not`s in force, and of the repeats that were left early.
type Marks = (StepSet, StepSet);

#[derive(Clone, PartialEq, Eq, Hash)]
struct State<'p> {
    steps: StepSet,
    /// In place of steps: how many operands must yet complete, and the state of each that has not.
    operands: Option<(usize, Vec<Option<State<'p>>>)>,
    rest: Rest<'p>,
    marks: Marks,
    closes: bool,
}

impl State<'_> {
    fn name(&self) -> String {
        let mut name = self.operands.as_ref().map_or(format!("steps {:x}", self.steps.bits()), |(needed, operands)| {
            let done = || "done".to_owned();
            format!(
                "{needed} of ({})",
                Vec::from_iter(operands.iter().map(|it| it.as_ref().map_or_else(done, State::name))).join("; ")
            )
        });
        self.rest.iter().filter_map(|(_, turns)| *turns).for_each(|turns| name += &format!(" turn {turns}"));
        name += if self.closes { " closes" } else { "" };
        format!("{name} not {:x} left {:x}", self.marks.0.bits(), self.marks.1.bits())
    }
}

/// By number. `closing` are the steps of the closing `not`s, and under `mode all` repeats `give_back`.
pub fn state_names(pattern: &Pattern, closing: StepSet, gives_back: bool) -> Vec<String> {
    let (whole, operand) = (Finder { closing, gives_back }, Finder { closing: StepSet::NONE, gives_back });
    let after = |state: &_| whole.after(&operand, state).into_iter().flatten();
    let first = whole.states(&operand, vec![(pattern, None)], Marks::default());
    let mut found: IndexSet<_> = first.iter().flatten().flat_map(after).collect();
    let mut names = vec![String::new()];
    while let Some(state) = found.get_index(names.len() - 1).cloned() {
        names.push(state.name());
        found.extend(after(&state));
    }
    names.into_iter().chain(["past the window".into()]).collect()
}

/// Its methods give `None` for the end of the pattern. `operand` is the finder for the operands of an `and`.
struct Finder {
    closing: StepSet,
    gives_back: bool,
}

impl Finder {
    /// Where `rest` leads without an event.
    fn states<'p>(&self, operand: &Finder, mut rest: Rest<'p>, (not, left): Marks) -> Vec<Option<State<'p>>> {
        let waiting = |steps, operands, rest, marks| State { steps, operands, rest, marks, closes: false };
        let Some((pattern, turns)) = rest.pop() else {
            return vec![
                (!self.closing.is_empty())
                    .then(|| State { closes: true, ..waiting(StepSet::NONE, None, rest, (not | self.closing, left)) }),
            ];
        };
        let then = |next: &[_]| self.states(operand, [&rest[..], next].concat(), (not, left));
        match pattern {
            Pattern::Steps(steps) => vec![Some(waiting(*steps, None, rest, (not, left)))],
            Pattern::Not(step) => self.states(operand, rest, (not | StepSet::of(*step), left)),
            Pattern::Sequence(terms) => then(&Vec::from_iter(terms.iter().rev().map(|term| (term, None)))),
            Pattern::Either(sides) => sides.iter().flat_map(|side| then(&[(side, None)])).collect(),
            Pattern::SomeOf(needed, operands) => {
                let combinations = operands.iter().fold(vec![Vec::new()], |earlier, next| {
                    let choices = operand.states(operand, vec![(next, None)], Marks::default());
                    earlier
                        .iter()
                        .flat_map(|earlier| {
                            choices.iter().map(|choice| [&earlier[..], std::slice::from_ref(choice)].concat())
                        })
                        .collect()
                });
                combinations
                    .into_iter()
                    .map(|all| Some(waiting(StepSet::NONE, Some((*needed, all)), rest.clone(), (not, left))))
                    .collect()
            }
            Pattern::Repeat { body, min, max, closing } => {
                let (turns, has_room) = (turns.unwrap_or(0), max.is_none_or(|max| turns.unwrap_or(0) < max));
                let again = (pattern, Some(if max.is_some() { turns + 1 } else { (turns + 1).min(*min) }));
                if *closing {
                    return vec![has_room.then(|| State {
                        closes: turns >= *min,
                        ..waiting(body.steps(), None, vec![again], (not, left))
                    })];
                }
                let mut states = if has_room { then(&[again, (body, None)]) } else { Vec::new() };
                let is_greedy = has_room && !self.gives_back && matches!(**body, Pattern::Steps(_));
                if turns >= *min {
                    states.extend(self.states(
                        operand,
                        rest,
                        (not, if is_greedy { left | body.steps() } else { left }),
                    ));
                }
                states
            }
        }
    }

    /// Where one event leads.
    fn after<'p>(&self, operand: &Finder, state: &State<'p>) -> Vec<Option<State<'p>>> {
        let onward = || self.states(operand, state.rest.clone(), Marks::default());
        let Some((needed, operands)) = &state.operands else {
            return if state.steps.is_empty() { Vec::new() } else { onward() };
        };
        let (mut completing, mut others) = (Vec::new(), Vec::new());
        for (at, waiting) in operands.iter().enumerate() {
            for next in waiting.iter().flat_map(|waiting| operand.after(operand, waiting)) {
                let (needed, mut operands) = (needed - usize::from(next.is_none()), operands.clone());
                operands[at] = next;
                match needed {
                    0 => completing.extend(onward()),
                    _ => others.push(Some(State {
                        operands: Some((needed, operands)),
                        marks: Marks::default(),
                        ..state.clone()
                    })),
                }
            }
        }
        [completing, others].concat()
    }
}
