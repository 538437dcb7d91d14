//! From the text of a config and its rules to a deployment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cep_core::decode::InputOptions;
use cep_core::limits::DEFAULT_REPAIR;
use cep_core::order::Lateness;
use cep_core::program::{FastPaths, Program};
use cep_io::Input;
use cep_lang::{Nanos, SECOND};
use cep_node::Terms;
use cep_node::deployment::{Corrections, Deployment, Loader, Refusal, SourceSettings};
use cep_node::format::frame::{Cut, Revision};

use super::local::{Local, check_name};
use super::revision::compile;
use crate::config::file::{self, Clock};
use crate::config::values::Size;
use crate::config::{Config, Reading};
use crate::service::error::Error;

/// The steps in which nodes tell each other the time.
const GRAIN: Nanos = SECOND / 1000;

/// It has the config's path, which messages name.
pub struct ConfigLoader(PathBuf);

impl ConfigLoader {
    pub fn of(local: &Local) -> ConfigLoader {
        ConfigLoader(local.config.path().into())
    }
}

impl Loader for ConfigLoader {
    fn load(&self, mut revision: Revision, cuts: &dyn Fn(&Program) -> Vec<Option<Cut>>) -> Result<Deployment, Refusal> {
        let load = || {
            let mut config = Config::parse(&self.0, &revision.config)?;
            revision.retired.retain(|name| config.file.nodes.contains_key(name));
            revision.bypassed.retain(|name| config.file.nodes.contains_key(name));
            leave_out(&mut config.file, &revision);
            deploy(&config, revision, cuts)
        };
        load().map_err(|cause| Refusal(cause.to_string()))
    }

    fn refusal(&self, fault: &str) -> Refusal {
        Refusal(format!("in {}: {fault}", self.0.display()))
    }
}

/// Without the nodes that are retired or bypassed.
pub(super) fn config(path: &Path, revision: &Revision) -> Result<Config, Error> {
    let mut config = Config::parse(path, &revision.config)?;
    leave_out(&mut config.file, revision);
    Ok(config)
}

/// One process that runs a revision's rules on all its sources, with one sink for the `told` ones.
pub fn for_subscriber(local: &Local, revision: Revision, told: &[&str], max_state: u64) -> Result<Deployment, Error> {
    let mut config = config(local.config.path(), &revision)?;
    let file = &mut config.file;
    file.sources.values_mut().for_each(|source| source.node = None);
    (file.nodes, file.placement, file.archive) = Default::default();
    (file.max_state, file.max_history) = (Some(Size(max_state)), Some(Size(max_state)));
    let rules = Some(told.iter().map(|&name| name.into()).collect());
    file.sinks = [("subscriber".into(), file::Sink { rules, ..file::Sink::default() })].into();
    deploy(&config, revision, &|_| Vec::new())
}

fn deploy(
    config: &Config,
    revision: Revision,
    cuts: &dyn Fn(&Program) -> Vec<Option<Cut>>,
) -> Result<Deployment, Error> {
    let (program, file) = (Program::new(compile(&revision)?, FastPaths::default()), &config.file);
    let (inputs, is_process) = (config.inputs(&program, &Reading::default())?, file.nodes.is_empty());
    config.check_can_run(&program.plan, |_| false)?;
    file.nodes.keys().try_for_each(|name| check_name(config, name))?;
    let settings = |(source, input): (&file::Source, &Input)| SourceSettings {
        connector: source.kinds().pop().flatten().map_or("http", |kind| kind.name()),
        syntax: input.syntax,
        options: InputOptions { keeps_own_time: source.clock == Clock::Event, ..input.options.clone() },
        // Health is stamped as it is stored.
        lateness: source
            .lateness
            .map(|it| it.0)
            .or(source.health.then_some(0))
            .map_or(Lateness::Adaptive, Lateness::Fixed),
        repair: source.repair.map_or(DEFAULT_REPAIR, |repair| repair.0),
        history: source.history.map_or(DEFAULT_REPAIR, |history| history.0),
        keeps_wall_time: source.clock == Clock::Wall,
        max_ahead: source.max_ahead.map_or(300 * SECOND, |ahead| ahead.0),
    };
    let (size, usual) = (
        |given: Option<Size>, usual| given.map_or(usual, |it| it.0.try_into().unwrap_or(usize::MAX)),
        Terms::default(),
    );
    let terms = Terms {
        grain: Some(GRAIN),
        max_state: size(file.max_state, usual.max_state),
        max_history: size(file.max_history, usual.max_history),
        max_backlog: size(file.max_backlog, usual.max_backlog),
        is_process,
        ..usual
    };
    let (mut network, sources): (_, Vec<_>) = (
        config.network(&program, &inputs, terms, &cuts(&program))?,
        file.sources.values().zip(&inputs).map(settings).collect(),
    );
    let written = |sink: usize| file.sinks.get_index(sink).map(|(_, written)| written);
    network.keep_time(&Vec::from_iter(sources.iter().map(SourceSettings::timing)), |sink| {
        written(sink).is_some_and(|it| it.order.is_some())
    });
    Ok(Deployment {
        corrections: (0..network.sinks.len()).map(|sink| written(sink).map_or(Corrections::All, corrections)).collect(),
        network: network.into(),
        sources: sources.into(),
        has_archive: file.archive.is_some(),
        start: None,
        revision,
    })
}

/// A sink that pages someone must not do so twice for one thing.
fn corrections(sink: &file::Sink) -> Corrections {
    match sink.corrections {
        _ if sink.alertmanager.is_some() => Corrections::Net,
        None if sink.webhook.is_some() => Corrections::New,
        Some(file::Corrections::New) => Corrections::New,
        Some(file::Corrections::All) | None => Corrections::All,
    }
}

/// Takes some nodes out of a config, with all that is on them.
fn leave_out(file: &mut file::File, Revision { retired, bypassed, .. }: &Revision) {
    let is_gone = |node: &str| retired.iter().chain(bypassed).any(|gone| gone == node);
    let is_bypassed = |node: &Option<String>| node.as_ref().is_some_and(|it| bypassed.contains(it));
    let parents = BTreeMap::from_iter(file.nodes.iter().map(|(name, it)| (name.clone(), it.parent.clone())));
    for node in file.nodes.values_mut().filter(|it| is_bypassed(&it.parent)) {
        // Its fallback may have been bypassed too.
        let upwards = std::iter::successors(node.fallback.take().or(node.parent.take()), |it| parents.get(it)?.clone());
        (node.parent, node.uplink) = (upwards.take(parents.len()).find(|it| !is_gone(it)), None);
    }
    let stays = |node: &Option<String>| !node.as_deref().is_some_and(is_gone);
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
        let successor = demands.spread.iter().find(|node| !is_gone(node)).cloned();
        demands.spread = demands
            .spread
            .drain(..)
            .filter_map(|node| if is_gone(&node) { successor.clone() } else { Some(node) })
            .collect();
    }
}
