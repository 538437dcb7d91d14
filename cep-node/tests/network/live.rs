//! With senders that are late or away, through moves, crashes and edits, the net of each sink is what the sorted records
//! give.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use cep_core::Match;
use cep_core::decode::InputOptions;
use cep_core::matches::{corrected, reported};
use cep_core::order::Lateness;
use cep_core::program::{FastPaths, Program};
use cep_core::rules::program;
use cep_io::{Format, Records, Syntax};
use cep_lang::{Nanos, SECOND};
use cep_node::deployment::{Corrections, Deployment, SourceSettings};
use cep_node::format::journal::{Entry, SourceEvents, SourceRecords, Tick};
use cep_node::pubsub::Query;
use cep_node::sim::{Faults, Outcome, Scenario, Sender, Subscriber, simulate};
use cep_node::{Network, Site, Source, Terms, Tree};
use fastrand::Rng;

use crate::generate::{Case, Ending};
use crate::net::net;
use crate::promise::{
    for_each_seed, in_one_process, random_demands, random_sinks, random_sources, random_tree, variant,
};

/// No record arrives later than this after its time.
const LONGEST_DELAY: Nanos = 100 * SECOND;

/// What senders are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Senders {
    /// Their records come late, and sources keep them all.
    Late,
    /// Likewise, and subscribers come, go and move.
    Watched,
    /// Their records come in time, and sources keep less than a window of them.
    Forgetful,
    /// Their records come in time, and sources keep them all. Nodes lose their disks.
    Punctual,
    /// Their records come late, and nodes get other parents.
    Moving,
    /// Their records come in time, or late if no rule is edited. Changes go on without some sites.
    Absent { is_late: bool },
}

/// Puts a source's lines into the order of their arrival, and gives what its host would log until `end`.
fn sender(
    rng: &mut Rng,
    source: &Source,
    lines: &mut Vec<String>,
    (start, end): (Nanos, Nanos),
    (step, senders): (Nanos, Senders),
) -> Sender {
    let (one_in, longest) = (rng.choice([1, 4, 12, 1000]).unwrap(), rng.choice([3, 12, 50]).unwrap() * SECOND);
    let away = rng.i64(start..end - LONGEST_DELAY);
    let away = away..away + if rng.bool() { rng.i64(0..50 * SECOND) } else { 0 };
    let arrive = |line: String| {
        let time = serde_json::from_str::<serde_json::Value>(&line).unwrap()["ts"].as_i64().unwrap();
        let sent = time + if rng.u32(..one_in) == 0 { rng.i64(0..longest) } else { 0 };
        (
            if !matches!(
                senders,
                Senders::Late | Senders::Watched | Senders::Moving | Senders::Absent { is_late: true }
            ) {
                time
            } else if away.contains(&sent) {
                away.end
            } else {
                sent
            },
            line,
        )
    };
    let mut arrivals: Vec<_> = lines.drain(..).map(arrive).collect();
    arrivals.sort_by_key(|(arrival, _)| *arrival);
    lines.extend(arrivals.iter().map(|(_, line)| line.clone()));
    let (name, keeps_wall_time) = (|| source.name.clone(), rng.u32(..4) > 0 || senders == Senders::Forgetful);
    // Nothing then goes on without it, so there is no correction that could be lost.
    let keeps_wall_time = keeps_wall_time && senders != Senders::Punctual;
    let records = |(arrival, line): (Nanos, String)| {
        let blocks = vec![Records::of_texts([line]).into()];
        (arrival, Entry::Records(SourceRecords { source: name(), blocks, ..Default::default() }))
    };
    let ticks = (start..end).step_by(step as usize).filter(|time| keeps_wall_time && !away.contains(time));
    let mut entries: Vec<_> = arrivals.into_iter().map(records).collect();
    entries.extend(ticks.map(|time| (time, Entry::Tick(Tick { source: name(), time }))));
    entries.sort_by_key(|(due, _)| *due);
    entries.push((
        end,
        Entry::Events(SourceEvents { source: name(), watermark: end, has_ended: true, ..Default::default() }),
    ));
    let settings = SourceSettings {
        connector: "http",
        syntax: Syntax::new(Some(Format::Jsonl), Format::Jsonl),
        options: InputOptions { provides: source.provides.clone(), ..InputOptions::named(&source.name) },
        lateness: rng.choice([Lateness::Fixed(0), Lateness::Fixed(2 * SECOND), Lateness::Adaptive]).unwrap(),
        repair: if senders == Senders::Punctual { 10_000 * LONGEST_DELAY } else { LONGEST_DELAY },
        history: if senders == Senders::Forgetful { SECOND } else { Nanos::MAX },
        keeps_wall_time,
        max_ahead: SECOND,
    };
    Sender { settings, entries: VecDeque::from(entries) }
}

/// Gives some rules a condition that always holds. They must then be primed, and go on to the same matches.
fn edited(rng: &mut Rng, mut case: Case) -> Case {
    for rule in &mut case.rules {
        let edits = [
            (" A(", " A(n >= 0 and "),
            (" B(", " B(n >= 0 and "),
            (" A as", " A(n >= 0) as"),
            (" B as", " B(n >= 0) as"),
        ];
        let (was, is) = edits[rng.usize(..edits.len())];
        *rule = rule.replacen(was, is, 1);
    }
    case
}

/// One that takes some of a network's rules.
fn subscriber(rng: &mut Rng, network: &Network, senders: &[Sender], number: u64) -> Subscriber {
    let (program, tree) = (&network.graph.program, Tree::new(vec![Site::new("local", None)]).unwrap());
    let sources = network.sources.iter().map(|source| Source { node: 0, ..source.clone() }).collect();
    let terms = Terms { is_process: true, epoch_bytes: network.terms.epoch_bytes, ..Terms::default() };
    let mut own = Network::new(program, tree, sources, random_sinks(rng, program, 1)[..1].into(), Vec::new(), terms);
    own.keep_time(&Vec::from_iter(senders.iter().map(|it| it.settings.timing())), |_| false);
    let deployment = Deployment {
        revision: Default::default(),
        network: own.into(),
        sources: senders.iter().map(|it| it.settings.clone()).collect(),
        corrections: [Corrections::All].into(),
        has_archive: false,
        start: None,
    };
    Subscriber::new(
        Query { text: number.to_string(), deployment, meaning: number, digest: number, family: number % 2 }.into(),
    )
}

/// A subscription that has been resumed may count an id's withdrawals otherwise, so this counts them anew.
fn recounted(told: &[Match], program: &Arc<Program>) -> impl Iterator<Item = String> {
    let mut counts = BTreeMap::<_, u32>::new();
    told.iter().map(move |found| {
        let count = counts.entry(found.id()).or_default();
        let revision = std::mem::replace(count, *count + u32::from(found.is_withdrawal()));
        corrected(program, reported(found).clone(), cep_core::matches::kind(found), revision).to_string()
    })
}

/// A match that one has and the other lacks.
fn odd(one: &BTreeMap<String, String>, other: &BTreeMap<String, String>) -> Option<String> {
    one.iter().find(|(id, it)| other.get(*id) != Some(*it)).map(|it| it.1.clone())
}

pub fn trial_of(mut case: Case, seed: u64, kind: Senders) -> Result<Option<(Arc<Network>, Outcome)>, String> {
    let rng = &mut Rng::with_seed(!seed);
    if case.rules.iter().any(|rule| rule.contains("mode all") || rule.contains("any ")) {
        case.timeline.truncate(25);
    }
    let Ok(rules) = case.compile(FastPaths::default()) else { return Ok(None) };
    let (program, tree, drain) = (program(&rules), random_tree(rng), case.ending == Ending::Drain);
    let (nodes, start) = (tree.sites.len(), case.timeline[0].0 - SECOND);
    let end = case.timeline[case.timeline.len() - 1].0 + LONGEST_DELAY;
    let (mut sources, heartbeat) = (random_sources(rng, program, &case, nodes), (end - start) / rng.i64(60..200));
    let senders: Vec<_> =
        sources.iter_mut().map(|(source, lines)| sender(rng, source, lines, (start, end), (heartbeat, kind))).collect();
    let Some(expected) = in_one_process(program, &sources, drain, Some(end)) else { return Ok(None) };

    let (sinks, mut demands) = (random_sinks(rng, program, nodes), random_demands(rng, program, nodes));
    let terms = Terms {
        heartbeat,
        drain,
        epoch_bytes: rng.choice([1, 300, 1 << 20]).unwrap(),
        grain: (rng.u32(..4) == 0).then_some(SECOND / 1000),
        ..Terms::default()
    };
    let (timings, strict) = (Vec::from_iter(senders.iter().map(|it| it.settings.timing())), rng.usize(..6));
    let live = |mut network: Network| {
        network.keep_time(&timings, |sink| sink == strict);
        Arc::new(network)
    };
    let own = sources.iter().map(|(source, _)| source.clone()).collect();
    let network = live(Network::new(program, tree, own, sinks, demands.clone(), terms));
    // As in a deployment, a rule keeps its cut while it keeps events that no history has.
    if matches!(kind, Senders::Forgetful | Senders::Moving) {
        demands
            .iter_mut()
            .zip(&network.graph.cuts.rules)
            .for_each(|(demands, cut)| demands.cut = Some(cut.clone()).filter(|it| !it.alike.is_empty()));
    }
    let mut variant = |_| {
        let case = match (rng.bool(), kind) {
            (_, Senders::Absent { is_late: false }) => (0..3).fold(case.clone(), |case, _| edited(rng, case)),
            (false, _) | (_, Senders::Absent { .. }) => case.clone(),
            (true, _) => edited(rng, case.clone()),
        };
        let mut sites = network.tree.sites.clone();
        for (node, site) in sites.iter_mut().enumerate().skip(1).filter(|_| kind == Senders::Moving) {
            site.parent = if rng.u32(..3) == 0 { Some(rng.usize(..node)) } else { site.parent };
        }
        variant(rng, case, &network, &demands, sites).map(live)
    };
    let variants = (0..2).filter_map(&mut variant).collect();
    let [crashes, messages, partitions, churn, reloads] = [(); 5].map(|()| rng.u32(..3) > 0);
    let absences =
        matches!(kind, Senders::Absent { .. }) || matches!(kind, Senders::Punctual | Senders::Moving) && seed % 4 >= 2;
    let faults = Faults {
        crashes,
        messages,
        partitions: partitions || absences,
        absences,
        churn,
        moves: rng.u32(..8) > 0,
        reloads: reloads || absences || kind == Senders::Moving,
        replacements: kind == Senders::Punctual,
    };
    let subscribers =
        (0..if kind == Senders::Watched { 3 } else { 0 }).map(|it| subscriber(rng, &network, &senders, it)).collect();
    let scenario = Scenario { senders, subscribers, faults, variants, seed, ..Scenario::new(Vec::new(), start..end) };
    let outcome = simulate(&network, scenario, &mut drop).map_err(|error| format!("{error}\n{case}"))?;
    // Events that wait for a slower source at an edit are lost if the history is shorter than that wait.
    if kind == Senders::Forgetful && outcome.dropped > 0 {
        return Ok(None);
    }
    for Subscriber { query, told, gaps, .. } in &outcome.subscribers {
        // It resumed while a source was away, and has been told that it may have missed corrections.
        if gaps.iter().any(|gap| gap.starts_with("it has resumed while")) {
            continue;
        }
        let rules = &query.deployment.network.sinks[0].rules;
        // Its sources never end, and so nothing is known of the silence after that.
        let is_before_end = |line: &String| {
            let found: serde_json::Value = serde_json::from_str(line).unwrap();
            found["end"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok_and(|it| it.as_nanosecond() < end.into())
        };
        let wanted = expected.iter().filter(|(rule, _)| rules.contains(rule)).map(|(_, line)| line.clone());
        let found = net(recounted(told, program).filter(is_before_end)).map_err(|fault| format!("{fault}\n{case}"))?;
        let wanted = net(wanted.filter(is_before_end))?;
        if found != wanted || !gaps.is_empty() {
            let (extra, missing) = (odd(&found, &wanted), odd(&wanted, &found));
            return Err(format!("a subscriber has\nextra: {extra:?}\nmissing: {missing:?}\n{gaps:?}\n{case}"));
        }
    }
    for (sink, found) in network.sinks.iter().zip(&outcome.sinks) {
        let expected =
            net(expected.iter().filter(|(rule, _)| sink.rules.contains(rule)).map(|(_, line)| line.clone()))?;
        // A sink whose node was replaced gets some matches again. So does one in a site that was absent below that.
        let is_with = |&node: &usize| node == sink.node || absences && network.tree.is_under(sink.node, node);
        let (mut seen, is_replaced) = (BTreeSet::new(), outcome.replacements.iter().any(is_with));
        let found = found.iter().map(ToString::to_string).filter(|line| seen.insert(line.clone()) || !is_replaced);
        let found = net(found).map_err(|fault| format!("{fault}\n{case}"))?;
        if let (extra, missing) = (odd(&found, &expected), odd(&expected, &found))
            && (extra.is_some() || missing.is_some() || outcome.dropped > 0)
        {
            let (dropped, reloads) = (outcome.dropped, outcome.reloads);
            return Err(format!(
                "extra: {extra:?}\nmissing: {missing:?}\n{dropped} dropped, {reloads} reloads, {faults:?}\n{case}"
            ));
        }
    }
    Ok(Some((network, outcome)))
}

#[test]
fn the_net_of_each_sink_is_that_of_the_sorted_records() {
    for_each_seed(
        |seed| trial_of(Case::new(seed), seed, Senders::Late),
        |(_, outcome)| {
            let told = || outcome.sinks.iter().flatten();
            vec![
                ("withdrawals", told().filter(|it| it.is_withdrawal()).count()),
                ("late matches", told().filter(|it| it.is_late()).count()),
                ("revisions", told().filter(|it| it.revision() > 0).count()),
                ("crashes", outcome.crashes as usize),
                ("reloads", outcome.reloads as usize),
                ("moves", outcome.moves.len()),
            ]
        },
    );
}

#[test]
fn subscribers_that_come_go_and_move_get_each_match_once() {
    for_each_seed(
        |seed| trial_of(Case::new(seed), seed, Senders::Watched),
        |(_, Outcome { subscribers, .. })| {
            let told = || subscribers.iter().flat_map(|it| &it.told);
            vec![
                ("subscribers without gaps", subscribers.iter().filter(|it| it.gaps.is_empty()).count()),
                ("resumptions", subscribers.iter().map(|it| it.visits as usize - 1).sum()),
                ("withdrawals", told().filter(|it| it.is_withdrawal()).count()),
                ("late matches", told().filter(|it| it.is_late()).count()),
            ]
        },
    );
}

#[test]
fn a_late_event_may_pass_an_id_from_a_match_after_an_edit_to_one_before() {
    let (_, outcome) = trial_of(Case::new(7095), 7095, Senders::Late).unwrap().unwrap();
    assert!(outcome.reloads > 0 && outcome.sinks.iter().flatten().any(|it| it.revision() > 0));
}

#[test]
fn a_node_that_loses_its_disk_is_replaced_and_no_match_is_lost() {
    for_each_seed(
        |seed| trial_of(mixed_case(seed), seed, Senders::Punctual),
        |(network, Outcome { replacements, .. })| {
            let count = |is_counted: &dyn Fn(usize) -> bool| replacements.iter().filter(|it| is_counted(**it)).count();
            vec![
                ("roots", count(&|node| node == network.tree.root)),
                ("relays", count(&|node| network.tree.neighbours(node).len() > 1)),
                ("nodes with sinks", count(&|node| network.sinks.iter().any(|sink| sink.node == node))),
            ]
        },
    );
}

#[test]
fn a_disk_may_be_lost_while_a_site_has_missed_a_change() {
    // Twice a filter in the site is lost with its rows; twice its parent gets an old copy; rules get other numbers.
    for seed in [2234, 2470, 3606, 8647, 5838] {
        let (_, outcome) = trial_of(mixed_case(seed), seed, Senders::Punctual).unwrap().unwrap();
        assert!(!outcome.replacements.is_empty() && !outcome.with_absences.is_empty(), "{seed}");
    }
}

/// Every other case has rules that are made to be cut.
fn mixed_case(seed: u64) -> Case {
    if seed.is_multiple_of(2) { Case::new(seed) } else { crate::parts::case(seed) }
}

fn trial_with_absences(seed: u64) -> Result<Option<(Arc<Network>, Outcome)>, String> {
    trial_of(mixed_case(seed), seed, Senders::Absent { is_late: seed.is_multiple_of(5) })
}

#[test]
fn an_edit_without_a_site_corrects_just_what_was_sent_or_waits() {
    // Rows that the old version had had; matches older than its ledger; a filter in the site; parts; a rule without state.
    for seed in [668, 2796, 164, 1077, 3740] {
        let (_, Outcome { with_absences, obstacles, .. }) = trial_with_absences(seed).unwrap().unwrap();
        assert!(with_absences.len() + obstacles.len() > 0, "{seed}");
    }
}

/// About one seed in twenty edits such a rule, which is too few to count on.
#[test]
fn an_edited_rule_that_reads_from_an_absent_site_goes_on_without_it_or_waits() {
    let outcomes = [23, 52, 177, 252, 296, 297, 324, 404].map(|seed| trial_with_absences(seed).unwrap().unwrap().1);
    let edited = || outcomes.iter().flat_map(|it| &it.lacking).filter(|(name, _)| !name.contains("Copy"));
    assert!(outcomes.iter().all(|it| it.lost.is_empty()));
    for waits in [false, true] {
        assert!(edited().filter(|it| it.1 == waits).count() >= 2, "{waits}");
    }
}

#[test]
fn a_change_goes_on_without_absent_sites_and_no_match_is_lost() {
    for_each_seed(trial_with_absences, |(_, Outcome { reloads, with_absences, lacking, obstacles, lost, .. })| {
        assert!(lost.is_empty(), "{lost:?}");
        vec![
            ("changes", *reloads as usize),
            ("those without a site", with_absences.len()),
            ("reasons to wait for one", obstacles.len()),
            ("new units that read from one", lacking.iter().filter(|it| it.0.contains("Copy")).count()),
        ]
    });
}

#[test]
fn nodes_get_other_parents_and_no_match_is_lost() {
    for_each_seed(
        |seed| trial_of(mixed_case(seed), seed, Senders::Moving),
        |(network, outcome)| {
            let is_new = |(node, parent): &&(usize, usize)| network.tree.sites[*node].parent != Some(*parent);
            vec![("new parents", outcome.parents.iter().filter(is_new).count())]
        },
    );
}
