//! What may enter a round, what waits, and what is turned away.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cep_lang::SECOND;
use tokio::sync::{oneshot, watch};

use super::Driver;
use crate::service::machine::{Engine, Entry, LinkState};
use crate::service::setup::Setup;
use crate::service::{Error, Receipt};

pub const HAS_LEFT: &str = "this node has left the network; to join again, it needs an empty `state`";

const ROUND_BYTES: usize = 8 << 20;
/// How long a request waits for a hindrance that usually passes.
const PATIENCE: Duration = Duration::from_secs(5);
/// A record that waits for a slower source takes about so much memory.
const WAITING_BYTES: usize = 512;

/// An entry that has not been stored yet.
pub struct Pending {
    pub(super) entry: Entry,
    pub(super) since: Instant,
    reply: Reply,
}

pub enum Reply {
    None,
    /// To someone who can try again later.
    Request(oneshot::Sender<Result<Receipt, Error>>),
    /// To a connector, which waits for as long as it takes. Its entries count only while the flag is set.
    Connector(oneshot::Sender<()>, Arc<AtomicBool>),
    /// To a link, which counts its frames.
    Link(watch::Sender<u64>),
}

/// Why an entry cannot be taken just now.
enum Hindrance {
    Brief(String),
    Lasting(String),
    /// It has no source any more.
    Void(Error),
}

impl Pending {
    pub fn new(entry: Entry, reply: Reply) -> Pending {
        Pending { entry, since: Instant::now(), reply }
    }

    pub(super) fn answer(&mut self, outcome: Result<Receipt, Error>) {
        match std::mem::replace(&mut self.reply, Reply::None) {
            Reply::Request(reply) => _ = reply.send(outcome),
            Reply::Connector(reply, _) if outcome.is_ok() => _ = reply.send(()),
            Reply::Link(stored) => stored.send_modify(|stored| *stored += 1),
            _ => {}
        }
    }

    fn size(&self) -> usize {
        match &self.entry {
            Entry::Records { records, .. } => records.iter().map(cep_io::Records::weight).sum(),
            Entry::Frame { bytes, .. } => bytes.len(),
            _ => 0,
        }
    }

    /// Whose entries must stay in order.
    fn sender(&self) -> Option<(bool, &str)> {
        match &self.entry {
            Entry::Records { source, .. } => Some((true, source)),
            Entry::Frame { peer, .. } => Some((false, peer)),
            _ => None,
        }
    }
}

impl Driver {
    /// Those for the next round, records first.
    pub(super) fn admit(&mut self, may_write: bool) -> Vec<Pending> {
        let (mut taken, mut size, mut held_up) = (Vec::new(), 0, HashSet::new());
        for mut pending in std::mem::take(&mut self.pending) {
            let sender = pending.sender().map(|(is_source, name)| (is_source, name.to_owned()));
            let hindrance = match &pending.reply {
                Reply::Connector(_, is_current) if !is_current.load(Relaxed) => continue,
                _ if !may_write => self.failure.as_ref().map(|(cause, _)| Hindrance::Lasting(cause.clone())),
                _ => self.hindrance(&pending.entry),
            };
            match hindrance {
                None if size < ROUND_BYTES && !held_up.contains(&sender) => {
                    size += pending.size();
                    taken.push(pending);
                }
                Some(Hindrance::Void(cause)) => pending.answer(Err(cause)),
                Some(Hindrance::Lasting(cause)) if matches!(pending.reply, Reply::Request(_)) => {
                    self.refuse(pending, cause)
                }
                Some(Hindrance::Brief(cause))
                    if matches!(pending.reply, Reply::Request(_)) && pending.since.elapsed() > PATIENCE =>
                {
                    self.refuse(pending, cause)
                }
                _ => {
                    held_up.insert(sender);
                    self.pending.push_back(pending);
                }
            }
        }
        taken.sort_by_key(|pending| !matches!(pending.entry, Entry::Records { .. }));
        taken
    }

    fn refuse(&mut self, mut pending: Pending, cause: String) {
        self.be_wary();
        pending.answer(Err(Error::Unavailable(cause)));
    }

    /// The store has failed. They go first next time, unless they are refused then.
    pub(super) fn turn_away(&mut self, taken: Vec<Pending>) {
        taken.into_iter().rev().for_each(|pending| self.pending.push_front(pending));
    }

    pub(super) fn has_pending(&self, source: &str) -> bool {
        self.pending.iter().any(|pending| pending.sender() == Some((true, source)))
    }

    /// Why it takes no events at all.
    pub fn problem(&self) -> Option<String> {
        let cause = match (&self.failure, &self.machine.setup, &self.machine.engine) {
            (Some((cause, _)), ..) => cause,
            _ if !self.is_taking => "the service is stopping",
            (_, None, _) => "this node has not heard from its parent yet",
            (_, _, Engine::None) => HAS_LEFT,
            (_, Some(setup), _) => {
                return self
                    .is_full(setup, None)
                    .then(|| "more waits for sinks or neighbours than `max_backlog` allows".into());
            }
        };
        Some(cause.to_owned())
    }

    /// What waits for a neighbour is no reason to refuse that one, or two that are full would never drain.
    fn is_full(&self, setup: &Setup, but_for: Option<&LinkState>) -> bool {
        let counted = self.store.queues.iter().filter(|(name, _)| but_for.is_none_or(|link| link.queue != **name));
        counted.map(|(_, queue)| queue.backlog().1).sum::<u64>() > setup.max_backlog()
    }

    pub(super) fn is_frozen(&self) -> bool {
        matches!(&self.machine.engine, Engine::Member(member) if member.node.is_frozen())
    }

    fn hindrance(&self, entry: &Entry) -> Option<Hindrance> {
        let Some(setup) = &self.machine.setup else {
            return matches!(entry, Entry::Records { .. } | Entry::Order(_))
                .then(|| Hindrance::Brief(self.problem().unwrap_or_default()));
        };
        let most_waiting = setup.max_state() / WAITING_BYTES;
        let awaited = || match (&self.machine.engine, &setup.network) {
            (Engine::Member(member), Some(network)) => member.node.congestion(network, most_waiting),
            (Engine::Alone(runtime), _) => {
                let all = || (0..setup.sources.len()).map(|source| runtime.progress(source));
                all()
                    .map(|progress| progress.horizon)
                    .min()
                    .filter(|_| all().map(|progress| progress.waiting).sum::<u64>() > most_waiting as u64)
            }
            _ => None,
        };
        let is_ahead = |clock| awaited().is_some_and(|awaited| clock > awaited.saturating_add(SECOND));
        match entry {
            Entry::Records { source, .. } => {
                let Some(progress) = setup.source(source).and_then(|source| self.machine.progress(source)) else {
                    return Some(Hindrance::Void(Error::NotFound(format!(
                        "this node has no source `{source}` any more"
                    ))));
                };
                match () {
                    _ if self.is_frozen() => Some(Hindrance::Brief("the network is changing".into())),
                    _ if self.is_full(setup, None) => self.problem().map(Hindrance::Lasting),
                    _ => is_ahead(progress.horizon)
                        .then(|| Hindrance::Brief("too many events wait for a slower source".into())),
                }
            }
            Entry::Frame { peer, .. }
                if let (Engine::Member(member), Some(network)) = (&self.machine.engine, &setup.network) =>
            {
                let is_early = !self.is_frozen()
                    && member
                        .link_to(network, peer)
                        .and_then(|link| member.node.link_clock(link))
                        .is_some_and(is_ahead);
                let is_urgent = self.parts.links.get(peer).is_some_and(|link| link.urgency.peer_has_some.load(Relaxed));
                (!is_urgent && (is_early || self.is_full(setup, self.machine.kept.links.get(peer))))
                    .then(|| Hindrance::Lasting(String::new()))
            }
            _ => None,
        }
    }
}
