//! Which clauses go together, and the shape that they give a rule.

use super::Checker;
use super::pattern::Lowered;
use crate::diagnostic::Span;
use crate::plan::{Matching, Mode, Nfa, Pattern, Shape, StepSet, Window, Windowing};
use crate::syntax::ast::{self, Spanned};
use crate::{Nanos, SECOND, limits};

const HOUR: Nanos = 3600 * SECOND;

/// The most steps in a row, with each repeat written out. All but the first need a point.
fn written_out(pattern: &Pattern) -> usize {
    match pattern {
        Pattern::Steps(_) => 1,
        Pattern::Not(_) => 0,
        Pattern::Sequence(parts) => parts.iter().map(written_out).fold(0, usize::saturating_add),
        Pattern::Either(parts) | Pattern::SomeOf(_, parts) => parts.iter().map(written_out).max().unwrap_or(0),
        Pattern::Repeat { body, min, max, .. } => written_out(body).saturating_mul(max.unwrap_or(*min).max(1) as usize),
    }
}

impl Checker<'_> {
    /// Absent if the pattern is too large to unroll.
    pub(super) fn shape(&mut self, rule: &ast::Rule, lowered: &Lowered, span: Span) -> Option<Shape> {
        match &rule.over {
            Some(over) => Some(Shape::Window(self.windowing(rule, over, lowered, span))),
            None => self.matching(rule, lowered, span).map(Shape::Pattern),
        }
    }

    fn matching(&mut self, rule: &ast::Rule, lowered: &Lowered, span: Span) -> Option<Matching> {
        let mode = rule.mode();
        if let Some(hold) = &rule.hold {
            self.error(hold.span, "`for` belongs to a closing `not`, or to a rule with `over last`")
                .help("did you mean `within`?");
        }
        if let Some(clear) = &rule.clear {
            self.error(clear.span, "`clear when` belongs to a rule with `over` and `where`")
                .help("to end a pattern's attempts, write `until T`");
        }
        if let (Some(condition), Mode::Cumulative) = (&rule.condition, mode) {
            self.error(condition.span, "`where` does not go with `mode cumulative`")
                .help("move the condition into its step");
        }
        if let Some(strict) = rule.strict {
            let clash = match mode {
                _ if lowered.first_not.is_some() => Some("`not`".into()),
                _ if !lowered.any.is_empty() => Some("`any`".into()),
                Mode::First | Mode::Continuous => None,
                _ => Some(format!("`mode {}`", mode.name())),
            };
            if let Some(clash) = clash {
                self.error(strict, format!("`strict` does not go with {clash}")).help("leave out one of the two");
            }
        }
        let absent_after = lowered.absent_after.iter().map(|absence| absence.step).collect();
        // Nested repeats are slow to unroll, so those that are sure to be too large are not tried.
        let may_fit = written_out(&lowered.pattern) <= limits::NFA_STATES + 1;
        let nfa = may_fit.then(|| Nfa::build(&lowered.pattern, absent_after, mode)).flatten();
        let Some(nfa) = nfa else {
            self.error(span, format!("this pattern unrolls to more than {} points", limits::NFA_STATES))
                .help("use smaller counts or fewer operands, or count events with `over`");
            return None;
        };
        let spans_events = nfa.states[1..].iter().any(|state| !state.edges.is_empty());
        if rule.within.is_none() && (spans_events || lowered.has_untimed_not) {
            self.error(span, "this pattern needs a window").help("add one, such as `within 5m`");
        }
        Some(Matching {
            pattern: lowered.pattern.clone(),
            nfa,
            absent_before: lowered.absent_before,
            absent_after: lowered.absent_after.clone(),
            within: rule.within.as_ref().map(|within| within.value),
            mode,
            strict: rule.strict.is_some(),
            any: match mode {
                Mode::Recent | Mode::All => StepSet::ALL,
                _ => lowered.any,
            },
        })
    }

    fn windowing(&mut self, rule: &ast::Rule, over: &Spanned<Window>, lowered: &Lowered, span: Span) -> Windowing {
        let is_plain = lowered.first_not.is_none() && lowered.any.is_empty() && rule.strict.is_none();
        if !is_plain || !matches!(lowered.pattern, Pattern::Steps(_)) {
            self.error(span, "with `over`, the pattern is one plain step, or steps joined by `or`")
                .help("count with `where count(e) >= 3`, or use `within` for a sequence");
        }
        if let Some(within) = &rule.within {
            self.error(within.span, "a rule has `within` or `over`, not both")
                .help("`within` bounds a sequence, `over` gathers events to aggregate");
        }
        if let Some(mode) = rule.mode.as_ref().filter(|mode| mode.value != Mode::Continuous) {
            self.error(mode.span, "only `mode continuous` goes with `over`").help("leave this out");
        }
        if matches!(over.value, Window::Every { size, every } if size / every.max(1) > limits::OVERLAPPING_WINDOWS) {
            self.error(
                over.span,
                format!("each event would fall into more than {} windows", limits::OVERLAPPING_WINDOWS),
            )
            .help("make `every` longer, or leave it out to judge the window at each event");
        }
        if let Some(seen) = &rule.seen_within {
            self.check_seen_within(seen, over.value);
        }
        if let (Some(zone), Window::Every { size, every }) = (&rule.zone, over.value)
            && (size % every != 0 || HOUR % every != 0 && every < 3 * HOUR)
        {
            self.error(zone.span, "these windows do not fit a calendar")
                .help("`every` must divide an hour or be `3h` at least, and `last` must be a multiple of it");
        }
        if let Some(clear) = &rule.clear {
            self.check_clear(rule, clear.span, over.value);
        }
        let slides = matches!(over.value, Window::Last(_) | Window::LastEvents(_));
        let episodic = slides && rule.condition.is_some() && rule.mode() != Mode::Continuous;
        if let Some(hold) = rule.hold.as_ref().filter(|_| !episodic) {
            self.error(
                hold.span,
                match rule.condition {
                    _ if !slides => "`for` does not go with `every` or `session`",
                    None => "`for` needs a `where`",
                    Some(_) => "`for` does not go with `mode continuous`",
                },
            )
            .help("`for` delays the report of a rule with `over last` and `where`");
        }
        Windowing {
            window: over.value,
            episodic: episodic || rule.clear.is_some(),
            hold: rule.hold.as_ref().map(|hold| hold.value),
            seen_within: rule.seen_within.as_ref().map(|seen| seen.value).or_else(|| self.always(rule, over.value)),
        }
    }

    /// While the input has events, a clock has a match within this time.
    fn always(&mut self, rule: &ast::Rule, window: Window) -> Option<Nanos> {
        let span = rule.always?;
        let (message, help) = match (window, &rule.key[..]) {
            _ if !rule.until.is_empty() => ("`always` does not go with `until`", "leave out one of the two"),
            (Window::Every { every, .. }, [] | [ast::Named { table: Some(_), .. }]) => return Some(2 * every),
            (Window::Every { .. }, _) => {
                ("`always` must know all keys beforehand", "write `by host in Hosts`, or `if seen within 1d`")
            }
            _ => ("`always` needs a window with `every`", "only the clock can judge an empty window: `over every 1m`"),
        };
        self.error(span, message).help(help);
        None
    }

    fn check_seen_within(&mut self, seen: &Spanned<Nanos>, window: Window) {
        let Window::Every { every, .. } = window else {
            self.error(seen.span, "`if seen within` needs a window with `every`")
                .help("only the clock can judge an empty window: `over every 1m`");
            return;
        };
        if seen.value / every.max(1) > limits::OVERLAPPING_WINDOWS {
            let message = format!("a silent key would have more than {} windows judged", limits::OVERLAPPING_WINDOWS);
            self.error(seen.span, message).help("make this shorter, or `every` longer");
        }
    }

    fn check_clear(&mut self, rule: &ast::Rule, span: Span, window: Window) {
        let message = match window {
            Window::Session(_) => "`clear when` does not go with `session`",
            _ if rule.condition.is_none() => "`clear when` needs a `where`",
            _ if rule.mode() == Mode::Continuous => "`clear when` does not go with `mode continuous`",
            _ if rule.each.is_some() => "`clear when` does not go with `each`",
            _ => return,
        };
        self.error(span, message).help("`where` begins a key's episode, and `clear when` ends it");
    }
}
