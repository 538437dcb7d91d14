//! What other placements would have put on the links, given what each stream held.

use std::collections::BTreeSet;

use crate::forces::min_cut::{End, HERE, MinCut, THERE};
use crate::graph::{Origin, ShardId, StreamId, Work};
use crate::{Network, NodeId};

/// The bytes of each stream. Of those that carry the same, only the first has any.
#[derive(Clone, Debug, Default)]
pub struct Volumes(pub Vec<u64>);

/// For one placement, how many links each stream crosses, with those that carry the same.
pub struct Spread(Vec<u64>);

/// The shards that read a stream, or another that carries the same.
fn readers(network: &Network, stream: StreamId) -> impl Iterator<Item = ShardId> {
    let graph = &network.graph;
    let alike = match graph.stream(stream).origin {
        Origin::Shard(maker) => graph.shard(maker).outputs.clone(),
        Origin::Source(_) => vec![stream],
    };
    alike.into_iter().flat_map(|stream| graph.stream(stream).readers.iter().copied())
}

/// Some shards, with all that can be reached from them.
fn closure<Next: Iterator<Item = ShardId>>(
    first: impl IntoIterator<Item = ShardId>,
    next: impl Fn(ShardId) -> Next,
) -> BTreeSet<ShardId> {
    let (mut waiting, mut reached) = (Vec::from_iter(first), BTreeSet::new());
    while let Some(shard) = waiting.pop() {
        if reached.insert(shard) {
            waiting.extend(next(shard));
        }
    }
    reached
}

impl Spread {
    fn of(network: &Network, node_of: impl Fn(ShardId) -> NodeId) -> Spread {
        let (graph, tree) = (&network.graph, &network.tree);
        let links = |stream: StreamId| {
            let maker = match graph.stream(stream).origin {
                Origin::Source(source) => network.sources[source].node,
                Origin::Shard(shard) => node_of(shard),
            };
            let mut reached = BTreeSet::from([maker]);
            for mut node in readers(network, stream).map(&node_of) {
                while reached.insert(node) {
                    node = tree.link_towards(node, maker).map_or(maker, |link| tree.neighbours(node)[link]);
                }
            }
            reached.len() as u64 - 1
        };
        Spread((0..graph.streams.len() as StreamId).map(links).collect())
    }

    /// Whatever is not bound to a node runs on the root.
    pub fn central(network: &Network) -> Spread {
        Spread::of(network, |shard| network.graph.shard(shard).pin.unwrap_or(network.tree.root))
    }

    /// Likewise, but each filter of a source's events runs at that source.
    pub fn source_filters(network: &Network) -> Spread {
        let graph = &network.graph;
        Spread::of(network, |shard| {
            match (&graph.unit_of(shard).work, graph.inputs(shard).next().map(|input| graph.stream(input).origin)) {
                (Work::Filter { .. }, Some(Origin::Source(source))) => network.sources[source].node,
                _ => graph.shard(shard).pin.unwrap_or(network.tree.root),
            }
        })
    }

    pub fn links_of(&self, stream: StreamId) -> u64 {
        self.0[stream as usize]
    }
}

impl Volumes {
    /// For each stream, its bytes on links with all units on the root.
    pub fn central(&self, network: &Network) -> Vec<u64> {
        self.0.iter().zip(Spread::central(network).0).map(|(bytes, links)| bytes * links).collect()
    }

    /// The fewest bytes on links that any placement has, if any shard may be copied and any node may
    /// take any that is not pinned. That is the sum of the fewest for each link by itself.
    pub fn optimum(&self, network: &Network) -> u64 {
        let (graph, tree) = (&network.graph, &network.tree);
        let pins = graph.shards.iter().zip(0..).filter_map(|(shard, number)| Some((shard.pin?, number)));
        let mut bound: Vec<(NodeId, ShardId)> = pins.collect();
        for (source, streams) in network.sources.iter().zip(&graph.source_streams) {
            let first = streams.iter().flat_map(|&(_, stream)| readers(network, stream));
            bound.extend(first.map(|shard| (source.node, shard)));
        }
        let least = |lower: NodeId| {
            // Only what follows from something below the link, and what feeds that, can gain by being there.
            let below = bound.iter().filter(|(node, _)| tree.is_under(*node, lower)).map(|&(_, shard)| shard);
            let fed = closure(below, |shard| {
                graph.shard(shard).outputs.iter().flat_map(|&stream| graph.stream(stream).readers.iter().copied())
            });
            let may_be_below = |shard: &ShardId| graph.shard(*shard).pin.is_none_or(|pin| tree.is_under(pin, lower));
            let feeders = |shard| may_be_below(&shard).then(|| graph.feeders(shard)).into_iter().flatten();
            self.least_above(network, &Vec::from_iter(closure(fed, feeders)), lower)
        };
        (0..tree.sites.len()).filter(|&node| node != tree.root).map(least).sum::<f64>() as u64
    }

    /// The fewest bytes on the link above a node, if only these shards may be below it.
    fn least_above(&self, network: &Network, shards: &[ShardId], lower: NodeId) -> f64 {
        let graph = &network.graph;
        let first_alike = |stream| graph.maker(stream).map_or(stream, |maker| graph.shard(maker).outputs[0]);
        let is_known =
            |stream: &StreamId| graph.maker(*stream).is_none_or(|maker| shards.binary_search(&maker).is_ok());
        let read = shards.iter().flat_map(|&shard| graph.inputs(shard));
        let streams: BTreeSet<_> = read.filter(is_known).map(first_alike).collect();
        let fixed = |node: NodeId| [if network.tree.is_under(node, lower) { THERE } else { HERE }; 2];
        // The first end is here if a copy of the shard is, and the second is there if a copy is.
        let ends = |shard: ShardId| match (graph.shard(shard).pin, shards.binary_search(&shard)) {
            (Some(pin), _) => fixed(pin),
            (None, Ok(at)) => [End::of(2 * at), End::of(2 * at + 1)],
            (None, Err(_)) => [HERE; 2],
        };
        let mut min_cut = MinCut::new(2 * shards.len());
        shards.iter().map(|&shard| ends(shard)).for_each(|[here, there]| min_cut.tie(f64::INFINITY, &[there], &[here]));
        for stream in streams {
            let [made_here, made_there] = match graph.stream(stream).origin {
                Origin::Source(source) => fixed(network.sources[source].node),
                Origin::Shard(shard) => ends(shard),
            };
            let (read_here, read_there): (Vec<_>, Vec<_>) =
                readers(network, stream).map(|reader| ends(reader).into()).unzip();
            min_cut.tie(self.0[stream as usize] as f64, &[made_there], &read_there);
            min_cut.tie(self.0[stream as usize] as f64, &read_here, &[made_here]);
        }
        min_cut.least_cost()
    }
}
