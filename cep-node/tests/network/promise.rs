//! On random rules, trees, moves, reloads and faults, a network finds what one process finds.
//!
//! `CEP_SEEDS=10000` tries more seeds, and `CEP_SEEDS=17..18` just one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cep_core::batch::Batch;
use cep_core::decode::{Decoder, InputOptions, Provides};
use cep_core::exec::Runtime;
use cep_core::matches::reported;
use cep_core::program::{FastPaths, Program};
use cep_core::rules::program;
use cep_lang::plan::{Rule, Shape};
use cep_lang::{Nanos, SECOND, Value};
use cep_node::format::frame::Cut;
use cep_node::graph::Work;
use cep_node::sim::{Faults, Outcome, Scenario, log_of, simulate};
use cep_node::{Demands, Move, Network, Sink, Site, Source, Terms, Tree};
use fastrand::Rng;

use crate::generate::{Case, Ending, Record, json};

/// Under `mode all`, some cases have matches without number.
const MOST_MATCHES: usize = 3000;

pub fn random_tree(rng: &mut Rng) -> Tree {
    let nodes = rng.usize(1..8);
    let site = |node: usize| Site {
        link_delay: rng.choice([0, SECOND / 100, SECOND / 3, 2 * SECOND]).unwrap(),
        link_bandwidth: rng.choice([None, None, None, Some(3000)]).unwrap(),
        capacity: rng.choice([None, None, Some(1), Some(2)]).unwrap().filter(|_| node > 0),
        labels: (node == 0 || rng.bool()).then(|| "safe".into()).into_iter().collect(),
        ..Site::new(format!("n{node}"), node.checked_sub(1).map(|last| rng.usize(..=last)))
    };
    Tree::new((0..nodes).map(site).collect()).unwrap()
}

/// Deals the case's records out to sources: by their type, by their `k`, by both, or anyhow.
pub fn random_sources(rng: &mut Rng, program: &Program, case: &Case, nodes: usize) -> Vec<(Source, Vec<String>)> {
    let (by_type, by_key, ways) = (rng.bool(), rng.bool(), rng.usize(1..3));
    let mut dealt = BTreeMap::<_, Vec<_>>::new();
    for (time, record) in case.timeline.iter().filter_map(|(time, record)| Some((*time, record.as_ref()?))) {
        let Record { type_name, values, .. } = record;
        // A record without `k` goes to a source that promises one, which rejects it.
        let key = by_key.then(|| values.get("k").cloned().unwrap_or(Value::Int(0)));
        let event_type = program.schema.type_named(type_name).ok().filter(|_| by_type);
        dealt.entry((event_type, key, rng.usize(..ways))).or_default().push(json(time, record));
    }
    let mut dealt: Vec<_> = dealt.into_iter().collect();
    dealt.extend((dealt.is_empty() || rng.u32(..8) == 0).then_some(((None, Some(Value::Int(7)), 0), Vec::new())));
    rng.shuffle(&mut dealt);
    let mut source = |number: usize, event_type: Option<usize>, key: Option<Value>| {
        let provides = Provides {
            types: event_type.into_iter().collect(),
            values: key.into_iter().map(|key| ("k".into(), key)).collect(),
            not_types: Vec::new(),
        };
        Source { name: format!("s{number}"), node: rng.usize(..nodes), bound_type: None, provides }
    };
    dealt
        .into_iter()
        .enumerate()
        .map(|(number, ((event_type, key, _), lines))| (source(number, event_type, key), lines))
        .collect()
}

pub fn random_sinks(rng: &mut Rng, program: &Program, nodes: usize) -> Vec<Sink> {
    let sinks = (0..rng.usize(1..4)).map(|number| Sink {
        name: format!("sink{number}"),
        node: rng.usize(..nodes),
        rules: (0..program.plan.rules.len()).filter(|_| rng.u32(..5) > 0).collect(),
        sources: None,
    });
    sinks.collect()
}

/// A rule keeps its cut when its sources change, so the matches must not depend on whether that suits them.
fn random_cut(rng: &mut Rng, rule: &Rule) -> Cut {
    let taking = if let Shape::Pattern(matching) = &rule.shape { matching.pattern.steps().bits() } else { 0 };
    let (summoner, mut depth) = (1 << rng.usize(..rule.steps.len()), rng.u32(..4));
    let mut next = |_| {
        depth = if rng.bool() { depth } else { rng.u32(..4) };
        depth
    };
    let mut depths = Vec::from_iter(rule.steps.iter().map(&mut next));
    if rng.bool() {
        // Parts then lie within one another.
        depths = (0..depths.len() as u32).rev().map(|depth| depth.min(depths.len().saturating_sub(2) as u32)).collect();
    }
    let pulled = if rng.u32(..3) == 0 { taking & !summoner & rng.u64(..) } else { 0 };
    Cut { alike: depths.clone(), depths, pulled, summoner, is_after_format_1: true, is_remote: true, ..Cut::default() }
}

pub fn random_demands(rng: &mut Rng, program: &Program, nodes: usize) -> Vec<Demands> {
    let has_needs = rng.u32(..3) == 0;
    let demand = |rule: &Rule| match rng.u32(..7) {
        0 => Demands { node: Some(rng.usize(..nodes)), ..Demands::default() },
        1..=2 | 4 if has_needs => Demands { needs: vec!["safe".into()], ..Demands::default() },
        3 if rule.warmup.is_none() && !rule.has_list_key => {
            Demands { spread: (0..3).map(|_| rng.usize(..nodes)).collect(), ..Demands::default() }
        }
        _ => Demands { cut: rng.bool().then(|| random_cut(rng, rule)), ..Demands::default() },
    };
    program.plan.rules.iter().map(demand).collect()
}

fn batches(program: &Program, source: &Source, lines: &[String]) -> Vec<Batch> {
    let mut decoder = Decoder::new(
        &program.schema,
        &InputOptions { provides: source.provides.clone(), ..InputOptions::named(&source.name) },
    );
    let batch = |lines: &[String]| {
        lines.iter().for_each(|line| decoder.take_json(line, &mut decoder.record()));
        decoder.finish().batch
    };
    lines.chunks(7).map(batch).collect()
}

/// What `cep run` prints, if the sources have been heard until `end`.
pub fn in_one_process(
    program: &Arc<Program>,
    sources: &[(Source, Vec<String>)],
    drain: bool,
    end: Option<Nanos>,
) -> Option<Vec<(usize, String)>> {
    let (mut runtime, mut found) = (Runtime::new(program, sources.len(), None, usize::MAX), Vec::new());
    let sink =
        &mut |one| found.extend((found.len() <= MOST_MATCHES).then(|| (reported(&one).rule as usize, one.to_string())));
    for (input, (source, lines)) in sources.iter().enumerate() {
        batches(program, source, lines).iter().for_each(|batch| _ = runtime.push(input, program.route(batch), sink));
    }
    end.inspect(|&end| runtime.tick(0, end, sink));
    runtime.finish(drain, sink);
    Some(found).filter(|found| found.len() <= MOST_MATCHES)
}

/// The same network with copies of some of its rules ahead of them, so that every rule and shard has another number.
pub fn variant(
    rng: &mut Rng,
    mut case: Case,
    network: &Network,
    demands: &[Demands],
    sites: Vec<Site>,
) -> Option<Network> {
    // It would take the copies' matches too.
    if case.text().contains("any rule") {
        return None;
    }
    let plan = &network.graph.program.plan;
    let copy = |rule: &String| rule.replacen("rule ", "rule Copy", 1);
    let copies: Vec<_> = case.rules.iter().filter(|_| rng.bool()).map(copy).collect();
    let added = copies.len();
    case.rules.splice(..0, copies);
    let rules = case.compile(FastPaths::default()).ok()?;
    assert_eq!(program(&rules).plan.rules.len(), plan.rules.len() + added);
    let sink = |sink: &Sink| Sink {
        rules: (0..added).chain(sink.rules.iter().map(|rule| rule + added)).collect(),
        ..sink.clone()
    };
    let (sinks, demands) =
        (network.sinks.iter().map(sink).collect(), [&vec![Demands::default(); added], demands].concat());
    Some(Network::new(
        program(&rules),
        Tree::new(sites).unwrap(),
        network.sources.clone(),
        sinks,
        demands,
        network.terms.clone(),
    ))
}

pub fn trial_of(mut case: Case, seed: u64) -> Result<Option<(Arc<Network>, Outcome)>, String> {
    let rng = &mut Rng::with_seed(!seed);
    if case.rules.iter().any(|rule| rule.contains("mode all") || rule.contains("any ")) {
        case.timeline.truncate(25);
    }
    let Ok(rules) = case.compile(FastPaths::default()) else { return Ok(None) };
    let (program, tree, drain) = (program(&rules), random_tree(rng), case.ending == Ending::Drain);
    let nodes = tree.sites.len();
    let sources = random_sources(rng, program, &case, nodes);
    let Some(mut expected) = in_one_process(program, &sources, drain, None) else { return Ok(None) };
    let sinks = random_sinks(rng, program, nodes);
    expected.retain(|(rule, _)| sinks.iter().any(|sink| sink.rules.contains(rule)));
    let demands = random_demands(rng, program, nodes);
    let span = case.timeline[0].0..case.timeline[case.timeline.len() - 1].0;
    let max_state = if rng.u32(..6) == 0 { rng.usize(300..6000) } else { usize::MAX };
    let terms = Terms {
        heartbeat: (span.end - span.start) / rng.i64(20..120) + SECOND / 20,
        drain,
        max_state,
        grain: (rng.u32(..3) == 0).then_some(SECOND / 1000),
        ..Terms::default()
    };
    let own: Vec<_> = sources.iter().map(|(source, _)| source.clone()).collect();
    let network = Arc::new(Network::new(program, tree, own, sinks, demands.clone(), terms));
    let variants = (0..2)
        .filter_map(|_| variant(rng, case.clone(), &network, &demands, network.tree.sites.clone()).map(Arc::new))
        .collect();
    let log = |(number, (source, lines)): (usize, &(Source, Vec<String>))| {
        log_of(&network, number, 0, batches(program, source, lines).into_iter())
    };
    let [crashes, messages, partitions, churn, reloads] = [(); 5].map(|()| rng.u32(..3) > 0);
    let scenario = Scenario {
        start: rng.bool().then(|| network.graph.shards.iter().map(|_| rng.usize(..nodes)).collect()),
        faults: Faults { crashes, messages, partitions, churn, moves: rng.u32(..8) > 0, reloads, ..Faults::default() },
        variants,
        seed,
        ..Scenario::new(sources.iter().enumerate().map(log).collect(), span)
    };
    let mut found = Vec::new();
    let outcome = simulate(&network, scenario, &mut |one| found.push(one.to_string()))
        .map_err(|error| format!("{error}\n{case}"))?;
    if outcome.dropped > 0 {
        // Dropped state costs matches, and must not invent any.
        let mut true_ones = expected.iter().map(|(_, line)| line);
        return match found.iter().find(|line| !true_ones.any(|known| known == *line)) {
            Some(line) => Err(format!("under a budget of {max_state}, {line} is invented\n{case}")),
            None => Ok(Some((network, outcome))),
        };
    }
    match (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at).map(|(_, line)| line)) {
        Some(at) => Err(format!("match {at} is {:?}, and should be {:?}\n{case}", found.get(at), expected.get(at))),
        None => Ok(Some((network, outcome))),
    }
}

fn seeds() -> Range<u64> {
    let asked = std::env::var("CEP_SEEDS").unwrap_or("150".into());
    let (from, to) = asked.split_once("..").unwrap_or(("0", &asked));
    from.parse().unwrap()..to.parse().unwrap()
}

/// Tries each seed. `count` says how often each thing has happened in a trial, and each must now and then.
pub fn for_each_seed<T>(trial: fn(u64) -> Result<Option<T>, String>, count: impl Fn(&T) -> Vec<(&'static str, usize)>) {
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in seeds() {
        let tried = std::panic::catch_unwind(|| trial(seed)).unwrap_or_else(|_| Err("it panicked".into()));
        if let Some(outcome) = tried.unwrap_or_else(|failure| panic!("seed {seed}: {failure}")) {
            count(&outcome)
                .into_iter()
                .chain([("trials", 1)])
                .for_each(|(what, more)| *seen.entry(what).or_default() += more);
        }
    }
    println!("{seen:#?}");
    assert!(seeds().count() < 150 || seen.values().all(|count| *count >= 2), "{seen:#?}");
}

#[test]
fn a_network_finds_what_one_process_finds() {
    for_each_seed(
        |seed| trial_of(Case::new(seed), seed),
        |(network, outcome)| {
            let has_gates =
                |unit: &cep_node::graph::Unit| matches!(unit.work, Work::Rule { gating, .. } if gating.gates > 0);
            let moves = |count: fn(&Move) -> usize| outcome.moves.iter().map(|(_, moved)| count(moved)).sum();
            vec![
                ("matches", outcome.matches as usize),
                ("crashes", outcome.crashes as usize),
                ("trials with dropped state", usize::from(outcome.dropped > 0)),
                ("reloads", outcome.reloads as usize),
                ("departures", outcome.departures as usize),
                (
                    "trials with gates and matches",
                    usize::from(outcome.matches > 0 && network.graph.units.iter().any(has_gates)),
                ),
                ("moves", outcome.moves.len()),
                ("moves with state", moves(|moved| usize::from(moved.bytes > 200))),
                ("copies", moves(|moved| moved.copied.len())),
                ("replications", moves(|moved| moved.operations.replicate.into())),
                ("decompositions", moves(|moved| moved.operations.decompose.into())),
                ("recombinations", moves(|moved| moved.operations.recombine.into())),
            ]
        },
    );
}
