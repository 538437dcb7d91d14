//! From settings to tasks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;

use super::brokers::{mqtt_options, nats_options};
use super::sink::http::Poster;
use super::{Health, InForce, Inlet, Mqtt, Nats, Outgoing, Outlet, SinkKind, SourceKind, sink, source};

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
        SourceKind::File(path) => source::file::run(folder.join(path), inlet, health).boxed(),
        SourceKind::Health => async move { inlet.set_pace(crate::Pace::Listening) }.boxed(),
        SourceKind::Syslog(addresses) => source::syslog::Listener::bind(addresses)?.run(inlet, health).boxed(),
        SourceKind::Mqtt(Mqtt(keys)) => {
            source::mqtt::run(keys.clone(), mqtt_options(keys, folder)?, inlet, health).boxed()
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
        SinkKind::Webhook(endpoint) => sink::webhook::run(Poster::new(endpoint, folder, health)?, outlet).boxed(),
        SinkKind::Alertmanager(endpoint) => {
            sink::alertmanager::run(Poster::new(endpoint, folder, health)?, outlet, in_force).boxed()
        }
        SinkKind::Mqtt(Mqtt(keys)) => {
            sink::mqtt::run(keys.clone(), mqtt_options(keys, folder)?, outlet, health).boxed()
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
            SourceKind::File(path) => refuse_folder(&folder.join(path)),
            SourceKind::Syslog(_) | SourceKind::Health => Ok(()),
            SourceKind::Mqtt(Mqtt(keys)) => mqtt_options(keys, folder).map(drop),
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
            SinkKind::Webhook(endpoint) | SinkKind::Alertmanager(endpoint) => {
                Poster::new(endpoint, folder, Health::new(String::new())).map(drop)
            }
            SinkKind::Mqtt(Mqtt(keys)) => {
                refuse_wildcards(&keys.topic, ['+', '#'])?;
                mqtt_options(keys, folder).map(drop)
            }
            SinkKind::Nats(Nats(keys)) => {
                refuse_wildcards(&keys.subject, ['*', '>'])?;
                nats_options(keys, folder).map(drop)
            }
        }
    }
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
