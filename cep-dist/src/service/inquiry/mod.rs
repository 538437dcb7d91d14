//! Questions about the whole network, which any node answers by asking the others.
//!
//! A `survey` gives the status, with its `problems`. `matches` and `rejects` are searched where they are kept. For a match's
//! `evidence`, and for `rules` that are explained or tried, there is a `replay` of the sources' history. None of this
//! runs on the threads that detect.

mod evidence;
mod matches;
mod problems;
mod rejects;
mod replay;
mod rules;
mod survey;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cep_core::trace;
use cep_lang::plan::Rule;
use cep_node::format::decode;
use cep_node::format::queue::Delivery;
use regex::bytes::{Regex, RegexBuilder};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use super::answers::{Evidence, key_values};
use super::control::{Control, blocking};
use super::driver::{Driver, STACK_BYTES};
use super::error::Error;
use super::net::Question;
use super::status::{NodeStatus, Status, Time};
use super::subscriptions::Queries;

/// How long another node has for a search or a selection.
const PATIENCE: Duration = Duration::from_secs(8);
/// For so long after it has failed a survey, a node is asked nothing else.
const SHUNNED: Duration = Duration::from_secs(2);
const REFUSALS_SHOWN: usize = 100;
const MOST_RESULTS: usize = 1000;
const NEEDLE_BYTES: usize = 1000;
/// So many searches and replays run at once. Those that explain or try a rule are the long ones, and must leave turns for
/// the events of matches.
static TURNS: Semaphore = Semaphore::const_new(4);
static LONG_TURNS: Semaphore = Semaphore::const_new(2);

/// What a node remembers of earlier inquiries.
#[derive(Default)]
pub struct Memory {
    /// By node: what it last said, and when it last failed to answer.
    last_known: Mutex<BTreeMap<String, NodeStatus>>,
    silent: Mutex<BTreeMap<String, Instant>>,
    /// All who look at the console share one survey.
    recent: tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>,
    queries: Mutex<Option<Arc<Queries>>>,
    /// By id, the matches whose events have not been found of late.
    unfound: Mutex<BTreeMap<u64, (Instant, Evidence)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn take_turn(turns: &'static Semaphore) -> Result<SemaphorePermit<'static>, Error> {
    let turn = tokio::time::timeout(PATIENCE, turns.acquire()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| Error::Unavailable("the service is busy with other searches and replays".into()))
}

/// Does long work on a thread of its own, which gives way to those that detect.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (turn, (answer, answered)) = (take_turn(&TURNS).await?, oneshot::channel());
    let run = move || {
        // Elsewhere it would be that of the whole process.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
        _ = (answer.send(work()), turn);
    };
    let thread = std::thread::Builder::new().name("cep inquiry".into()).stack_size(STACK_BYTES);
    thread.spawn(run).map_err(|cause| Error::Unavailable(cause.to_string()))?;
    answered.await.map_err(|_| Error::stopped())?
}

/// It finds some text in any case, as it is or as JSON has it.
fn needle(text: &str) -> Result<Regex, Error> {
    let too_long = || Error::TooLarge(format!("a search may have {NEEDLE_BYTES} bytes of text"));
    let in_json = Some(Value::from(text).to_string()).filter(|_| text.len() <= NEEDLE_BYTES).ok_or_else(too_long)?;
    let either = [text, &in_json[1..in_json.len() - 1]].map(regex::escape).join("|");
    RegexBuilder::new(&either).case_insensitive(true).build().map_err(|_| too_long())
}

/// The first and the last time that a search wants.
fn period(since: &Option<String>, until: &Option<String>) -> Result<std::ops::RangeInclusive<i64>, Error> {
    let time = |name, text: &Option<String>, usual| {
        text.as_ref().map_or(Ok(usual), |text| Time::ago(name, text).map(|it| it.0))
    };
    Ok(time("since", since, i64::MIN)?..=time("until", until, i64::MAX)?)
}

/// Keeps the latest of what several nodes have found, oldest first. If that leaves some out, it gives where they end.
fn keep_page<T>(all: &mut Vec<T>, limit: usize, time: impl Fn(&T) -> Time) -> Option<Time> {
    all.sort_by_key(&time);
    let older = time(all.get(all.len().checked_sub(limit).filter(|first| *first > 0)?)?);
    all.retain(|it| time(it) >= older);
    Some(older)
}

/// The parts of a rule's key that some text gives. A lone part may have commas in it.
pub fn key_of(rule: &Rule, text: Option<&str>) -> Result<Vec<Option<String>>, Error> {
    let parts = |values: &[String]| trace::Question::key_of(rule, values).map_err(Error::Invalid);
    text.map_or_else(
        || parts(&[]),
        |text| {
            let values = key_values(text);
            if rule.key.len() == 1 && values.len() > 1 { parts(&[text.into()]) } else { parts(&values) }
        },
    )
}

impl Control {
    /// The answers of some nodes, and the names of those that give none.
    async fn ask<A: DeserializeOwned>(
        &self,
        mut nodes: Vec<String>,
        question: Question,
    ) -> Result<(Vec<A>, Vec<String>), Error> {
        nodes.sort();
        nodes.dedup();
        let is_shunned =
            |node: &String| lock(&self.memory.silent).get(node).is_some_and(|since| since.elapsed() < SHUNNED);
        let question = &question;
        let ask = async |node: &String| match &self.broker {
            Some(_) if is_shunned(node) => Ok(None),
            Some(broker) if *node != self.local.name => Ok(broker.ask(node, question, PATIENCE).await),
            _ => self.answer(question.clone(), false).await.map(|json| serde_json::from_slice(&json).ok()),
        };
        let answers = futures::future::try_join_all(nodes.iter().map(|node| ask(node))).await?;
        let silent =
            nodes.iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(node, _)| node.clone()).collect();
        Ok((answers.into_iter().flatten().collect(), silent))
    }

    pub async fn answer_others(self) {
        if let Some(broker) = &self.broker {
            broker.answer_questions(|question| self.answer(question, true)).await;
        }
    }

    /// This node's own answer, as JSON.
    async fn answer(&self, question: Question, is_remote: bool) -> Result<Vec<u8>, Error> {
        use serde_json::to_vec;
        let json = match question {
            Question::Report(focus) => to_vec(&self.own_report(focus).await?),
            Question::LastKnown(nodes) => {
                to_vec(&Vec::from_iter(lock(&self.memory.last_known).values().filter(|it| nodes.contains(&it.name))))
            }
            Question::Trend(rule) => to_vec(&self.driver.worker.ask(move |worker| worker.trends.of(&rule)).await?),
            Question::Matches(search, with_copies) => to_vec(&self.own_matches(search, with_copies).await?),
            Question::Match(id) => to_vec(&self.own_match(id).await?),
            Question::Rejects(search) => to_vec(&self.own_rejects(search).await?),
            Question::Events(text, selection) => to_vec(&self.own_events(text, selection, is_remote).await?),
            Question::Records(source, ordinals) => to_vec(&self.own_records(source, ordinals).await?),
            Question::Refused(sink) => to_vec(&self.own_refused(sink).await?),
            Question::Settle(sink, resends) => {
                to_vec(&self.driver.ask(move |driver| settle(driver, &sink, resends)).await??)
            }
        };
        json.map_err(Error::config)
    }

    /// Asks the node of a sink. One that the config no longer has can only be here.
    async fn ask_sink<A: DeserializeOwned>(&self, sink: &str, question: Question) -> Result<A, Error> {
        let node =
            self.setup().await?.sinks.iter().find(|it| it.name == sink).map_or(&self.local.name, |it| &it.node).clone();
        let silence = Error::Unavailable(format!("the sink `{sink}` is on the node `{node}`, which does not answer"));
        self.ask(vec![node], question).await?.0.pop().ok_or(silence)
    }

    /// The oldest matches that a sink has had refused, each with its `reason`.
    pub async fn refused(&self, sink: String) -> Result<Vec<Value>, Error> {
        self.ask_sink(&sink, Question::Refused(sink.clone())).await
    }

    /// Has all of them sent again, or given up. Gives how many they are.
    pub async fn settle_refused(&self, sink: String, resends: bool) -> Result<u64, Error> {
        self.ask_sink(&sink, Question::Settle(sink.clone(), resends)).await
    }

    async fn own_refused(&self, sink: String) -> Result<Vec<Value>, Error> {
        let queue = self.driver.ask(move |driver| driver.queue_of(&sink).map(|(queue, _)| queue)).await??;
        let kept =
            blocking(move || queue.refusals(REFUSALS_SHOWN).map_err(|cause| Error::State(cause.to_string()))).await?;
        let found = |item| decode::<Delivery>(item)?.json.parse::<Value>().ok();
        Ok(kept.iter().map(|it| json!({ "reason": it.reason, "match": found(&it.item) })).collect())
    }
}

fn settle(driver: &Driver, sink: &str, resends: bool) -> Result<u64, Error> {
    let (queue, running) = driver.queue_of(sink)?;
    let (count, _) = queue.kept();
    match resends {
        true if running.is_removed => Err(Error::Invalid(format!("add `{sink}` to the config again first")))?,
        true => queue.resend_refused(),
        false => queue.discard_refused(),
    }
    Ok(count)
}
