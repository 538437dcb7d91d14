//! A subscription as it is compiled, and one index of the filters of many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cep_core::decode::Schema;
use cep_core::events::{Events, Projection};
use cep_core::route::Selector;
use cep_io::RecordReader;
use cep_lang::Nanos;
use cep_lang::plan::{Plan, TypeId};

use crate::deployment::{Deployment, Refusal};
use crate::graph::{Graph, Work};
use crate::machine::{Excerpt, read_again};

/// Some rules that a subscriber has given, with what they need of the deployment in force.
pub struct Query {
    /// As it was given.
    pub text: String,
    /// One process with all the network's sources, and a sink for the subscriber.
    pub deployment: Deployment,
    /// Equal for those that have the same rules.
    pub meaning: u64,
    /// Equal for those that also have the same types and sources.
    pub digest: u64,
    /// Equal for those that have the same types and tables. Records are decoded once for each.
    pub family: u64,
}

/// How a host compiles subscriptions under one deployment.
pub trait Compiler: Send + Sync {
    /// It is asked for the same text many times.
    fn compile(&self, text: &str) -> Result<Arc<Query>, Refusal>;
}

impl Query {
    pub(super) fn graph(&self) -> &Graph {
        &self.deployment.network.graph
    }

    /// Its rules, with all that they take.
    pub fn plan(&self) -> &Plan {
        &self.graph().program.plan
    }

    fn rules(&self) -> std::ops::Range<usize> {
        0..self.plan().rules.len()
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.rules().all(|rule| self.graph().program.is_stateless(rule))
    }

    /// For how long an event can bear on its matches, at most.
    pub fn span(&self) -> Nanos {
        self.rules().map(|rule| self.graph().program.span(rule)).fold(0, Nanos::saturating_add)
    }

    /// Whether all its rules go on without any source that is missing.
    pub(super) fn is_impatient(&self) -> bool {
        let Graph { streams, program, .. } = self.graph();
        streams.iter().all(|it| it.timing.can_be_missed) && !self.rules().any(|rule| program.rests_on_silence(rule))
    }
}

/// Finds which of some queries of one family want each event.
pub(super) struct Sieve {
    /// Each with the number of whoever it is for.
    members: Vec<(u64, Arc<Query>)>,
    /// By type, the filters, and whose each is.
    selectors: BTreeMap<TypeId, (Selector, Vec<u64>)>,
    /// By source, how all that they read of it is read.
    readers: BTreeMap<usize, (RecordReader, Vec<Projection>)>,
}

impl Sieve {
    /// One for each family among some queries.
    pub fn by_family(all: impl Iterator<Item = (u64, Arc<Query>)>) -> BTreeMap<u64, Sieve> {
        let mut families = BTreeMap::<_, BTreeMap<_, _>>::new();
        all.for_each(|(owner, it)| _ = families.entry(it.family).or_default().insert((owner, it.digest), (owner, it)));
        families.into_iter().map(|(family, all)| (family, Sieve::new(all.into_values().collect()))).collect()
    }

    /// There must be some.
    pub fn new(members: Vec<(u64, Arc<Query>)>) -> Sieve {
        let mut by_type = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (owner, query) in &members {
            for unit in &query.graph().units {
                if let Work::Filter { event_type, rule, step, .. } = unit.work
                    && event_type < query.plan().declared().len()
                {
                    let conditions = step.map_or(&[][..], |step| &query.plan().rules[rule].steps[step].filters);
                    by_type.entry(event_type).or_default().extend([(conditions, *owner)]);
                }
            }
        }
        let selectors = by_type.into_iter().map(|(of, (filters, owners))| (of, (Selector::new(&filters), owners)));
        Sieve { selectors: selectors.collect(), members, readers: BTreeMap::new() }
    }

    /// Any of theirs, for its declared types.
    pub fn plan(&self) -> &Plan {
        self.members[0].1.plan()
    }

    /// For each owner that wants some, their rows.
    pub fn sift(&self, events: &Events) -> BTreeMap<u64, BTreeSet<u16>> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        if let Some((selector, owners)) = self.selectors.get(&events.event_type()) {
            for (rows, owner) in selector.select(events).into_iter().zip(owners).filter(|(rows, _)| !rows.is_empty()) {
                wanted.entry(*owner).or_default().extend(rows);
            }
        }
        wanted
    }

    /// The events of the types that they read, with the fields that they read.
    pub fn decode(&mut self, excerpt: &Excerpt) -> Vec<Events> {
        let (first, mut all) = (&self.members[0].1, Vec::new());
        let source = first.deployment.network.source(&excerpt.extent.source);
        let Some(number) = source.filter(|_| !excerpt.records.is_empty()) else { return all };
        let (plan, settings) = (first.plan(), &first.deployment.sources[number]);
        let (reader, projections) = self.readers.entry(number).or_insert_with(|| {
            let projections = joint_projections(&self.members, number);
            let kept = projections.iter().flat_map(|it| it.carried.iter().map(|&field| (it.event_type, field)));
            let schema = Arc::new(Schema::keeping(plan.declared(), kept));
            (RecordReader::new(settings.syntax.format, &settings.options, &schema), projections)
        });
        if !projections.is_empty() {
            let mut buffer = read_again((number, settings), (plan, reader), &excerpt.records, &excerpt.redated);
            buffer.flush();
            buffer.release(plan, &Vec::from_iter(&*projections), |_, _, events| all.push(events));
        }
        all
    }
}

/// In the order of their types.
fn joint_projections(members: &[(u64, Arc<Query>)], source: usize) -> Vec<Projection> {
    let mut by_type = BTreeMap::<_, (&Projection, BTreeSet<usize>)>::new();
    for graph in members.iter().map(|(_, query)| query.graph()) {
        for own in graph.source_streams[source].iter().map(|(_, stream)| &graph.stream(*stream).projection) {
            by_type.entry(own.event_type).or_insert((own, BTreeSet::new())).1.extend(&own.carried);
        }
    }
    by_type.into_values().map(|(any, all)| Projection { carried: Vec::from_iter(all), ..any.clone() }).collect()
}
