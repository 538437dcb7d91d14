//! From a config to the network that it describes.

use std::sync::Arc;

use cep_core::eval::seconds;
use cep_core::program::Program;
use cep_io::Input;
use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND};
use cep_node::{Demands, Network, NodeId, Sink, Site, Source, Terms, Tree};

use cep_node::format::frame::Cut;

use super::{Config, Mistake, file, values};

/// The name of the one node of a config without `[nodes]`.
const ONLY_NODE: &str = "local";
const HEARTBEATS: std::ops::RangeInclusive<Nanos> = SECOND / 1000..=86_400 * SECOND;

impl Config {
    /// `place` says where the name stands.
    pub fn node(&self, place: &str, name: &str) -> Result<NodeId, Mistake> {
        let known =
            || self.file.nodes.keys().map(String::as_str).chain(self.file.nodes.is_empty().then_some(ONLY_NODE));
        self.file
            .nodes
            .get_index_of(name)
            .map_or_else(|| self.find(place, "node", name, &known().collect::<Vec<_>>()), Ok)
    }

    /// The node of a source or a sink, which need not be named if there is only one.
    pub(crate) fn home(&self, place: &str, name: Option<&String>) -> Result<NodeId, Mistake> {
        match name {
            Some(name) => self.node(place, name),
            None if self.file.nodes.len() > 1 => Err(self.mistake(format!("`{place}` needs a `node`"))),
            None => Ok(0),
        }
    }

    /// Where a node's broker finds its parent's.
    pub(crate) fn uplink(&self, name: &str) -> Option<&String> {
        let node = self.file.nodes.get(name)?;
        node.uplink.as_ref().or(self.file.nodes.get(node.parent.as_ref()?)?.listen.as_ref())
    }

    /// Where a node's broker finds its fallback's: at its `listen` or, if that is no one address, as its children do.
    pub(crate) fn fallback_uplink(&self, name: &str) -> Option<&String> {
        let (nodes, is_wild) = (&self.file.nodes, |it: &str| it.starts_with("0.0.0.0:") || it.starts_with("[::]:"));
        let fallback = nodes.get(name)?.fallback.as_ref()?;
        let of_children = nodes.values().filter(|it| it.parent.as_ref() == Some(fallback)).flat_map(|it| &it.uplink);
        [nodes.get(fallback)?.listen.as_ref()?].into_iter().chain(of_children).find(|it| !is_wild(it))
    }

    /// A relay is bypassed as a whole, and must have nothing of its own that would be lost with it.
    pub(super) fn check_fallbacks(&self) -> Result<(), Mistake> {
        let nodes = &self.file.nodes;
        for (name, node, fallback) in nodes.iter().filter_map(|(name, it)| Some((name, it, it.fallback.as_ref()?))) {
            let tree = self.tree()?;
            let depth = |node| std::iter::successors(Some(node), |&it: &NodeId| tree.sites[it].parent).count();
            let (to, parent) = (self.node(&format!("nodes.{name}.fallback"), fallback)?, &node.parent);
            let mut ends =
                self.file.sources.values().map(|it| &it.node).chain(self.file.sinks.values().map(|it| &it.node));
            let fault = match parent.as_ref().and_then(|parent| tree.find(parent)) {
                relay if relay.is_none_or(|relay| to == relay || depth(to) > depth(relay)) => {
                    "its `fallback` must be another node than its parent, and no further from the root"
                }
                _ if self.fallback_uplink(name).is_none() => {
                    "its `fallback` needs `listen = \"HOST:PORT\"` with an address that it can reach"
                }
                _ if ends.any(|home| home == parent) => "it has a `fallback`, so its parent can have no source or sink",
                _ if nodes.values().any(|it| it.parent == *parent && it.fallback.is_none()) => {
                    "it has a `fallback`, so the other children of its parent need one too"
                }
                _ => continue,
            };
            return Err(self.mistake(format!("nodes.{name}: {fault}")));
        }
        Ok(())
    }

    pub(crate) fn tree(&self) -> Result<Tree, Mistake> {
        let site = |(name, node): (&String, &file::Node)| {
            let parent =
                node.parent.as_ref().map(|parent| self.node(&format!("nodes.{name}.parent"), parent)).transpose()?;
            let plain = Site::new(name, parent);
            if node.link_delay.is_some_and(|delay| delay.0 > 3600 * SECOND) {
                return Err(self.mistake(format!("nodes.{name}: the `link_delay` can be an hour at most")));
            }
            Ok(Site {
                link_cost: node.link_cost.map_or(plain.link_cost, |cost| cost.0),
                link_delay: node.link_delay.map_or(plain.link_delay, |delay| delay.0),
                link_bandwidth: node.link_bandwidth.map(|size| size.0),
                labels: node.labels.clone(),
                capacity: node.capacity,
                memory: node.memory.map(|size| size.0.try_into().unwrap_or(usize::MAX)),
                ..plain
            })
        };
        let mut sites = self.file.nodes.iter().map(site).collect::<Result<Vec<_>, Mistake>>()?;
        sites.extend(sites.is_empty().then(|| Site::new(ONLY_NODE, None)));
        Tree::new(sites).map_err(|cause| self.mistake(cause))
    }

    /// `usual` has what the config does not say.
    pub fn terms(&self, usual: Terms) -> Result<Terms, Mistake> {
        let file::Placement { heartbeat, friction, payback, margin, execution, storage, .. } = &self.file.placement;
        let heartbeat = heartbeat.map_or(usual.heartbeat, |heartbeat| heartbeat.0);
        if !HEARTBEATS.contains(&heartbeat)
            || payback.is_some_and(|payback| payback.0 == 0)
            || margin.is_some_and(|margin| margin.0 >= 1.0)
        {
            return Err(self
                .mistake("placement: `heartbeat` must be from 1ms to 1d, `payback` above zero, and `margin` below 1"));
        }
        let force =
            |given: &Option<values::Amount>, usual: f64| given.map_or(usual, |bytes| bytes.0 * seconds(heartbeat));
        Ok(Terms {
            heartbeat,
            friction: force(friction, usual.friction),
            execution: force(execution, usual.execution),
            storage: force(storage, usual.storage),
            payback: payback.map_or(usual.payback, |payback| payback.0 as f64 / heartbeat as f64),
            margin: margin.map_or(usual.margin, |margin| margin.0),
            ..usual
        })
    }

    /// `inputs` are this config's, and `usual` has the terms that it does not give. `cuts` are by rule, for
    /// those that must keep theirs.
    pub fn network(
        &self,
        program: &Arc<Program>,
        inputs: &[Input],
        usual: Terms,
        cuts: &[Option<Cut>],
    ) -> Result<Network, Mistake> {
        let (tree, plan) = (self.tree()?, &program.plan);
        let source = |((name, source), input): ((&String, &file::Source), &Input)| {
            let node = self.home(&format!("sources.{name}"), source.node.as_ref())?;
            Ok(Source {
                name: name.clone(),
                node,
                bound_type: input.options.bound_type,
                provides: input.options.provides.clone(),
            })
        };
        let sources = self.file.sources.iter().zip(inputs).map(source).collect::<Result<_, Mistake>>()?;
        let sinks = self.sinks(plan, &tree)?;
        // A process has nothing to place.
        let (mut demands, terms) = match usual.is_process {
            true => (vec![Demands::default(); plan.rules.len()], usual),
            false => (self.demands(plan, &tree)?, self.terms(usual)?),
        };
        demands.iter_mut().zip(cuts).for_each(|(demands, cut)| demands.cut.clone_from(cut));
        Ok(Network::new(program, tree, sources, sinks, demands, terms))
    }

    fn sinks(&self, plan: &Plan, tree: &Tree) -> Result<Vec<Sink>, Mistake> {
        let known: Vec<_> = self.file.sources.keys().map(String::as_str).collect();
        let sink = |(number, rules)| {
            let Some((name, sink)) = self.file.sinks.get_index(number) else {
                return Ok(Sink { name: "stdout".into(), node: tree.root, rules, sources: None });
            };
            let place = format!("sinks.{name}");
            let numbers =
                |names: &Vec<String>| names.iter().map(|name| self.find(&place, "source", name, &known)).collect();
            let sources = sink.sources.as_ref().map(numbers).transpose()?;
            Ok(Sink { name: name.clone(), node: self.home(&place, sink.node.as_ref())?, rules, sources })
        };
        self.rules_of_sinks(plan)?.into_iter().enumerate().map(sink).collect()
    }

    fn demands(&self, plan: &Plan, tree: &Tree) -> Result<Vec<Demands>, Mistake> {
        let (names, mut demands): (Vec<_>, Vec<_>) =
            plan.rules.iter().map(|rule| (rule.name.as_str(), Demands::default())).unzip();
        for (name, file::Demands { node, needs, spread, latency }) in &self.file.placement.rules {
            let (place, rule) =
                (format!("placement.rules.{name}"), self.find("placement.rules", "rule", name, &names)?);
            let node = node.as_ref().map(|node| self.node(&place, node)).transpose()?;
            let spread = spread.iter().map(|node| self.node(&place, node)).collect::<Result<Vec<_>, _>>()?;
            let suits = |node: NodeId| needs.iter().all(|need| tree.sites[node].labels.contains(need));
            let (is_spread, written) = (!spread.is_empty(), &plan.rules[rule]);
            let fault = match () {
                _ if !(0..tree.sites.len()).any(suits) || !node.iter().chain(&spread).all(|&node| suits(node)) => {
                    "no node that it may run on has all the `labels` that it `needs`"
                }
                _ if is_spread && node.is_some() => "give either `node` or `spread`",
                _ if is_spread && written.has_list_key => {
                    "a rule whose events count for several keys cannot be `spread`"
                }
                _ if is_spread && written.key.is_empty() => "a rule without `by` has no keys to `spread`",
                _ if is_spread && written.warmup.is_some() => "a rule with `warmup` must see all its keys in one place",
                _ => {
                    demands[rule] =
                        Demands { node, needs: needs.clone(), spread, latency: latency.map(|goal| goal.0), cut: None };
                    continue;
                }
            };
            return Err(self.mistake(format!("{place}: {fault}")));
        }
        Ok(demands)
    }
}
