//! What a rule needs of each event: a key, and a row of values computed once, on the way in.

use cep_lang::Value;
use cep_lang::plan::{Aggregation, Expr, Function, Plan, Rule, Shape, StepSet, TypeId, Var, Window, Windowing};

use crate::snapshot::{Column, Columns};
use crate::witness::Witness;

/// How much a rule learns of events.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only the values that it reads.
    Values,
    /// Each event that fits a step, whole.
    Events,
    /// Those that fit none too.
    Misses,
}

pub struct Layout {
    pub detail: Detail,
    /// For each step, the slot of its whole event; empty if only values are kept.
    pub witnesses: Vec<usize>,
    pub ports: Vec<Port>,
    /// The values of a row.
    pub slots: Vec<Column>,
    /// How many of them, from the first, are read after the event has passed.
    pub kept: usize,
    /// Whether one event can belong to the matches of two keys.
    pub keys_share_events: bool,
    /// Whether its key is read before there is a match.
    pub reads_key: bool,
    /// Whether it has a `time_while`.
    pub measures_time: bool,
    /// Whether it has a window that is judged so often that its keys skip the judgements for which nothing has changed.
    pub may_sleep: bool,
    /// The aggregates that are lists, and of which `where` and `clear when` ask only the length; and likewise for a match.
    pub only_counted: Vec<usize>,
    pub only_counted_in_match: Vec<usize>,
    /// The slot of each aggregate's argument, unless that is just a count of events.
    arguments: Vec<Option<usize>>,
    /// For each step, the slots of the fields that conditions across steps read.
    fields: Vec<Vec<(usize, usize)>>,
}

/// The steps that take one type and compute their key alike.
pub struct Port {
    pub event_type: TypeId,
    pub key: Vec<Expr>,
    pub steps: StepSet,
    /// Under `strict`, even events that fit no step matter.
    pub takes_all: bool,
}

impl Layout {
    pub fn of(plan: &Plan, rule: &Rule, detail: Detail) -> Layout {
        let relations = rule.steps.iter().flat_map(|step| &step.relations);
        let conditions = relations.chain(rule.checks.iter().map(|check| &check.condition)).chain(&rule.clear);
        let strict = matches!(&rule.shape, Shape::Pattern(matching) if matching.strict);
        let (mut ports, mut columns, mut witnesses) = (Vec::<Port>::new(), Columns::default(), Vec::new());
        for (at, step) in rule.steps.iter().enumerate() {
            let port = match ports.iter().position(|port| port.event_type == step.event_type && port.key == step.key) {
                Some(known) => &mut ports[known],
                None => ports.push_mut(Port {
                    event_type: step.event_type,
                    key: step.key.clone(),
                    steps: StepSet::NONE,
                    takes_all: false,
                }),
            };
            port.steps |= StepSet::of(at);
            port.takes_all |= strict && !rule.until.has(at) || detail == Detail::Misses;
            if detail != Detail::Values {
                witnesses.push(columns.add(rule, at, Witness::expression(plan, step.event_type)));
            }
        }
        let Columns { all, retained, arguments, fields } = columns.with_those_of(rule);
        Layout {
            detail,
            witnesses,
            keys_share_events: ports.iter().filter(|port| !(rule.until | rule.clocks).covers(port.steps)).count() > 1
                && !rule.key.is_empty()
                || rule.has_list_key && rule.clocks.is_empty(),
            ports,
            slots: all,
            kept: retained,
            reads_key: detail == Detail::Misses
                || rule.is_listed.is_some()
                || conditions.flat_map(|condition| condition.expr.vars()).any(|var| matches!(var, Var::Key(_))),
            measures_time: rule.aggregates.iter().any(|it| it.function == Aggregation::TimeWhile),
            may_sleep: detail != Detail::Misses && may_sleep(rule),
            only_counted: only_counted(
                rule,
                rule.checks.iter().map(|it| &it.condition).chain(&rule.clear).map(|it| &it.expr),
            ),
            only_counted_in_match: if rule.each.is_none() { only_counted(rule, rule.emit.iter()) } else { Vec::new() },
            arguments,
            fields,
        }
    }

    /// How many of a match's events it takes to put it in order. A key reports its own matches in
    /// order, and keys that share no event are told apart by their first.
    pub fn trail_length(&self) -> usize {
        if self.keys_share_events { usize::MAX } else { 1 }
    }

    #[inline]
    pub fn field_slot(&self, step: usize, field: usize) -> Option<usize> {
        self.fields[step].iter().find(|(known, _)| *known == field).map(|(_, slot)| *slot)
    }

    pub fn counts_events(&self, aggregate: usize) -> bool {
        self.arguments[aggregate].is_none()
    }

    /// An aggregate's argument, out of the row that `slot` reads.
    #[inline(always)]
    pub fn argument<'v>(&self, aggregate: usize, slot: impl FnOnce(usize) -> &'v Value) -> &'v Value {
        static AN_EVENT: Value = Value::Bool(true);
        self.arguments[aggregate].map_or(&AN_EVENT, slot)
    }
}

fn only_counted<'r>(rule: &Rule, readers: impl Iterator<Item = &'r Expr> + Clone) -> Vec<usize> {
    let count = |wanted: &Expr| readers.clone().flat_map(Expr::parts).filter(|part| *part == wanted).count();
    let is_only_counted = |&at: &usize| {
        let list = Expr::Var(Var::Aggregate(at));
        matches!(rule.aggregates[at].function, Aggregation::List | Aggregation::Distinct)
            && count(&list) == count(&Expr::Call(Function::Length, vec![list.clone()]))
    };
    (0..rule.aggregates.len()).filter(is_only_counted).collect()
}

fn may_sleep(rule: &Rule) -> bool {
    let Shape::Window(Windowing { window: Window::Every { size, every }, hold: None, .. }) = rule.shape else {
        return false;
    };
    let mut conditions =
        rule.checks.iter().map(|check| &check.condition).chain(&rule.clear).flat_map(|it| it.expr.parts());
    // Only the window's events may bear on the judgement.
    size / every > 6
        && (rule.each.is_none() && rule.zone.is_none() && rule.clocks.is_empty())
        && rule.aggregates.iter().all(|it| it.function != Aggregation::TimeWhile)
        && !conditions.any(|part| matches!(part, Expr::Lookup(..)))
}
