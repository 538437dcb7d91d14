//! From settings to tasks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cep_io::Pattern;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;

#[cfg(feature = "kafka")]
use super::client::kafka::Cluster;
use super::client::mqtt;
use super::client::nats::nats_options;
use super::sink::alertmanager::Alertmanager;
use super::sink::webhook::Webhook;
use super::{Health, InForce, Inlet, Kafka, Mqtt, Nats, Outgoing, Outlet, SinkKind, SourceKind, sink, source};

/// Does at once what can fail for good, and gives the source's task, which never ends. It needs a multi-thread
/// runtime. Paths count from `folder`.
pub fn open_source(
    kind: &SourceKind,
    folder: &Path,
    inlet: impl Inlet,
    health: Arc<Health>,
) -> io::Result<BoxFuture<'static, ()>> {
    kind.check(folder)?;
    Ok(match kind {
        SourceKind::File(path) => match Pattern::new(folder, path)? {
            Some(pattern) => source::file::pattern::run(pattern, inlet, health).boxed(),
            None => source::file::run(folder.join(path), path.to_string_lossy().into(), inlet, health).boxed(),
        },
        #[cfg(feature = "kafka")]
        SourceKind::Kafka(Kafka(keys)) => {
            source::kafka::run(keys.clone(), Cluster::new(keys, folder)?, inlet, health).boxed()
        }
        #[cfg(not(feature = "kafka"))]
        SourceKind::Kafka(_) => return Err(without_kafka()),
        SourceKind::Health => async move { inlet.set_pace(crate::Pace::Listening) }.boxed(),
        SourceKind::Syslog(addresses) => source::syslog::Listener::bind(addresses)?.run(inlet, health).boxed(),
        SourceKind::Mqtt(Mqtt(keys)) => {
            source::mqtt::run(keys.clone(), mqtt::Options::new(keys, folder)?, inlet, health).boxed()
        }
        SourceKind::Nats(Nats(keys)) => {
            let options = nats_options(keys, folder)?;
            match &keys.stream {
                Some(stream) => source::jetstream::run(keys.clone(), stream.clone(), options, inlet, health).boxed(),
                None => source::nats::run(keys.clone(), options, inlet, health).boxed(),
            }
        }
    })
}

/// Does at once what can fail for good, and gives the sink's task, which ends with its outlet. It needs a
/// multi-thread runtime. Paths count from `folder`.
pub fn open_sink(
    kind: &SinkKind,
    folder: &Path,
    outlet: impl Outlet<Outgoing>,
    in_force: watch::Receiver<InForce>,
    health: Arc<Health>,
) -> io::Result<BoxFuture<'static, ()>> {
    kind.check(folder)?;
    Ok(match kind {
        SinkKind::Stdout => sink::stdout::open(outlet, health)?.boxed(),
        SinkKind::File(path) => sink::file::run(folder.join(path), outlet, health).boxed(),
        SinkKind::Webhook(endpoint) => Webhook::new(endpoint, folder, health)?.run(outlet).boxed(),
        SinkKind::Alertmanager(endpoint) => Alertmanager::new(endpoint, folder, health)?.run(outlet, in_force).boxed(),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(Kafka(keys)) => {
            sink::kafka::run(keys.topic[0].clone(), Cluster::new(keys, folder)?, outlet, health).boxed()
        }
        #[cfg(not(feature = "kafka"))]
        SinkKind::Kafka(_) => return Err(without_kafka()),
        SinkKind::Mqtt(Mqtt(keys)) => {
            sink::mqtt::run(keys.clone(), mqtt::Options::new(keys, folder)?, outlet, health).boxed()
        }
        SinkKind::Nats(Nats(keys)) => {
            sink::nats::run(keys.clone(), nats_options(keys, folder)?, outlet, health).boxed()
        }
    })
}

impl SourceKind {
    /// Finds what would keep it from being opened, but for a port that is taken. It changes nothing.
    pub fn check(&self, folder: &Path) -> io::Result<()> {
        match self {
            SourceKind::File(path) => Pattern::new(folder, path).and_then(|_| refuse_folder(&folder.join(path))),
            SourceKind::Kafka(Kafka(keys)) if keys.topic.iter().any(|topic| topic.contains("{rule}")) => {
                Err(io::Error::other("only a sink's topic can have {rule}"))
            }
            SourceKind::Kafka(kafka) => check_kafka(kafka, folder),
            SourceKind::Syslog(_) | SourceKind::Health => Ok(()),
            SourceKind::Mqtt(Mqtt(keys)) => mqtt::Options::new(keys, folder).map(drop),
            SourceKind::Nats(Nats(keys)) => nats_options(keys, folder).map(drop),
        }
    }
}

impl SinkKind {
    /// Finds what would keep it from being opened. It changes nothing.
    pub fn check(&self, folder: &Path) -> io::Result<()> {
        match self {
            SinkKind::Stdout => Ok(()),
            SinkKind::File(path) => refuse_folder(&folder.join(path)),
            SinkKind::Webhook(endpoint) => Webhook::new(endpoint, folder, Health::new(String::new())).map(drop),
            SinkKind::Alertmanager(endpoint) => {
                Alertmanager::new(endpoint, folder, Health::new(String::new())).map(drop)
            }
            SinkKind::Kafka(Kafka(keys)) if keys.topic.len() > 1 || keys.start.is_some() => {
                Err(io::Error::other("a sink has one `topic`, and no `start`"))
            }
            SinkKind::Kafka(kafka) => check_kafka(kafka, folder),
            SinkKind::Mqtt(Mqtt(keys)) => {
                refuse_wildcards(&keys.topic, ['+', '#'])?;
                mqtt::Options::new(keys, folder).map(drop)
            }
            SinkKind::Nats(Nats(keys)) => {
                refuse_wildcards(&keys.subject, ['*', '>'])?;
                nats_options(keys, folder).map(drop)
            }
        }
    }
}

#[cfg(feature = "kafka")]
fn check_kafka(Kafka(keys): &Kafka, folder: &Path) -> io::Result<()> {
    Cluster::new(keys, folder).map(drop)
}

#[cfg(not(feature = "kafka"))]
fn check_kafka(_: &Kafka, _: &Path) -> io::Result<()> {
    Err(without_kafka())
}

#[cfg(not(feature = "kafka"))]
fn without_kafka() -> io::Error {
    io::Error::other("this program was built without the feature `kafka`")
}

fn refuse_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, format!("{} is a folder", path.display())));
    }
    Ok(())
}

fn refuse_wildcards(name: &str, wildcards: [char; 2]) -> io::Result<()> {
    if name.contains(wildcards) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("cannot publish to `{name}`, which has a wildcard"),
        ));
    }
    Ok(())
}
