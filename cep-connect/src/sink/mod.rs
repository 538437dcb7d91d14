//! The sinks. Those that speak `http` put a match into words by its `wording`.

pub mod alertmanager;
pub mod file;
mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod mqtt;
pub mod nats;
mod ready;
pub mod stdout;
pub mod webhook;
mod wording;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use cep_core::matches::WITHDRAWN;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Outgoing, Outlet};

fn lines(matches: &[Outgoing]) -> Vec<u8> {
    matches.iter().flat_map(|outgoing| [outgoing.json.as_bytes(), b"\n"]).collect::<Vec<_>>().concat()
}

/// The rule and the id of a match, or of the one that it withdraws.
fn subject_of(outgoing: &Outgoing) -> (String, String) {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        rule: String,
        id: String,
        fields: serde_json::Value,
    }
    let Named { rule, id, fields } = serde_json::from_str(&outgoing.json).unwrap_or_default();
    let withdrawn = fields["rule"].as_str().zip(fields["id"].as_str()).filter(|_| rule == WITHDRAWN);
    withdrawn.map_or((rule, id), |(rule, id)| (rule.into(), id.into()))
}

/// The topic or subject for a match. A withdrawal goes where its match went.
fn address(template: &str, outgoing: &Outgoing) -> String {
    if !template.contains("{rule}") {
        return template.into();
    }
    template.replace("{rule}", &subject_of(outgoing).0.replace(|c: char| !c.is_alphanumeric(), "_"))
}

/// Is the same for matches that must keep their order: those of one rule and key, and a match and its withdrawal.
fn strand(outgoing: &Outgoing) -> u64 {
    let (rule, id) = subject_of(outgoing);
    let alone = (outgoing.key.is_empty() && outgoing.clears.is_none()).then_some(id);
    xxh3_64(&postcard::to_stdvec(&(rule, &outgoing.key, alone)).unwrap_or_default())
}

/// The matches that are handed out and not done. They outlast a connection.
struct Backlog<O> {
    outlet: O,
    matches: VecDeque<Outgoing>,
}

impl<O: Outlet<Outgoing>> Backlog<O> {
    fn new(outlet: O) -> Backlog<O> {
        Backlog { outlet, matches: VecDeque::new() }
    }

    /// Waits until there are some, or no more will come. It may be cancelled.
    async fn has_more(&mut self) -> bool {
        while self.matches.is_empty() {
            let Some((_, matches)) = self.outlet.next().await else { return false };
            self.matches = matches.into();
        }
        true
    }

    fn done(&mut self, count: usize) {
        self.matches.drain(..count);
        self.outlet.done(count, Bytes::new());
    }

    /// Waits between two attempts, and tells whether another is needed.
    async fn lasts_through(&mut self, pause: Duration) -> bool {
        let until = tokio::time::Instant::now() + pause;
        if tokio::time::timeout_at(until, self.has_more()).await == Ok(false) {
            return false;
        }
        tokio::time::sleep_until(until).await;
        true
    }
}
