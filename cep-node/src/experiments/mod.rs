//! The experiments of section 5.4 of E. Seib's dissertation, *Automatisches Deployment und adaptive
//! Platzierung ubiquitärer Anwendungen* (Rostock), run on our nodes. Its own method is ours with some
//! moves and forces left out.

mod chains;

use std::ops::RangeInclusive;

use cep_lang::SECOND;
use serde::Serialize;

use crate::sim::{Error, Outcome};
use crate::{Moves, Swap, Terms};
pub use chains::{BEGINNING, Chains};

/// Each experiment's name, and what it varies.
pub const EXPERIMENTS: [(&str, &str); 6] = [
    ("chains", "the shape of chains, and the amplification from 0.3 to 1000"),
    ("producers", "the producers of a chain, from 1 to 20"),
    ("adaptation", "the amplification while it runs: 0.2, 20, 0.5 and 10"),
    ("friction", "the friction"),
    ("capacity", "the nodes' capacity, with and without swaps"),
    ("starts", "where workers start: anywhere, or crowded on few nodes"),
];

const AMPLIFICATIONS: [f64; 10] = [0.3, 0.5, 0.8, 1.0, 1.25, 2.0, 5.0, 20.0, 150.0, 1000.0];
const TRAFFIC: &str = "bytes on links for each byte produced";

/// Some curves over the same values of x.
#[derive(Debug, Serialize)]
pub struct Chart {
    /// What it shows.
    pub title: String,
    /// What x is.
    pub x_name: &'static str,
    /// What y is.
    pub y_name: &'static str,
    /// The values of x.
    pub x: Vec<f64>,
    /// Each curve's name, with its y for each x.
    pub curves: Vec<(&'static str, Vec<f64>)>,
}

/// Ways to place workers.
pub mod methods {
    use super::{Moves, Swap, Terms};

    /// They stay where they start.
    pub fn none() -> Terms {
        Terms { moves: Moves::NONE, ..Terms::default() }
    }

    /// The dissertation's prototype, without replication.
    pub fn migration() -> Terms {
        Terms { moves: Moves { migrate: true, ..Moves::NONE }, execution: 0.0, storage: 0.0, ..Terms::default() }
    }

    /// The dissertation's prototype: it replicates towards producers only, and cannot pass a full node.
    pub fn dissertation(swap: Swap) -> Terms {
        Terms { moves: Moves { migrate: true, replicate: true, swap, ..Moves::NONE }, ..migration() }
    }
}

/// Runs the experiment of this name, if there is one. `each` maps runs to their results, on as many threads as it likes.
pub fn run(name: &str, seed: u64, each: &Each) -> Option<Result<Vec<Chart>, Error>> {
    let lab = Lab { seed, each };
    let shapes = [(1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (3, 1), (3, 3)];
    let capacities = [2..=2, 5..=5, 2..=7, 2..=10];
    Some(match name {
        "chains" => shapes.into_iter().map(|(producers, consumers)| lab.chains(producers, consumers)).collect(),
        "producers" => lab.producers().map(|chart| vec![chart]),
        "adaptation" => lab.adaptation().map(|chart| vec![chart]),
        "friction" => lab.friction(),
        "capacity" => capacities.into_iter().map(|capacity| lab.limited(capacity, false)).collect(),
        "starts" => [false, true].into_iter().map(|is_crowded| lab.limited(5..=5, is_crowded)).collect(),
        _ => return None,
    })
}

/// Calls [`measure`] on each of some runs.
pub type Each<'e> = dyn Fn(&[Chains]) -> Result<Vec<Measured>, Error> + 'e;

/// What came of one run.
pub struct Measured {
    outcome: Outcome,
    /// The traffic as placed, and at the optimum.
    traffic: [f64; 2],
}

/// Runs some chains.
pub fn measure(chains: &Chains) -> Result<Measured, Error> {
    let (network, outcome) = chains.run()?;
    let produced = chains.bytes_a_second() * (chains.measured.end - chains.measured.start) as f64;
    Ok(Measured {
        traffic: [outcome.measured.placed, outcome.volumes.optimum(&network)].map(|bytes| bytes as f64 / produced),
        outcome,
    })
}

struct Lab<'l> {
    seed: u64,
    each: &'l Each<'l>,
}

fn unlimited_methods() -> Vec<(&'static str, Terms)> {
    vec![
        ("no moves", methods::none()),
        ("migration", methods::migration()),
        ("migration and replication", methods::dissertation(Swap::Never)),
        ("cep", Terms::default()),
    ]
}

impl Lab<'_> {
    /// The settled traffic of each method at each x, and the optimum without limits.
    fn compare(
        &self,
        title: String,
        x_name: &'static str,
        x: &[f64],
        methods: &[(&'static str, Terms)],
        at: impl Fn(f64) -> Chains,
    ) -> Result<Chart, Error> {
        let runs = methods.iter().flat_map(|(_, terms)| x.iter().map(|&x| Chains { terms: terms.clone(), ..at(x) }));
        let results = (self.each)(&runs.collect::<Vec<_>>())?;
        let curve = |results: &[Measured], which: usize| results.iter().map(|result| result.traffic[which]).collect();
        let mut curves: Vec<_> = methods
            .iter()
            .zip(results.chunks(x.len()))
            .map(|((name, _), results)| (*name, curve(results, 0)))
            .collect();
        curves.push(("optimum without limits", curve(&results[..x.len()], 1)));
        Ok(Chart { title, x_name, y_name: TRAFFIC, x: x.into(), curves })
    }

    fn chains(&self, producers: usize, consumers: usize) -> Result<Chart, Error> {
        let at = |amplification| Chains::new(producers, consumers, amplification, self.seed);
        self.compare(
            format!("Chains {producers}-1-{consumers}"),
            "amplification",
            &AMPLIFICATIONS,
            &unlimited_methods(),
            at,
        )
    }

    fn producers(&self) -> Result<Chart, Error> {
        let (counts, at) =
            ((1..=20).map(f64::from).collect::<Vec<_>>(), |count: f64| Chains::new(count as usize, 1, 0.3, self.seed));
        self.compare(
            "Chains with more producers, at amplification 0.3".into(),
            "producers",
            &counts,
            &unlimited_methods(),
            at,
        )
    }

    fn limited(&self, capacity: RangeInclusive<usize>, start_crowded: bool) -> Result<Chart, Error> {
        let (least, most) = (*capacity.start(), *capacity.end());
        let room = if least == most { least.to_string() } else { format!("{least} to {most}") };
        let title =
            format!("Chains 1-1-1, capacity {room}, {} start", if start_crowded { "Pareto" } else { "uniform" });
        let methods = [
            ("no moves", methods::none()),
            ("migration", methods::dissertation(Swap::Never)),
            ("migration with swaps", methods::dissertation(Swap::Mutual)),
            ("cep", Terms::default()),
        ];
        let at = |amplification| Chains {
            capacity: Some(capacity.clone()),
            start_crowded,
            phase: 220,
            measured: 200..220,
            ..Chains::new(1, 1, amplification, self.seed)
        };
        self.compare(title, "amplification", &AMPLIFICATIONS[..9], &methods, at)
    }

    fn adaptation(&self) -> Result<Chart, Error> {
        let chains =
            Chains { amplifications: vec![0.2, 20.0, 0.5, 10.0], phase: 300, ..Chains::new(3, 1, 1.0, self.seed) };
        let methods = unlimited_methods();
        let results = (self.each)(
            &methods.iter().map(|(_, terms)| Chains { terms: terms.clone(), ..chains.clone() }).collect::<Vec<_>>(),
        )?;
        let periods = results[0].outcome.periods.len();
        let seconds = 1200.0 / periods as f64;
        let curve = |result: &Measured| {
            result
                .outcome
                .periods
                .iter()
                .map(|traffic| (traffic.placed + traffic.control) as f64 / seconds / chains.bytes_a_second())
                .collect()
        };
        Ok(Chart {
            title: "Chains 3-1-1 as the amplification goes 0.2, 20, 0.5, 10, with control traffic".into(),
            x_name: "seconds",
            y_name: TRAFFIC,
            x: (0..periods).map(|period| period as f64 * seconds).collect(),
            curves: methods.iter().zip(&results).map(|((name, _), result)| (*name, curve(result))).collect(),
        })
    }

    fn friction(&self) -> Result<Vec<Chart>, Error> {
        let frictions = [0.1, 1.0, 10.0, 30.0, 100.0, 200.0, 300.0, 350.0, 400.0, 500.0, 1000.0];
        let at = |&friction: &f64| Chains {
            terms: Terms { friction, ..Terms::default() },
            ..Chains::new(3, 1, 0.3, self.seed)
        };
        let results = (self.each)(&frictions.iter().map(at).collect::<Vec<_>>())?;
        let chart = |y_name, y: fn(&Measured) -> f64| Chart {
            title: "Chains 3-1-1 at amplification 0.3".into(),
            x_name: "friction, in bytes a second",
            y_name,
            x: frictions.into(),
            curves: vec![("cep", results.iter().map(y).collect())],
        };
        Ok(vec![
            chart(TRAFFIC, |result| result.traffic[0]),
            chart("moves", |result| result.outcome.moves.len() as f64),
            chart("seconds until the last move", |result| {
                result.outcome.moves.last().map_or(0.0, |(time, _)| (time - BEGINNING) as f64 / SECOND as f64)
            }),
        ])
    }
}
