//! Where a run stands in its pattern, and where it can go from there.

use cep_lang::plan::{Pattern, StepSet};

/// A place in a pattern, with every choice up to the next event already made.
#[derive(Clone, PartialEq)]
pub enum Position<'p> {
    Done,
    Waiting(StepSet),
    /// `forbidden` are the `not`s before the current term, until that takes an event.
    Sequence {
        forbidden: StepSet,
        current: Box<Position<'p>>,
        later: &'p [Pattern],
    },
    SideBySide {
        needed: usize,
        operands: Vec<Position<'p>>,
    },
    Repeat {
        repeat: &'p Pattern,
        turns_done: u32,
        current: Box<Position<'p>>,
    },
}

/// One outcome of taking an event or of entering a term.
#[derive(Clone)]
pub struct Move<'p> {
    pub to: Position<'p>,
    /// The steps that now have all their events.
    pub settled: StepSet,
    /// The repeated steps that it left below their maximum.
    pub left_early: StepSet,
}

impl<'p> Move<'p> {
    fn to(to: Position<'p>) -> Self {
        Move { to, settled: StepSet::NONE, left_early: StepSet::NONE }
    }

    fn then(&self, next: Move<'p>) -> Self {
        Move { to: next.to, settled: self.settled | next.settled, left_early: self.left_early | next.left_early }
    }
}

/// Every run to begin a pattern.
pub fn enter(pattern: &Pattern) -> Vec<Move<'_>> {
    match pattern {
        Pattern::Steps(steps) => vec![Move::to(Position::Waiting(*steps))],
        Pattern::Not(_) => unreachable!("a sequence handles its `not`s"),
        Pattern::Sequence(terms) => enter_sequence(terms, StepSet::NONE),
        Pattern::Either(sides) => sides.iter().flat_map(enter).collect(),
        Pattern::SomeOf(needed, operands) => {
            let mut choices = vec![Vec::new()];
            for entries in operands.iter().map(enter) {
                let pairs = choices.iter().flat_map(|chosen| entries.iter().map(move |entry| (chosen, entry)));
                choices = pairs.map(|(chosen, entry)| [chosen.clone(), vec![entry.to.clone()]].concat()).collect();
            }
            choices.into_iter().map(|operands| Move::to(Position::SideBySide { needed: *needed, operands })).collect()
        }
        Pattern::Repeat { .. } => between_turns(pattern, 0),
    }
}

fn enter_sequence(terms: &[Pattern], forbidden: StepSet) -> Vec<Move<'_>> {
    match terms {
        [] => vec![Move::to(Position::Done)],
        [Pattern::Not(step), later @ ..] => enter_sequence(later, forbidden | StepSet::of(*step)),
        [term, later @ ..] => in_sequence(enter(term), forbidden, later),
    }
}

/// The moves of a sequence, given those of its current term.
fn in_sequence<'p>(moves: Vec<Move<'p>>, forbidden: StepSet, later: &'p [Pattern]) -> Vec<Move<'p>> {
    let onward = |inner: Move<'p>| match inner.to {
        Position::Done => enter_sequence(later, StepSet::NONE).into_iter().map(|next| inner.then(next)).collect(),
        current => vec![Move { to: Position::Sequence { forbidden, current: current.into(), later }, ..inner }],
    };
    moves.into_iter().flat_map(onward).collect()
}

/// One more turn, or on.
fn between_turns(repeat: &Pattern, turns_done: u32) -> Vec<Move<'_>> {
    let Pattern::Repeat { body, min, max, closing } = repeat else { unreachable!() };
    let is_full = Some(turns_done) == *max;
    let mut moves = if is_full { Vec::new() } else { in_repeat(enter(body), repeat, turns_done) };
    if is_full || (turns_done >= *min && !closing) {
        let left_early = if !is_full && matches!(**body, Pattern::Steps(_)) { body.steps() } else { StepSet::NONE };
        moves.push(Move { to: Position::Done, settled: body.steps(), left_early });
    }
    moves
}

/// The moves of a repeat, given those of its body. Nothing in it is settled before it is left.
fn in_repeat<'p>(moves: Vec<Move<'p>>, repeat: &'p Pattern, turns_done: u32) -> Vec<Move<'p>> {
    let onward = |inner: Move<'p>| match inner.to {
        Position::Done => between_turns(repeat, turns_done + 1).into_iter().map(|next| inner.then(next)).collect(),
        current => vec![Move { to: Position::Repeat { repeat, turns_done, current: current.into() }, ..inner }],
    };
    moves.into_iter().map(|inner| Move { settled: StepSet::NONE, ..inner }).flat_map(onward).collect()
}

impl<'p> Position<'p> {
    pub fn awaited(&self) -> StepSet {
        match self {
            Position::Done => StepSet::NONE,
            Position::Waiting(steps) => *steps,
            Position::Sequence { current, .. } | Position::Repeat { current, .. } => current.awaited(),
            Position::SideBySide { operands, .. } => operands.iter().map(Position::awaited).collect(),
        }
    }

    /// The inner `not`s that an event must not fit if `taker` takes it, or if no step does.
    pub fn forbidden(&self, taker: StepSet) -> StepSet {
        match self {
            Position::Done | Position::Waiting(_) => StepSet::NONE,
            Position::Sequence { current, .. } if current.awaited().meets(taker) => current.forbidden(taker),
            Position::Sequence { forbidden, current, .. } => *forbidden | current.forbidden(taker),
            Position::Repeat { current, .. } => current.forbidden(taker),
            Position::SideBySide { operands, .. } => operands.iter().map(|operand| operand.forbidden(taker)).collect(),
        }
    }

    /// How many more turns the closing repeat needs, if this is in it.
    pub fn closing_needs(&self) -> Option<u32> {
        match self {
            Position::Sequence { current, .. } => current.closing_needs(),
            Position::Repeat { repeat: Pattern::Repeat { min, closing: true, .. }, turns_done, .. } => {
                Some(min.saturating_sub(*turns_done))
            }
            _ => None,
        }
    }

    /// Every run on once `step`, which is awaited, has taken an event.
    pub fn after(&self, step: usize) -> Vec<Move<'p>> {
        match self {
            Position::Done => Vec::new(),
            Position::Waiting(_) => vec![Move { settled: StepSet::of(step), ..Move::to(Position::Done) }],
            Position::Sequence { current, later, .. } => in_sequence(current.after(step), StepSet::NONE, later),
            Position::Repeat { repeat, turns_done, current } => in_repeat(current.after(step), repeat, *turns_done),
            Position::SideBySide { needed, operands } => {
                let at = operands.iter().position(|operand| operand.awaited().has(step)).unwrap();
                let onward = |inner: Move<'p>| {
                    let mut operands = operands.clone();
                    operands[at] = inner.to;
                    let is_done = operands.iter().filter(|operand| **operand == Position::Done).count() == *needed;
                    Move {
                        to: if is_done { Position::Done } else { Position::SideBySide { needed: *needed, operands } },
                        ..inner
                    }
                };
                operands[at].after(step).into_iter().map(onward).collect()
            }
        }
    }
}
