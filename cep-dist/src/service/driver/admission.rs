//! What may enter a batch, what waits, and what is turned away.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cep_lang::SECOND;
use cep_node::format::checkpoint::Peer;
use cep_node::format::journal::{Block, Entry, Frame};
use cep_node::link::Mismatch;
use cep_node::machine::{Receipt, SourceState};
use tokio::sync::{oneshot, watch};

use super::Driver;
use crate::service::error::Error;
use crate::service::setup::Setup;

pub const HAS_LEFT: &str = "this node has left the network; to join again, it needs an empty `state`";

const BATCH_BYTES: usize = 8 << 20;
/// How long a request waits for a hindrance that usually passes.
const PATIENCE: Duration = Duration::from_secs(5);
/// Waiting events may take half of `max_state`, but at least so much, or a single batch would not fit.
const LEAST_WAITING_BYTES: usize = 16 << 20;
/// How far the rules may fall behind the intake.
const BACKLOG_BYTES: usize = 64 << 20;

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
            Entry::Records(records) => records.blocks.iter().map(Block::weight).sum(),
            Entry::Frame(frame) => frame.bytes.len(),
            _ => 0,
        }
    }

    /// Whose entries must stay in order.
    fn sender(&self) -> Option<(bool, &str)> {
        match &self.entry {
            Entry::Records(records) => Some((true, &records.source)),
            Entry::Frame(frame) => Some((false, &frame.peer)),
            _ => None,
        }
    }
}

impl Driver {
    /// Those for the next batch.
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
                None if size < BATCH_BYTES && !held_up.contains(&sender) => {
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
        taken
    }

    fn refuse(&mut self, mut pending: Pending, cause: String) {
        self.doubt_sources();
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
        let cause = match (&self.failure, &self.setup, self.gauges.is_deployed) {
            (Some((cause, _)), ..) => cause,
            _ if !self.is_taking => "the service is stopping",
            _ if self.has_forgotten() => return Some(Mismatch::Forgot.to_string()),
            _ if self.gauges.replaced.is_some() => {
                "this node has been replaced, and waits for the network to take it back"
            }
            (_, None, _) => "this node has not heard from its parent yet",
            (_, _, false) => HAS_LEFT,
            (_, Some(setup), _) => {
                return self
                    .is_full(setup, None)
                    .then(|| "more waits for sinks or neighbours than `max_backlog` allows".into());
            }
        };
        Some(cause.to_owned())
    }

    /// What waits for a neighbour is no reason to refuse that one, or two that are full would never drain. What waits for
    /// a sink that was removed does not count, since that may be why it was.
    fn is_full(&self, setup: &Setup, but_for: Option<&Peer>) -> bool {
        let queues = self.store.queues();
        let counted = queues.iter().filter(|(name, _)| {
            but_for.is_none_or(|peer| peer.queue != **name)
                && !self.parts.sinks.get(*name).is_some_and(|it| it.is_removed)
        });
        counted.map(|(_, queue)| queue.backlog().1 + queue.kept().1).sum::<u64>() > setup.max_backlog()
    }

    /// Roughly how much memory the events take that wait: out their lateness, for the worker, or for other sources.
    pub(super) fn waiting_bytes(&self) -> usize {
        self.intake.bytes() + self.handle.worker.backlog() + self.gauges.waiting_bytes
    }

    fn waiting_allowance(&self) -> usize {
        self.setup.as_ref().map_or(0, |setup| setup.network.terms.max_state / 2).max(LEAST_WAITING_BYTES)
    }

    /// Whether a source holds more than its share of what may wait out its lateness.
    fn is_crowded(&self, source: &SourceState) -> bool {
        let most = self.waiting_allowance() / 2;
        source.progress().bytes > most / self.intake.sources.len() && self.intake.bytes() > most
    }

    /// Such a source would never make room by itself, since only more events move its clock.
    pub(super) fn shortened_latenesses(&mut self) -> Vec<Entry> {
        let is_stuck = |(name, source): &(&String, &SourceState)| {
            self.is_crowded(source) && self.has_pending(name) && !self.gauges.is_frozen && self.problem().is_none()
        };
        let names: Vec<_> = self.intake.sources.iter().filter(is_stuck).map(|(name, _)| name.clone()).collect();
        for name in &names {
            let is_repaired =
                |setup: &Arc<Setup>| setup.source(name).is_some_and(|it| setup.sources[it].settings.repair > 0);
            let outcome = if self.setup.as_ref().is_some_and(is_repaired) {
                "stragglers are repaired"
            } else {
                "its rules withhold matches"
            };
            if self.parts.sources.get_mut(name).is_some_and(|source| source.pacer.may_complain()) {
                tracing::warn!(
                    source = name,
                    "its events take too much of `max_state` to wait out their `lateness`, so {outcome}"
                );
            }
        }
        names.into_iter().map(Entry::ShortenLateness).collect()
    }

    fn hindrance(&self, entry: &Entry) -> Option<Hindrance> {
        let brief = |cause: &str| Some(Hindrance::Brief(cause.into()));
        let Some(setup) = &self.setup else {
            return brief(&self.problem()?).filter(|_| matches!(entry, Entry::Records(_) | Entry::Command(_)));
        };
        let (gauges, allowance) = (&self.gauges, self.waiting_allowance());
        let is_behind = self.handle.worker.backlog() > BACKLOG_BYTES.min(allowance / 2);
        let awaited =
            || gauges.awaited.filter(|_| gauges.waiting_bytes > allowance / 2 && self.waiting_bytes() > allowance);
        let is_ahead = |watermark| awaited().is_some_and(|awaited| watermark > awaited.saturating_add(SECOND));
        match entry {
            Entry::Records(records) => match self.intake.sources.get(&records.source) {
                None => Some(Hindrance::Void(Error::NotFound(format!(
                    "this node has no source `{}` any more",
                    records.source
                )))),
                _ if self.has_forgotten() => self.problem().map(Hindrance::Lasting),
                _ if gauges.is_frozen => brief("the network is changing"),
                _ if self.is_full(setup, None) => self.problem().map(Hindrance::Lasting),
                _ if is_behind => brief("the rules are too far behind"),
                Some(source) if self.is_crowded(source) => brief("too many events wait for their time"),
                Some(source) if is_ahead(source.progress().watermark) => {
                    brief("too many events wait for a slower source")
                }
                _ => None,
            },
            Entry::Frame(Frame { peer, .. }) if gauges.is_deployed => {
                let is_early =
                    !gauges.is_frozen && (is_behind || gauges.link_watermarks.get(peer).copied().is_some_and(is_ahead));
                let is_urgent = self.parts.links.get(peer).is_some_and(|link| link.urgency.peer_has_some.load(Relaxed));
                (!is_urgent && (is_early || self.is_full(setup, gauges.peers.get(peer))))
                    .then(|| Hindrance::Lasting(String::new()))
            }
            _ => None,
        }
    }
}
