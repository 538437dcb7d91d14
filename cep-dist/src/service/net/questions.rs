//! What nodes ask of one another. Questions and answers are JSON, and answers are packed.

use std::collections::BTreeSet;
use std::time::Duration;

use cep_node::recall::Selection;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Broker;
use crate::service::answers::{MatchSearch, RejectSearch};
use crate::service::error::Error;
use crate::service::status::{Focus, NodeStatus};

/// How long another node has to say how it is doing.
pub const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    Report(Focus),
    /// What these nodes last said to it.
    LastKnown(Vec<String>),
    Trend(String),
    /// With whether those are wanted too that another node lists.
    Matches(MatchSearch, bool),
    Match(u64),
    Rejects(RejectSearch),
    /// The text of a query, and which events are wanted of it. Without that, only how far its sources have come.
    Events(String, Option<Selection>),
    /// A source, and the ordinals of its records.
    Records(String, BTreeSet<u64>),
    /// A sink's refused matches, and the order to send them again or to give them up.
    Refused(String),
    Settle(String, bool),
}

fn subject(node: &str) -> String {
    format!("cep.ask.{node}")
}

impl Broker {
    pub async fn answer_questions<F: Future<Output = Result<Vec<u8>, Error>>>(&self, answer: impl Fn(Question) -> F) {
        let (client, answer) = (self.client().await, &answer);
        let Ok(questions) = client.subscribe(subject(&self.local.name)).await else { return };
        let reply = async |asked: async_nats::Message| {
            let json = answer(serde_json::from_slice(&asked.payload).ok()?).await.ok();
            client.publish(asked.reply?, zstd::bulk::compress(&json.unwrap_or_default(), 1).ok()?.into()).await.ok()
        };
        // The long ones wait for their turns, and must not keep it from saying how it is doing.
        questions.for_each_concurrent(None, async |asked| _ = reply(asked).await).await;
    }

    /// A node's answer, if it gives one in time.
    pub async fn ask<A: DeserializeOwned>(&self, node: &str, question: &Question, patience: Duration) -> Option<A> {
        let client = self.client.get().filter(|_| self.health.problem().is_none())?;
        let asking = client.request(subject(node), serde_json::to_vec(question).ok()?.into());
        let answer = tokio::time::timeout(patience, asking).await.ok()?.ok()?;
        serde_json::from_slice(&zstd::decode_all(&answer.payload[..]).ok()?).ok()
    }

    /// A node's brief status, if it answers.
    pub async fn greet(&self, node: &str) -> Option<NodeStatus> {
        self.ask(node, &Question::Report(Focus::BRIEF), PATIENCE).await
    }
}
