//! Ten times the events of one key must take about ten times the work, unless `cep check` says that they may not.
#![cfg(debug_assertions)]

use cep_core::program::FastPaths;
use cep_core::rules::program;
use cep_core::{Options, work};
use cep_lang::{SECOND, Value};
use fastrand::Rng;

use crate::drive::run;
use crate::generate::{Case, Ending, Record};
use crate::seeds::seeds;

/// Linear work grows 10 times, somewhat more with its logarithms, and quadratic work 100 times.
const MOST_GROWTH: u64 = 30;

/// How the types of the events follow one another.
#[derive(Clone, Copy, Debug)]
enum Order {
    Mixed,
    /// All of one type, and then all of the next.
    InTurn,
}

/// The steps that a rule takes for so many events, with a few for reading each; and its matches; or else why it is not linear.
fn work_of(rule: &str, (order, events): (Order, i64)) -> Option<Result<(u64, u64), String>> {
    let rng = &mut Rng::with_seed(1);
    let entry = |n: i64| {
        let kind = if let Order::Mixed = order { rng.usize(..3) } else { (3 * n / events) as usize };
        let values = [("n", n), ("k", 0), ("j", 0), ("x", rng.i64(0..1_000_000))]
            .map(|(name, it)| (name.into(), Value::Int(it)));
        let values = values.into_iter().chain([("f".into(), Value::Float(rng.f64()))]).collect();
        (n * SECOND, Some(Record { type_name: ["A", "B", "C"][kind].into(), source: "random".into(), values }))
    };
    let case = Case {
        rules: vec![format!("rule R {{ {rule} }}")],
        timeline: (0..events).map(entry).collect(),
        ending: Ending::Drain,
    };
    let rules = case.compile(FastPaths::default()).ok()?;
    Some(program(&rules).why_not_linear(0).map_or_else(
        || {
            work::take();
            let (matches, _) = run(&rules, Options::default(), (&case.timeline, case.ending), usize::MAX, |_| {});
            Ok((work::take() + 4 * events as u64, matches.len() as u64))
        },
        Err,
    ))
}

/// Whether a rule is as linear as it is said to be, if it compiles and is said so.
fn growth_of(rule: &str, events: i64) -> Option<Result<(), String>> {
    for order in [Order::Mixed, Order::InTurn] {
        let ((few, _), (many, matches)) =
            (work_of(rule, (order, events))?.ok()?, work_of(rule, (order, 10 * events))?.ok()?);
        // Each match of an endless repeat may hold most events.
        let output =
            if rule.contains("continuous") && rule.contains(['+', ',']) { 80 * matches * events as u64 } else { 0 };
        if many > MOST_GROWTH * few + output {
            return Some(Err(format!("`{rule}` takes {few} steps, and {many} for ten times the events ({order:?})")));
        }
    }
    Some(Ok(()))
}

#[test]
fn ordinary_rules_are_linear() {
    for rule in [
        "match A{5} as a  within 1d  where sum(a.x) > 4999999",
        "match A{5} as a  within 1d  where avg(a.f) > 0.999",
        "match A{3,} as a -> B  within 1d  where sum(a.x) > 9000000000",
        "match A{3,} as a -> B  within 1d  where sum(a.f) > 20.0",
        "match A{3,} as a  within 1d  where count(a) < 3",
        "match A+ as a -> B  within 1d  where count(a) >= 3 and sum(a.x) > 9000000000",
        "match A as a -> B([x, x + 1] == a.x)  within 1d",
        "match A as a -> not B(string(x) < concat('0', a.x))  within 1d",
        "match A as a  over last 1d  emit { n: length(distinct(a.x)) }",
        "match A+ -> B+  within 1d",
        "match A -> B -> C  within 1d  mode chronicle",
        "match A{100} -> B  within 1d",
        "match A as a -> B(x == a.x)  within 1d",
        "match A as a -> B as b  within 1d  where b.x == a.x and b.f > a.f",
        "match A as a -> B(abs(f - a.f) > 0.9999)  within 1d",
        "match A as a -> not B(x == a.x)  within 1d",
        "match A as a -> not B(x == a.x) for 1d",
        "match A as a -> B(x > a.x) as b -> C(x > b.x + 999999)  within 1d",
        "match A as a  over last 1d  where length(distinct(a.x)) > 99999",
    ] {
        assert_eq!(growth_of(rule, 300), Some(Ok(())), "{rule}");
    }
}

#[test]
fn the_others_are_named_with_their_reason() {
    for (rule, reason) in [
        (
            "match A as a -> any B(x > a.x) as b -> C(x == a.x + b.x)  within 1d",
            "gives each event of `b` to every open attempt, one by one",
        ),
        ("match A as a -> B(x % 1000 == a.x % x)  within 1d", "tries each event of `B` on every open attempt"),
        (
            "match A{3,} as a -> B  within 1d  where avg(a.x) > 999999",
            "tries `avg(a.x) > 999999` on every open attempt",
        ),
        ("match A -> not C -> B{2}  within 1d  mode chronicle", "runs its open attempts again after each match"),
        ("match A as a  over last 1d  where 7 in list(a.x)", "lists its window at each event, for `7 in list(a.x)`"),
    ] {
        assert_eq!(work_of(rule, (Order::Mixed, 1)), Some(Err(reason.into())), "{rule}");
    }
}

#[test]
fn a_window_is_judged_only_when_it_has_changed_and_keeps_no_event_that_it_does_not_need() {
    let rule = "match A as a  over last 1d every 1s  where count(a) > 99";
    assert!(work_of(rule, (Order::InTurn, 3)).unwrap().unwrap().0 < 20);
    let saved = |events: i64| {
        let rule = "rule R { match A as a  over last 1d every 1h  emit { n: count(a), most: max(a.x) } }";
        let event = |x| {
            (
                x,
                Some(Record {
                    type_name: "A".into(),
                    source: "random".into(),
                    values: [("x".into(), Value::Int(x))].into(),
                }),
            )
        };
        let timeline = (0..events).map(event).chain([(60 * SECOND, None)]).collect();
        let case = Case { rules: vec![rule.into()], timeline, ending: Ending::Stop };
        let options = Options::default().repair(std::time::Duration::ZERO);
        run(&case.compile(FastPaths::default()).unwrap(), options, (&case.timeline, case.ending), usize::MAX, |_| {})
            .1
            .save()
            .len()
    };
    assert!(saved(5000) < saved(500) + 20, "{} and {}", saved(500), saved(5000));
}

fn random_rule(rng: &mut Rng) -> String {
    let (mut terms, mut names, mut checks) = (Vec::new(), Vec::<&str>::new(), Vec::new());
    let mode = rng.choice(["first", "first", "continuous", "chronicle", "cumulative", "recent"]).unwrap();
    for name in ["a", "b", "c"].into_iter().take(rng.usize(1..4)) {
        let condition = |rng: &mut Rng, earlier: &str| {
            let all = [
                "x == @.x",
                "x > @.x",
                "x > @.x + 990000",
                "x != @.x",
                "x < prev.x",
                "x > max(@.x)",
                "x % 9 == @.x % 9",
                "x > @.x and f < @.f",
            ];
            format!("({})", rng.choice(all).unwrap().replace('@', earlier))
        };
        let own =
            |rng: &mut Rng| rng.choice(&names).filter(|_| rng.bool()).map(|it| condition(rng, it)).unwrap_or_default();
        terms.extend((!names.is_empty() && rng.u8(..5) == 0).then(|| format!("not C{}", own(rng))));
        let (any, repeat) = rng
            .choice([("", ""), ("", ""), ("", ""), ("any ", ""), ("", "{3}"), ("", "{2,4}"), ("", "+"), ("", "{3,}")])
            .unwrap();
        terms.push(format!("{any}{}{}{repeat} as {name}", name.to_uppercase(), own(rng)));
        let all = [
            "sum(@.x) > 2900000",
            "sum(@.x) < 9000",
            "avg(@.f) > 0.99",
            "max(@.x) > 999000",
            "count(@) > 20",
            "stddev(@.f) > 0.4",
            "@.x == a.x",
        ];
        checks.extend((rng.u8(..4) == 0).then(|| rng.choice(all).unwrap().replace('@', name)));
        names.push(name);
    }
    terms.extend(
        rng.choice(["", "", "", "", "not C", "not C(x == a.x)", "not C(x > a.x) for 1h"])
            .filter(|it| !it.is_empty())
            .map(String::from),
    );
    let checks = if checks.is_empty() { String::new() } else { format!("where {}", checks.join(" and ")) };
    format!("match {}  within 1d  mode {mode}  {checks}", terms.join(" -> "))
}

#[test]
fn no_random_rule_grows_faster_than_is_said() {
    let seeds = seeds(150);
    let tried =
        Vec::from_iter(seeds.clone().filter_map(|seed| growth_of(&random_rule(&mut Rng::with_seed(seed)), 100)));
    assert!(tried.len() >= seeds.count() / 4, "only {} were tried", tried.len());
    let faults = Vec::from_iter(tried.into_iter().filter_map(Result::err));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
