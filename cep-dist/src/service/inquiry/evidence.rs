//! The events behind matches. Detection keeps none, so they are found by a replay that comes to the same match.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cep_connect::Outgoing;
use cep_core::json::Json;
use cep_core::matches::{listed_events, reported};
use cep_core::program::Program;
use cep_lang::Nanos;
use cep_lang::plan::Shape;
use cep_node::format::log::{Kind, Logged};
use cep_node::recall::Selection;
use futures::StreamExt;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::replay::Replay;
use super::{in_background, lock};
use crate::service::answers::{Event, Evidence};
use crate::service::control::Control;
use crate::service::driver::Errand;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::status::{KeptMatch, Match, Time};

/// A match has at most so many events, those behind other rules' matches included.
const MOST_EVENTS: usize = 200;
/// A sink waits so long for the events of some matches, and then goes on without.
const PATIENCE: Duration = Duration::from_secs(10);
/// For so long after they were not found, they are not looked for again. A node that was silent is asked sooner.
const RETRY: Duration = Duration::from_secs(20);

/// How often the events of new pages are looked for, and how much of them may then cross a link for one.
const ROUNDS: Duration = Duration::from_secs(10);
const UNBIDDEN_BYTES: usize = 64 << 10;

/// A match, and the values of its key.
type Sought = (Match, Vec<String>);

/// The matches of a replay, by rule and end.
struct Found(HashMap<(String, Time), Vec<cep_core::Match>>);

impl Found {
    fn find(&self, (rule, end): (&str, Time), fits: impl Fn(&cep_core::Match) -> bool) -> Option<&cep_core::Match> {
        self.0.get(&(rule.into(), end))?.iter().find(|it| fits(it))
    }

    /// The same match need not have the same id, if its source has since got another number.
    fn evidence(&self, (sought, key): &Sought) -> Option<Evidence> {
        let is_same = |it: &cep_core::Match| {
            let has_key = key.is_empty() || reported(it).key.iter().map(ToString::to_string).eq(key.iter().cloned());
            has_key && reported(it).start == sought.start.0 && has_fields(it, &sought.fields)
        };
        let place = (&*sought.rule, sought.end);
        let found = self.find(place, |it| it.id() == sought.id && is_same(it)).or_else(|| self.find(place, is_same))?;
        let (events, events_left_out) = self.events(found, MOST_EVENTS);
        Some(Evidence { events: Some(events), events_left_out, ..Evidence::default() })
    }

    /// At most so many, from both ends, and how many are left out.
    fn events(&self, found: &cep_core::Match, most: usize) -> (Vec<Event>, usize) {
        let listed = listed_events(found);
        let (all, left_out) = (listed.items(), listed.items().len().saturating_sub(most));
        let (head, room) = ((most / 2).min(all.len()), most.saturating_sub(all.len()) / all.len().max(1));
        let event = |value| {
            let mut event: Event = serde_json::from_value(serde_json::to_value(Json(value)).ok()?).ok()?;
            let fed =
                self.find((&event.event_type, event.time), |it| event.file.is_none() && has_fields(it, &event.fields));
            (event.id, event.events) = fed.map(|it| (Some(it.id()), self.events(it, room).0)).unwrap_or_default();
            Some(event)
        };
        (all[..head].iter().chain(&all[head + left_out..]).filter_map(event).collect(), left_out)
    }
}

fn has_fields(found: &cep_core::Match, fields: &Map<String, Value>) -> bool {
    serde_json::to_value(found).is_ok_and(|it| it["fields"].as_object() == Some(fields))
}

fn each_event(events: &mut [Event], take: &mut impl FnMut(&mut Event)) {
    for event in events {
        take(event);
        each_event(&mut event.events, take);
    }
}

fn lack(reason: String) -> Evidence {
    Evidence { no_events: Some(reason), ..Evidence::default() }
}

fn why_not(Replay { silent, whole_from, .. }: &Replay, needed_from: Nanos) -> String {
    match () {
        _ if !silent.is_empty() => format!("Some may be on {}, which does not answer.", silent.join(" and ")),
        _ if *whole_from > needed_from => {
            format!(
                "Its sources' history, or as much as one replay reads of it, has nothing before {}.",
                Time(*whole_from)
            )
        }
        _ => "The rule does not find this match again in the history. It or a table has changed, since the match or shortly before it.".into(),
    }
}

/// What a replay needs for some matches of a rule whose key has so many parts, if it begins a `lead` before each.
fn selection<'s>(
    sought: impl Iterator<Item = &'s Sought> + Clone,
    parts: usize,
    lead: Nanos,
    terms: Selection,
) -> Option<Selection> {
    let mut keys = BTreeMap::new();
    for (sent, key) in sought.clone() {
        let first = keys.entry(key.clone()).or_insert(Nanos::MAX);
        *first = sent.start.0.saturating_sub(lead).min(*first);
    }
    let (from, until) = (*keys.values().min()?, sought.map(|(sent, _)| sent.end.0.saturating_add(1)).max()?);
    let parts = (0..parts).filter(|_| keys.keys().all(|key| key.len() == parts)).collect();
    Some(Selection { from, until, parts, keys: keys.into_iter().collect(), ..terms })
}

impl Control {
    /// For some matches of one rule, in their order. Each replay reads more than the last, and is for those still lacking.
    async fn find_events(&self, name: &str, sought: Vec<Sought>, terms: Selection) -> Result<Vec<Evidence>, Error> {
        let (compiled, sought) = (self.compile(name, name).await?, Arc::new(sought));
        let (plan, span, mut all) = (compiled.0.plan(), compiled.0.span(), vec![Evidence::default(); sought.len()]);
        let rule = &plan.rules[compiled.1];
        // A window, or another rule, might come to the same match on less than all its events.
        let least = if matches!(rule.shape, Shape::Pattern(_)) && plan.rules.len() == 1 { 0 } else { span };
        let mut tries = vec![(least, false), (span, false), (least, true), (Nanos::MAX, true)];
        tries.dedup();
        for (lead, has_stragglers) in tries {
            let lacking = Vec::from_iter((0..all.len()).filter(|&at| all[at].events.is_none()));
            let terms = Selection { has_stragglers, ..terms.clone() };
            let Some(selection) = selection(lacking.iter().map(|&at| &sought[at]), rule.key.len(), lead, terms) else {
                break;
            };
            let (period, sought) = (selection.from..selection.until, Arc::clone(&sought));
            let replay = self.gather(&compiled, Some(selection)).await?;
            let has_no_more = has_stragglers && (replay.whole_from > period.start || !replay.silent.is_empty());
            let found = in_background(move || {
                let (mut found, program) = (Found(HashMap::new()), Program::keeping_events(replay.plan(true)?));
                for it in replay.run(&program, period)?.1 {
                    found.0.entry((it.rule().into(), Time(reported(&it).end))).or_default().push(it);
                }
                let evidence = |at: usize| {
                    let needed_from = sought[at].0.start.0.saturating_sub(least);
                    // What is left of a window may still give the match, and would pass for all of it.
                    let is_whole = replay.whole_from <= needed_from || span == Nanos::MAX;
                    let evidence = found.evidence(&sought[at]).filter(|_| is_whole);
                    let evidence = evidence.unwrap_or_else(|| lack(why_not(&replay, needed_from)));
                    (at, Evidence { silent: replay.silent.clone(), ..evidence })
                };
                Ok(Vec::from_iter(lacking.into_iter().map(evidence)))
            });
            found.await?.into_iter().for_each(|(at, evidence)| all[at] = evidence);
            if has_no_more {
                break;
            }
        }
        Ok(all)
    }

    /// Likewise for one match that someone looks at, again and again.
    pub(super) async fn evidence(&self, id: u64, kept: &KeptMatch) -> Evidence {
        lock(&self.memory.unfound)
            .retain(|_, (since, it)| since.elapsed() < if it.silent.is_empty() { RETRY } else { RETRY / 5 });
        if let Some((_, known)) = lock(&self.memory.unfound).get(&id) {
            return known.clone();
        }
        let found = self.keep_evidence(id, kept, None).await;
        let evidence = found.unwrap_or_else(|cause| lack(format!("They cannot be looked for: {cause}.")));
        let is_lacking = evidence.events.is_none() || !evidence.silent.is_empty();
        lock(&self.memory.unfound).extend(is_lacking.then(|| (id, (Instant::now(), evidence.clone()))));
        evidence
    }

    /// Whoever is paged may look only when the history has moved on. So the events of those matches are found unbidden, in
    /// a small share of the time.
    pub async fn keep_evidence_of_pages(self) {
        let mut after = 0;
        loop {
            tokio::time::sleep(ROUNDS).await;
            let (latest, began) = (self.latest_pages(after).await.unwrap_or_default(), Instant::now());
            for (id, kept) in latest {
                after = after.max(kept.found.0);
                _ = self.keep_evidence(id, &kept, Some(UNBIDDEN_BYTES)).await;
            }
            tokio::time::sleep(20 * began.elapsed()).await;
        }
    }

    /// With their records. Once all are found, they are kept with the match, and so outlast the history.
    async fn keep_evidence(&self, id: u64, kept: &KeptMatch, most_bytes: Option<usize>) -> Result<Evidence, Error> {
        let (KeptMatch { sent, key, withdrawn, found, .. }, setup) = (kept, self.setup().await?);
        if setup.rule(&sent.rule).is_err() {
            return Ok(lack("Its rule has been removed.".into()));
        }
        // One that has been withdrawn is found only without the late event.
        let terms = Selection { arrived_by: withdrawn.map(|_| found.0), most_bytes, ..Selection::default() };
        let mut evidence =
            self.find_events(&sent.rule, vec![(sent.clone(), key.values().cloned().collect())], terms).await?.remove(0);
        let Some(events) = &mut evidence.events else { return Ok(evidence) };
        let place = |event: &Event| event.file.clone().zip(event.line.and_then(|line| line.checked_sub(1)));
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        each_event(events, &mut |event| {
            _ = place(event).map(|(source, ordinal)| wanted.entry(source).or_default().insert(ordinal))
        });
        for (source, ordinals) in wanted {
            let node = Vec::from_iter(setup.source(&source).map(|it| setup.sources[it].node.clone()));
            let (texts, silent) =
                self.ask::<BTreeMap<u64, String>>(node, Question::Records(source.clone(), ordinals)).await?;
            let text = |event: &Event| texts.first()?.get(&place(event).filter(|it| it.0 == source)?.1).cloned();
            each_event(events, &mut |event| event.record = text(event).or(event.record.take()));
            evidence.silent.extend(silent.into_iter().find(|node| !evidence.silent.contains(node)));
        }
        if !evidence.silent.is_empty() {
            return Ok(evidence);
        }
        let (json, revision) = (serde_json::to_string(&evidence).map_err(Error::config)?, sent.revision.unwrap_or(0));
        let entry = Logged { kind: Kind::Events.into(), id, revision, found: cep_io::now(), json, ..Logged::default() };
        self.driver.worker.post(move |worker| worker.store.log.append([entry]))?;
        Ok(evidence)
    }

    /// Gives each match an `events`, which is null if they are not found in time. A withdrawal has none.
    async fn add_events(&self, items: &mut [Outgoing]) {
        let (mut by_rule, deadline) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), tokio::time::Instant::now() + PATIENCE);
        for (at, item) in items.iter().enumerate().filter(|(_, it)| !it.is_undone) {
            let Some(sent) =
                serde_json::from_str::<Match>(&item.json).ok().filter(|it| it.rule != cep_core::matches::WITHDRAWN)
            else {
                continue;
            };
            by_rule
                .entry(sent.rule.clone())
                .or_default()
                .extend([(at, (sent, item.key.iter().map(|it| it.1.clone()).collect()))]);
        }
        for (rule, (places, sought)) in by_rule {
            let found = tokio::time::timeout_at(deadline, self.find_events(&rule, sought, Selection::default()))
                .await
                .ok()
                .and_then(Result::ok);
            for (at, evidence) in
                places.into_iter().zip(found.into_iter().flatten().chain(std::iter::repeat(Evidence::default())))
            {
                let left_out =
                    Some(evidence.events_left_out).filter(|it| *it > 0).map(|it| format!(",\"events_left_out\":{it}"));
                let more =
                    format!(",\"events\":{}{}", serde_json::json!(evidence.events), left_out.unwrap_or_default());
                let Outgoing { json, unsteady, .. } = &mut items[at];
                json.insert_str(json.len() - 1, &more);
                *unsteady = more.len() + 1;
            }
        }
    }

    pub async fn find_events_for_sinks(self, mut errands: mpsc::UnboundedReceiver<Errand>) {
        let run = async |(mut items, answer): Errand| {
            self.add_events(&mut items).await;
            _ = answer.send(items);
        };
        futures::stream::poll_fn(|context| errands.poll_recv(context)).for_each_concurrent(None, run).await;
    }
}
