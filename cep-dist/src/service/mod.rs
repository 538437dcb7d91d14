//! The host that runs rules for real: alone, or as one node of a network.
//!
//! The `driver` puts each batch of input into the `store`, and then gives it to the machine of `cep-node`, which runs
//! a `setup`. Around them are connectors, the links of the `net`, and the `web` server, which has the `control`s,
//! asks for `changes`, and makes each `inquiry` of all nodes. Clients' `subscriptions` run beside all that, and a `fallback` stands in for a dead relay.

pub mod answers;
mod builder;
mod changes;
mod client;
mod control;
mod driver;
mod error;
mod fallback;
mod inquiry;
mod net;
mod setup;
pub mod status;
mod store;
mod subscriptions;
mod time;
mod web;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use builder::Settings;
use bytes::Bytes;
use cep_core::Match;
use cep_node::format::frame::Revision;
pub use cep_node::machine::Receipt;
pub use client::{Client, Feed, Lines};
use control::Control;
use driver::Driver;
pub use error::Error;
use futures::{FutureExt, Stream, TryStreamExt};
pub use net::{Guest, Ports, check_version, write_config as write_broker_config};
pub use setup::Local;
use subscriptions::DeskHandle;
pub use subscriptions::{Batch, Start};
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;

/// How long sinks have to finish when the service stops. What is left waits for the next start.
const LAST_CALL: Duration = Duration::from_secs(5);
/// So many letters of subscriptions may wait for the broker.
const LETTERS: usize = 1 << 14;

/// What `cep serve` runs: a config's rules with its sources, sinks, store and HTTP routes.
///
/// It needs a tokio runtime with several threads, and logs through `tracing`. To drop it is as safe as a crash.
///
/// ```no_run
/// use futures::StreamExt;
///
/// # async fn example() -> Result<(), cep_dist::Error> {
/// let service = cep_dist::Service::start_node("network.toml", "berlin").await?;
/// let mut matches = std::pin::pin!(service.matches());
/// service.send("orders", r#"{"type": "Order", "id": 7}"#).await?;
/// println!("{:?}", matches.next().await);
/// service.stop().await
/// # }
/// ```
pub struct Service {
    control: Control,
    server: web::Server,
    outcome: driver::Outcome,
    _tasks: JoinSet<()>,
}

/// What has come of [`Service::reload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reload {
    /// The files are those in force.
    Unchanged,
    /// They are in force now.
    Changed,
    /// They are stored, and take effect once a node that they need has answered.
    Pending,
}

impl Reload {
    fn of(reloaded: status::Reloaded) -> Reload {
        match reloaded.outcome {
            status::Outcome::Unchanged => Reload::Unchanged,
            status::Outcome::Changed(_) => Reload::Changed,
            status::Outcome::Pending { .. } => Reload::Pending,
        }
    }
}

impl Service {
    /// Starts a config without `[nodes]`, from what is stored for it.
    ///
    /// # Errors
    /// [`Error::Config`] or [`Error::State`].
    pub async fn start(config: impl AsRef<Path>) -> Result<Service, Error> {
        Service::launch(Local::read(config.as_ref(), None)?, None).await
    }

    /// Starts one node of a network. It waits for its broker and its neighbours in the background.
    ///
    /// # Errors
    /// [`Error::Config`], [`Error::State`] or [`Error::Broker`].
    pub async fn start_node(config: impl AsRef<Path>, node: &str) -> Result<Service, Error> {
        Service::launch(Local::read(config.as_ref(), Some(node))?, None).await
    }

    /// Starts a process or a node that is configured in code.
    ///
    /// # Errors
    /// As for [`Service::start_node`].
    pub async fn start_with(settings: Settings) -> Result<Service, Error> {
        let (local, revision) = control::blocking(|| settings.build()).await?;
        Service::launch(local, Some(revision)).await
    }

    /// Without a `given` revision, that is in files.
    async fn launch(local: Local, given: Option<Revision>) -> Result<Service, Error> {
        cep_connect::prepare_tls();
        let (local, guard) = web::Guard::new(&local).await.map(|guard| (Arc::new(local), guard))?;
        let broker = if local.has_broker() { Some(net::Broker::new(&local).await?) } else { None };
        let (own, has_files) = (Arc::clone(&local), given.is_none());
        let read = move || given.map_or_else(|| setup::read_revision(own.config.path()), Ok);
        let is_root = local.parent.is_none();
        let (finder, errands) = tokio::sync::mpsc::unbounded_channel();
        let (driver, outcome) =
            Driver::spawn(&local, move || is_root.then(read).transpose(), broker.clone(), Some(finder)).await?;
        let (outbox, letters) = tokio::sync::mpsc::channel(LETTERS);
        let desk = DeskHandle::start(&local, &driver, outbox).inspect_err(|_| driver.tell(|it| it.is_over = true))?;
        let control = Control { local, driver, desk, broker, has_files, memory: Arc::default() };
        let mut tasks = JoinSet::new();
        tasks.spawn(control.clone().find_events_for_sinks(errands));
        tasks.spawn(control.clone().keep_evidence_of_pages());
        if let Some(broker) = &control.broker {
            tasks.spawn(control.clone().answer_others());
            is_root.then(|| tasks.spawn(control.clone().keep_watch()));
            tasks.spawn(Arc::clone(broker).carry_letters(letters, control.desk.clone()));
            tasks.spawn(Arc::clone(broker).answer_guests(control.driver.setup.clone()));
            tasks.spawn(control.clone().stand_by());
            has_files.then(|| tasks.spawn(control.clone().follow_files().map(drop)));
        }
        let server =
            web::Server::start(&control, guard).inspect_err(|_| control.driver.tell(|driver| driver.is_over = true))?;
        Ok(Service { control, server, outcome, _tasks: tasks })
    }

    /// Where its routes and its console are served.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Gives records in its format to one of this node's sources that has `http = true`. It returns once they are stored.
    ///
    /// # Errors
    /// [`Error::NotFound`], [`Error::Invalid`], [`Error::TooLarge`], or [`Error::Unavailable`] while there is no room.
    pub async fn send(&self, source: &str, records: impl Into<Vec<u8>>) -> Result<Receipt, Error> {
        self.control.store(source, self.control.cut(source, Bytes::from(records.into()), None).await?, None).await
    }

    /// Likewise, but records whose `key` has been seen are not taken again, even after a restart.
    ///
    /// # Errors
    /// As for [`Service::send`].
    pub async fn send_once(&self, source: &str, key: &str, records: impl Into<Vec<u8>>) -> Result<Receipt, Error> {
        let records = self.control.cut(source, Bytes::from(records.into()), None).await?;
        self.control.store(source, records, Some(key.as_bytes())).await
    }

    /// The matches and withdrawals that this node's sinks get from now on, each as JSON, until it stops. A reader that
    /// falls 4,096 behind gets [`Error::Missed`], and goes on from there; what must have every match is a sink.
    pub fn matches(&self) -> impl Stream<Item = Result<String, Error>> + Send + use<> {
        self.told().map_ok(|(_, line)| line.to_string())
    }

    /// Likewise as [`Match`]es, whose [fields](Match::fields) and [key](Match::key) can be read as your own types. Heed
    /// [`Match::is_withdrawal`].
    pub fn typed_matches(&self) -> impl Stream<Item = Result<Match, Error>> + Send + use<> {
        self.told().map_ok(|(found, _)| found)
    }

    fn told(&self) -> impl Stream<Item = Result<(Match, Arc<str>), Error>> + Send + use<> {
        let receiver = self.control.driver.worker.matches.upgrade().map(|matches| matches.subscribe());
        futures::stream::unfold(receiver, async |mut receiver| match receiver.as_mut()?.recv().await {
            Ok(told) => Some((Ok(told), receiver)),
            Err(RecvError::Lagged(count)) => Some((Err(Error::Missed(count)), receiver)),
            Err(RecvError::Closed) => None,
        })
    }

    /// Follows a filter, a rule of the config or rules of your own over the whole network, until the stream is dropped or the
    /// service stops. Unless it goes on from a bookmark, it has begun when this returns.
    ///
    /// ```no_run
    /// use futures::TryStreamExt;
    ///
    /// # async fn example(service: cep_dist::Service) -> Result<(), cep_dist::Error> {
    /// let start = cep_dist::Start { name: Some("audit".into()), ..Default::default() };
    /// let mut batches = std::pin::pin!(service.subscribe("Order(amount > 100)", start).await?);
    /// while let Some(batch) = batches.try_next().await? {
    ///     batch.matches.iter().for_each(|found| println!("{found}"));
    ///     service.acknowledge("audit", &batch.bookmark).await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`Error::Config`] if the text does not compile; [`Error::Invalid`], [`Error::TooLarge`] or [`Error::Unavailable`].
    pub async fn subscribe(
        &self,
        text: &str,
        start: Start,
    ) -> Result<impl Stream<Item = Result<Batch, Error>> + Send + use<>, Error> {
        self.control.subscribe(text.into(), start).await
    }

    /// Has the subscription of this name go on after a [`Batch::bookmark`] the next time.
    ///
    /// # Errors
    /// [`Error::Invalid`] or [`Error::Unavailable`].
    pub async fn acknowledge(&self, name: &str, bookmark: &str) -> Result<(), Error> {
        self.control.acknowledge(name, Some(bookmark)).await
    }

    /// Forgets the subscription of this name.
    ///
    /// # Errors
    /// [`Error::NotFound`] or [`Error::Unavailable`].
    pub async fn unsubscribe(&self, name: &str) -> Result<(), Error> {
        self.control.acknowledge(name, None).await
    }

    /// Reads the config, the rules and the tables again, and puts them in force on every node.
    ///
    /// # Errors
    /// [`Error::Config`], and then nothing has changed; [`Error::Unavailable`].
    pub async fn reload(&self) -> Result<Reload, Error> {
        Ok(Reload::of(self.control.reload(false).await?))
    }

    /// Likewise puts other settings in force.
    ///
    /// # Errors
    /// As for [`Service::reload`].
    pub async fn reload_with(&self, settings: Settings) -> Result<Reload, Error> {
        let built = control::blocking(|| settings.build()).await;
        let read = built.map(|(local, revision)| (revision, self.control.local.outdated_keys(&local)));
        Ok(Reload::of(self.control.reload_with(read, false).await?))
    }

    /// Waits for a fault that has stopped the service.
    pub async fn failure(&self) -> Error {
        self.ended().await.err().unwrap_or_else(Error::stopped)
    }

    async fn ended(&self) -> Result<(), Error> {
        let mut outcome = self.outcome.clone();
        outcome
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone())
            .unwrap_or(Err(Error::stopped()))
    }

    /// Answers the requests in hand, gives the sinks a few seconds, and writes a checkpoint.
    ///
    /// # Errors
    /// [`Error::State`] if that cannot be written. Nothing is lost by that.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.control.desk.close();
        self.server.stop().await;
        let mut sinks = self.control.driver.ask(Driver::wind_down).await?;
        _ = tokio::time::timeout(LAST_CALL, futures::future::join_all(&mut sinks)).await;
        sinks.iter().for_each(tokio::task::JoinHandle::abort);
        let finished = self.control.driver.ask(Driver::finish).await?;
        self.ended().await.and(finished)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.control.driver.tell(|driver| driver.is_over = true);
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Service")
            .field("node", &self.control.local.name)
            .field("address", &self.address())
            .finish_non_exhaustive()
    }
}
