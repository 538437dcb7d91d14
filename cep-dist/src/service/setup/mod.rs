//! What a service runs: a `revision` of the deployment, compiled, and the settings that are `local` to its process.

mod local;
mod revision;

use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use cep_core::internal::{DEFAULT_STATE_BYTES, FastPaths, InputOptions, Program};
use cep_io::connect::{SinkKind, SourceKind};
use cep_io::{Input, Lateness};
use cep_lang::{Nanos, SECOND};
pub use local::{ALONE, Local, write_private};
pub use revision::Revision;

use super::Error;
use crate::config::file::{self, Clock};
use crate::config::{Config, Reading};
use crate::graph::Cut;
use crate::node::place_heirs;
use crate::{Network, Terms};

/// The steps in which nodes tell each other the time.
pub const GRAIN: Nanos = SECOND / 1000;

pub struct Setup {
    pub revision: Revision,
    pub config: Config,
    pub program: Arc<Program>,
    /// Absent if it is one process.
    pub network: Option<Network>,
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
}

pub struct Source {
    pub name: String,
    pub node: String,
    /// Absent if its records are sent by HTTP.
    pub kind: Option<SourceKind>,
    pub input: Input,
    pub lateness: Nanos,
    pub keeps_wall_time: bool,
    pub max_ahead: Nanos,
    pub grace: Nanos,
    pub patience: Option<Nanos>,
}

pub struct Sink {
    pub name: String,
    pub node: String,
    pub kind: SinkKind,
    /// By rule.
    pub takes: Vec<bool>,
    pub has_all_sources: bool,
}

impl Setup {
    /// `cuts` gives those that the rules of the program must keep.
    pub fn new(
        path: &Path,
        mut revision: Revision,
        cuts: impl FnOnce(&Program) -> Vec<Option<Cut>>,
    ) -> Result<Setup, Error> {
        let mut config = Config::parse(path, &revision.config)?;
        revision.retired.retain(|name| config.file.nodes.contains_key(name));
        leave_out(&mut config.file, |node| revision.retired.contains(node));
        Setup::of(config, revision, cuts)
    }

    /// One process that runs these rules on the sources of one node.
    pub fn for_trial(&self, node: &str, revision: Revision, max_state: u64) -> Result<Setup, Error> {
        let mut config = Config::parse(self.config.path(), &revision.config)?;
        let file = &mut config.file;
        file.sources.retain(|name, _| self.sources.iter().any(|source| source.name == *name && source.node == node));
        file.sources.values_mut().for_each(|source| source.node = None);
        (file.nodes, file.sinks, file.placement, file.archive) = Default::default();
        file.max_state = Some(crate::config::values::Size(max_state));
        Setup::of(config, revision, |_| Vec::new())
    }

    fn of(config: Config, revision: Revision, cuts: impl FnOnce(&Program) -> Vec<Option<Cut>>) -> Result<Setup, Error> {
        let (program, tree) = (Program::new(revision.compile()?, FastPaths::default()), config.tree()?);
        let (file, inputs) = (&config.file, config.inputs(&program, &Reading::default())?);
        config.check_can_run(&program.plan, |_| false)?;
        if let Some((name, _)) = file.sinks.iter().find(|(_, sink)| file.nodes.is_empty() && sink.sources.is_some()) {
            return Err(config
                .mistake(format!("sinks.{name}: a sink can name its `sources` only in a network of [nodes]"))
                .into());
        }
        let source = |((name, source), input): ((&String, &file::Source), &Input)| {
            Ok(Source {
                name: name.clone(),
                node: tree.sites[config.home(&format!("sources.{name}"), source.node.as_ref())?].name.clone(),
                kind: source.kinds().pop().flatten(),
                input: Input {
                    options: InputOptions { keeps_own_time: source.clock == Clock::Event, ..input.options.clone() },
                    ..input.clone()
                },
                lateness: source.lateness.map_or(Lateness::OF_STREAMS, |lateness| lateness.0),
                keeps_wall_time: source.clock == Clock::Wall,
                max_ahead: source.max_ahead.map_or(300 * SECOND, |ahead| ahead.0),
                grace: source.grace.map_or(5 * SECOND, |grace| grace.0),
                patience: source.patience.map(|patience| patience.0),
            })
        };
        let sources = file.sources.iter().zip(&inputs).map(source).collect::<Result<_, Error>>()?;
        let sink = |sink: crate::Sink| {
            let mut takes = vec![false; program.plan.rules.len()];
            sink.rules.iter().for_each(|&rule| takes[rule] = true);
            let kind = file.sinks.get(&sink.name).and_then(|written| written.kinds().pop()).unwrap_or(SinkKind::Stdout);
            Sink {
                node: tree.sites[sink.node].name.clone(),
                name: sink.name,
                kind,
                takes,
                has_all_sources: sink.sources.is_none(),
            }
        };
        let sinks = config.sinks(&program.plan, &tree)?.into_iter().map(sink).collect();
        let usual = Terms { grain: Some(GRAIN), max_state: max_state(file), ..Terms::default() };
        let network =
            (!file.nodes.is_empty()).then(|| config.network(&program, &inputs, usual, &cuts(&program))).transpose()?;
        Ok(Setup { revision, config, program, network, sources, sinks })
    }

    /// The setup that follows `earlier`, or why it cannot. Nodes that were retired stay so.
    pub fn after(earlier: Option<&Setup>, path: &Path, mut revision: Revision) -> Result<Setup, Error> {
        revision.retired.extend(earlier.iter().flat_map(|earlier| earlier.revision.retired.clone()));
        let old = earlier.and_then(|earlier| earlier.network.as_ref());
        let next = Setup::new(path, revision, |program| {
            let mut cuts = vec![None; program.plan.rules.len()];
            for (heir, cut) in
                old.iter().flat_map(|old| old.graph.program.heirs(program).into_iter().zip(&old.graph.cuts))
            {
                heir.iter().for_each(|&heir| cuts[heir].clone_from(cut));
            }
            cuts
        })?;
        if earlier.is_some() && old.is_some() != next.network.is_some() {
            return Err(next
                .config
                .mistake("one process cannot become a network, or the reverse: begin with an empty `state`")
                .into());
        }
        let Some(new) = &next.network else { return Ok(next) };
        if let Err(unit) = place_heirs(new, None) {
            return Err(next.config.mistake(crate::sim::Error::Unplaceable(new.graph.units[unit].name.clone())).into());
        }
        let parent = |network: &Network, node: usize| {
            network.tree.sites[node].parent.map(|parent| network.tree.sites[parent].name.clone())
        };
        for (node, site) in new.tree.sites.iter().enumerate() {
            local::check_name(&next.config, &site.name)?;
            if old.is_some_and(|old| {
                old.tree.find(&site.name).map_or(site.parent.is_none(), |was| parent(old, was) != parent(new, node))
            }) {
                return Err(next.config.mistake(format!("nodes.{}: a node keeps its `parent`, and the root stays the root; let it leave, and join again", site.name)).into());
            }
        }
        Ok(next)
    }

    /// Whether the sources and sinks of a node could be opened.
    pub fn check_connectors(&self, local: &Local) -> Result<(), Error> {
        let named = |place: String| move |cause| self.config.mistake(format!("{place}: {cause}"));
        for source in self.sources.iter().filter(|source| source.node == local.name) {
            source
                .kind
                .iter()
                .try_for_each(|kind| kind.check(&local.folder))
                .map_err(named(format!("sources.{}", source.name)))?;
        }
        let sinks = || self.sinks.iter().filter(|sink| sink.node == local.name);
        let whole = |path: &PathBuf| absolute(local.folder.join(path)).ok();
        let written = sinks().filter_map(|sink| if let SinkKind::File(path) = &sink.kind { Some(path) } else { None });
        let read = self
            .sources_at(&local.name)
            .filter_map(|(_, source)| if let Some(SourceKind::File(path)) = &source.kind { Some(path) } else { None });
        let files: Vec<_> =
            written.chain(read).map(whole).chain([absolute(local.state.join(super::store::FILE)).ok()]).collect();
        for sink in sinks() {
            sink.kind.check(&local.folder).map_err(named(format!("sinks.{}", sink.name)))?;
            if let SinkKind::File(path) = &sink.kind
                && files.iter().filter(|file| **file == whole(path)).count() > 1
            {
                let fault = format!("sinks.{}: another sink, a source or the store has the same `file`", sink.name);
                return Err(self.config.mistake(fault).into());
            }
        }
        Ok(())
    }

    pub fn source(&self, name: &str) -> Option<usize> {
        self.config.file.sources.get_index_of(name)
    }

    pub fn rule(&self, name: &str) -> Result<usize, Error> {
        let names = || self.program.plan.rules.iter().map(|rule| rule.name.as_str());
        names().position(|known| known == name).ok_or_else(|| Error::not_found("rule", name, names()))
    }

    /// The sources of a node, with their numbers.
    pub fn sources_at(&self, node: &str) -> impl Iterator<Item = (usize, &Source)> {
        self.sources.iter().enumerate().filter(move |(_, source)| source.node == node)
    }

    pub fn max_state(&self) -> usize {
        max_state(&self.config.file)
    }

    pub fn max_backlog(&self) -> u64 {
        self.config.file.max_backlog.map_or(4 << 30, |size| size.0)
    }
}

fn max_state(file: &file::File) -> usize {
    file.max_state.map_or(DEFAULT_STATE_BYTES, |size| size.0.try_into().unwrap_or(usize::MAX))
}

/// Takes some nodes out of a config, with all that is on them.
fn leave_out(file: &mut file::File, is_gone: impl Fn(&str) -> bool) {
    let stays = |node: &Option<String>| !node.as_deref().is_some_and(&is_gone);
    file.nodes.retain(|name, _| !is_gone(name));
    let gone: Vec<_> = file.sources.extract_if(.., |_, source| !stays(&source.node)).map(|(name, _)| name).collect();
    file.sinks.retain(|_, sink| stays(&sink.node));
    file.sinks
        .values_mut()
        .flat_map(|sink| &mut sink.sources)
        .for_each(|named| named.retain(|name| !gone.contains(name)));
    for demands in file.placement.rules.values_mut() {
        demands.node.take_if(|node| is_gone(node));
        // Each share keeps its number, and so its keys and their state.
        let heir = demands.spread.iter().find(|node| !is_gone(node)).cloned();
        demands.spread = demands
            .spread
            .drain(..)
            .filter_map(|node| if is_gone(&node) { heir.clone() } else { Some(node) })
            .collect();
    }
}
