//! Searching the logs of matches, which are on the nodes that have sinks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use cep_connect::SinkKind;
use cep_lang::{Nanos, SECOND};
use cep_node::deployment::Corrections;
use cep_node::format::log::{Kind, Logged, Summary};
use cep_node::format::queue::sink_queue;
use serde::{Deserialize, Serialize};

use super::{MOST_RESULTS, in_background, keep_page, needle, period};
use crate::service::answers::{Delivery, Evidence, MatchSearch, Matches, State, Story, key_values};
use crate::service::control::Control;
use crate::service::driver::Worker;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::setup::Sink;
use crate::service::status::{KeptMatch, Status, Time, why_withheld};
use crate::service::store::{Fate, Store, log};

/// Of so many of the latest pages the events are looked for unbidden, if they are no older than this.
const PAGES: usize = 20;
const PAGES_REACH: Nanos = 3600 * SECOND;

/// What one node knows of one match.
#[derive(Default, Serialize, Deserialize)]
pub struct Known {
    kept: Option<KeptMatch>,
    deliveries: Vec<Delivery>,
    evidence: Option<Evidence>,
}

fn unreadable(cause: redb::Error) -> Error {
    Error::State(format!("the log of matches cannot be read: {cause}"))
}

fn limit_of(search: &MatchSearch) -> usize {
    search.limit.unwrap_or(100).clamp(1, MOST_RESULTS)
}

fn ids(summary: &Summary) -> impl Iterator<Item = u64> {
    summary.ids.as_chunks().0.iter().map(|id| u64::from_le_bytes(*id))
}

fn has_key(entry: &Logged, text: &str, values: &[String]) -> bool {
    let has = |asked: &str| {
        let mut parts = entry.key_names.iter().zip(&entry.key_values);
        parts.any(|(name, value)| value == asked || asked.split_once('=') == Some((name, value)))
    };
    has(text) || values.iter().all(|value| has(value))
}

/// By id and revision, when matches were withdrawn and released.
type Sequels = HashMap<(u64, u32), (Option<Time>, Option<Time>)>;

fn note_sequel(sequels: &mut Sequels, entry: &Logged) {
    match entry.kind() {
        Kind::Withdrawn => sequels.entry((entry.id, entry.revision)).or_default().0 = Some(Time(entry.found)),
        Kind::Released => sequels.entry((entry.id, entry.revision)).or_default().1 = Some(Time(entry.found)),
        _ => {}
    }
}

/// It may leave out those whose ids are not `wanted`.
fn sequels(store: &Store, wanted: impl Fn(u64) -> bool) -> Result<Sequels, Error> {
    let mut all = Sequels::new();
    let note = |it: Logged| {
        note_sequel(&mut all, &it);
        Continue(())
    };
    let is_wanted = |summary: &Summary| summary.has_sequels && ids(summary).any(&wanted);
    store.log.scan(Nanos::MAX, is_wanted, None, note).map_err(unreadable)?;
    Ok(all)
}

/// Those of one match, newest first.
fn entries_of(store: &Store, id: u64) -> Result<Vec<Logged>, Error> {
    let mut entries = Vec::new();
    let take = |entry: Logged| {
        entries.extend(entry.ids().any(|it| it == id).then_some(entry));
        Continue(())
    };
    store.log.scan(Nanos::MAX, |summary| ids(summary).any(|it| it == id), None, take).map_err(unreadable)?;
    match entries.iter().find(|it| it.id != id) {
        Some(withdrawal) => entries_of(store, withdrawal.id),
        None => Ok(entries),
    }
}

/// The latest that fit, and one more. For the states `firing` and `withdrawn`, those are the `marked` ids and revisions.
fn search(
    store: &Store,
    search: &MatchSearch,
    marked: &HashSet<(u64, u32)>,
    with_copies: bool,
) -> Result<Vec<Logged>, Error> {
    let MatchSearch { rule, key, text, since, until, state, before, .. } = search;
    let (period, text, values) =
        (period(since, until)?, text.as_deref().map(needle).transpose()?, key.as_deref().map(key_values));
    // Whichever way the key is meant, each block with it has the end of its last value.
    let of_key = values.iter().flatten().last().and_then(|it| it.rsplit('=').next()).map(needle).transpose()?;
    let (hash, marked_ids) = (rule.as_deref().map(log::hash), HashSet::<_>::from_iter(marked.iter().map(|it| it.0)));
    let is_wanted = |summary: &Summary| {
        let has_state = match state {
            Some(State::Late) => summary.has_late,
            Some(State::Withheld) => summary.has_withheld,
            Some(_) => ids(summary).any(|id| marked_ids.contains(&id)),
            None => true,
        };
        has_state
            && summary.earliest <= *period.end()
            && summary.latest >= *period.start()
            && hash.is_none_or(|it| summary.rules.contains(&it))
    };
    let fits = |it: &Logged| {
        let has_state = match state {
            Some(State::Late) => it.is_late,
            Some(State::Withheld) => it.withheld.is_some(),
            Some(_) => marked.contains(&(it.id, it.revision)),
            None => true,
        };
        let mut texts = [&it.json].into_iter().chain(&it.key_values);
        it.kind() == Kind::Match
            && has_state
            && (with_copies || !it.is_copy)
            && period.contains(&it.end)
            && rule.as_ref().is_none_or(|rule| it.rule == *rule)
            && key.as_ref().zip(values.as_ref()).is_none_or(|(text, values)| has_key(it, text, values))
            && text.as_ref().is_none_or(|text| texts.any(|it| text.is_match(it.as_bytes())))
    };
    let mut found = Vec::new();
    let take = |entry: Logged| {
        found.extend(fits(&entry).then_some(entry));
        if found.len() > limit_of(search) { Break(()) } else { Continue(()) }
    };
    let before = before.map_or(Nanos::MAX, |it| it.0);
    store.log.scan(before, is_wanted, text.as_ref().or(of_key.as_ref()), take).map_err(unreadable)?;
    Ok(found)
}

/// If its sink has moved since, it is another node that knows.
fn fires(status: &Status, kept: &KeptMatch) -> bool {
    status
        .firing
        .iter()
        .any(|it| it.node != kept.node && (&it.sent.id, it.sent.revision) == (&kept.sent.id, kept.sent.revision))
}

fn delivery(store: &Store, node: &str, entry: &Logged) -> Delivery {
    let (state, reason) = match entry.item.map(|item| store.queue(&sink_queue(&entry.sink)).fate(item)) {
        Some(Fate::Waiting) => ("waiting", None),
        Some(Fate::Delivered) => ("delivered", None),
        Some(Fate::Refused(reason)) => ("refused", reason),
        Some(Fate::GivenUp) => ("given up", None),
        None if entry.withheld.is_some() => ("withheld", why_withheld(entry)),
        None => ("skipped", Some("it only corrects an earlier match, and this sink takes what is new".into())),
    };
    Delivery { sink: entry.sink.clone(), node: node.into(), state: state.into(), reason }
}

impl Control {
    async fn log(&self) -> Result<Arc<Store>, Error> {
        self.driver.ask(|driver| Arc::clone(&driver.store)).await
    }

    /// Some entries, with what has become of them.
    async fn kept(&self, entries: Vec<Logged>, sequels: Sequels) -> Result<Vec<KeptMatch>, Error> {
        let entries = self
            .driver
            .worker
            .ask(move |worker| Vec::from_iter(entries.into_iter().map(|it| (worker.processor.is_firing(&it), it))));
        let kept = |(firing, entry): (_, Logged)| {
            let (withdrawn, released) = sequels.get(&(entry.id, entry.revision)).copied().unwrap_or_default();
            Some(KeptMatch { firing, withdrawn, released, ..KeptMatch::of(&self.local.name, &entry)? })
        };
        Ok(entries.await?.into_iter().filter_map(kept).collect())
    }

    /// A process has no other node to ask.
    async fn network_status(&self) -> Result<Option<Arc<Status>>, Error> {
        if self.broker.is_some() { self.recent_status().await.map(Some) } else { Ok(None) }
    }

    /// Those that have sinks, or have had.
    async fn nodes_with_logs(&self) -> Result<Vec<String>, Error> {
        let (setup, mut nodes) = (self.driver.setup.borrow().clone(), vec![self.local.name.clone()]);
        nodes.extend(setup.iter().flat_map(|it| &it.sinks).map(|sink| sink.node.clone()));
        if let Some(status) = self.network_status().await? {
            let known = status.nodes.iter().map(|node| node.last_known.as_deref().unwrap_or(node));
            nodes.extend(known.filter(|node| node.keeps_matches).map(|node| node.name.clone()));
        }
        Ok(nodes)
    }

    pub(super) async fn own_matches(&self, asked: MatchSearch, with_copies: bool) -> Result<Vec<KeptMatch>, Error> {
        let firing = |worker: &Worker| worker.processor.firing().map(|it| (it.id, it.revision)).collect();
        let (store, mut marked) = (self.log().await?, HashSet::new());
        if asked.state == Some(State::Firing) {
            marked = self.driver.worker.ask(firing).await?;
        }
        let found = in_background(move || {
            if asked.state == Some(State::Withdrawn) {
                marked.extend(
                    sequels(&store, |_| true)?.into_iter().filter_map(|(it, (withdrawn, _))| withdrawn.map(|_| it)),
                );
            }
            let found = search(&store, &asked, &marked, with_copies)?;
            let ids = HashSet::<_>::from_iter(found.iter().map(|it| it.id));
            Ok((found, sequels(&store, |id| ids.contains(&id))?))
        });
        let (found, sequels) = found.await?;
        self.kept(found, sequels).await
    }

    pub async fn matches(&self, search: MatchSearch) -> Result<Matches, Error> {
        let (mut nodes, setup) = (self.nodes_with_logs().await?, self.driver.setup.borrow().clone());
        if let Some((name, setup)) = search.node.as_ref().zip(setup.as_ref()) {
            let names = setup.network.tree.sites.iter().map(|site| site.name.as_str());
            nodes =
                vec![names.clone().find(|it| it == name).ok_or_else(|| Error::not_found("node", name, names))?.into()];
        }
        let (mut answers, mut silent) =
            self.ask::<Vec<KeptMatch>>(nodes.clone(), Question::Matches(search.clone(), search.node.is_some())).await?;
        if !silent.is_empty() && search.node.is_none() {
            nodes.retain(|node| !silent.contains(node));
            let again = self.ask(nodes, Question::Matches(search.clone(), true)).await?;
            (answers, _) = (again.0, silent.extend(again.1));
        }
        let (mut matches, mut seen) = (answers.concat(), HashSet::new());
        // A rule that has been removed may still have matches.
        setup
            .iter()
            .zip(&search.rule)
            .filter(|_| matches.is_empty())
            .try_for_each(|(setup, rule)| setup.rule(rule).map(drop))?;
        let older = keep_page(&mut matches, limit_of(&search), |it| it.found);
        if let Some(status) = self.network_status().await? {
            matches.iter_mut().for_each(|it| it.firing |= fires(&status, it));
        }
        matches.retain(|it| seen.insert((it.sent.id.clone(), it.sent.revision)));
        Ok(Matches { node: self.local.name.clone(), matches, older, silent })
    }

    /// The latest few matches after a time that have gone to this node's webhooks, Alertmanagers or sinks with events, and whose events are not kept.
    pub(super) async fn latest_pages(&self, after: Nanos) -> Result<Vec<(u64, KeptMatch)>, Error> {
        let (setup, node) = (self.setup().await?, self.local.name.clone());
        let pages = |sink: &Sink| {
            sink.node == node
                && (sink.has_events || matches!(sink.kind, SinkKind::Webhook(_) | SinkKind::Alertmanager(_)))
        };
        let rules =
            setup.sinks.iter().zip(&setup.network.sinks).filter(|(sink, _)| pages(sink)).flat_map(|(_, it)| &it.rules);
        let rules = HashSet::<_>::from_iter(rules.map(|&rule| log::hash(&setup.program.plan.rules[rule].name)));
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.log().await?;
        in_background(move || {
            let (mut latest, mut done, oldest) = (Vec::new(), HashSet::new(), after.max(cep_io::now() - PAGES_REACH));
            let take = |it: Logged| {
                if it.found <= oldest || latest.len() == PAGES {
                    return Break(());
                }
                done.extend(matches!(it.kind(), Kind::Events | Kind::Withdrawn).then_some((it.id, it.revision)));
                let is_page = it.withheld.is_none() && rules.contains(&log::hash(&it.rule));
                latest.extend((is_page && done.insert((it.id, it.revision))).then_some(it));
                Continue(())
            };
            let is_wanted = |summary: &Summary| summary.rules.iter().any(|it| rules.contains(it));
            store.log.scan(Nanos::MAX, is_wanted, None, take).map_err(unreadable)?;
            // One that is sent at the end of a silence is in an earlier entry.
            let page = |sent: Logged| {
                let is_it = |it: &Logged| it.kind() == Kind::Match && it.revision == sent.revision;
                let entry = if is_it(&sent) {
                    sent.clone()
                } else {
                    entries_of(&store, sent.id).ok()?.into_iter().find(is_it)?
                };
                Some((sent.id, KeptMatch { found: Time(sent.found), ..KeptMatch::of(&node, &entry)? }))
            };
            Ok(latest.into_iter().filter_map(page).collect())
        })
        .await
    }

    /// Of its latest revision.
    pub(super) async fn own_match(&self, id: u64) -> Result<Known, Error> {
        let (store, node) = (self.log().await?, self.local.name.clone());
        let found = in_background(move || {
            let mut entries = entries_of(&store, id)?;
            let revision = entries.iter().map(|it| it.revision).max().unwrap_or(0);
            entries.retain(|it| it.revision == revision);
            let of_kind = |kind| entries.iter().find(|it| it.kind() == kind);
            let is_sent = |it: &&Logged| it.kind() != Kind::Withdrawn && !it.sink.is_empty();
            let latest = BTreeMap::from_iter(entries.iter().rev().filter(is_sent).map(|it| (&it.sink, it)));
            let mut sequels = Sequels::new();
            entries.iter().for_each(|it| note_sequel(&mut sequels, it));
            let known = Known {
                kept: None,
                deliveries: latest.into_values().map(|it| delivery(&store, &node, it)).collect(),
                evidence: of_kind(Kind::Events).and_then(|it| serde_json::from_str(&it.json).ok()),
            };
            Ok((of_kind(Kind::Match).or(of_kind(Kind::Withdrawn)).cloned(), sequels, known))
        });
        let (entry, sequels, known) = found.await?;
        Ok(Known { kept: self.kept(Vec::from_iter(entry), sequels).await?.pop(), ..known })
    }

    /// Its id may have the `.REVISION` that some sinks add.
    pub async fn story(&self, id: &str) -> Result<Story, Error> {
        let hex = id.split(['.', '+', '@']).next().filter(|it| it.len() == 16);
        let number = hex.and_then(|it| u64::from_str_radix(it, 16).ok());
        let number =
            number.ok_or_else(|| Error::NotFound("the id of a match has sixteen hexadecimal digits".into()))?;
        let (mut answers, silent) = self.ask::<Known>(self.nodes_with_logs().await?, Question::Match(number)).await?;
        let latest = answers
            .iter_mut()
            .filter_map(|it| it.kept.take())
            .max_by_key(|it| (it.sent.revision, it.withdrawn.is_some()));
        let kept = latest.ok_or_else(|| match silent.is_empty() {
            true => Error::NotFound(format!("no match with the id {id} is kept")),
            false => Error::Unavailable(format!("{} may keep that match, but does not answer", silent.join(" or "))),
        })?;
        let (setup, mut deliveries) =
            (self.setup().await?, Vec::from_iter(answers.iter().flat_map(|it| it.deliveries.clone())));
        let (rule, sinks) = (setup.rule(&kept.sent.rule).ok(), setup.sinks.iter().zip(&setup.network.sinks));
        for (sink, _) in
            sinks.filter(|(sink, it)| silent.contains(&sink.node) && rule.is_some_and(|rule| it.rules.contains(&rule)))
        {
            let reason = Some("its node does not answer".into());
            deliveries.push(Delivery {
                sink: sink.name.clone(),
                node: sink.node.clone(),
                state: "unknown".into(),
                reason,
            });
        }
        let has_episodes = rule.is_some_and(|rule| setup.program.plan.rules[rule].clear.is_some());
        for it in
            deliveries.iter_mut().filter(|it| kept.withdrawn.is_some() && it.state == "delivered" && !has_episodes)
        {
            let sink = setup.network.sinks.iter().position(|sink| sink.name == it.sink);
            let is_untold = sink.is_some_and(|sink| setup.deployment.corrections[sink] == Corrections::New);
            it.reason =
                is_untold.then(|| "it takes no withdrawals, so it has not been told that the match is false".into());
        }
        let evidence = match answers.into_iter().find_map(|it| it.evidence) {
            Some(evidence) => evidence,
            None => self.evidence(u64::from_str_radix(&kept.sent.id, 16).unwrap_or(number), &kept).await,
        };
        let firing = kept.firing || self.network_status().await?.is_some_and(|status| fires(&status, &kept));
        Ok(Story { kept: KeptMatch { firing, ..kept }, deliveries, evidence })
    }
}
