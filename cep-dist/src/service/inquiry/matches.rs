//! Searching the logs of matches, which are on the nodes that have sinks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use cep_connect::SinkKind;
use cep_lang::{Nanos, SECOND};
use cep_node::format::log::{Kind, Logged, Summary};
use cep_node::format::queue::sink_queue;
use serde::{Deserialize, Serialize};

use super::{MOST_RESULTS, in_background, keep_page, needle, period};
use crate::service::answers::{Delivery, Evidence, MatchSearch, Matches, State, Story, key_values};
use crate::service::control::Control;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::setup::Sink;
use crate::service::status::{KeptMatch, Time, why_withheld};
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

/// The latest that fit, and one more.
fn search(
    store: &Store,
    search: &MatchSearch,
    firing: &HashSet<(u64, u32)>,
    with_copies: bool,
) -> Result<Vec<(Logged, Option<Time>)>, Error> {
    let MatchSearch { rule, key, text, since, until, state, before, .. } = search;
    let (period, text, values) =
        (period(since, until)?, text.as_deref().map(needle).transpose()?, key.as_deref().map(key_values));
    // Whichever way the key is meant, each block with it has the end of its last value.
    let of_key = values.iter().flatten().last().and_then(|it| it.rsplit('=').next()).map(needle).transpose()?;
    let mut withdrawn = HashMap::new();
    let note = |it: Logged| {
        (
            withdrawn.extend((it.kind() == Kind::Withdrawn).then_some(((it.id, it.revision), Time(it.found)))),
            Continue(()),
        )
            .1
    };
    store.log.scan(Nanos::MAX, (|summary: &Summary| summary.has_withdrawals, None), note).map_err(unreadable)?;
    let (hash, marked) = (rule.as_deref().map(log::hash), |all: &mut dyn Iterator<Item = &(u64, u32)>| {
        HashSet::<_>::from_iter(all.map(|it| it.0))
    });
    let marked = if *state == Some(State::Firing) { marked(&mut firing.iter()) } else { marked(&mut withdrawn.keys()) };
    let is_wanted = |summary: &Summary| {
        let has_state = match state {
            Some(State::Late) => summary.has_late,
            Some(State::Withheld) => summary.has_withheld,
            Some(_) => ids(summary).any(|id| marked.contains(&id)),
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
            Some(State::Firing) => firing.contains(&(it.id, it.revision)),
            Some(State::Withdrawn) => withdrawn.contains_key(&(it.id, it.revision)),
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
        found.extend(
            fits(&entry)
                .then(|| (withdrawn.get(&(entry.id, entry.revision)).copied(), entry))
                .map(|(time, it)| (it, time)),
        );
        if found.len() > limit_of(search) { Break(()) } else { Continue(()) }
    };
    let before = before.map_or(Nanos::MAX, |it| it.0);
    store.log.scan(before, (&is_wanted, text.as_ref().or(of_key.as_ref())), take).map_err(unreadable)?;
    Ok(found)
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
    /// The store, and the ids and revisions of what is firing.
    async fn log(&self) -> Result<(Arc<Store>, HashSet<(u64, u32)>), Error> {
        self.driver
            .worker
            .ask(|it| (Arc::clone(&it.store), it.processor.firing().map(|it| (it.id, it.revision)).collect()))
            .await
    }

    /// This one too, since it may have had a sink.
    fn nodes_with_logs(&self) -> Vec<String> {
        let setup = self.driver.setup.borrow();
        setup.iter().flat_map(|it| &it.sinks).map(|sink| sink.node.clone()).chain([self.local.name.clone()]).collect()
    }

    pub(super) async fn own_matches(&self, asked: MatchSearch, with_copies: bool) -> Result<Vec<KeptMatch>, Error> {
        let ((store, firing), node) = (self.log().await?, self.local.name.clone());
        in_background(move || {
            let kept = |(entry, withdrawn): (Logged, _)| {
                Some(KeptMatch {
                    withdrawn,
                    firing: firing.contains(&(entry.id, entry.revision)),
                    ..KeptMatch::of(&node, &entry)?
                })
            };
            Ok(search(&store, &asked, &firing, with_copies)?.into_iter().filter_map(kept).collect())
        })
        .await
    }

    pub async fn matches(&self, search: MatchSearch) -> Result<Matches, Error> {
        let (setup, mut nodes) = (self.driver.setup.borrow().clone(), self.nodes_with_logs());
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
        matches.retain(|it| seen.insert((it.sent.id.clone(), it.sent.revision)));
        Ok(Matches { node: self.local.name.clone(), matches, older, silent })
    }

    /// The latest few matches after a time that have gone to this node's webhooks or Alertmanagers, and whose events are not kept.
    pub(super) async fn latest_pages(&self, after: Nanos) -> Result<Vec<(u64, KeptMatch)>, Error> {
        let (setup, node) = (self.setup().await?, self.local.name.clone());
        let pages =
            |sink: &Sink| sink.node == node && matches!(sink.kind, SinkKind::Webhook(_) | SinkKind::Alertmanager(_));
        let rules =
            setup.sinks.iter().zip(&setup.network.sinks).filter(|(sink, _)| pages(sink)).flat_map(|(_, it)| &it.rules);
        let rules = HashSet::<_>::from_iter(rules.map(|&rule| log::hash(&setup.program.plan.rules[rule].name)));
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.driver.ask(|driver| Arc::clone(&driver.store)).await?;
        in_background(move || {
            let (mut latest, mut done) = (Vec::new(), HashSet::new());
            let take = |it: Logged| {
                done.extend(matches!(it.kind(), Kind::Events | Kind::Withdrawn).then_some((it.id, it.revision)));
                let is_page = it.kind() == Kind::Match && it.withheld.is_none() && rules.contains(&log::hash(&it.rule));
                if it.found > after && is_page && !done.contains(&(it.id, it.revision)) {
                    latest.extend(KeptMatch::of(&node, &it).map(|kept| (it.id, kept)));
                }
                if it.found > after.max(cep_io::now() - PAGES_REACH) && latest.len() < PAGES {
                    Continue(())
                } else {
                    Break(())
                }
            };
            store
                .log
                .scan(Nanos::MAX, (|summary: &Summary| summary.rules.iter().any(|it| rules.contains(it)), None), take)
                .map_err(unreadable)?;
            Ok(latest)
        })
        .await
    }

    /// Of its latest revision.
    pub(super) async fn own_match(&self, id: u64) -> Result<Known, Error> {
        let ((store, firing), node) = (self.log().await?, self.local.name.clone());
        in_background(move || {
            let mut entries = Vec::new();
            let take = |entry: Logged| (entries.extend((entry.id == id).then_some(entry)), Continue(())).1;
            store
                .log
                .scan(Nanos::MAX, (|summary: &Summary| ids(summary).any(|it| it == id), None), take)
                .map_err(unreadable)?;
            let revision = entries.iter().map(|it| it.revision).max().unwrap_or(0);
            entries.retain(|it| it.revision == revision);
            let of_kind = |kind| entries.iter().find(|it| it.kind() == kind);
            let kept = of_kind(Kind::Match).or(of_kind(Kind::Withdrawn)).and_then(|it| KeptMatch::of(&node, it));
            let (withdrawn, firing) =
                (of_kind(Kind::Withdrawn).map(|it| Time(it.found)), firing.contains(&(id, revision)));
            let sent = entries
                .iter()
                .rev()
                .filter(|it| matches!(it.kind(), Kind::Match | Kind::Passed) && !it.sink.is_empty());
            Ok(Known {
                kept: kept.map(|kept| KeptMatch { withdrawn, firing, ..kept }),
                deliveries: BTreeMap::from_iter(sent.map(|it| (&it.sink, it)))
                    .into_values()
                    .map(|it| delivery(&store, &node, it))
                    .collect(),
                evidence: of_kind(Kind::Events).and_then(|it| serde_json::from_str(&it.json).ok()),
            })
        })
        .await
    }

    /// Its id may have the `.REVISION` that some sinks add.
    pub async fn story(&self, id: &str) -> Result<Story, Error> {
        let hex = id.split(['.', '+', '@']).next().filter(|it| it.len() == 16);
        let number = hex.and_then(|it| u64::from_str_radix(it, 16).ok());
        let number =
            number.ok_or_else(|| Error::NotFound("the id of a match has sixteen hexadecimal digits".into()))?;
        let (mut answers, silent) = self.ask::<Known>(self.nodes_with_logs(), Question::Match(number)).await?;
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
        let evidence = match answers.into_iter().find_map(|it| it.evidence) {
            Some(evidence) => evidence,
            None => self.evidence(number, &kept).await,
        };
        Ok(Story { kept, deliveries, evidence })
    }
}
