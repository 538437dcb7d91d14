//! The dissertation's workload, as real rules and events.
//!
//! A *chain* is some producers, one worker and some consumers. Its worker is a rule that puts out
//! `amplification` times the bytes that it takes in, by reporting a share of its events and padding them.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use cep_core::decode::Provides;
use cep_core::place::Place;
use cep_core::program::{FastPaths, Program};
use cep_lang::{Nanos, SECOND, SourceFile, TableRequest, Value};
use fastrand::Rng;

use crate::sim::{self, Event, Log, Logged, Outcome, Scenario};
use crate::{Network, NodeId, Sink, Site, Source, Terms, Tree};

/// When the first event happens. Times of this size take as many bytes as real ones.
pub const BEGINNING: Nanos = 1_800_000_000 * SECOND;
/// The events of one producer in a second.
const RATE: i64 = 5;
/// The size on a link of an event, and of a match without padding, if their payload is empty.
const EVENT_BYTES: f64 = 28.0;
const MATCH_BYTES: f64 = 67.0;

/// Some chains on a random tree.
#[derive(Clone, Debug)]
pub struct Chains {
    /// How many nodes the tree has.
    pub brokers: usize,
    /// How many chains there are.
    pub chains: usize,
    /// How many producers each has.
    pub producers: usize,
    /// How many consumers.
    pub consumers: usize,
    /// The amplification in each phase.
    pub amplifications: Vec<f64>,
    /// How many seconds a phase lasts.
    pub phase: i64,
    /// The seconds over which traffic is summed up.
    pub measured: Range<i64>,
    /// What each node has room for. A producer or a consumer takes as much room as a worker.
    pub capacity: Option<RangeInclusive<usize>>,
    /// Whether workers start on few nodes, by a Pareto distribution, rather than anywhere.
    pub start_crowded: bool,
    /// How they are placed.
    pub terms: Terms,
    /// Decides the tree, and where everything is at first.
    pub seed: u64,
}

impl Chains {
    /// Fifty chains on a hundred brokers, measured once they have had a hundred seconds to settle.
    pub fn new(producers: usize, consumers: usize, amplification: f64, seed: u64) -> Chains {
        let (amplifications, terms) = (vec![amplification], Terms::default());
        Chains {
            brokers: 100,
            chains: 50,
            producers,
            consumers,
            amplifications,
            phase: 120,
            measured: 100..120,
            capacity: None,
            start_crowded: false,
            terms,
            seed,
        }
    }

    /// The bytes that all producers put out in a second.
    pub fn bytes_a_second(&self) -> f64 {
        (self.chains * self.producers) as f64 * RATE as f64 * (EVENT_BYTES + self.payload_bytes())
    }

    /// The length of each event's payload. Under a large amplification it is empty, so that matches stay small.
    fn payload(&self) -> usize {
        if self.amplifications.iter().any(|amplification| *amplification >= 100.0) { 0 } else { 200 }
    }

    /// What that adds on a link.
    fn payload_bytes(&self) -> f64 {
        (self.payload() + self.payload() / 128) as f64
    }

    /// Simulates them.
    pub fn run(&self) -> Result<(Arc<Network>, Outcome), sim::Error> {
        let rng = &mut Rng::with_seed(self.seed);
        let site = |node: usize| Site::new(format!("b{node}"), node.checked_sub(1).map(|last| rng.usize(..=last)));
        let mut sites: Vec<_> = (0..self.brokers).map(site).collect();
        // Producers and consumers are at the edge.
        let leaves: Vec<_> =
            (0..self.brokers).filter(|&node| sites.iter().all(|site| site.parent != Some(node))).collect();
        let mut ends = |each: usize| {
            (0..self.chains * each).map(|at| (at, at / each, leaves[rng.usize(..leaves.len())])).collect::<Vec<_>>()
        };
        let source = |(at, chain, node)| Source {
            name: format!("p{at:03}"),
            node,
            bound_type: Some(chain),
            provides: Provides::default(),
        };
        let sources: Vec<_> = ends(self.producers).into_iter().map(source).collect();
        let sinks: Vec<_> = ends(self.consumers)
            .into_iter()
            .map(|(at, chain, node)| Sink { name: format!("c{at}"), node, rules: vec![chain], sources: None })
            .collect();
        for (node, site) in sites.iter_mut().enumerate() {
            let taken = sources
                .iter()
                .map(|source| source.node)
                .chain(sinks.iter().map(|sink| sink.node))
                .filter(|at| *at == node)
                .count();
            site.capacity = self.capacity.clone().map(|range| rng.usize(range).saturating_sub(taken));
        }
        let workers = self.first_nodes(&sites, rng);
        let tree = Tree::new(sites).map_err(|_| sim::Error::Broken("there are no brokers"))?;
        let network = Arc::new(Network::new(&self.program(), tree, sources, sinks, Vec::new(), self.terms.clone()));
        // Units are cut rule by rule: a chain's filter, then its worker. Sinks are pinned.
        let start =
            network.graph.shards.iter().map(|shard| workers.get(shard.unit / 2).copied().unwrap_or(0)).collect();
        let end = BEGINNING + self.phase * self.amplifications.len() as i64 * SECOND;
        let scenario = Scenario {
            start: Some(start),
            measured: BEGINNING + self.measured.start * SECOND..BEGINNING + self.measured.end * SECOND,
            seed: self.seed,
            ..Scenario::new((0..network.sources.len()).map(|source| self.log(source, end)).collect(), BEGINNING..end)
        };
        let outcome = sim::simulate(&network, scenario, &mut drop)?;
        Ok((network, outcome))
    }

    /// For each worker, a node that has room.
    fn first_nodes(&self, sites: &[Site], rng: &mut Rng) -> Vec<NodeId> {
        let mut room: Vec<_> = sites.iter().map(|site| site.capacity.unwrap_or(usize::MAX)).enumerate().collect();
        rng.shuffle(&mut room);
        let take = |_| {
            room.retain(|(_, room)| *room > 0);
            let rank = if self.start_crowded { (1.0 / (1.0 - rng.f64()) - 1.0) as usize } else { rng.usize(..) };
            let count = room.len().max(1);
            room.get_mut(rank % count).map_or(0, |(node, room)| {
                *room -= 1;
                *node
            })
        };
        (0..self.chains).map(take).collect()
    }

    fn program(&self) -> Arc<Program> {
        let event = |chain| format!("event E{chain} {{ lot: int, phase: int, payload: string }}\n");
        let rule = |chain| {
            format!(
                "rule W{chain} {{ match E{chain} as e  by source  where e.lot < Phases[e.phase].share  emit {{ e.payload, pad: Phases[e.phase].pad }} }}\n"
            )
        };
        let table = "table Phases from \"phases\" { phase: int, share: int, pad: [string] }\n".to_owned();
        let text = (0..self.chains).map(event).chain((0..self.chains).map(rule)).chain([table]).collect();
        let row = |(phase, amplification): (usize, &f64)| {
            let (wanted, plain) =
                (amplification * (EVENT_BYTES + self.payload_bytes()), MATCH_BYTES + self.payload_bytes());
            // In a list, the padding is shared rather than copied.
            let pad = Value::List([Value::String("-".repeat((wanted - plain).max(0.0) as usize).into())].into());
            vec![Value::Int(phase as i64), Value::Int((1000.0 * wanted / plain).min(1000.0) as i64), pad]
        };
        let rows = &mut |_: &TableRequest| Ok(self.amplifications.iter().enumerate().map(row).collect());
        let plan =
            cep_lang::compile(&[SourceFile { name: "chains.cep".into(), text }], rows).expect("these rules are right");
        Program::new(plan, FastPaths::default())
    }

    fn log(&self, source: usize, end: Nanos) -> Log<'static> {
        let (event_type, phase, payload) =
            (source / self.producers, self.phase, Value::String("x".repeat(self.payload()).into()));
        let event = move |number: i64| {
            // Steps of the golden section spread any share of the lots evenly over time.
            let values = vec![Value::Int(number * 619 % 1000), Value::Int(number / RATE / phase), payload.clone()];
            Logged::Event(Event {
                place: Place::of_event(BEGINNING + number * SECOND / RATE, source, number as u64),
                event_type,
                values,
            })
        };
        Box::new((0..(end - BEGINNING) / SECOND * RATE).map(event).chain([Logged::End(end)]))
    }
}
