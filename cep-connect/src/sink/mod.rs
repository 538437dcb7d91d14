//! The sinks.

pub mod alertmanager;
pub mod file;
pub mod http;
pub mod mqtt;
pub mod nats;
pub mod stdout;
pub mod webhook;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use cep_core::matches::WITHDRAWN;
use serde::Deserialize;

use super::{Health, Outgoing, Outlet};

fn lines(matches: &[Outgoing]) -> Vec<u8> {
    matches.iter().flat_map(|outgoing| [outgoing.json.as_bytes(), b"\n"]).collect::<Vec<_>>().concat()
}

/// The topic or subject for a match. A withdrawal goes where its match went.
fn address(template: &str, outgoing: &Outgoing) -> String {
    #[derive(Deserialize)]
    struct Named {
        rule: String,
        fields: serde_json::Value,
    }
    if !template.contains("{rule}") {
        return template.into();
    }
    let of = |named: Named| {
        named.fields["rule"].as_str().filter(|_| named.rule == WITHDRAWN).map_or(named.rule.clone(), String::from)
    };
    let rule = serde_json::from_str(&outgoing.json).map_or_else(|_| "_".into(), of);
    template.replace("{rule}", &rule.replace(|c: char| !c.is_alphanumeric(), "_"))
}

fn give_up(health: &Health, id: &str, reason: impl ToString) {
    health.given_up.fetch_add(1, Relaxed);
    tracing::warn!(part = health.name, id, reason = reason.to_string(), "gave up a match that can never be taken");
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
