//! What moves units beside their traffic: a node's strain, a latency goal, and a change of `spread`.

use std::collections::BTreeSet;
use std::sync::Arc;

use cep_core::Rules;
use cep_core::decode::Provides;
use cep_core::place::Place;
use cep_core::rules::program;
use cep_lang::{SECOND, Value};
use cep_node::sim::{Event, Faults, Log, Logged, Outcome, Scenario, simulate};
use cep_node::{Demands, Network, Sink, Site, Source, Terms, Tree};

const SECONDS: i64 = 200;

/// The node 0 is the root and has the sink, and all others are its children, with these delays in milliseconds.
fn star(rules: &str, delays: &[i64], sources: &[(usize, usize)], demands: Demands, terms: Terms) -> Arc<Network> {
    let rules = Rules::compile(&format!("event A {{ k: int }} event B {{ k: int }} {rules}")).unwrap();
    let child = |(at, delay): (usize, &i64)| Site {
        link_delay: delay * SECOND / 1000,
        ..Site::new(format!("n{}", at + 1), Some(0))
    };
    let tree = Tree::new([Site::new("n0", None)].into_iter().chain(delays.iter().enumerate().map(child)).collect());
    let source = |&(node, bound): &(usize, usize)| Source {
        name: format!("s{node}{bound}"),
        node,
        bound_type: Some(bound),
        provides: Provides::default(),
    };
    let sink =
        Sink { name: "out".into(), node: 0, rules: (0..program(&rules).plan.rules.len()).collect(), sources: None };
    let sources = sources.iter().map(source).collect();
    Arc::new(Network::new(program(&rules), tree.unwrap(), sources, vec![sink], vec![demands], terms))
}

/// Each source has so many events a second, with this many keys in turn.
fn scenario(network: &Network, rates: &[i64], keys: i64) -> Scenario<'static> {
    let log = |(source, &rate): (usize, &i64)| -> Log {
        let event_type = network.sources[source].bound_type.unwrap();
        let event = move |at: i64| {
            let place = Place::of_event(at * SECOND / rate, source, at as u64);
            Logged::Event(Event { place, event_type, values: vec![Value::Int(at % keys)] })
        };
        Box::new((0..SECONDS * rate).map(event).chain([Logged::End(SECONDS * SECOND)]))
    };
    Scenario::new(rates.iter().enumerate().map(log).collect(), 0..SECONDS * SECOND)
}

/// The node of each rule in the end.
fn nodes_of_rules(network: &Network, outcome: &Outcome) -> Vec<usize> {
    let units = outcome.units_after(network, outcome.moves.len());
    units.into_iter().filter(|(_, unit)| network.graph.units[*unit].kind() == "rule").map(|(node, _)| node).collect()
}

#[test]
fn a_busy_node_sheds_as_much_as_it_must_and_does_not_take_it_back() {
    let rules = ["R", "S", "T"].map(|name| format!("rule {name} {{ match A{{900}}  by k  within 1s }}")).concat();
    let network = star(&rules, &[10], &[(1, 0)], Demands::default(), Terms::default());
    let run = |share: f32| {
        let scenario = Scenario { cpu_shares: vec![0.05, share], ..scenario(&network, &[20], 5) };
        let outcome = simulate(&network, scenario, &mut drop).unwrap();
        (nodes_of_rules(&network, &outcome), outcome.moves.len())
    };
    assert_eq!(run(0.25), (vec![1, 1, 1], 0));
    assert_eq!(run(0.33), (vec![0, 1, 1], 1));
}

#[test]
fn a_node_that_is_short_of_memory_sheds_a_rule_before_it_drops_any_state() {
    let rules = ["R", "S"]
        .map(|name| format!("rule {name} {{ match A as a  by k  over last 1h  where count_distinct(a.k) > 1 }}"));
    let run = |max_state| {
        let network =
            star(&rules.concat(), &[10], &[(1, 0)], Demands::default(), Terms { max_state, ..Terms::default() });
        let outcome = simulate(&network, scenario(&network, &[20], 5), &mut drop).unwrap();
        (nodes_of_rules(&network, &outcome), outcome.dropped)
    };
    assert_eq!([run(10 << 20), run(1 << 20)], [(vec![1, 1], 0), (vec![0, 1], 0)]);
}

#[test]
fn a_rule_keeps_within_its_latency_goal_though_a_detour_would_save_bytes() {
    // At the busy source, the other's events take 50 ms to the root, 80 to the rule, and 80 back.
    let run = |latency| {
        let demands = Demands { latency, ..Demands::default() };
        let rule = "rule R { match A -> B  by k  within 1ms  mode chronicle }";
        let network = star(rule, &[80, 50], &[(1, 0), (2, 1)], demands, Terms::default());
        let start = Some(vec![1; network.graph.shards.len()].into());
        let outcome = simulate(&network, Scenario { start, ..scenario(&network, &[50, 1], 7) }, &mut drop).unwrap();
        nodes_of_rules(&network, &outcome)
    };
    assert_eq!([None, Some(220), Some(200)].map(|goal| run(goal.map(|ms| ms * SECOND / 1000))), [[1], [1], [0]]);
}

#[test]
fn a_rule_keeps_its_state_when_it_is_spread_over_other_nodes() {
    for rule in ["match A{70}  by k  within 1h", "match A as a  by k  over every 50s  emit { n: count(a) }"] {
        let spread = |nodes: &[usize], before: Option<&Arc<Network>>| {
            let cut = before.map(|network| network.graph.cuts.rules[0].clone());
            let demands = Demands { spread: nodes.to_vec(), cut, ..Demands::default() };
            star(&format!("rule R {{ {rule} }}"), &[10; 3], &[(1, 0), (2, 0)], demands, Terms::default())
        };
        let mut network = spread(&[], None);
        let run = |network: &Arc<Network>, next: Option<&Arc<Network>>| {
            let faults = Faults { reloads: next.is_some(), ..Faults::default() };
            let (variants, mut found) = (next.into_iter().cloned().collect(), BTreeSet::new());
            let scenario = Scenario { faults, variants, keeps_variant: true, ..scenario(network, &[10, 10], 20) };
            let outcome = simulate(network, scenario, &mut |one| _ = found.insert(one.to_string())).unwrap();
            assert_eq!(outcome.reloads > 0, next.is_some());
            found
        };
        let expected = run(&network, None);
        assert!(expected.len() >= 40);
        for (nodes, shares) in [(&[1, 2][..], 2), (&[1, 2, 3], 6), (&[3, 1], 6), (&[], 6)] {
            let next = spread(nodes, Some(&network));
            assert_eq!((next.graph.cuts.rules[0].shares, run(&network, Some(&next))), (shares, expected.clone()));
            network = next;
        }
    }
}

#[test]
fn a_rule_that_fits_on_no_node_is_placed_in_parts() {
    let rule = "rule R { match A{300} -> B{300}  by k  within 50s }";
    let whole = star(rule, &[10, 10], &[(1, 0), (2, 1)], Demands::default(), Terms::default());
    let sites = whole.tree.sites.iter().map(|site| Site { memory: Some(100 << 10), ..site.clone() });
    // No force is strong enough to part them.
    let (tree, terms) = (Tree::new(sites.collect()).unwrap(), Terms { friction: 1e9, ..Terms::default() });
    let network = Arc::new(Network::new(
        &whole.graph.program,
        tree,
        whole.sources.clone(),
        whole.sinks.clone(),
        Vec::new(),
        terms,
    ));
    let outcome = simulate(&network, scenario(&network, &[25, 25], 5), &mut drop).unwrap();
    let units = outcome.units_after(&network, outcome.moves.len());
    let parts = units.iter().filter(|(_, unit)| network.graph.units[*unit].kind() == "sub-pattern");
    assert_eq!((BTreeSet::from_iter(parts.map(|(node, _)| node)).len(), outcome.overfull.len()), (2, 0));
}
