//! Running one rule again on its sources' history. Each source picks the events, and only those cross the links.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use cep_core::Match;
use cep_core::exec::Runtime;
use cep_core::program::Program;
use cep_core::snapshot;
use cep_lang::Nanos;
use cep_lang::plan::Plan;
use cep_node::format::{decode, encode};
use cep_node::pubsub::{Compiler, Query};
use cep_node::recall::Selection;
use serde::{Deserialize, Serialize};

use super::{in_background, lock};
use crate::service::answers::Stretch;
use crate::service::control::Control;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::setup::compile;
use crate::service::status::Time;
use crate::service::subscriptions::{MAX_STATE, Queries, TEXT_BYTES};

/// A node picks so many bytes of events for itself, and for another. It reads for so long, and then gives the newest.
const OWN_BYTES: usize = 16 << 20;
const LINK_BYTES: usize = 2 << 20;
const READING: Duration = Duration::from_secs(4);
/// A rule runs from event to event, or in so many steps where there are none. It is given up if that takes so long or finds
/// so many matches.
const STEPS: i128 = 256;
const RUNNING: Duration = Duration::from_secs(10);
const MOST_MATCHES: usize = 500_000;

/// What one source has for a replay.
#[derive(Serialize, Deserialize)]
pub struct Picked {
    source: usize,
    watermark: Nanos,
    whole_from: Nanos,
    /// Each is a [`snapshot::Events`] in base64.
    blocks: Vec<String>,
}

/// A rule with the events that it is run on.
pub struct Replay {
    pub query: Arc<Query>,
    pub rule: usize,
    sources: Vec<(String, Vec<snapshot::Events>)>,
    /// The time from which all sources have all of them.
    pub whole_from: Nanos,
    /// The least and the greatest watermark, if any source has begun.
    watermarks: Option<(Nanos, Nanos)>,
    /// The nodes that have not answered.
    pub silent: Vec<String>,
}

impl Control {
    /// The text of a subscription, and the number in it of the rule of this name, or else of its last.
    pub(super) async fn compile(&self, text: &str, name: &str) -> Result<(Arc<Query>, usize), Error> {
        if text.len() > TEXT_BYTES {
            return Err(Error::TooLarge(format!("a rule on trial may have {} KiB of text", TEXT_BYTES >> 10)));
        }
        let (setup, text) = (self.setup().await?, text.to_owned());
        let queries = {
            let mut known = lock(&self.memory.queries);
            known.take_if(|it| !Arc::ptr_eq(&it.setup, &setup));
            Arc::clone(known.get_or_insert_with(|| Queries::new(&self.local, setup)))
        };
        let query = in_background(move || Ok(queries.compile(&text)?)).await?;
        let told = &query.deployment.network.sinks[0].rules;
        let rule = told.iter().find(|&&rule| query.plan().rules[rule].name == name).or(told.last()).copied();
        Ok((query, rule.unwrap_or(0)))
    }

    pub(super) async fn own_events(
        &self,
        text: String,
        selection: Option<Selection>,
        is_remote: bool,
    ) -> Result<Vec<Picked>, Error> {
        let ((query, _), is_read) = (self.compile(&text, "").await?, selection.is_some());
        let network = Arc::clone(&query.deployment.network);
        let own = self.driver.ask(move |driver| {
            let own = driver.intake.sources.iter().filter_map(|(name, state)| Some((network.source(name)?, state)));
            let own = own.filter(|(number, _)| !network.graph.source_streams[*number].is_empty());
            Vec::from_iter(
                own.map(|(number, it)| (number, it.progress().watermark, it.history().1, is_read.then(|| it.past()))),
            )
        });
        let (own, for_link) = (own.await?, selection.as_ref().and_then(|it| it.most_bytes).unwrap_or(LINK_BYTES));
        let (most, share) =
            (if is_remote { for_link } else { OWN_BYTES } / own.len().max(1), READING / own.len().max(1) as u32);
        let pick = move |(source, watermark, whole_from, past): (_, _, _, Option<_>)| {
            let (began, asked) = (Instant::now(), selection.as_ref().zip(past.as_ref()));
            let picked = asked
                .map(|(it, past)| it.select(&query, (source, past), |bytes| bytes < most && began.elapsed() < share));
            let (events, whole_from) = picked.unwrap_or((Vec::new(), whole_from));
            Picked {
                source,
                watermark,
                whole_from,
                blocks: events.iter().map(|it| BASE64_STANDARD.encode(encode(it))).collect(),
            }
        };
        in_background(move || Ok(own.into_iter().map(pick).collect())).await
    }

    pub(super) async fn own_records(
        &self,
        source: String,
        ordinals: BTreeSet<u64>,
    ) -> Result<BTreeMap<u64, String>, Error> {
        let own = self.driver.ask(move |driver| {
            let state = driver.intake.sources.get(&source)?;
            Some((Arc::clone(driver.intake.deployment()?), state.number, state.past()))
        });
        let own = own.await?;
        in_background(move || {
            Ok(own.map(|(deployment, number, past)| past.texts(&deployment, number, &ordinals)).unwrap_or_default())
        })
        .await
    }

    /// Without a selection it has no events, and only knows how far the sources have come.
    pub(super) async fn gather(
        &self,
        (query, rule): &(Arc<Query>, usize),
        selection: Option<Selection>,
    ) -> Result<Replay, Error> {
        let (setup, network) = (self.setup().await?, &query.deployment.network);
        let read = network.sources.iter().zip(&network.graph.source_streams).filter(|(_, streams)| !streams.is_empty());
        let nodes =
            read.filter_map(|(source, _)| Some(setup.sources[setup.source(&source.name)?].node.clone())).collect();
        let question = Question::Events(query.text.clone(), selection.map(|it| Selection { rule: *rule, ..it }));
        let (answers, silent) = self.ask::<Vec<Picked>>(nodes, question).await?;
        let mut sources = Vec::from_iter(network.sources.iter().map(|source| (source.name.clone(), Vec::new())));
        for Picked { source, blocks, .. } in answers.iter().flatten() {
            let events = blocks.iter().filter_map(|block| decode(&BASE64_STANDARD.decode(block).ok()?.into()));
            if let Some((_, known)) = sources.get_mut(*source) {
                known.extend(events);
            }
        }
        let watermarks = || answers.iter().flatten().map(|it| it.watermark).filter(|it| *it > Nanos::MIN / 2);
        let whole_from = answers.iter().flatten().map(|it| it.whole_from).max().unwrap_or(Nanos::MIN);
        Ok(Replay {
            query: Arc::clone(query),
            rule: *rule,
            sources,
            whole_from,
            watermarks: watermarks().min().zip(watermarks().max()),
            silent,
        })
    }
}

impl Replay {
    /// The time before which its rule can have had all events, those at the watermark included. One that can rest on silence waits for its slowest source.
    pub fn present(&self) -> Result<Nanos, Error> {
        let program = self.query.deployment.program();
        let waits = (0..program.plan.rules.len()).any(|rule| program.rests_on_silence(rule));
        self.watermarks.map(|(least, most)| if waits { least } else { most }.saturating_add(1)).ok_or_else(|| {
            Error::Unavailable(match self.silent.is_empty() {
                true => "no source of this rule has begun, so there is no history to run it on".into(),
                false => format!("its history is on {}, which does not answer", self.silent.join(" and ")),
            })
        })
    }

    /// What it has of some time, for whose matches the events are needed from `primed_from` on.
    pub fn stretch(&self, primed_from: Nanos, Range { start, end }: Range<Nanos>) -> Stretch {
        let whole_from = Time(self.whole_from);
        let short = (self.whole_from > primed_from).then(|| {
            format!("It has no events from before {whole_from}, since the history or the size of a replay ends there.")
        });
        let silent = self.silent.iter().map(|node| format!("It lacks the events of `{node}`, which does not answer."));
        Stretch {
            from: Time(start.max(self.whole_from).min(end)),
            until: Time(end),
            gaps: short.into_iter().chain(silent).collect(),
        }
    }

    /// Its rules, compiled anew. If it begins in the middle of the input, they are warm already.
    pub fn plan(&self, is_warm: bool) -> Result<Plan, Error> {
        let mut plan = compile(&self.query.deployment.revision)?;
        plan.rules.iter_mut().filter(|_| is_warm).for_each(|rule| rule.warmup = None);
        Ok(plan)
    }

    /// Takes the events of some time. It gives all rules' matches.
    pub fn run(
        &self,
        program: &Arc<Program>,
        Range { start, end }: Range<Nanos>,
    ) -> Result<(Runtime, Vec<Match>), Error> {
        let (began, mut found) = (Instant::now(), Vec::new());
        let mut runtime = Runtime::of_past(program, &self.sources, start, MAX_STATE as usize);
        let mut time = runtime.next_event().unwrap_or(end).min(end);
        let step = ((i128::from(end) - i128::from(time)) / STEPS + 1) as Nanos;
        loop {
            runtime.pass_until(time, &mut |it| found.extend((found.len() <= MOST_MATCHES).then_some(it)));
            if began.elapsed() > RUNNING || found.len() > MOST_MATCHES {
                return Err(Error::TooLarge(
                    "the rule has too much to do in that time; choose a shorter one, or one key".into(),
                ));
            } else if time == end {
                return Ok((runtime, found));
            }
            let next = runtime.next_event().map_or(end, |next| next.max(time).saturating_add(1));
            time = time.saturating_add(step).min(next).min(end);
        }
    }
}
