//! What is firing, and the silences that withhold one key's matches until a time.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::matches::{Reported, corrected, kind};
use cep_core::place::RowKind;
use cep_core::{Match, snapshot};
use cep_lang::{Nanos, SECOND};

use super::processor::Processor;
use crate::format::frame::{Command, Verb};
use crate::format::log::{Episode, Kind, Logged, Opening, Owed};

/// Past so many episodes, the older half is forgotten. Those of keys that were dropped at `max_state` never end.
const MOST_EPISODES: usize = 200_000;
/// For so long a silence is remembered after its end, so that an older one which is still on its way does not count.
const REMEMBERED: Nanos = 3600 * SECOND;

/// A rule with the names and the values of a key, as one text. It stays the same if `by` lists them in another order.
pub fn subject(rule: &str, names: &[impl AsRef<str>], values: &[String]) -> String {
    serde_json::json!([rule, BTreeMap::from_iter(names.iter().map(AsRef::as_ref).zip(values))]).to_string()
}

/// The reverse.
pub fn parts_of(subject: &str) -> Option<(String, BTreeMap<String, String>)> {
    serde_json::from_str(subject).ok()
}

fn subject_of(entry: &Logged) -> String {
    subject(&entry.rule, &entry.key_names, &entry.key_values)
}

impl Processor {
    /// Those that are in force at a time.
    pub fn silences(&self, now: Nanos) -> impl Iterator<Item = &Command> {
        self.state.commands.iter().filter(move |it| it.verb() == Verb::Silence && it.until > Some(now))
    }

    pub(super) fn is_silenced(&self, entry: &Logged) -> bool {
        // Commands are in the order of their verbs. Most matches thus need no subject.
        let has_any = self.state.commands.binary_search_by_key(&Verb::Silence, Command::verb).is_ok();
        has_any && self.command(Verb::Silence, &subject_of(entry)).is_some_and(|it| it.until > Some(self.state.now))
    }

    /// The matches that have begun the episodes which are firing.
    pub fn firing(&self) -> impl Iterator<Item = &Logged> {
        self.state.episodes.values().filter(|it| it.open > 0 && !it.beginning.json.is_empty()).map(|it| &it.beginning)
    }

    /// Whether a match is one of those.
    pub fn is_firing(&self, entry: &Logged) -> bool {
        let episode = self.state.episodes.get(&subject_of(entry));
        episode.is_some_and(|it| it.open > 0 && (it.beginning.id, it.beginning.revision) == (entry.id, entry.revision))
    }

    /// Corrections come in any order, so they are counted. A match that is in order says how things stand.
    pub(super) fn follow_episode(&mut self, found: &Match, resolves: bool, began: u64, entry: &Logged) {
        let subject = subject_of(entry);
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
        let episodes = &mut self.state.episodes;
        episodes.extend((episode.open != 0).then_some((subject, episode)));
        if episodes.len() > MOST_EPISODES {
            let mut by_age = Vec::from_iter(std::mem::take(episodes));
            by_age.sort_by_key(|(_, it)| it.beginning.found);
            episodes.extend(by_age.split_off(MOST_EPISODES / 2));
        }
    }

    /// Keeps it until its silence ends.
    pub(super) fn owe(&mut self, opening: Opening) {
        let subject = subject_of(&opening.entry);
        self.state.owed.entry(subject).or_default().openings.push(opening);
    }

    /// For the end of an episode, or the withdrawal of its beginning. It takes the place of an opening that its sink is owed,
    /// if there is any, so that what the sink has had and what it is owed always add up to what fires.
    pub(super) fn cancels(&mut self, closing: &Logged) -> bool {
        let Some(Owed { openings }) = self.state.owed.get_mut(&subject_of(closing)) else {
            return false;
        };
        let own = openings.iter().map(|it| &it.entry).enumerate().filter(|(_, it)| it.sink == closing.sink);
        let nearest =
            own.min_by_key(|(_, it)| (it.id != closing.id, it.end > closing.end, it.end.abs_diff(closing.end)));
        nearest.map(|(at, _)| at).map(|at| openings.remove(at)).is_some()
    }

    /// Delivers what still fires of the keys whose silences have ended.
    pub(super) fn end_silences(&mut self) {
        let (now, mut owed) = (self.state.now, std::mem::take(&mut self.state.owed));
        self.state.commands.retain(|it| it.until.is_none_or(|until| until.saturating_add(REMEMBERED) > now));
        let is_due = |subject: &String, owed: &mut Owed| {
            let has_ended = self.command(Verb::Silence, subject).is_none_or(|it| it.until <= Some(now));
            owed.openings.first().is_none_or(|it| has_ended && !self.is_paused(&it.entry.rule))
        };
        let due = Vec::from_iter(owed.extract_if(.., is_due).flat_map(|(_, it)| it.openings));
        self.state.owed = owed;
        due.into_iter().for_each(|opening| self.pay(opening));
    }

    fn pay(&mut self, Opening { entry, delivery, found }: Opening) {
        let Logged { id, revision, rule, sink, json, .. } = entry;
        // An edit may have given the rule another number since, or other fields.
        let restore = |(kind, parts): (RowKind, Reported)| {
            let program = self.deployment.as_ref()?.program();
            let number = program.plan.rules.iter().position(|it| it.name == rule)?;
            let fits = program.plan.types[program.plan.match_type(number)].fields.len() >= parts.fields.len();
            let found = fits.then(|| corrected(program, Reported { rule: number as u32, ..parts }, kind, revision))?;
            Some((found, json.into()))
        };
        self.effects.matched.extend(snapshot::decode(&found).and_then(restore));
        let (kind, item) = (Kind::Released.into(), Some(self.enqueue(&sink, &delivery)));
        self.effects.logged.push(Logged {
            kind,
            id,
            revision,
            found: self.state.now,
            rule,
            sink,
            item,
            ..Logged::default()
        });
    }

    /// Those of some rules, for the nodes that are to have their sinks.
    pub(super) fn episodes_of(&self, rules: &[String]) -> impl Iterator<Item = (String, Episode)> {
        let all = self.state.episodes.iter().take_while(|_| !rules.is_empty());
        all.filter(|(_, it)| rules.contains(&it.beginning.rule)).map(|(subject, it)| (subject.clone(), it.clone()))
    }

    pub(super) fn take_over_episodes(&mut self, episodes: &BTreeMap<String, Episode>) {
        for (subject, episode) in episodes {
            let began = self.state.rules.get(&episode.beginning.rule).map_or(0, |it| it.began);
            self.state.episodes.entry(subject.clone()).or_insert_with(|| Episode { began, ..episode.clone() });
        }
    }

    /// After a change, forgets the episodes of the rules that have ended or begun anew, and of the sinks that have gone.
    /// Such a sink may go on elsewhere or under another name, so it gets now what it is owed.
    pub(super) fn renew_episodes(&mut self) {
        let Some((node, network)) = self.node() else { return };
        let rules = network.graph.program.plan.rules.iter().zip(&self.first_sinks);
        let taken =
            BTreeSet::from_iter(rules.filter(|(_, sink)| sink.is_some()).map(|(rule, _)| rule.name.to_string()));
        let sinks = BTreeSet::from_iter(network.sinks.iter().filter(|it| it.node == node.id).map(|it| it.name.clone()));
        let state = &mut self.state;
        let goes_on = |rule: &String, began: Option<u64>| state.rules.get(rule).map(|it| it.began) == began;
        state
            .episodes
            .retain(|_, it| taken.contains(&it.beginning.rule) && goes_on(&it.beginning.rule, Some(it.began)));
        let mut due = Vec::new();
        for Owed { openings } in state.owed.values_mut() {
            let is_taken = |it: &Opening| taken.contains(&it.entry.rule) || !sinks.contains(&it.entry.sink);
            openings.retain(|it| is_taken(it) && goes_on(&it.entry.rule, it.delivery.clears));
            due.extend(openings.extract_if(.., |it| !sinks.contains(&it.entry.sink)));
        }
        due.into_iter().for_each(|opening| self.pay(opening));
    }
}
