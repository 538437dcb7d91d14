//! The promise of `promise`, on rules that are made to be cut: random ones seldom have a part with a condition of its own.

use cep_core::Rules;
use cep_core::decode::Provides;
use cep_core::rules::program;
use cep_lang::plan::{Mode, Shape};
use cep_node::graph::Work;
use cep_node::{Demands, Network, Sink, Site, Source, Terms, Tree};
use fastrand::Rng;

use crate::generate::Case;
use crate::promise::{for_each_seed, trial_of};

/// `a` and `b` have the same type, and so come from the same nodes.
const PATTERNS: [&str; 11] = [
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

fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let is_mixed = |case: &Case| case.timeline.iter().any(|(_, it)| it.as_ref().is_some_and(|it| it.type_name == "B"));
    // Every twelfth case is a long one.
    let case = std::iter::repeat_with(|| Case::new(12 * rng.u64(..1 << 40))).find(is_mixed).unwrap();
    let mut rule = |number| {
        let (pattern, condition) = (rng.choice(PATTERNS).unwrap(), rng.choice(CONDITIONS).unwrap());
        let mode = rng.choice(["first", "continuous", "recent", "recent", "recent once"]).unwrap();
        let (by, within) = (rng.choice(["", "by k"]).unwrap(), rng.u32(2..8));
        format!(
            "rule R{number} {{ match {pattern}  mode {mode}  {by}  within {within}s  {condition}  emit {{ a: a.n, b: b.n, c: c.n }} }}"
        )
    };
    Case { rules: (0..3).map(&mut rule).collect(), timeline: case.timeline[..70].into(), ..case }
}

#[test]
fn parts_with_conditions_and_under_recent_change_no_match() {
    for_each_seed(
        |seed| trial_of(case(seed), seed),
        |(network, outcome)| {
            let gates = || {
                network.graph.units.iter().filter(|_| outcome.matches > 0).filter_map(|unit| match &unit.work {
                    Work::Gate { rule, part, .. } => Some((&network.graph.program.plan.rules[*rule].shape, part)),
                    _ => None,
                })
            };
            let under =
                |mode| gates().filter(|(shape, _)| matches!(shape, Shape::Pattern(it) if it.mode == mode)).count();
            vec![
                ("matches", outcome.matches as usize),
                ("parts with conditions", gates().filter(|(_, part)| part.conditions().next().is_some()).count()),
                ("parts under `recent`", under(Mode::Recent)),
                ("parts under `recent once`", under(Mode::RecentOnce)),
            ]
        },
    );
}

#[test]
fn an_edit_of_a_cut_rule_does_not_claim_to_keep_its_attempts() {
    let network = |least: u32| {
        let rule =
            |name| format!("rule {name} {{ match A as a -> A as b -> A  within 1d  where b.x - a.x > {least} }}");
        let rules =
            Rules::compile(&format!("event A {{ ts: time, x: int }} {} {}", rule("Cut"), rule("Whole"))).unwrap();
        let source = Source { name: "a".into(), node: 0, bound_type: Some(0), provides: Provides::default() };
        let sink = Sink { name: "out".into(), node: 0, rules: vec![0, 1], sources: None };
        let demands = vec![Demands { node: Some(0), ..Demands::default() }, Demands::default()];
        let tree = Tree::new(vec![Site::new("hub", None)]).unwrap();
        Network::new(program(&rules), tree, vec![source], vec![sink], demands, Terms::default())
    };
    let change = network(2).change_from(&network(1), &[]);
    let kept = Vec::from_iter(change.rules.iter().map(|rule| (rule.name.as_str(), rule.keeps.as_str())));
    assert_eq!(kept, [("Cut", "memory"), ("Whole", "events")]);
}
