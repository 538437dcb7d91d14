//! A checked rule.

use jiff::tz::TimeZone;

use super::{Aggregate, Expr, Nfa, Prepared, StepSet, TypeId};
use crate::{Nanos, Text, Type, Value};

/// A rule. The names and types of what it emits are the fields of its match type.
#[derive(Debug)]
pub struct Rule {
    /// Its name.
    pub name: Text,
    /// Whether its matches are given out only where it is named.
    pub is_hidden: bool,
    /// Whether nobody wrote it.
    pub is_implied: bool,
    /// The pattern's steps in the order written, then those of `until`, then those of its clocks.
    pub steps: Vec<Step>,
    /// The steps of `until`.
    pub until: StepSet,
    /// The names of the key's parts.
    pub key: Vec<Text>,
    /// Their types.
    pub key_types: Vec<Type>,
    /// Whether a part may be a list, for each of whose items the event counts.
    pub has_list_key: bool,
    /// The zone by whose clocks its windows end.
    pub zone: Option<Prepared<TimeZone>>,
    /// With `always`, the steps whose events only have its keys' windows judged.
    pub clocks: StepSet,
    /// With `always` and a table, what holds of the keys that this lists.
    pub is_listed: Option<Expr>,
    /// Whether it matches a pattern or watches a window.
    pub shape: Shape,
    /// The `and`-ed parts of `where`, but for those that name the item of `each`.
    pub checks: Vec<Check>,
    /// The list for whose items it reports.
    pub each: Option<Each>,
    /// What ends a reported episode. The last of the match's fields is then `resolved`.
    pub clear: Option<Condition>,
    /// What `Var::Aggregate` indexes.
    pub aggregates: Vec<Aggregate>,
    /// The values of a match's fields.
    pub emit: Vec<Expr>,
    /// How long a key stays quiet after a match.
    pub suppress: Option<Nanos>,
    /// How long the rule stays quiet after its first event.
    pub warmup: Option<Nanos>,
    /// The constants of `meta`.
    pub meta: Vec<(Text, Value)>,
    /// The pattern as written.
    pub text: String,
}

impl Rule {
    /// That of its pattern, unless it has a window.
    pub fn nfa(&self) -> Option<&Nfa> {
        if let Shape::Pattern(matching) = &self.shape { Some(&matching.nfa) } else { None }
    }
}

/// One step, of the pattern or of `not` or `until`.
#[derive(Debug)]
pub struct Step {
    /// The name after `as`.
    pub name: Option<Text>,
    /// The type of its events.
    pub event_type: TypeId,
    /// The `and`-ed parts of its condition that read only the event itself.
    pub filters: Vec<Condition>,
    /// The other parts, which read earlier steps.
    pub relations: Vec<Condition>,
    /// The key's parts, computed from the event.
    pub key: Vec<Expr>,
}

/// An expression that must hold.
#[derive(Debug)]
pub struct Condition {
    /// The expression.
    pub expr: Expr,
    /// How it was written.
    pub text: String,
    /// The values that it tests, other than constants, each as it was written.
    pub operands: Vec<(String, Expr)>,
}

/// An `each` clause.
#[derive(Debug)]
pub struct Each {
    /// The list.
    pub list: Expr,
    /// How the clause was written, after its keyword.
    pub text: String,
    /// The parts of `where` that name the item.
    pub checks: Vec<Condition>,
}

/// One `and`-ed part of `where`.
#[derive(Debug)]
pub struct Check {
    /// The part.
    pub condition: Condition,
    /// The steps that it names.
    pub steps: StepSet,
}

/// The two kinds of rule.
#[derive(Debug)]
pub enum Shape {
    /// A rule without `over`.
    Pattern(Matching),
    /// A rule with `over`.
    Window(Windowing),
}

/// How a rule matches its pattern.
#[derive(Debug)]
pub struct Matching {
    /// The pattern, without the `not`s at its ends.
    pub pattern: Pattern,
    /// The same, as the states at which a run can stand.
    pub nfa: Nfa,
    /// The steps of the leading `not`s.
    pub absent_before: StepSet,
    /// The closing `not`s.
    pub absent_after: Vec<Absence>,
    /// Absent only where a match is a single event.
    pub within: Option<Nanos>,
    /// The mode.
    pub mode: Mode,
    /// Whether the pattern is `strict`.
    pub strict: bool,
    /// The steps that try each event, because of `any` or of the mode.
    pub any: StepSet,
}

/// A closing `not`.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    /// The step that must not occur.
    pub step: usize,
    /// For how long after the last event; otherwise until the window ends.
    pub lasting: Option<Nanos>,
}

/// A pattern's structure.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// One step, or steps joined by `or`, which wait as one.
    Steps(StepSet),
    /// A `not` between two terms of a sequence.
    Not(usize),
    /// `P -> Q`.
    Sequence(Vec<Pattern>),
    /// `P or Q`.
    Either(Vec<Pattern>),
    /// `2 of (P, Q, R)`, and `and`.
    SomeOf(usize, Vec<Pattern>),
    /// `P{min,max}`.
    Repeat {
        /// What is repeated.
        body: Box<Pattern>,
        /// The fewest turns.
        min: u32,
        /// The most turns.
        max: Option<u32>,
        /// Whether it is the pattern's closing repeat.
        closing: bool,
    },
}

impl Pattern {
    /// The steps in it that take events.
    pub fn steps(&self) -> StepSet {
        match self {
            Pattern::Steps(steps) => *steps,
            Pattern::Not(_) => StepSet::NONE,
            Pattern::Sequence(parts) | Pattern::Either(parts) | Pattern::SomeOf(_, parts) => {
                parts.iter().map(Pattern::steps).collect()
            }
            Pattern::Repeat { body, .. } => body.steps(),
        }
    }

    /// How many events it takes at least.
    pub fn fewest_events(&self) -> usize {
        match self {
            Pattern::Steps(_) => 1,
            Pattern::Not(_) => 0,
            Pattern::Sequence(parts) => parts.iter().map(Pattern::fewest_events).sum(),
            Pattern::Either(parts) => parts.iter().map(Pattern::fewest_events).min().unwrap_or(0),
            Pattern::SomeOf(needed, parts) => {
                let mut each: Vec<_> = parts.iter().map(Pattern::fewest_events).collect();
                each.sort_unstable();
                each.iter().take(*needed).sum()
            }
            Pattern::Repeat { body, min, .. } => body.fewest_events() * *min as usize,
        }
    }

    /// The steps that stand inside a repeat.
    pub fn repeated_steps(&self) -> StepSet {
        match self {
            Pattern::Steps(_) | Pattern::Not(_) => StepSet::NONE,
            Pattern::Sequence(parts) | Pattern::Either(parts) | Pattern::SomeOf(_, parts) => {
                parts.iter().map(Pattern::repeated_steps).collect()
            }
            Pattern::Repeat { body, .. } => body.steps(),
        }
    }

    /// The steps that can hold more than one event.
    pub(crate) fn plural_steps(&self) -> StepSet {
        match self {
            Pattern::Repeat { body, max: Some(1), .. } => body.plural_steps(),
            Pattern::Sequence(parts) | Pattern::Either(parts) | Pattern::SomeOf(_, parts) => {
                parts.iter().map(Pattern::plural_steps).collect()
            }
            other => other.repeated_steps(),
        }
    }

    pub(crate) fn can_be_empty(&self) -> bool {
        match self {
            Pattern::Steps(_) | Pattern::SomeOf(..) => false,
            Pattern::Not(_) => true,
            Pattern::Sequence(parts) => parts.iter().all(Pattern::can_be_empty),
            Pattern::Either(parts) => parts.iter().any(Pattern::can_be_empty),
            Pattern::Repeat { body, min, .. } => *min == 0 || body.can_be_empty(),
        }
    }
}

/// Which of the attempts that complete together are reported, and what becomes of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the manual's modes")]
pub enum Mode {
    First,
    Continuous,
    Chronicle,
    Cumulative,
    Recent,
    RecentOnce,
    All,
}

impl Mode {
    pub(crate) const ALL: [Self; 7] =
        [Self::First, Self::Continuous, Self::Chronicle, Self::Cumulative, Self::Recent, Self::RecentOnce, Self::All];

    /// As a rule writes it.
    pub fn name(self) -> &'static str {
        ["first", "continuous", "chronicle", "cumulative", "recent", "recent once", "all"][self as usize]
    }
}

/// How a rule watches its window.
#[derive(Clone, Copy, Debug)]
pub struct Windowing {
    /// The window.
    pub window: Window,
    /// Whether it reports once an episode rather than each time `where` holds.
    pub episodic: bool,
    /// How long an episode must last: the rule's `for`.
    pub hold: Option<Nanos>,
    /// For how long after a key's last event its empty windows are judged.
    pub seen_within: Option<Nanos>,
}

/// The kinds of `over`.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    /// `over last 30s`.
    Last(Nanos),
    /// `over last 100 events`.
    LastEvents(usize),
    /// `over last 5m every 1m`; without `last`, the two are equal.
    Every {
        /// The window's length.
        size: Nanos,
        /// The distance between the windows' ends.
        every: Nanos,
    },
    /// `over session 10m`.
    Session(Nanos),
}
