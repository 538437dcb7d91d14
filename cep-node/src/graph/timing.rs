//! Which shards may go on without which of their inputs.

use cep_core::exec::Part;
use cep_core::order::MOST_LATENESS;
use cep_lang::Nanos;

use super::{Network, Origin, Work};

/// How the sources behind a stream or a shard keep time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// The furthest back that any is repaired.
    pub reach: Nanos,
    /// The longest lateness that any can have.
    pub(crate) lateness: Nanos,
    /// Whether any is on the wall clock, so that its silence is no mere lull.
    pub(crate) has_wall_clock: bool,
    /// Whether all are, and are repaired, so that a rule loses nothing by going on without them.
    pub(crate) can_be_missed: bool,
    /// Whether a rule on the way may have gone on without one, so that rows can be ahead of the watermark.
    pub(crate) runs_ahead: bool,
}

impl Timing {
    /// That of one source. Without a `lateness` it adapts.
    pub fn of_source(keeps_wall_time: bool, lateness: Option<Nanos>, reach: Nanos) -> Timing {
        let (lateness, can_be_missed) = (lateness.unwrap_or(0).max(MOST_LATENESS), keeps_wall_time && reach > 0);
        Timing { reach, lateness, has_wall_clock: keeps_wall_time, can_be_missed, runs_ahead: false }
    }

    fn with(self, other: Timing) -> Timing {
        Timing {
            reach: self.reach.max(other.reach),
            lateness: self.lateness.max(other.lateness),
            has_wall_clock: self.has_wall_clock || other.has_wall_clock,
            can_be_missed: self.can_be_missed && other.can_be_missed,
            runs_ahead: self.runs_ahead || other.runs_ahead,
        }
    }
}

impl Network {
    /// Says how each source keeps time, and which sinks wait for all their sources. Without this, nothing is repaired
    /// and every shard waits.
    pub fn keep_time(&mut self, sources: &[Timing], is_strict: impl Fn(usize) -> bool) {
        let graph = &mut self.graph;
        for stream in &mut graph.streams {
            if let Origin::Source(source) = stream.origin {
                stream.timing = sources[source];
            }
        }
        for shard in &mut graph.shards {
            let inputs = || shard.inputs.iter().map(|tap| graph.streams[tap.stream as usize].timing);
            shard.is_impatient = match graph.units[shard.unit].work {
                Work::Filter { .. } | Work::Part { part: Part::Partial, .. } => false,
                Work::Part { .. } => inputs().any(|input| input.can_be_missed),
                Work::Rule { rule, .. } => {
                    !graph.program.rests_on_silence(rule) && inputs().any(|input| input.can_be_missed)
                }
                Work::Sink(sink) => !is_strict(sink) && inputs().any(|input| input.has_wall_clock),
            };
            shard.timing = inputs().reduce(Timing::with).unwrap_or_default();
            let runs_ahead = match graph.units[shard.unit].work {
                Work::Filter { .. } => shard.timing.runs_ahead,
                _ => shard.is_impatient && (shard.timing.runs_ahead || shard.inputs.len() > 1),
            };
            let timing = Timing { runs_ahead, ..shard.timing };
            shard.outputs.iter().for_each(|&stream| graph.streams[stream as usize].timing = timing);
        }
    }
}
