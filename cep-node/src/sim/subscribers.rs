//! Clients that subscribe at some node, lose it or leave it, and go on at another.

use std::sync::Arc;

use cep_core::Match;
use cep_lang::Nanos;

use super::host::Host;
use super::scenario::Error;
use crate::deployment::Refusal;
use crate::format::feed::{Bookmark, Letter};
use crate::pubsub::{Compiler, Exchange, Query, Start};
use crate::tree::NodeId;

/// A client, with all that it has been told.
pub struct Subscriber {
    /// What it subscribes to, since the beginning of time.
    pub query: Arc<Query>,
    /// The matches and withdrawals.
    pub told: Vec<Match>,
    /// What it was told to have missed.
    pub gaps: Vec<String>,
    /// How often it has subscribed.
    pub visits: u64,
    /// Its node, and its number there.
    at: Option<(NodeId, u64)>,
    bookmark: Option<Bookmark>,
}

impl Subscriber {
    /// One that has yet to come.
    pub fn new(query: Arc<Query>) -> Subscriber {
        Subscriber { query, told: Vec::new(), gaps: Vec::new(), visits: 0, at: None, bookmark: None }
    }

    /// Whether it has read all its sources up to this time.
    pub(super) fn has_reached(&self, time: Nanos) -> bool {
        let read = self.query.deployment.network.graph.source_streams.iter().filter(|streams| !streams.is_empty());
        let reached = self.bookmark.as_ref().map(|it| it.cursors.values().filter(|it| it.watermark >= time).count());
        reached == Some(read.count())
    }
}

struct Queries(Vec<Arc<Query>>);

impl Compiler for Queries {
    fn compile(&self, text: &str) -> Result<Arc<Query>, Refusal> {
        self.0.iter().find(|query| query.text == text).cloned().ok_or_else(|| Refusal("no such query".into()))
    }
}

impl Host {
    /// Has the subscribers leave that `moves` picks, or come if they are nowhere. Returns the letters for its neighbours.
    pub fn serve(
        &mut self,
        (now, node): (Nanos, NodeId),
        subscribers: &mut [Subscriber],
        mut moves: impl FnMut(bool) -> bool,
    ) -> Result<Vec<(String, Letter)>, Error> {
        let mut letters = Vec::new();
        let deployed = self.machine.as_mut().and_then(|it| Some((Arc::clone(it.processor.deployment()?), it)));
        let Some((deployment, machine)) = deployed.filter(|_| !subscribers.is_empty()) else { return Ok(letters) };
        let compiler = Arc::new(Queries(subscribers.iter().map(|it| Arc::clone(&it.query)).collect()));
        let (state, network) = (machine.processor.state(), || Arc::clone(&deployment.network));
        let (exchange, generation) = self.exchange.get_or_insert_with(|| {
            subscribers.iter_mut().for_each(|it| _ = it.at.take_if(|(at, _)| *at == node));
            (Exchange::new(now, &state.name, network(), Arc::clone(&compiler) as _), state.change.generation)
        });
        if std::mem::replace(generation, state.change.generation) != state.change.generation {
            exchange.deploy(network(), compiler);
        }
        for subscriber in &mut *subscribers {
            match subscriber.at {
                Some((at, number)) if at == node && moves(true) => {
                    (exchange.unsubscribe(number), subscriber.at = None).1
                }
                None if moves(false) => {
                    let start = subscriber.bookmark.clone().map_or(Start::Since(Nanos::MIN), Start::After);
                    subscriber.at = Some((node, exchange.subscribe(&subscriber.query.text, start)?));
                    subscriber.visits += 1;
                }
                _ => {}
            }
        }
        match exchange.has_readers() {
            true => machine.intake.tap(now).iter().for_each(|excerpt| exchange.publish(excerpt)),
            false => machine.intake.untap(),
        }
        loop {
            let polled =
                exchange.poll(now, &mut |read| machine.intake.read_history(&read.source, read.time, read.ordinal));
            letters.extend(polled.letters);
            for (number, batch) in polled.batches {
                let Some(subscriber) = subscribers.iter_mut().find(|it| it.at == Some((node, number))) else {
                    continue;
                };
                let batch = batch?;
                subscriber.told.extend(batch.matches);
                subscriber.gaps.extend(batch.gaps);
                subscriber.bookmark = Some(batch.bookmark);
            }
            if !exchange.is_busy() {
                return Ok(letters);
            }
        }
    }
}
