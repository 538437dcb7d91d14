//! From one setup to the next. Rules that stay the same keep their state.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::discriminant;
use std::sync::Arc;

use cep_core::internal::{Place, Runtime, Sequencer};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::agreement::{Agreement, Echo};
use super::member::Word;
use super::orders::Orders;
use super::{Engine, LinkState, Machine, Member, SourceState};
use crate::graph::{Cut, Work};
use crate::node::{Node, Succession, place_heirs};
use crate::service::Error;
use crate::service::setup::{Revision, Setup};
use crate::{Gap, Network};

/// What the last change did.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Change {
    /// How many setups there have been.
    pub generation: u64,
    /// How many rules go on as they were.
    pub kept: usize,
    /// The rules that are new or changed, and so begin empty.
    pub started: Vec<String>,
    /// The time of the latest event that was stored by then, after which those begin.
    pub started_after: Option<String>,
    /// The rules that are no more.
    pub removed: Vec<String>,
    /// In words, what a retired node alone had, and the state that has no place in the new network.
    pub lost: Vec<String>,
}

/// What a source has had.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    source: String,
    latest: Nanos,
    records: u64,
}

/// The root's word that a network has changed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Commit {
    change: Change,
    /// That of the links to the nodes that join.
    epoch: Nanos,
    revision: Revision,
    cuts: Vec<Option<Cut>>,
    succession: Succession,
    orders: Orders,
}

impl Change {
    fn between(old: Option<&Setup>, new: &Setup, generation: u64) -> Change {
        let names =
            |setup: &Setup| setup.program.plan.rules.iter().map(|rule| rule.name.to_string()).collect::<Vec<_>>();
        let heirs: HashSet<_> = old.iter().flat_map(|old| old.program.heirs(&new.program)).flatten().collect();
        let (mut removed, now): (_, HashSet<_>) =
            (old.map(names).unwrap_or_default(), names(new).into_iter().collect());
        removed.retain(|name| !now.contains(name));
        let started =
            names(new).into_iter().enumerate().filter(|(rule, _)| !heirs.contains(rule)).map(|(_, name)| name);
        Change { generation, kept: heirs.len(), started: started.collect(), removed, ..Change::default() }
    }
}

/// What does not pass from one network to the next, though it was not asked to go.
fn losses(
    (old, was): (&Setup, &Network),
    (new, next): (&Setup, &Network),
    echo: &Echo,
    retired: &BTreeSet<String>,
) -> Vec<String> {
    let (heirs, identities): (_, HashSet<_>) =
        (old.program.heirs(&new.program), next.identities().into_iter().collect());
    let (held, mut lost): (HashSet<_>, _) = (echo.held.iter().map(|(shard, _)| *shard).collect(), BTreeSet::new());
    for ((shard, number), identity) in was.graph.shards.iter().zip(0..).zip(was.identities()) {
        let unit = &was.graph.units[shard.unit];
        if let Work::Rule { rule, .. } | Work::Gate { rule, .. } = unit.work
            && heirs[rule].is_some()
            && !(held.contains(&number) && identities.contains(&identity))
        {
            let class = shard.class.iter().map(|value| format!(" {}", value.spelled())).collect::<String>();
            let part = format!("`{}`{}{class}", unit.name, if class.is_empty() { "" } else { " for" });
            lost.insert(format!("the state of {part}, and the events that waited for it"));
        }
    }
    let is_retired = |node: &String| retired.contains(node);
    lost.extend(
        old.sources
            .iter()
            .filter(|source| is_retired(&source.node))
            .map(|source| format!("what the source `{}` had not sent on", source.name)),
    );
    lost.extend(
        old.sinks
            .iter()
            .filter(|sink| is_retired(&sink.node))
            .map(|sink| format!("what the sink `{}` had not delivered", sink.name)),
    );
    lost.into_iter().collect()
}

impl Machine {
    /// Those of its own sources that have had events.
    pub(super) fn marks(&self) -> Vec<Mark> {
        let mark = |(name, state): (&String, &SourceState)| {
            let records = self.progress(self.setup.as_ref()?.source(name)?)?.records;
            Some(Mark { source: name.clone(), latest: state.latest?, records })
        };
        self.kept.sources.iter().filter_map(mark).collect()
    }

    /// For a process that is alone, or the root of a network that is at rest.
    pub(super) fn commit(&mut self, next: Setup, echo: Echo) -> Result<(), Error> {
        let old = self.setup.clone();
        let mut change = Change::between(old.as_deref(), &next, self.kept.change.generation + 1);
        let mut marks = vec![None; next.sources.len()];
        for Mark { source, latest, records } in &echo.marks {
            next.source(source)
                .into_iter()
                .for_each(|heir| marks[heir] = Some(Place::of_event(*latest, heir, *records)));
        }
        let beginning = marks.iter().flatten().max().filter(|_| !change.started.is_empty()).cloned();
        change.started_after = beginning.as_ref().map(|place| Value::Time(place.time).to_string());
        let Some(network) = &next.network else {
            if old.is_none_or(|old| old.revision != next.revision) {
                self.change_alone(next.into(), change, beginning);
            }
            return Ok(());
        };
        let was = old.as_ref().and_then(|old| old.network.as_ref());
        if let Some((old, was)) = old.as_deref().zip(was) {
            change.lost = losses((old, was), (&next, network), &echo, &self.retired());
        }
        let placement = place_heirs(network, was.map(|was| (was, &echo.held[..])))
            .map_err(|_| Error::config("no node has room"))?;
        let (succession, cuts) = (Succession { placement, marks, estate: echo.estate }, network.graph.cuts.clone());
        self.succeed(&Commit {
            change,
            epoch: self.kept.now,
            revision: next.revision,
            cuts,
            succession,
            orders: self.kept.orders.clone(),
        })
    }

    /// A machine that runs a setup by itself.
    pub fn alone(setup: Setup) -> Machine {
        let mut machine = Machine::new(setup.config.path(), crate::service::setup::ALONE);
        machine.change_alone(setup.into(), Change::default(), None);
        machine
    }

    fn change_alone(&mut self, next: Arc<Setup>, change: Change, beginning: Option<Place>) {
        let earlier = |name: &str| self.setup.as_ref()?.source(name);
        let inputs: Vec<_> = next.sources.iter().map(|source| (earlier(&source.name), source.lateness)).collect();
        if !matches!(self.engine, Engine::Alone(_)) {
            self.engine = Engine::Alone(Runtime::new(&next.program, 0, None, 0).into());
        }
        if let Engine::Alone(runtime) = &mut self.engine {
            runtime.change(&next.program, &inputs, beginning, next.max_state());
        }
        let renumbered =
            |gap: &Gap| Some(Gap { source: inputs.iter().position(|(was, _)| *was == Some(gap.source))?, ..*gap });
        self.kept.gaps = self.kept.gaps.iter().filter_map(renumbered).collect();
        self.adopt(next, change);
    }

    pub(super) fn succeed(&mut self, commit: &Commit) -> Result<(), Error> {
        let next = Arc::new(Setup::new(&self.path, commit.revision.clone(), |_| commit.cuts.clone())?);
        let network = next.network.as_ref().ok_or_else(|| Error::config("the root's config has no [nodes]"))?;
        let mut heir = network.tree.find(&self.kept.name).map(|id| {
            let sequencer = |source: usize| {
                Sequencer::new(source, Some(next.sources[source].lateness), network.graph.wanted_of(source))
            };
            let sequencers = next.sources_at(&self.kept.name).map(|(source, _)| (source, sequencer(source))).collect();
            Member {
                id,
                node: Node::founded(network, id, &commit.succession),
                sequencers,
                agreement: Agreement::default(),
            }
        });
        let mut gone = BTreeSet::new();
        if let (Engine::Member(member), Some(old)) =
            (std::mem::replace(&mut self.engine, Engine::None), self.setup.clone())
            && let Some(was) = &old.network
        {
            for (source, mut sequencer) in member.sequencers {
                let Some((number, heir)) = next.source(&old.sources[source].name).zip(heir.as_mut()) else { continue };
                sequencer.change(
                    (&old.program.plan, &next.program.plan),
                    number,
                    next.sources[number].lateness,
                    network.graph.wanted_of(number),
                );
                heir.sequencers.entry(number).and_modify(|fresh| *fresh = sequencer);
            }
            heir.iter_mut().for_each(|heir| heir.agreement = member.agreement.next());
            gone = member.agreement.gone;
            let unclaimed =
                member.node.bequeath((was, network), &commit.succession, heir.as_mut().map(|heir| &mut heir.node));
            self.note(&old, was, 0, unclaimed);
        }
        self.tell_children(network, commit, &gone);
        self.engine = heir.map_or(Engine::None, |heir| Engine::Member(heir.into()));
        for (subject, order) in &commit.orders {
            self.kept.orders.entry(subject.clone()).or_insert_with(|| order.clone());
        }
        self.adopt(next, commit.change.clone());
        // The new node has yet to hear how far its sources are, and they may well stay silent.
        self.with_member(|member, network| {
            Vec::from_iter(member.sequencers.keys().copied())
                .into_iter()
                .for_each(|source| member.release(network, source))
        });
        Ok(())
    }

    /// Those that leave are told too, and those that join get a link.
    fn tell_children(&mut self, network: &Network, commit: &Commit, gone: &BTreeSet<String>) {
        let here = network.tree.find(&self.kept.name);
        self.kept.links.retain(|peer, link| !link.has_left && !gone.contains(peer));
        self.words.retain(|peer, _| self.kept.links.contains_key(peer));
        for child in network.tree.sites.iter().filter(|site| here.is_some() && site.parent == here) {
            let queue = format!("link {} {}", child.name, commit.epoch);
            self.kept.links.entry(child.name.clone()).or_insert(LinkState {
                epoch: commit.epoch,
                queue,
                ..LinkState::default()
            });
        }
        for (child, link) in self.kept.links.iter_mut().filter(|(_, link)| link.queue != LinkState::UPLINK) {
            link.has_left = network.tree.find(child).is_none();
            self.words.entry(child.clone()).or_default().push(Word::Commit(commit.clone().into()));
        }
    }

    fn adopt(&mut self, next: Arc<Setup>, change: Change) {
        let kinds = |setup: &Setup| -> BTreeMap<_, _> {
            setup
                .sources_at(&self.kept.name)
                .map(|(_, source)| (source.name.clone(), source.kind.as_ref().map(discriminant)))
                .collect()
        };
        let (was, now) = (self.setup.as_deref().map(kinds).unwrap_or_default(), kinds(&next));
        self.kept.sources.retain(|name, _| was.get(name) == now.get(name));
        self.kept.rules.retain(|name, _| !change.removed.contains(name));
        for name in next.program.plan.rules.iter().map(|rule| &rule.name) {
            self.kept.rules.entry(name.to_string()).or_default();
        }
        for name in &change.started {
            self.kept.rules.entry(name.clone()).or_default().began = change.generation;
        }
        self.readers.clear();
        (self.kept.change, self.setup) = (change, Some(Arc::clone(&next)));
        self.renew_orders(&next);
    }
}
