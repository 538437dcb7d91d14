//! What is firing, and the silences that withhold one key's matches until a time.

use std::collections::BTreeSet;

use cep_core::Match;
use cep_core::matches::{kind, reported};
use cep_core::place::RowKind;
use cep_lang::{Nanos, SECOND};

use super::processor::Processor;
use crate::format::frame::{Command, Verb};
use crate::format::log::{Episode, Kind, Logged, Owed};
use crate::format::queue::Delivery;

/// For so long a silence is remembered after its end, so that an older one which is still on its way does not count.
const REMEMBERED: Nanos = 3600 * SECOND;

/// A rule with the values of a key, as one text.
pub fn subject(rule: &str, key: &[String]) -> String {
    serde_json::json!([rule, key]).to_string()
}

/// The reverse.
pub fn parts_of(subject: &str) -> Option<(String, Vec<String>)> {
    serde_json::from_str(subject).ok()
}

impl Processor {
    /// Those that are in force at a time.
    pub fn silences(&self, now: Nanos) -> impl Iterator<Item = &Command> {
        self.state.commands.iter().filter(move |it| it.verb() == Verb::Silence && it.until > Some(now))
    }

    pub(super) fn is_silenced(&self, rule: &str, key: &[String]) -> bool {
        let has_any = self.state.commands.last().is_some_and(|last| last.verb() == Verb::Silence);
        has_any && self.command(Verb::Silence, &subject(rule, key)).is_some_and(|it| it.until > Some(self.state.now))
    }

    /// The matches that have begun the episodes which are firing.
    pub fn firing(&self) -> impl Iterator<Item = &Logged> {
        self.state.episodes.values().filter(|it| it.open > 0 && !it.beginning.json.is_empty()).map(|it| &it.beginning)
    }

    /// Corrections come in any order, so they are counted. A match that is in order says how things stand.
    pub(super) fn follow_episode(&mut self, found: &Match, resolves: bool, began: u64, entry: &Logged) {
        let subject = subject(&entry.rule, &entry.key_values);
        let mut episode = self.state.episodes.remove(&subject).unwrap_or(Episode { began, ..Episode::default() });
        episode.open = match kind(found) {
            RowKind::InOrder => i32::from(!resolves),
            _ if resolves == found.is_withdrawal() => episode.open + 1,
            _ => episode.open - 1,
        };
        // An episode whose end is withdrawn shows as that end, since its beginning is no longer at hand.
        let is_latest =
            episode.beginning.json.is_empty() || !found.is_withdrawal() && entry.end >= episode.beginning.end;
        if resolves == found.is_withdrawal() && (is_latest || kind(found) == RowKind::InOrder) {
            episode.beginning = entry.clone();
        }
        self.state.episodes.extend((episode.open != 0).then_some((subject, episode)));
    }

    /// Keeps the beginning of an episode for a sink, until its silence ends.
    pub(super) fn owe(&mut self, entry: &Logged, delivery: Delivery) {
        let owed = self.state.owed.entry(subject(&entry.rule, &entry.key_values)).or_default();
        (owed.id, owed.revision, owed.rule) = (entry.id, entry.revision, entry.rule.clone());
        owed.deliveries.insert(entry.sink.clone(), delivery);
    }

    /// Says whether a match ends or withdraws an episode that a sink has never been told of, which is then owed no more.
    pub(super) fn cancels(&mut self, found: &Match, resolves: bool, entry: &Logged) -> bool {
        let Some(owed) = self.state.owed.get_mut(&subject(&entry.rule, &entry.key_values)) else { return false };
        let is_over = if found.is_withdrawal() { reported(found).id == owed.id } else { resolves };
        is_over && owed.deliveries.remove(&entry.sink).is_some()
    }

    /// Delivers what still fires of the keys whose silences have ended.
    pub(super) fn end_silences(&mut self) {
        let (now, mut owed) = (self.state.now, std::mem::take(&mut self.state.owed));
        self.state.commands.retain(|it| it.until.is_none_or(|until| until.saturating_add(REMEMBERED) > now));
        let is_due = |subject: &String, owed: &mut Owed| {
            let has_ended = self.command(Verb::Silence, subject).is_none_or(|it| it.until <= Some(now));
            owed.deliveries.is_empty() || has_ended && !self.is_paused(&owed.rule)
        };
        for (_, Owed { id, revision, deliveries, .. }) in Vec::from_iter(owed.extract_if(.., is_due)) {
            for (sink, delivery) in deliveries {
                let item = Some(self.enqueue(&sink, &delivery));
                let kind = Kind::Passed.into();
                self.effects.logged.push(Logged { kind, id, revision, found: now, sink, item, ..Logged::default() });
            }
        }
        self.state.owed = owed;
    }

    /// After a change, forgets the episodes of the rules that have ended or begun anew, and of the sinks that have gone.
    pub(super) fn renew_episodes(&mut self) {
        let Some((node, network)) = self.node() else { return };
        let rules = network.graph.program.plan.rules.iter().zip(&self.first_sinks);
        let taken =
            BTreeSet::from_iter(rules.filter(|(_, sink)| sink.is_some()).map(|(rule, _)| rule.name.to_string()));
        let sinks = BTreeSet::from_iter(network.sinks.iter().filter(|it| it.node == node.id).map(|it| it.name.clone()));
        let state = &mut self.state;
        let stands = |rule: &String, began: Option<u64>| {
            taken.contains(rule) && state.rules.get(rule).map(|it| it.began) == began
        };
        state.episodes.retain(|_, it| stands(&it.beginning.rule, Some(it.began)));
        for Owed { rule, deliveries, .. } in state.owed.values_mut() {
            deliveries.retain(|sink, it| sinks.contains(sink) && stands(rule, it.clears));
        }
    }
}
