//! What has come to one shard on its streams, merged by place.

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::{Passage, Passed, repair};
use crate::detect::KeyedEvent;
use crate::events::Events;
use crate::key::Key;
use crate::place::Place;
use crate::program::Program;
use crate::route::{Hit, Made, join};
use crate::snapshot::{self, Numbering};

/// One event, for each key of a rule that it has. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyedEvents(pub(super) Vec<(Key, KeyedEvent)>);

impl KeyedEvents {
    /// Takes the pending events out of a rule's section.
    pub fn pending(program: &Program, rule: usize, section: &mut snapshot::Rule) -> Option<Vec<(Place, KeyedEvents)>> {
        let numbering = Numbering::between(section, &program.section(rule as u32))?;
        let keyed = |snapshot::Pending { key, event }| {
            let event = KeyedEvent::restore(&event, &numbering)?;
            Some((event.place.clone(), KeyedEvents(vec![(snapshot::decode_all(&key)?.into(), event)])))
        };
        section.pending.drain(..).map(keyed).collect()
    }

    pub(super) fn of(place: &Place, hits: &[Hit], values: &[Value]) -> KeyedEvents {
        let event =
            |hit: &Hit| KeyedEvent { place: place.clone(), fits: hit.fits, row: hit.event(place, values).row.to_vec() };
        KeyedEvents(hits.iter().map(|hit| (hit.key(values).held().to_key(), event(hit))).collect())
    }
}

/// Events for one rule, in any order.
pub struct Inputs<'i> {
    program: &'i Program,
    rule: u32,
    made: Made,
    /// For each hit, its event's place, and its id if it is a match.
    causes: Vec<(&'i Place, Option<u64>)>,
    /// Each with its place and the number of its gate.
    passages: Vec<(&'i Place, usize, &'i Passage)>,
    /// The hit of each of those.
    passed: Vec<usize>,
}

/// One event of some [`Inputs`].
pub(super) struct Input<'i> {
    pub cause: (&'i Place, Option<u64>),
    pub hits: &'i [Hit],
    pub values: &'i [Value],
    pub passages: &'i [(&'i Place, usize, &'i Passage)],
}

impl<'i> Inputs<'i> {
    /// None so far.
    pub fn new(program: &'i Program, rule: usize) -> Inputs<'i> {
        let (made, causes, passages, passed) = Default::default();
        Inputs { program, rule: rule as u32, made, causes, passages, passed }
    }

    /// Shows some rows to the steps `seen`, of which they `fit` some.
    pub fn add_events(&mut self, seen: StepSet, fits: StepSet, events: &'i Events, rows: &[u16]) {
        self.program.router.add_rows(self.rule, (seen, fits), &events.table, rows, &mut self.made);
        let cause = |hit: &Hit| (&events.places[hit.event as usize], events.ids.get(hit.event as usize).copied());
        self.causes.extend(self.made.hits[self.causes.len()..].iter().map(cause));
    }

    /// Adds an event as the rule's keys see it.
    pub fn add_keyed(&mut self, place: &'i Place, id: Option<u64>, keyed: &KeyedEvents) {
        keyed.0.iter().for_each(|(key, event)| self.add(place, id, key, event));
    }

    /// Adds what a part has passed on at one place. If it is a gate, it has this number.
    pub fn add_passages(&mut self, gate: usize, place: &'i Place, id: Option<u64>, passages: &'i [Passage]) {
        for passage in passages {
            // Without an event it still has a hit, which fits no step.
            let (fits, row) = match &passage.passed {
                Passed::Event(fits, row) | Passed::Events { at_hand: Some((fits, row)), .. } => (*fits, row.clone()),
                _ => (StepSet::NONE, Vec::new()),
            };
            self.passed.push(self.causes.len());
            self.add(place, id, &passage.key, &KeyedEvent { place: place.clone(), fits, row });
            self.passages.push((place, gate, passage));
        }
    }

    pub(crate) fn add(&mut self, place: &'i Place, id: Option<u64>, key: &[Value], event: &KeyedEvent) {
        let hit = self.made.hits.push_mut(Hit::of(self.rule, key, event, &mut self.made.values));
        // A gate has only as much of a row as it needs, and may have had it for another rule.
        hit.bounds[2] = hit.bounds[1] + self.program.compiled(self.rule).layout.slots.len() as u32;
        self.made.values.resize(hit.bounds[2] as usize, Value::Null);
        self.causes.push((place, id));
    }

    pub(super) fn has_passage_for(&self, key: &Key) -> bool {
        self.passages.iter().any(|(.., passage)| passage.key == *key)
    }

    /// The first and the last time of those that `is_picked`, given their key, time and steps.
    pub(super) fn times_of(&self, mut is_picked: impl FnMut(Key, Nanos, StepSet) -> bool) -> Option<[Nanos; 2]> {
        let all = self.made.hits.iter().zip(&self.causes).map(|(hit, (place, _))| (hit, place.time));
        let picked = all.filter(|(hit, time)| is_picked(hit.key(&self.made.values).held().to_key(), *time, hit.fits));
        picked.map(|(_, time)| [time; 2]).reduce(|[first, last], [time, _]| [first.min(time), last.max(time)])
    }

    /// The place of the last.
    pub(super) fn last(&self) -> Option<&'i Place> {
        let latest = self.causes.iter().map(|(place, _)| place.time).max()?;
        self.causes.iter().map(|(place, _)| *place).filter(|place| place.time == latest).max()
    }

    /// Shows each as it was added, with its place and id.
    #[inline]
    pub(super) fn each(&self, mut take: impl FnMut(repair::Input, (&Place, Option<u64>))) {
        let mut passages = self.passed.iter().zip(&self.passages).peekable();
        for (at, (hit, cause)) in self.made.hits.iter().zip(&self.causes).enumerate() {
            match passages.next_if(|(passed, _)| **passed == at) {
                Some((_, (_, gate, passage))) => take(repair::Input::Passage(*gate, passage), *cause),
                None => take(repair::Input::Hit(hit, &self.made.values), *cause),
            }
        }
    }

    /// The events in order, as those of the rule's keys see them that a shard `owns`.
    pub fn into_keyed(self, owns: &dyn Fn(&[Value]) -> bool) -> Vec<(Place, Option<u64>, KeyedEvents)> {
        let mut all = Vec::new();
        self.for_each(|Input { cause: (place, id), hits, values, .. }| {
            let mut keyed = KeyedEvents::of(place, hits, values);
            keyed.0.retain(|(key, _)| owns(key));
            all.extend((!keyed.0.is_empty()).then(|| (place.clone(), id, keyed)));
        });
        all
    }

    /// Hands over each event in order, with one hit for each of its keys.
    #[inline]
    pub(super) fn for_each(mut self, mut take: impl FnMut(Input)) {
        let (Made { hits, values, .. }, causes) = (&mut self.made, &self.causes);
        let mut order: Vec<_> = causes.iter().zip(0..).map(|((place, _), at)| (place.time, at)).collect();
        // Each stream is in order already, so this only merges them.
        order.sort_by(|one, other| one.0.cmp(&other.0).then_with(|| causes[one.1].0.cmp(causes[other.1].0)));
        self.passages.sort_by_key(|(place, ..)| *place);
        let (mut joined, mut passages) = (Vec::new(), &self.passages[..]);
        for same in order.chunk_by(|one, other| one.0 == other.0 && causes[one.1].0 == causes[other.1].0) {
            let (first, own) =
                (same[0].1, passages.iter().take_while(|(place, ..)| *place == causes[same[0].1].0).count());
            joined.clear();
            // Partial aggregates may be thousands at one place, and have no event to join.
            if same.len() > 1 && !matches!(passages[..own], [(.., Passage { passed: Passed::Partial(_), .. }), ..]) {
                join(same.iter().map(|(_, at)| &hits[*at]), values, &mut joined);
            }
            let hits = if same.len() > 1 { &joined[..] } else { &hits[first..=first] };
            take(Input { cause: causes[first], hits, values, passages: &passages[..own] });
            passages = &passages[own..];
        }
    }
}
