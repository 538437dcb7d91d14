//! A pattern as written to its structure, with its steps numbered.

use super::Checker;
use crate::diagnostic::Span;
use crate::plan::{Absence, Mode, Pattern, StepSet};
use crate::syntax::ast::{self, PatternKind};

/// A whole pattern, with the `not`s at its ends taken off.
pub struct Lowered<'p> {
    pub pattern: Pattern,
    pub absent_before: StepSet,
    pub absent_after: Vec<Absence>,
    /// Every step in the order written, with the steps that come before it in a sequence.
    pub steps: Vec<(&'p ast::Step, StepSet)>,
    /// The steps marked `any`.
    pub any: StepSet,
    /// Where the first `not` stands.
    pub first_not: Option<Span>,
    /// Whether some `not` has no `for`.
    pub has_untimed_not: bool,
}

struct Lowering<'l, 'a, 'p> {
    checker: &'l mut Checker<'a>,
    mode: Mode,
    lowered: Lowered<'p>,
    /// How many `and`s and `of`s enclose the term at hand.
    side_by_side: usize,
}

/// The caller has checked that a `StepSet` has room for the steps.
pub fn lower<'p>(checker: &mut Checker, written: &'p ast::Pattern, mode: Mode) -> Lowered<'p> {
    let lowered = Lowered {
        pattern: Pattern::Sequence(Vec::new()),
        absent_before: StepSet::NONE,
        absent_after: Vec::new(),
        steps: Vec::new(),
        any: StepSet::NONE,
        first_not: None,
        has_untimed_not: false,
    };
    let mut lowering = Lowering { checker, mode, lowered, side_by_side: 0 };
    lowering.whole(written);
    lowering.lowered
}

fn is_not(term: &ast::Pattern) -> bool {
    matches!(term.value, PatternKind::Not(..))
}

impl<'p> Lowering<'_, '_, 'p> {
    fn whole(&mut self, written: &'p ast::Pattern) {
        let terms = match &written.value {
            PatternKind::Sequence(terms) => terms,
            _ => std::slice::from_ref(written),
        };
        let leading = terms.iter().take_while(|term| is_not(term)).count();
        let closing = terms.len() - terms[leading..].iter().rev().take_while(|term| is_not(term)).count();
        let mut parts = self.sequence(terms, StepSet::NONE, closing);
        for (part, term) in parts.drain(closing..).zip(&terms[closing..]) {
            if let (Pattern::Not(step), PatternKind::Not(_, lasting)) = (part, &term.value) {
                self.lowered.absent_after.push(Absence { step, lasting: lasting.as_ref().map(|span| span.value) });
            }
        }
        self.lowered.absent_before = (0..leading).collect();
        parts.drain(..leading);
        if let Some(Pattern::Repeat { body, min, max, closing: closes }) = parts.last_mut() {
            let is_last = closing == terms.len();
            *closes = is_last && matches!(**body, Pattern::Steps(_)) && Some(*min) != *max && self.mode != Mode::All;
        }
        self.lowered.pattern = if parts.len() == 1 { parts.remove(0) } else { Pattern::Sequence(parts) };
        if self.lowered.pattern.can_be_empty() {
            self.checker.error(written.span, "this pattern can match without taking an event").help(match leading {
                0 => "at least one step must be required",
                _ => "for a silence, begin with the event before it: `T -> not T`",
            });
        }
    }

    /// The terms of a sequence. The `not`s from `closing` on close the whole pattern.
    fn sequence(&mut self, terms: &'p [ast::Pattern], mut earlier: StepSet, closing: usize) -> Vec<Pattern> {
        let mut parts = Vec::new();
        for (at, term) in terms.iter().enumerate() {
            parts.push(match &term.value {
                PatternKind::Not(step, lasting) => {
                    if let Some(lasting) = lasting.as_ref().filter(|_| at < closing) {
                        self.checker
                            .error(lasting.span, "only a `not` that closes the pattern takes `for`")
                            .help("leave this out: the next term ends the `not`");
                    }
                    self.lowered.first_not.get_or_insert(term.span);
                    self.lowered.has_untimed_not |= lasting.is_none();
                    Pattern::Not(self.step(step, earlier))
                }
                _ => self.term(term, earlier),
            });
            earlier |= parts[at].steps();
        }
        for (at, term) in terms.iter().enumerate().filter(|(at, term)| !is_not(term) && parts[*at].can_be_empty()) {
            if terms[at.saturating_sub(1)..terms.len().min(at + 2)].iter().any(is_not) {
                self.checker
                    .error(term.span, "a term beside a `not` must take an event")
                    .help("require at least one, or write a rule for each case");
            }
        }
        parts
    }

    fn step(&mut self, step: &'p ast::Step, earlier: StepSet) -> usize {
        self.lowered.steps.push((step, earlier));
        self.lowered.steps.len() - 1
    }

    fn misplaced_not(&mut self, span: Span) {
        self.checker
            .error(span, "`not` stands between two terms of a sequence, or at either end of the whole pattern")
            .help("write `A -> not B -> C`, `A -> not B` or `not B -> A`");
    }

    fn term(&mut self, written: &'p ast::Pattern, earlier: StepSet) -> Pattern {
        match &written.value {
            PatternKind::Step(step) => {
                let taken = StepSet::of(self.step(step, earlier));
                self.lowered.any |= if step.any.is_some() { taken } else { StepSet::NONE };
                Pattern::Steps(taken)
            }
            PatternKind::Not(step, _) => {
                self.misplaced_not(written.span);
                Pattern::Steps(StepSet::of(self.step(step, earlier)))
            }
            PatternKind::Group(inner) => self.term(inner, earlier),
            PatternKind::Sequence(terms) => {
                for end in [terms.first(), terms.last()].into_iter().flatten().filter(|end| is_not(end)) {
                    self.misplaced_not(end.span);
                }
                Pattern::Sequence(self.sequence(terms, earlier, terms.len()))
            }
            PatternKind::Either(sides) => {
                let sides: Vec<_> = sides.iter().map(|side| self.term(side, earlier)).collect();
                match sides.iter().all(|side| matches!(side, Pattern::Steps(_))) {
                    true => Pattern::Steps(sides.iter().map(Pattern::steps).collect()),
                    false => Pattern::Either(sides),
                }
            }
            PatternKind::SomeOf(needed, operands) => {
                self.side_by_side += 1;
                let operands = operands.iter().map(|operand| self.term(operand, earlier)).collect();
                self.side_by_side -= 1;
                Pattern::SomeOf(*needed, operands)
            }
            PatternKind::Repeat(body, min, max) => {
                let mut body = self.term(body, earlier);
                self.check_repeat(&body, Some(*min) != *max, written.span);
                if body.can_be_empty() {
                    // It was reported, and unrolling it would never end.
                    body = Pattern::Steps(body.steps());
                }
                Pattern::Repeat { body: Box::new(body), min: *min, max: *max, closing: false }
            }
        }
    }

    fn check_repeat(&mut self, body: &Pattern, is_variable: bool, span: Span) {
        if body.can_be_empty() {
            self.checker
                .error(span, "a repeat's body must take an event")
                .help("let the outer repeat alone be optional: `T{0,2}`");
        }
        if matches!(body, Pattern::Steps(steps) if steps.meets(self.lowered.any)) {
            self.checker.error(span, "`any` does not go with a repeat").help("`mode all` tries every choice of events");
        }
        let place = match self.mode {
            _ if self.side_by_side > 0 => "inside `and` or `of`".into(),
            Mode::First | Mode::Continuous | Mode::All => return,
            mode => format!("under `mode {}`", mode.name()),
        };
        if is_variable {
            self.checker.error(span, format!("a repeat {place} needs a fixed count")).help("write it like `{3}`");
        }
    }
}
