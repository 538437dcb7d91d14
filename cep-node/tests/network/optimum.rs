//! The optimum that placements are measured against is what trying every placement finds.

use cep_core::Rules;
use cep_core::decode::Provides;
use cep_core::rules::program;
use cep_node::graph::Origin;
use cep_node::sim::Volumes;
use cep_node::{Network, Sink, Site, Source, Terms, Tree};
use fastrand::Rng;

const RULES: [&str; 3] = [
    "rule R { match A -> B  within 1s }",
    "rule R { match A }  rule S { match A(x > 1) }",
    "rule R { match A }  rule S { match R }",
];

/// A set of nodes.
type Nodes = u32;

/// The fewest links that join each reader to some maker.
fn links(tree: &Tree, makers: Nodes, readers: Nodes) -> u64 {
    let joins = |links: &Nodes| {
        let mut reached = makers;
        for _ in &tree.sites {
            for (node, parent) in tree.sites.iter().enumerate().filter_map(|(node, site)| Some((node, site.parent?))) {
                let ends = 1 << node | 1 << parent;
                reached |= if links >> node & 1 == 1 && reached & ends != 0 { ends } else { 0 };
            }
        }
        readers & !reached == 0
    };
    (0..1 << tree.sites.len()).filter(joins).map(|links| links.count_ones().into()).min().unwrap()
}

/// Puts each shard on every set of nodes in turn.
fn by_brute_force(network: &Network, volumes: &Volumes) -> u64 {
    let (graph, sets) = (&network.graph, 1_u32 << network.tree.sites.len());
    let table: Vec<Vec<_>> =
        (1..sets).map(|makers| (0..sets).map(|readers| links(&network.tree, makers, readers)).collect()).collect();
    let pins: Vec<_> = graph.shards.iter().map(|shard| graph.units[shard.unit].pin).collect();
    let cost = |mut choice: u32| {
        let mut next = || {
            let set = choice % (sets - 1) + 1;
            choice /= sets - 1;
            set
        };
        let nodes: Vec<Nodes> = pins.iter().map(|pin| pin.map_or_else(&mut next, |node| 1 << node)).collect();
        let of_stream = |(stream, bytes): (usize, &u64)| {
            let (makers, alike) = match graph.streams[stream].origin {
                Origin::Source(source) => (1 << network.sources[source].node, vec![stream as u32]),
                Origin::Shard(shard) => (nodes[shard as usize], graph.shard(shard).outputs.clone()),
            };
            let readers = alike
                .iter()
                .flat_map(|&stream| &graph.stream(stream).readers)
                .fold(0, |all, &reader| all | nodes[reader as usize]);
            bytes * table[makers as usize - 1][readers as usize]
        };
        volumes.0.iter().enumerate().map(of_stream).sum()
    };
    (0..(sets - 1).pow(pins.iter().filter(|pin| pin.is_none()).count() as u32)).map(cost).min().unwrap()
}

#[test]
fn it_is_that_of_brute_force_on_small_trees() {
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let rules =
            Rules::compile(&format!("event A {{ x: int }} event B {{}} {}", RULES[seed as usize % RULES.len()]))
                .unwrap();
        let (program, nodes) = (program(&rules), 3 + usize::from(seed % 4 == 0));
        let tree = Tree::new(
            (0..nodes).map(|node| Site::new("", node.checked_sub(1).map(|last| rng.usize(..=last)))).collect(),
        )
        .unwrap();
        let source = |bound| Source {
            name: String::new(),
            node: rng.usize(..nodes),
            bound_type: Some(bound),
            provides: Provides::default(),
        };
        let sources = [0, 1].map(source).into();
        let sink = |first| Sink {
            sources: None,
            name: String::new(),
            node: rng.usize(..nodes),
            rules: (first..program.plan.rules.len()).collect(),
        };
        let network = Network::new(program, tree, sources, [0, 0, 1].map(sink).into(), Vec::new(), Terms::default());
        let graph = &network.graph;
        let volume = |stream: u32| match graph.stream(stream).origin {
            Origin::Shard(shard) if graph.shard(shard).outputs[0] != stream => 0,
            _ => rng.u64(1..100),
        };
        let volumes = Volumes((0..graph.streams.len() as u32).map(volume).collect());
        assert_eq!(volumes.optimum(&network), by_brute_force(&network, &volumes), "seed {seed}");
    }
}
