//! What a machine runs: a revision, compiled.

use std::sync::Arc;

use cep_core::decode::InputOptions;
use cep_core::edit::{Edit, Keeps};
use cep_core::order::{LEAST_LATENESS, Lateness};
use cep_core::place::Watermark;
use cep_core::program::Program;
use cep_io::Syntax;
use cep_lang::Nanos;

use crate::format::frame::{Cut, Cuts, Mark, Revision};
use crate::graph::{Network, Timing};
use crate::tree::NodeId;

/// Why a revision cannot run, in words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// How a host turns a revision into a deployment. It must depend on nothing but the revision, or a replay would differ.
pub trait Loader: Send + Sync {
    /// `cuts` gives, by rule, the cuts that must be kept.
    fn load(&self, revision: Revision, cuts: &dyn Fn(&Program) -> Vec<Option<Cut>>) -> Result<Deployment, Refusal>;

    /// A fault of the config as a whole.
    fn refusal(&self, fault: &str) -> Refusal {
        Refusal(fault.into())
    }
}

/// The same on every node.
#[derive(Clone)]
pub struct Deployment {
    /// What it was made from.
    pub revision: Revision,
    /// Its nodes, sources, sinks and rules.
    pub network: Arc<Network>,
    /// One for each of the network's sources.
    pub sources: Arc<[SourceSettings]>,
    /// One for each of its sinks.
    pub corrections: Arc<[Corrections]>,
    /// Whether records and matches are archived.
    pub has_archive: bool,
    /// The first node of each shard, if that is not left to [`Network::first_placement`].
    pub start: Option<Arc<[NodeId]>>,
}

/// How a source's records become events in order.
#[derive(Clone)]
pub struct SourceSettings {
    /// Its kind of connector. Another kind begins with no position and no counts.
    pub connector: &'static str,
    /// How its records are written.
    pub syntax: Syntax,
    /// How they are decoded.
    pub options: InputOptions,
    /// How far its watermark is behind its clock.
    pub lateness: Lateness,
    /// How far behind that an event is repaired.
    pub repair: Nanos,
    /// For how long its records are kept, to prime rules with.
    pub history: Nanos,
    /// Whether its clock is the wall clock, and not that of its events.
    pub keeps_wall_time: bool,
    /// How far after its arrival an event may be dated.
    pub max_ahead: Nanos,
}

impl SourceSettings {
    /// Its lateness where nothing is known of its delays.
    pub fn least_lateness(&self) -> Nanos {
        if let Lateness::Fixed(lateness) = self.lateness { lateness } else { LEAST_LATENESS }
    }

    /// See [`Network::keep_time`].
    pub fn timing(&self) -> Timing {
        let lateness = (self.lateness != Lateness::Adaptive).then(|| self.least_lateness());
        Timing::of_source(self.keeps_wall_time, lateness, self.repair)
    }
}

/// What a sink is told of repairs.
#[derive(Clone, Copy, PartialEq)]
pub enum Corrections {
    /// Every late match and withdrawal.
    All,
    /// For each repair of a rule and key, only the matches gained beyond those withdrawn.
    New,
    /// Those, and likewise the matches that are lost, so that it can end their alerts.
    Net,
}

/// A loader that has one deployment, whatever the revision.
impl Loader for Deployment {
    fn load(&self, revision: Revision, _: &dyn Fn(&Program) -> Vec<Option<Cut>>) -> Result<Deployment, Refusal> {
        Ok(Deployment { revision, ..self.clone() })
    }
}

fn kept(cut: &Cut) -> Option<Cut> {
    (!cut.alike.is_empty()).then(|| cut.clone())
}

impl Deployment {
    /// Whether a source of an earlier deployment is still on its node, and reads records as it did.
    pub(crate) fn keeps_history(&self, old: &Deployment, name: &str) -> bool {
        let reading = |it: &Deployment| {
            let (network, number) = (&it.network, it.network.source(name)?);
            let SourceSettings { syntax, options, .. } = &it.sources[number];
            // A process becomes the root.
            let site = Some(&network.tree.sites[network.sources[number].node]).filter(|site| site.parent.is_some());
            let bound = options.bound_type.map(|bound| it.program().plan.types[bound].name.clone());
            Some((site.map(|site| site.name.clone()), *syntax, options.zone.clone(), options.year, bound))
        };
        reading(self) == reading(old)
    }

    /// Without one source's history, those of the others would tell of absences that were none. So this has the marks of
    /// an earlier deployment's sources begin after all such events, and gives that time.
    pub fn cut_histories(&self, old: &Deployment, marks: &mut [Mark]) -> Option<Nanos> {
        let latest = |name: &String| match marks.iter().find(|mark| mark.source == *name) {
            Some(mark) => mark.latest,
            None => marks.iter().map(|other| other.watermark).filter(|time| *time > Watermark::BEGUN.time).max(),
        };
        let names = old.network.sources.iter().map(|source| &source.name);
        let from = names.filter(|name| !self.keeps_history(old, name)).filter_map(latest).max()?.saturating_add(1);
        marks.iter_mut().for_each(|mark| mark.whole_from = mark.whole_from.max(from));
        Some(from)
    }

    /// One that was stored, or that the root has made, with the numbers that it had there.
    pub(crate) fn restore(loader: &dyn Loader, revision: Revision, cuts: &Cuts) -> Result<Deployment, Refusal> {
        let mut deployment = loader.load(revision, &|_| cuts.rules.iter().map(kept).collect())?;
        if !cuts.shards.is_empty() && deployment.network.graph.cuts != *cuts {
            let renumbered = Arc::get_mut(&mut deployment.network).and_then(|network| network.graph.renumber(cuts));
            renumbered.ok_or_else(|| {
                loader.refusal("this release cuts its rules otherwise than the one that deployed them")
            })?;
        }
        Ok(deployment)
    }

    /// By rule of the next deployment. A rule keeps its cut if it keeps its state, or events that no history has.
    fn cuts_to_keep(&self, next: &Program) -> Vec<Option<Cut>> {
        let (old, parts) = (&self.network.graph, self.network.parts_by_rule());
        let history = self.sources.iter().map(|source| source.history).min().unwrap_or(0);
        let cut = |(rule, was): (usize, Option<usize>)| {
            let (was, cut) = (was?, kept(&old.cuts.rules[was?])?);
            match Edit::between((&old.program, was), (next, rule)).keeps {
                Keeps::All => Some(cut),
                Keeps::Events if next.span(rule) >= history => Some(Cut { is_whole: !parts.contains_key(&was), ..cut }),
                _ => None,
            }
        };
        next.namesakes(&old.program).into_iter().enumerate().map(cut).collect()
    }

    /// The one that follows `earlier`, or why it cannot. Nodes that were retired stay so.
    pub fn after(
        earlier: Option<&Deployment>,
        loader: &dyn Loader,
        mut revision: Revision,
    ) -> Result<Deployment, Refusal> {
        earlier.inspect(|earlier| revision.retire(&earlier.revision.retired));
        let old = earlier.map(|earlier| &earlier.network);
        let next = loader.load(revision, &|program| earlier.map(|it| it.cuts_to_keep(program)).unwrap_or_default())?;
        next.placement().map_err(|fault| loader.refusal(&fault.0))?;
        let (new, Some(old)) = (&next.network, old.filter(|old| !old.terms.is_process)) else { return Ok(next) };
        if new.terms.is_process {
            return Err(loader.refusal(
                "a network cannot become one process: keep its root under [nodes], or begin with an empty `state`",
            ));
        }
        let parent = |network: &Network, node: NodeId| {
            network.tree.sites[node].parent.map(|parent| network.tree.sites[parent].name.clone())
        };
        for (node, site) in new.tree.sites.iter().enumerate() {
            let (was, is) = (old.tree.find(&site.name), parent(new, node));
            let was_its_child =
                |name: &String| old.tree.find(name).is_some_and(|it| was.is_some() && old.tree.sites[it].parent == was);
            let fault = match was.map(|was| parent(old, was)) {
                earlier if is.is_none() != (earlier == Some(None)) => "the root stays the root",
                _ if is.as_ref().is_some_and(was_its_child) => {
                    "a node cannot trade places with its parent in one change; give the lower one another `parent` first"
                }
                _ => continue,
            };
            return Err(loader.refusal(&format!("nodes.{}: {fault}", site.name)));
        }
        Ok(next)
    }

    /// Where each shard begins, unless it has a predecessor.
    pub(crate) fn placement(&self) -> Result<Vec<NodeId>, Refusal> {
        let unplaceable = |unit: usize| {
            Refusal(format!(
                "no node has room for `{}` and the labels that it needs",
                self.network.graph.units[unit].name
            ))
        };
        self.start.as_ref().map_or_else(
            || self.network.first_placement().map_err(unplaceable),
            |start| {
                Ok(self
                    .network
                    .graph
                    .shards
                    .iter()
                    .zip(&**start)
                    .map(|(shard, &node)| shard.pin.unwrap_or(node))
                    .collect())
            },
        )
    }

    /// The rules.
    pub fn program(&self) -> &Arc<Program> {
        &self.network.graph.program
    }
}
