//! The promises of `promise` and `live`, on rules that are made to be cut: random ones seldom have many parts.

use std::sync::Arc;

use cep_core::Rules;
use cep_core::decode::Provides;
use cep_core::exec::{GatePlan, Part};
use cep_core::rules::program;
use cep_lang::plan::{Mode, Shape};
use cep_node::graph::{Unit, Work};
use cep_node::sim::Outcome;
use cep_node::{Demands, Network, Sink, Site, Source, Terms, Tree};
use fastrand::Rng;

use crate::generate::Case;
use crate::live::{self, Senders};
use crate::promise::{self, for_each_seed};

/// `a` and `b` have the same type, and so come from the same nodes.
const PATTERNS: [&str; 19] = [
    "(A(j == 0) as a and A(j == 1) as b) -> B as c",
    "(A(x > 2) as a and A as b) -> B as c",
    "A(x > 1) as a -> A as b -> B as c",
    "A as a -> A(x > a.x + 1) as b -> B as c",
    "B as c -> A(x > 1) as a -> A(j == 0) as b",
    "B as c -> A as a -> A(x == c.x and f > a.f) as b",
    "A(x == 0) as a -> not B(x == 0) -> A as b -> B(j == 1) as c",
    "A(x == 3) as a -> A(j == 0){2} -> A as b -> B as c",
    "A(x == 3) as a -> A(j == 0)+ -> A as b -> B as c",
    "A as a -> A(x == 0) as b -> B as c -> not B(x == 1) for 2s",
    "(A(x == 1) as a -> A as b) and B as c",
    "B as c -> A(k == 0) as a -> A(k == 1) as b",
    "A(k == 0) as a -> A(k == 0 and x > 1) -> A(k == 1) as b -> B as c",
    "((A(k == 0) as a -> A(k == 0)) and A(k == 1) as b) -> B(k == 0) as c",
    "B(x == 0) as c -> A as a -> A as b",
    "A as a -> B(x == 0 and j == 1) as c -> A as b",
    "A as a and A(j == 0) as b and B(k == 1) as c",
    "not B(x == 1) -> A as a -> A as b -> B(x == 0 and k == 0) as c",
    "A as a -> B(k == 0){2} as c -> A{2,} as b",
];
const CONDITIONS: [&str; 7] = [
    "",
    "where abs(a.f - b.f) > 4",
    "where a.x == b.x and a.s != b.s",
    "where a.f > b.f + 3 and c.x > a.x",
    "where time(b) - time(a) >= 2s",
    "where b.f > 4",
    "where a.x + b.x == 5 or c.x == 0",
];

const WINDOWS: [&str; 3] = ["every 3s", "last 6s every 2s", "every 1s"];
const SUMMARIES: [&str; 4] = [
    "emit { n: count(a), sum: sum(a.x), avg: avg(a.x) }",
    "where count(a) > 1  suppress 4s  emit { least: min(a.f), most: max(a.s), kinds: count_distinct(a.x) }",
    "where sum(a.x) > 4  clear when count(a) < 2  emit { n: count(a.f) }",
    "where max(a.x) > 2",
];

pub fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let is_mixed = |case: &Case| case.timeline.iter().any(|(_, it)| it.as_ref().is_some_and(|it| it.type_name == "B"));
    // Every twelfth case is a long one.
    let case = std::iter::repeat_with(|| Case::new(12 * rng.u64(..1 << 40))).find(is_mixed).unwrap();
    let mut earlier = None::<String>;
    let mut rule = |number| {
        // Its sub-patterns are mostly those of the rule before it.
        if let Some(earlier) = earlier.take().filter(|_| rng.bool()) {
            return format!("rule R{number} {}", earlier.replace("B as c", "B(x != 1) as c"));
        }
        if rng.u32(..4) == 0 {
            let (steps, by) =
                (rng.choice(["A as a", "A(x > 1) as a or B"]).unwrap(), rng.choice(["", "by k", "by j"]).unwrap());
            let (window, summary) = (rng.choice(WINDOWS).unwrap(), rng.choice(SUMMARIES).unwrap());
            return format!("rule R{number} {{ match {steps}  {by}  over {window}  {summary} }}");
        }
        let (pattern, condition) = (rng.choice(PATTERNS).unwrap(), rng.choice(CONDITIONS).unwrap());
        let mode = rng.choice(["first", "continuous", "recent", "recent", "recent once"]).unwrap();
        let (by, within) = (rng.choice(["", "by k", "by j"]).unwrap(), rng.u32(2..8));
        let emit = "emit { a: a.n, b: b.n, c: c.n }";
        let body =
            earlier.insert(format!("{{ match {pattern}  mode {mode}  {by}  within {within}s  {condition}  {emit} }}"));
        format!("rule R{number} {body}")
    };
    Case { rules: (0..3).map(&mut rule).collect(), timeline: case.timeline[..70].into(), ..case }
}

/// The parts of the rules in a trial that had matches.
fn parts((network, outcome): &(Arc<Network>, Outcome)) -> Vec<(&'static str, usize)> {
    let has_matches = outcome.matches > 0 || outcome.sinks.iter().any(|sink| !sink.is_empty());
    let units = || network.graph.units.iter().filter(|_| has_matches);
    let gates = |counts: &dyn Fn(Mode, &GatePlan) -> bool| {
        let is_counted = |unit: &&Unit| match &unit.work {
            Work::Part { rule, part: Part::Gate(gate), .. } => {
                matches!(&network.graph.program.plan.rules[*rule].shape, Shape::Pattern(it) if counts(it.mode, gate))
            }
            _ => false,
        };
        units().filter(is_counted).count()
    };
    vec![
        ("with conditions", gates(&|_, gate| gate.sought.as_ref().is_some_and(|it| it.conditions().count() > 0))),
        ("within others", gates(&|_, gate| gate.sought.is_some() && gate.feeders > 0)),
        ("under `recent`", gates(&|mode, _| mode == Mode::Recent)),
        ("under `recent once`", gates(&|mode, _| mode == Mode::RecentOnce)),
        ("shared", units().filter(|unit| unit.rules().len() > 1).count()),
        ("pulls", units().filter(|unit| unit.is_pull()).count()),
        ("partial aggregates", units().filter(|unit| unit.kind() == "partial aggregate").count()),
        ("reloads", outcome.reloads as usize),
    ]
}

#[test]
fn parts_change_no_match() {
    for_each_seed(|seed| promise::trial_of(case(seed), seed), parts);
}

#[test]
fn parts_repair_late_events() {
    for_each_seed(|seed| live::trial_of(case(seed), seed, Senders::Late), parts);
}

#[test]
fn an_edit_keeps_what_parts_hold_from_before_the_history() {
    for_each_seed(|seed| live::trial_of(case(seed), seed, Senders::Forgetful), parts);
}

#[test]
fn a_change_says_whether_a_cut_rule_keeps_its_events() {
    let network = |pattern: &str| {
        let rule = format!("event A {{ ts: time, x: int }} rule Cut {{ match {pattern}  within 1d }}");
        let source = Source { name: "a".into(), node: 0, bound_type: Some(0), provides: Provides::default() };
        let sink = Sink { name: "out".into(), node: 0, rules: vec![0], sources: None };
        let (tree, demands) =
            (Tree::new(vec![Site::new("hub", None)]).unwrap(), Demands { node: Some(0), ..Demands::default() });
        let rules = Rules::compile(&rule).unwrap();
        Network::new(program(&rules), tree, vec![source], vec![sink], vec![demands], Terms::default())
    };
    let keeps = |pattern| network(pattern).change_from(&network("A{3} -> A(x > 1)"), &[]).rules.remove(0).keeps;
    assert_eq!(["A{2} -> A(x > 2)", "A -> A(x > 1)"].map(keeps), ["events", "memory"]);
}

#[test]
fn an_edit_counts_the_events_of_a_missing_source_that_are_older_than_the_history() {
    // It is the trials with dropped events that give nothing.
    assert!(live::trial_of(case(3971), 3971, Senders::Forgetful).unwrap().is_none());
}
