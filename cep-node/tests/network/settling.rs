//! Where the forces take units, and how soon.

use std::collections::{BTreeMap, BTreeSet};

use cep_lang::SECOND;
use cep_node::experiments::{BEGINNING, Chains, methods};
use cep_node::sim::Outcome;
use cep_node::{Network, Reason, Swap, Terms};

fn small(producers: usize, consumers: usize, amplification: f64, seed: u64) -> Chains {
    Chains { brokers: 25, chains: 4, ..Chains::new(producers, consumers, amplification, seed) }
}

#[track_caller]
fn assert_near_optimum(network: &Network, outcome: &Outcome) {
    let (placed, optimum) = (outcome.measured.placed, outcome.volumes.optimum(network));
    assert!(optimum <= placed && placed * 100 <= optimum * 105, "{placed} bytes, and {optimum} at the optimum");
}

fn seconds_of_moves(outcome: &Outcome) -> impl Iterator<Item = i64> {
    outcome.moves.iter().map(|(time, _)| (time - BEGINNING) / SECOND)
}

#[test]
fn from_any_start_units_settle_at_the_optimum_and_stay() {
    for (seed, (producers, consumers, amplification)) in
        [(3, 1, 0.3), (1, 3, 20.0), (2, 2, 0.8), (3, 3, 2.0)].into_iter().enumerate()
    {
        let chains = Chains { start_crowded: seed % 2 == 0, ..small(producers, consumers, amplification, seed as u64) };
        let (network, outcome) = chains.run().unwrap();
        assert_near_optimum(&network, &outcome);
        assert!(seconds_of_moves(&outcome).max().is_some_and(|last| last < 100), "{chains:?}");
        assert_eq!(outcome.moves.iter().any(|(_, moved)| !moved.copied.is_empty()), amplification > 1.0, "{chains:?}");
    }
}

#[test]
fn after_each_change_of_load_they_settle_within_a_hundred_seconds() {
    let chains = Chains { amplifications: vec![0.2, 20.0, 0.5], measured: 340..360, ..small(3, 2, 1.0, 5) };
    let (network, outcome) = chains.run().unwrap();
    let last_in_phase: BTreeMap<_, _> = seconds_of_moves(&outcome).map(|second| (second / 120, second % 120)).collect();
    assert!(last_in_phase.len() == 3 && last_in_phase.values().all(|second| *second < 100), "{last_in_phase:?}");
    assert_near_optimum(&network, &outcome);
    assert!(outcome.moves.iter().any(|(_, moved)| moved.operations.recombine));
}

#[test]
fn a_gain_below_the_friction_moves_nothing() {
    // Each producer puts out about 1,150 bytes a second.
    let moves = |friction| {
        let chains = Chains { phase: 40, terms: Terms { friction, ..Terms::default() }, ..small(1, 1, 0.3, 1) };
        chains.run().unwrap().1.moves.iter().filter(|(_, moved)| moved.forces.forwarding < 1000.0).count()
    };
    assert!(moves(100.0) > 0);
    assert_eq!(moves(500.0), 0);
}

#[test]
fn control_traffic_is_small_and_does_not_grow_with_the_network() {
    let busiest = |brokers: usize| {
        let chains = Chains { brokers, chains: brokers / 2, phase: 60, measured: 50..60, ..Chains::new(1, 1, 0.3, 2) };
        chains.run().unwrap().1.links.iter().map(|(_, control)| control / 10).max().unwrap()
    };
    let (few, many) = (busiest(10), busiest(60));
    assert!(many < 200 && many <= few + 2, "{few} and {many} bytes a second");
}

#[test]
fn under_limits_of_capacity_it_beats_the_dissertation_and_keeps_to_them() {
    let run = |terms| {
        Chains { brokers: 40, chains: 20, capacity: Some(2..=2), terms, ..Chains::new(1, 1, 5.0, 3) }.run().unwrap()
    };
    let (network, ours) = run(Terms::default());
    let theirs = run(methods::dissertation(Swap::Mutual)).1;
    assert!(
        ours.measured.placed < theirs.measured.placed,
        "{} against {}",
        ours.measured.placed,
        theirs.measured.placed
    );
    for reason in [Reason::Swapped, Reason::Passing] {
        assert!(ours.moves.iter().any(|(_, moved)| moved.reason == reason), "no unit was {reason:?}");
    }
    let units = ours.units_after(&network, ours.moves.len());
    for (node, site) in network.tree.sites.iter().enumerate() {
        let rules = units.iter().filter(|(at, _)| *at == node).filter_map(|&(_, unit)| network.graph.owner(unit));
        let load = rules.collect::<BTreeSet<_>>().len();
        assert!(Some(load) <= site.capacity, "{} runs {load}", site.name);
    }
}
