//! The cut: a plan as units, and the streams between them.
//!
//! A *unit* is a filter, a rule or a part of one. It is made of *shards*, one for each part of its
//! input that it can take apart from the rest. Shards are fixed when rules are deployed, and are all
//! that ever moves. Those that stand on one node run, and are counted, as one; so to replicate,
//! decompose or recombine is to move some shards and leave others.

mod absence;
mod build;
mod counterparts;
mod cutting;
mod explain;
mod ids;
mod lineage;
mod mending;
mod network;
mod placement;
mod priming;
mod timing;
mod turnout;

use std::ops::Range;
use std::sync::Arc;

use cep_core::events::Projection;
use cep_core::exec::{Gating, Part};
use cep_core::program::Program;
use cep_core::route::Selector;
use cep_core::snapshot::encode;
use cep_lang::plan::{Expr, StepSet, TypeId};
use cep_lang::{Nanos, Value};

use crate::NodeId;
use crate::format::frame::Cuts;
pub(crate) use absence::{Away, Obstacle};
pub use explain::explain;
pub use network::{Demands, Moves, Network, Sink, Source, Swap, Terms};
pub(crate) use placement::Succession;
pub use timing::Timing;
pub(crate) use turnout::Turnout;

/// An index into [`Graph::units`].
pub type UnitId = usize;
/// An index into [`Graph::shards`]. A shard comes after all that feed it.
pub type ShardId = u32;
/// An index into [`Graph::streams`].
pub type StreamId = u32;

/// Rules, cut for some sources and sinks.
pub struct Graph {
    /// The rules.
    pub program: Arc<Program>,
    /// What they are cut into.
    pub units: Vec<Unit>,
    /// The shards of all units.
    pub shards: Vec<Shard>,
    /// What flows between sources, shards and sinks.
    pub streams: Vec<Stream>,
    /// For each source, its stream of each type that is wanted of it, by type.
    pub source_streams: Vec<Vec<(TypeId, StreamId)>>,
    /// What it rests on, and the ids of its parts.
    pub cuts: Cuts,
    /// By type, the filters on it, which share one index, and the unit of each.
    pub(crate) selectors: Vec<Option<(Selector, Vec<UnitId>)>>,
}

/// A piece of work that can be done anywhere.
pub struct Unit {
    /// What logs and reports call it.
    pub name: String,
    /// What it does.
    pub work: Work,
    /// The node to which it is bound.
    pub pin: Option<NodeId>,
    /// The labels that its node must have.
    pub needs: Vec<String>,
    /// The latency goal of the rule that it is, or is a part of.
    pub latency: Option<Nanos>,
    /// Its shards lie among these.
    pub(crate) span: Range<ShardId>,
    /// The parts of the key by which it can be replicated, or why there are none.
    pub(crate) split: Result<Vec<usize>, &'static str>,
}

/// What a [`Unit`] does.
pub enum Work {
    /// Passes on the events that meet what a step asks of them alone, and only the fields that are read later.
    Filter {
        /// The type of its events.
        event_type: TypeId,
        /// One of the rules that share it.
        rule: usize,
        /// The step whose conditions it has; absent if it has none.
        step: Option<usize>,
        /// If a rule's keys are dealt out, those that it passes on.
        share: Option<Share>,
    },
    /// Does some of a rule's work ahead of it.
    Part {
        /// The rule, or the first of them.
        rule: usize,
        /// All rules that it serves.
        serves: Vec<usize>,
        /// What tells it from a rule's other parts.
        label: String,
        /// Which work.
        part: Part,
    },
    /// Finds a rule's matches.
    Rule {
        /// The rule.
        rule: usize,
        /// How its parts feed it.
        gating: Gating,
        /// Why it has none.
        uncut: Option<String>,
    },
    /// Puts matches in order for the sink of this number.
    Sink(usize),
}

/// One of several equal parts of all keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Share {
    pub(crate) key: Vec<Expr>,
    part: usize,
    parts: usize,
}

impl Share {
    pub(crate) fn has(&self, key: &[Value]) -> bool {
        share_of(key, self.parts) == self.part
    }
}

/// Which of so many shares a key belongs to. State is stored by it, so it must not change.
fn share_of(key: &[Value], parts: usize) -> usize {
    (xxhash_rust::xxh3::xxh3_64(&encode(key)) % parts as u64) as usize
}

/// A unit's work on one part of its input.
pub struct Shard {
    /// The unit.
    pub unit: UnitId,
    /// The node to which it is bound: its unit's, or one of its own.
    pub pin: Option<NodeId>,
    /// The values that tell it from its unit's other shards, if the unit has state.
    pub(crate) class: Vec<Value>,
    /// By stream.
    pub(crate) inputs: Vec<Tap>,
    /// All carry the same. Other units share one, and each sink has its own, so that the shard can be
    /// copied towards it.
    pub outputs: Vec<StreamId>,
    /// That of all its inputs together.
    pub(crate) timing: Timing,
    /// Whether it goes on without an input that is missing.
    pub is_impatient: bool,
}

/// What a stream is to a shard that reads it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tap {
    pub stream: StreamId,
    /// The steps that see its events, and those that they are known to fit.
    pub seen: StepSet,
    pub fits: StepSet,
    /// Which of the rule's gates it comes from.
    pub gate: usize,
    /// For rows of the past that come after an edit, whether the version before has had them.
    pub is_known: bool,
}

/// Items in the order of their places. It is the same whoever computes it, and wherever.
pub struct Stream {
    /// What makes it.
    pub origin: Origin,
    /// The shards that read it.
    pub readers: Vec<ShardId>,
    /// What its events have. It has no fields if they go to a sink or come from a part of a rule.
    pub projection: Projection,
    /// If filters read it, each one's unit and shard, in order.
    pub(crate) filters: Vec<(UnitId, ShardId)>,
    pub(crate) timing: Timing,
}

/// What makes a [`Stream`].
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The source of this number.
    Source(usize),
    /// A shard.
    Shard(ShardId),
}

impl Unit {
    /// The rule that it is, or is a part of.
    pub fn rule(&self) -> Option<usize> {
        if let Work::Part { rule, .. } | Work::Rule { rule, .. } = self.work { Some(rule) } else { None }
    }

    /// Likewise, with the others that share it.
    pub fn rules(&self) -> &[usize] {
        match &self.work {
            Work::Part { serves, .. } => serves,
            Work::Rule { rule, .. } => std::slice::from_ref(rule),
            _ => &[],
        }
    }

    /// What tells a part from its rule's others. It is empty for any other unit.
    pub(crate) fn label(&self) -> &str {
        if let Work::Part { label, .. } = &self.work { label } else { "" }
    }

    /// What the manual calls its kind.
    pub fn kind(&self) -> &'static str {
        match &self.work {
            Work::Filter { .. } => "filter",
            Work::Part { .. } if self.is_pull() => "pull",
            Work::Part { part: Part::Gate(_), .. } => "sub-pattern",
            Work::Part { part: Part::Partial, .. } => "partial aggregate",
            Work::Rule { .. } => "rule",
            Work::Sink(_) => "sink",
        }
    }

    /// Whether it holds back events until another part summons them.
    pub fn is_pull(&self) -> bool {
        matches!(&self.work, Work::Part { part: Part::Gate(plan), .. } if plan.sought.is_none())
    }

    /// Whether it remembers anything between events.
    pub fn has_state(&self) -> bool {
        matches!(self.work, Work::Part { .. } | Work::Rule { .. })
    }
}

impl Graph {
    /// The shard of this number.
    pub fn shard(&self, shard: ShardId) -> &Shard {
        &self.shards[shard as usize]
    }

    /// The stream of this number.
    pub fn stream(&self, stream: StreamId) -> &Stream {
        &self.streams[stream as usize]
    }

    /// The unit that a shard belongs to.
    pub fn unit_of(&self, shard: ShardId) -> &Unit {
        &self.units[self.shard(shard).unit]
    }

    /// The rule that a unit is, or is a part of. On one node they take the room of one; filters take none.
    pub fn owner(&self, unit: UnitId) -> Option<UnitId> {
        let is_rule = |unit: &UnitId| matches!(self.units[*unit].work, Work::Rule { .. });
        // A rule's parts stand right before it.
        self.units[unit].has_state().then(|| (unit..self.units.len()).find(is_rule))?
    }

    /// The [`Graph::owner`] of a shard's unit.
    pub fn owner_of(&self, shard: ShardId) -> Option<UnitId> {
        self.owner(self.shard(shard).unit)
    }

    /// The shard that makes a stream, unless a source does.
    pub fn maker(&self, stream: StreamId) -> Option<ShardId> {
        if let Origin::Shard(shard) = self.stream(stream).origin { Some(shard) } else { None }
    }

    /// The shards of each unit.
    pub fn shards_by_unit(&self) -> Vec<Vec<ShardId>> {
        let mut shards = vec![Vec::new(); self.units.len()];
        self.shards.iter().zip(0..).for_each(|(shard, number)| shards[shard.unit].push(number));
        shards
    }

    /// The streams that a shard reads.
    pub fn inputs(&self, shard: ShardId) -> impl Iterator<Item = StreamId> {
        self.shard(shard).inputs.iter().map(|tap| tap.stream)
    }

    /// The shards that feed a shard.
    pub(crate) fn feeders(&self, shard: ShardId) -> impl Iterator<Item = ShardId> {
        self.inputs(shard).filter_map(|stream| self.maker(stream))
    }

    /// Whether a shard is that of a rule which judges each event by itself.
    pub(crate) fn is_stateless(&self, shard: ShardId) -> bool {
        matches!(self.unit_of(shard).work, Work::Rule { rule, .. } if self.program.is_stateless(rule))
    }

    /// A stream, and the one before it if a filter makes it.
    pub(crate) fn through_filter(&self, stream: StreamId) -> impl Iterator<Item = StreamId> {
        let filter = self.maker(stream).filter(|maker| !self.unit_of(*maker).has_state());
        [stream].into_iter().chain(filter.into_iter().flat_map(|filter| self.inputs(filter)))
    }

    /// Whether a stream leads straight to a sink.
    pub(crate) fn is_for_sink(&self, stream: StreamId) -> bool {
        matches!(self.stream(stream).readers[..], [reader] if matches!(self.unit_of(reader).work, Work::Sink(_)))
    }

    /// A shard's class without its share of the keys, and which that is of how many.
    fn class_and_share(&self, shard: ShardId) -> (Vec<&Value>, [usize; 2]) {
        let (fixed, class) = (self.unit_of(shard).split.as_ref().map_or(0, Vec::len), &self.shard(shard).class);
        match class.split_at(fixed.min(class.len())) {
            (fixed, [Value::Int(share), Value::Int(shares), rest @ ..]) => {
                (fixed.iter().chain(rest).collect(), [*share as usize, *shares as usize])
            }
            _ => (class.iter().collect(), [0, 1]),
        }
    }

    /// Whether a key belongs to a shard with state.
    pub(crate) fn owns(&self, shard: ShardId, key: &[Value]) -> bool {
        let (parts, (class, [share, shares])) =
            (self.unit_of(shard).split.as_deref().unwrap_or_default(), self.class_and_share(shard));
        (shares == 1 || share_of(key, shares) == share)
            && parts.iter().zip(class).all(|(&part, value)| key[part] == *value)
    }

    /// Gives the filters on each type their index.
    fn index_filters(&mut self) {
        let (plan, mut by_type) = (&self.program.plan, vec![(Vec::new(), Vec::new()); self.program.plan.types.len()]);
        for (number, unit) in self.units.iter().enumerate() {
            if let Work::Filter { event_type, rule, step, .. } = unit.work {
                by_type[event_type]
                    .extend([(step.map_or(&[][..], |step| &plan.rules[rule].steps[step].filters), number)]);
            }
        }
        self.selectors = by_type
            .into_iter()
            .map(|(filters, units)| (!units.is_empty()).then(|| (Selector::new(&filters), units)))
            .collect();
        for stream in &mut self.streams {
            let readers = stream.readers.iter().map(|&reader| (self.shards[reader as usize].unit, reader));
            stream.filters =
                readers.filter(|(unit, _)| matches!(self.units[*unit].work, Work::Filter { .. })).collect();
            stream.filters.sort_unstable();
        }
    }
}
