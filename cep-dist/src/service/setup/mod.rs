//! What a service runs: a deployment with its connectors, and the settings that are `local` to its process. The
//! `loader` makes a deployment of a `revision`, and an `inventory` tells two of those apart.

mod inventory;
mod loader;
mod local;
mod revision;

use std::path::{Path, PathBuf, absolute};
use std::sync::{Arc, OnceLock};

use cep_connect::{SinkKind, SourceKind};
use cep_core::program::Program;
use cep_io::Pattern;
use cep_lang::editor::Library;
use cep_lang::{Nanos, SECOND};
use cep_node::Network;
use cep_node::deployment::{Deployment, SourceSettings};
pub use inventory::Inventory;
pub use loader::{ConfigLoader, for_subscriber};
pub use local::{Local, STORE, write_private};
pub use revision::{compile, of_texts as revision_of_texts, read as read_revision};

use super::error::Error;
use crate::config::{Config, file};

pub struct Setup {
    pub deployment: Arc<Deployment>,
    pub network: Arc<Network>,
    pub program: Arc<Program>,
    pub config: Config,
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    library: OnceLock<Library>,
}

pub struct Source {
    pub name: String,
    pub node: String,
    /// Absent if its records are sent by HTTP.
    pub kind: Option<SourceKind>,
    pub settings: SourceSettings,
    pub grace: Nanos,
    pub patience: Option<Nanos>,
}

pub struct Sink {
    pub name: String,
    pub node: String,
    pub kind: SinkKind,
    pub has_events: bool,
}

/// The way out of a sink that has been removed, from the config that last had it.
pub fn former_sink(local: &Local, name: &str, config: &str) -> Option<SinkKind> {
    let written = Config::parse(local.config.path(), config).ok()?.file.sinks.get(name).map(file::Sink::kinds);
    Some(written.and_then(|mut kinds| kinds.pop()).unwrap_or(SinkKind::Stdout))
}

impl Setup {
    pub fn of(local: &Local, deployment: Arc<Deployment>) -> Result<Setup, Error> {
        let (config, network) =
            (loader::config(local.config.path(), &deployment.revision)?, Arc::clone(&deployment.network));
        let node = |node: usize| network.tree.sites[node].name.clone();
        let source = |(number, (name, written)): (usize, (&String, &file::Source))| Source {
            name: name.clone(),
            node: node(network.sources[number].node),
            kind: written.kinds().pop().flatten(),
            settings: deployment.sources[number].clone(),
            grace: written.grace.map_or(5 * SECOND, |grace| grace.0),
            patience: written.patience.map(|patience| patience.0),
        };
        let sink = |sink: &cep_node::Sink| {
            let kind = config.file.sinks.get(&sink.name).and_then(|written| written.kinds().pop());
            let has_events = config.file.sinks.get(&sink.name).is_some_and(|written| written.events);
            Sink { name: sink.name.clone(), node: node(sink.node), kind: kind.unwrap_or(SinkKind::Stdout), has_events }
        };
        let (sources, sinks) =
            (config.file.sources.iter().enumerate().map(source).collect(), network.sinks.iter().map(sink).collect());
        Ok(Setup {
            program: Arc::clone(deployment.program()),
            deployment,
            network,
            config,
            sources,
            sinks,
            library: OnceLock::new(),
        })
    }

    /// The one that would follow `earlier` on this node, or why it cannot.
    pub fn after(
        earlier: Option<&Deployment>,
        local: &Local,
        revision: cep_node::format::frame::Revision,
    ) -> Result<Setup, Error> {
        let next = Setup::of(local, Deployment::after(earlier, &ConfigLoader::of(local), revision)?.into())?;
        if next.network.terms.is_process == local.has_broker() {
            return Err(next
                .config
                .mistake("a running process cannot get [nodes]: stop it, and start it as their root")
                .into());
        }
        next.check_connectors(local).map(|()| next)
    }

    /// Whether the sources and sinks of a node could be opened.
    fn check_connectors(&self, local: &Local) -> Result<(), Error> {
        let named = |place: String| move |cause| self.config.mistake(format!("{place}: {cause}"));
        for source in self.sources.iter().filter(|source| source.node == local.name) {
            source
                .kind
                .iter()
                .try_for_each(|kind| kind.check(&local.folder))
                .map_err(named(format!("sources.{}", source.name)))?;
        }
        let sinks = || self.sinks.iter().filter(|sink| sink.node == local.name);
        let whole = |path: &PathBuf| resolved(&local.folder.join(path), MOST_LINKS);
        let written = sinks().filter_map(|sink| if let SinkKind::File(path) = &sink.kind { Some(path) } else { None });
        let read = self
            .sources_at(&local.name)
            .filter_map(|(_, source)| if let Some(SourceKind::File(path)) = &source.kind { Some(path) } else { None });
        let patterns = Vec::from_iter(read.clone().filter_map(|path| Pattern::new(&local.folder, path).ok()?));
        let is_read = |path: &Path| absolute(path).is_ok_and(|path| patterns.iter().any(|pattern| pattern.fits(&path)));
        if is_read(&local.state.join(local::STORE)) {
            return Err(self
                .config
                .mistake("a source's `file` is a pattern that fits the service's own `state`")
                .into());
        }
        let files: Vec<_> =
            written.chain(read).map(whole).chain([resolved(&local.state.join(local::STORE), MOST_LINKS)]).collect();
        for sink in sinks() {
            sink.kind.check(&local.folder).map_err(named(format!("sinks.{}", sink.name)))?;
            if let SinkKind::File(path) = &sink.kind
                && (files.iter().filter(|file| **file == whole(path)).count() > 1 || is_read(&local.folder.join(path)))
            {
                let fault = format!("sinks.{}: another sink, a source or the store has the same `file`", sink.name);
                return Err(self.config.mistake(fault).into());
            }
        }
        Ok(())
    }

    /// The declarations in force. With many rules, the first call takes a while.
    pub fn library(&self) -> &Library {
        self.library.get_or_init(|| Library::new(revision::sources(&self.deployment.revision.files)))
    }

    pub fn source(&self, name: &str) -> Option<usize> {
        self.network.source(name)
    }

    pub fn rule(&self, name: &str) -> Result<usize, Error> {
        let names = || self.program.plan.rules.iter().map(|rule| rule.name.as_str());
        names().position(|known| known == name).ok_or_else(|| Error::not_found("rule", name, names()))
    }

    /// The sources of a node, with their numbers.
    pub fn sources_at(&self, node: &str) -> impl Iterator<Item = (usize, &Source)> + Clone {
        self.sources.iter().enumerate().filter(move |(_, source)| source.node == node)
    }

    pub fn max_backlog(&self) -> u64 {
        self.network.terms.max_backlog as u64
    }
}

/// So many symbolic links are followed, and no more in a circle of them.
const MOST_LINKS: usize = 16;

/// A path without symbolic links, whether or not its file is there yet.
fn resolved(path: &Path, links: usize) -> Option<PathBuf> {
    let path = absolute(path).ok()?;
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return path.canonicalize().ok() };
    let folder = resolved(folder, links)?;
    match folder.join(name).read_link() {
        Ok(target) if links > 0 => resolved(&folder.join(target), links - 1),
        _ => Some(folder.join(name)),
    }
}
