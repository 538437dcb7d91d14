//! What can be asked of a running service, by HTTP or by the program that embeds it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cep_connect::telemetry::{self, Protocol};
use cep_io::{Format, Records};
use cep_lang::{Nanos, SECOND};
use cep_node::Network;
use cep_node::format::frame::{Command, Verb};
use cep_node::format::journal::{Block, Entry, SourceRecords};
use cep_node::graph::Work;
use cep_node::machine::{Receipt, subject};
use tokio::sync::{Semaphore, oneshot};

use super::answers::Silencing;
use super::driver::{Handle, Pending, Reply};
use super::error::Error;
use super::inquiry::{Memory, key_of};
use super::net::Broker;
use super::setup::{Local, Setup};
use super::status::{Silence, Time};
use super::subscriptions::DeskHandle;

/// Of one batch, after any unpacking.
pub const BATCH_BYTES: usize = 16 << 20;
const BATCH_RECORDS: usize = 1_000_000;
const MOST_SILENCES: usize = 1000;
/// A silence that is lifted has ended so long ago, even for a node whose clock is behind.
const LIFTED: Nanos = 600 * SECOND;
/// A small body may unpack to a large batch, so only a few are cut at once.
static CUTTING: Semaphore = Semaphore::const_new(4);
/// How long a change is waited for before it is reported as pending, and a node's first setup before it refuses.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Control {
    pub local: Arc<Local>,
    pub driver: Handle,
    pub desk: DeskHandle,
    pub broker: Option<Arc<Broker>>,
    /// Whether its config is a file, and not given in code.
    pub has_files: bool,
    pub memory: Arc<Memory>,
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::stopped())?
}

pub fn too_large() -> Error {
    Error::TooLarge(format!("a batch may have {} MiB and {BATCH_RECORDS} records", BATCH_BYTES >> 20))
}

impl Control {
    pub async fn setup(&self) -> Result<Arc<Setup>, Error> {
        let mut setups = self.driver.setup.clone();
        let setup = tokio::time::timeout(PATIENCE / 2, setups.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|setup| setup.ok()?.clone());
        setup.ok_or_else(|| Error::Unavailable("this node has not heard from its parent yet".into()))
    }

    pub(super) async fn submit(&self, entry: Entry) -> Result<Receipt, Error> {
        let (reply, answer) = oneshot::channel();
        self.driver.submit(Pending::new(entry, Reply::Request(reply)));
        answer.await.map_err(|_| Error::stopped())?
    }

    /// The records of a batch for a source. Unless it is in a `protocol`, it is in the source's format.
    pub async fn cut(&self, name: &str, body: Bytes, protocol: Option<Protocol>) -> Result<Vec<Block>, Error> {
        let setup = self.setup().await?;
        let names = setup.sources.iter().map(|source| source.name.as_str());
        let source = &setup.sources[setup.source(name).ok_or_else(|| Error::not_found("source", name, names))?];
        if source.node != self.local.name {
            return Err(Error::NotFound(format!("the source `{name}` is on the node `{}`", source.node)));
        } else if source.kind.is_some() {
            return Err(Error::NotFound(format!("the source `{name}` does not have `http = true`")));
        }
        let (syntax, schema) = (source.settings.syntax, Arc::clone(&setup.program.schema));
        let refusal = |cause: std::io::Error| match cause.kind() {
            std::io::ErrorKind::FileTooLarge => too_large(),
            _ => Error::Invalid(format!("nothing is stored, since the batch cannot be read: {cause}")),
        };
        let cut = move || match protocol {
            None => Records::of_document(body, syntax, &schema, BATCH_BYTES, BATCH_RECORDS).map_err(refusal),
            Some(_) if syntax.format != Format::Jsonl => {
                Err(Error::Invalid("OTLP and remote write need a source without a `format`".into()))
            }
            Some(protocol) => protocol.records(body).map_err(|cause| match cause {
                telemetry::Error::TooLarge => Error::TooLarge(format!("nothing is stored, since {cause}")),
                cause => refusal(std::io::Error::other(cause)),
            }),
        };
        let _turn = CUTTING.acquire().await;
        blocking(move || Ok(cut()?.into_iter().map(Block::from).collect())).await
    }

    pub async fn store(&self, name: &str, blocks: Vec<Block>, key: Option<&[u8]>) -> Result<Receipt, Error> {
        let key = key.map(|key| xxhash_rust::xxh3::xxh3_128(key).to_le_bytes().into()).unwrap_or_default();
        self.submit(Entry::Records(SourceRecords { source: name.into(), blocks, key, position: Bytes::new() })).await
    }

    pub async fn pause(&self, rule: String, is_paused: bool) -> Result<(), Error> {
        self.setup().await?.rule(&rule)?;
        self.submit(Entry::Command(Command::new(Verb::PauseRule, rule, is_paused))).await.map(drop)
    }

    pub async fn silence(&self, Silencing { name, key, until }: Silencing) -> Result<Silence, Error> {
        let (setup, now) = (self.setup().await?, cep_io::now());
        let (rule, Time(until)) = (
            &setup.program.plan.rules[setup.rule(&name)?],
            Time::read("until", &until, |span| now.saturating_add(span))?,
        );
        let lacks_parts =
            || Error::Invalid(format!("give a value for each part of the key, which is `{}`", rule.key.join(", ")));
        let values = Option::<Vec<_>>::from_iter(key_of(rule, key.as_deref())?).ok_or_else(lacks_parts)?;
        let subject = subject(&name, &rule.key, &values);
        let in_force = self
            .driver
            .worker
            .ask(move |it| Vec::from_iter(it.processor.silences(now).map(|it| it.subject.clone())))
            .await?;
        match (until > now, in_force.contains(&subject)) {
            (true, false) if in_force.len() >= MOST_SILENCES => {
                Err(Error::Invalid(format!("there are {MOST_SILENCES} silences already")))?
            }
            (false, false) => Err(Error::Invalid("that time has passed, and the key has no silence to end".into()))?,
            _ => {}
        }
        let until = if until > now { until } else { now - LIFTED };
        self.submit(Entry::Command(Command { until: Some(until), ..Command::new(Verb::Silence, subject, true) }))
            .await?;
        Ok(Silence {
            rule: name,
            key: rule.key.iter().map(ToString::to_string).zip(values).collect(),
            until: Time(until),
        })
    }

    /// Has a node give away its units and take no more, or take them again.
    pub async fn close(&self, node: String, is_closed: bool) -> Result<(), Error> {
        find_node(&*self.setup().await?, &node)?;
        self.submit(Entry::Command(Command::new(Verb::CloseNode, node, is_closed))).await.map(drop)
    }

    pub async fn send_unit(&self, unit: String, to: String, pins: bool) -> Result<(), Error> {
        let setup = self.setup().await?;
        let ((network, node), is_sink) = (find_node(&setup, &to)?, |work: &Work| matches!(work, Work::Sink(_)));
        let units = || network.graph.units.iter().enumerate().filter(|(_, known)| !is_sink(&known.work));
        let found = units().find(|(_, known)| known.name == unit);
        let (number, found) = found
            .ok_or_else(|| Error::not_found("rule or unit", &unit, units().map(|(_, known)| known.name.as_str())))?;
        if network.graph.shards.iter().all(|shard| shard.unit != number || shard.pin.is_some()) {
            return Err(Error::Invalid(format!(
                "the config keeps `{unit}` where it is, by `node`, `spread` or a sink's `sources`"
            )));
        } else if !network.suits(node, found) {
            return Err(Error::Invalid(format!("`{to}` lacks a label that `{unit}` needs")));
        }
        self.submit(Entry::Command(Command { to, ..Command::new(Verb::MoveUnit, unit, pins) })).await.map(drop)
    }
}

pub(super) fn find_node<'s>(setup: &'s Setup, name: &str) -> Result<(&'s Network, usize), Error> {
    let network = Some(&*setup.network)
        .filter(|network| !network.terms.is_process)
        .ok_or_else(|| Error::Invalid("this service is one process, and has no nodes".into()))?;
    let names = network.tree.sites.iter().map(|site| site.name.as_str());
    Ok((network, network.tree.find(name).ok_or_else(|| Error::not_found("node", name, names))?))
}
