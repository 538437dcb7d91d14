//! What a history's log holds. Each entry is a kind, a key and a body, in postcard's encoding, and is part of the stored
//! format. An input's body is its place, its id, its steps or its gate, and then its values or its passage.

use std::collections::BTreeMap;

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};
use prost::Message;

use crate::detect::KeyedEvent;
use crate::exec::{Inputs, Passage};
use crate::key::Key;
use crate::place::Place;
use crate::route::Hit;
use crate::snapshot::{self, append, decode_all};

pub const EVENT: u8 = 0;
pub const PASSAGE: u8 = 1;
/// Added to either: it takes back an earlier one.
pub const WITHDRAWN: u8 = 2;
/// A key's detector, and its events at a gate. The last of each counts, and an empty one means that there is none.
pub const DETECTOR: u8 = 4;
pub const HELD: u8 = 5;
/// The section without its keys.
pub const HEAD: u8 = 6;
/// What an earlier version of the rule has handed over here.
pub const MEMORY: u8 = 7;
/// A match or a withdrawal that has gone out.
pub const SENT: u8 = 8;

/// Kind, key and body.
pub type Entry<'e> = (u8, &'e [u8], &'e [u8]);

pub fn is_input(kind: u8) -> bool {
    kind < DETECTOR
}

pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || postcard::take_from_bytes(bytes).ok().map(|(entry, rest)| (bytes = rest, entry).1))
}

pub fn put((kind, key, body): Entry, log: &mut Vec<u8>) {
    log.push(kind);
    [key, body].into_iter().for_each(|part| after_length(log, |log| log.extend(part)));
}

/// Likewise from a key and a body that are not encoded yet.
pub fn put_with(kind: u8, key: &[Value], body: &impl serde::Serialize, log: &mut Vec<u8>) {
    log.push(kind);
    after_length(log, |log| key.iter().for_each(|part| append(part, log)));
    after_length(log, |log| append(body, log));
}

/// Has something written, and then puts its length before it.
#[inline]
fn after_length(log: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    log.push(0);
    let start = log.len();
    write(log);
    match log.len() - start {
        short @ ..0x80 => log[start - 1] = short as u8,
        long => _ = log.splice(start - 1..start, snapshot::encode(&long)),
    }
}

/// When an input happened.
pub fn time(body: &[u8]) -> Nanos {
    snapshot::decode(body).unwrap_or(Nanos::MIN)
}

/// What one key of a rule or a gate takes in.
#[derive(Clone, Copy)]
pub(crate) enum Input<'i> {
    Hit(&'i Hit, &'i [Value]),
    /// From the gate of this number.
    Passage(usize, &'i Passage),
}

impl Input<'_> {
    #[inline]
    pub fn put(self, (place, id): (&Place, Option<u64>), is_withdrawn: bool, log: &mut Vec<u8>) {
        let withdrawn = if is_withdrawn { WITHDRAWN } else { 0 };
        match self {
            Input::Hit(hit, values) => {
                log.push(EVENT + withdrawn);
                after_length(log, |log| hit.key(values).each_part(|part| append(part, log)));
                after_length(log, |log| {
                    append(&(place, id, hit.fits.bits()), log);
                    hit.event(place, values).row.iter().for_each(|value| append(value, log));
                });
            }
            Input::Passage(gate, passage) => {
                put_with(PASSAGE + withdrawn, &passage.key, &(place, id, gate as u64, passage), log)
            }
        }
    }
}

/// An input that has been read back.
pub struct Logged {
    pub place: Place,
    id: Option<u64>,
    part: Part,
}

enum Part {
    Event(Key, KeyedEvent),
    Passage(usize, Passage),
}

impl Logged {
    pub fn of((kind, key, body): Entry) -> Option<Logged> {
        let ((place, id, tag), rest): ((Place, _, u64), _) = postcard::take_from_bytes(body).ok()?;
        let part = match kind & !WITHDRAWN {
            PASSAGE => Part::Passage(tag as usize, snapshot::decode(rest)?),
            _ => {
                let event = KeyedEvent { place: place.clone(), fits: StepSet::from_bits(tag), row: decode_all(rest)? };
                Part::Event(decode_all(key)?.into(), event)
            }
        };
        Some(Logged { place, id, part })
    }

    pub fn add_to<'i>(&'i self, inputs: &mut Inputs<'i>) {
        match &self.part {
            Part::Event(key, event) => inputs.add(&self.place, self.id, key, event),
            Part::Passage(gate, passage) => {
                inputs.add_passages(*gate, &self.place, self.id, std::slice::from_ref(passage))
            }
        }
    }
}

/// Changes an input's place.
pub fn put_moved((kind, key, body): Entry, moved: &dyn Fn(&Place) -> Place, log: &mut Vec<u8>) {
    if let Ok((place, rest)) = postcard::take_from_bytes(body) {
        put((kind, key, &[&snapshot::encode(&moved(&place)), rest].concat()), log);
    }
}

/// The inputs that stand, and the withdrawals that found none to take back. All must be of one time.
pub fn net<'e>(all: &[Entry<'e>]) -> (Vec<Entry<'e>>, Vec<Entry<'e>>) {
    // After an edit of its rule, a match may be withdrawn with other values, or with another place among its like.
    let identity = |&(kind, key, body): &Entry<'e>| {
        let (place, id, tag): (Place, Option<u64>, u64) = snapshot::decode(body)?;
        Some((kind & !WITHDRAWN, key, place.source, place.ordinal, id, tag))
    };
    let (mut standing, mut unmatched) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for entry in all {
        let alike = standing.entry(identity(entry)).or_default();
        match entry.0 & WITHDRAWN {
            0 => alike.push(*entry),
            _ if alike.is_empty() => unmatched.push(*entry),
            _ => _ = alike.remove(alike.iter().position(|known| known.2 == entry.2).unwrap_or(0)),
        }
    }
    (standing.into_values().flatten().collect(), unmatched)
}

/// A section as entries, by kind and key.
#[derive(Default)]
pub struct State(pub BTreeMap<(u8, Vec<u8>), Vec<u8>>);

/// Shows each entry of a section.
pub fn split(mut section: snapshot::Rule, mut take: impl FnMut(Entry)) {
    section.encoded_keys().for_each(|(key, whole)| take((DETECTOR, key, whole)));
    section.held.iter().for_each(|held| take((HELD, &held.key, &held.encode_to_vec())));
    (section.keys, section.held, section.counts, section.losses, section.now) = Default::default();
    take((HEAD, &[], &section.encode_to_vec()));
}

impl State {
    pub fn of(section: snapshot::Rule) -> State {
        let mut state = State::default();
        split(section, |entry| state.add(entry));
        state
    }

    pub fn add(&mut self, (kind, key, body): Entry) {
        self.0.insert((kind, key.into()), body.into());
    }

    /// What must be added to an earlier state to make this one.
    pub fn since(mut self, mut earlier: State) -> State {
        self.0.retain(|at, body| earlier.0.remove(at).as_ref() != Some(body));
        self.0.extend(earlier.0.into_keys().map(|gone| (gone, Vec::new())));
        self
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0.iter().map(|((kind, key), body)| (*kind, &key[..], &body[..]))
    }

    /// As a section. `head` stands in if it has none.
    pub fn section(&self, head: snapshot::Rule) -> Option<snapshot::Rule> {
        let of_kind = |kind| self.entries().filter(move |entry| entry.0 == kind && !entry.2.is_empty()).map(|it| it.2);
        let mut section = of_kind(HEAD).next().map_or(Ok(head), snapshot::Rule::decode).ok()?;
        section.held = of_kind(HELD).map(snapshot::Held::decode).collect::<Result<_, _>>().ok()?;
        let mut keys = Vec::new();
        of_kind(DETECTOR).for_each(|whole| after_length(&mut keys, |keys| keys.extend(whole)));
        // Before any time, so that no key's quiet has ended by being restored.
        Some(snapshot::Rule { keys: keys.into(), now: Nanos::MIN, ..section })
    }
}
