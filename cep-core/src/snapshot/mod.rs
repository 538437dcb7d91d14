//! The stored form of the engine's state, as Protocol Buffers.
//!
//! It says what state means: values go by the names of their fields, and NFA states by where they are in the
//! pattern. So it does not depend on how the compiler numbers things, or on which detector ran. Tags must never be
//! changed or reused. Values and places are in postcard's encoding, which match ids already fix for good.

mod columns;
mod envelope;
mod history;

use std::borrow::Borrow;

use bytes::Bytes;
use cep_lang::plan::{EventType, Field};
use cep_lang::{Nanos, Value};
pub(crate) use columns::{Column, Columns, Numbering};
pub(crate) use envelope::{open, seal};
pub use history::*;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::place::{self, Place};

/// One of [`Events::rows`]: a place, the id if it is a match, and a value for each field.
pub type Row = (Place, Option<u64>, Vec<Value>);

/// Postcard's encoding.
pub fn encode(item: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(item).expect("our types have known lengths, and a Vec grows")
}

/// The length of that.
pub fn encoded_size(item: &(impl Serialize + ?Sized)) -> usize {
    postcard::serialize_with_flavor(item, postcard::ser_flavors::Size::default()).expect("our types have known lengths")
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Adds an item's encoding to some bytes.
pub fn append(item: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(item, bytes).expect("our types have known lengths, and a Vec grows");
}

/// The encodings of some items, end to end.
pub fn encode_all(items: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    let mut bytes = Vec::new();
    items.into_iter().for_each(|item| append(&item, &mut bytes));
    bytes
}

/// The reverse of [`encode_all`].
pub fn decode_all<T: DeserializeOwned>(mut bytes: &[u8]) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let item;
        (item, bytes) = postcard::take_from_bytes(bytes).ok()?;
        items.push(item);
    }
    Some(items)
}

/// What [`Events::fields`] calls a field.
pub(crate) fn field_name(field: &Field) -> String {
    format!("{}: {}", field.name, field.ty)
}

/// All that `Engine::save` keeps.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Engine {
    #[prost(message, required, tag = 1)]
    pub input: Source,
    #[prost(uint64, tag = 2)]
    pub max_state: u64,
    #[prost(sfixed64, tag = 3)]
    pub now: Nanos,
    #[prost(sfixed64, tag = 4)]
    pub vouched_until: Nanos,
    #[prost(message, repeated, tag = 5)]
    pub rules: Vec<Rule>,
    /// Those that have not been taken.
    #[prost(message, repeated, tag = 6)]
    pub matches: Vec<Match>,
    #[prost(message, required, tag = 7)]
    pub records: RecordCounts,
    /// Those after the first, and the names of all unless it has just the usual one.
    #[prost(message, repeated, tag = 8)]
    pub more_inputs: Vec<Source>,
    #[prost(string, repeated, tag = 9)]
    pub input_names: Vec<String>,
    #[prost(message, optional, tag = 10)]
    pub repairs: Option<Repairs>,
    /// The text of each rule file, so that other rules can take over from these.
    #[prost(string, repeated, tag = 11)]
    pub files: Vec<String>,
}

/// What has become of records.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct RecordCounts {
    #[prost(uint64, tag = 1)]
    pub read: u64,
    #[prost(uint64, tag = 2)]
    pub ignored: u64,
    #[prost(uint64, tag = 3)]
    pub rejected: u64,
    #[prost(uint64, tag = 4)]
    pub bad_values: u64,
    #[prost(uint64, tag = 5)]
    pub late: u64,
    /// Those of the late ones that were within the reach of repair.
    #[prost(uint64, tag = 6)]
    pub repaired: u64,
}

/// What has happened to one rule.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct RuleCounts {
    /// Its matches.
    #[prost(uint64, tag = 1)]
    pub matches: u64,
    /// Events that fitted a step, but had a null in their key.
    #[prost(uint64, tag = 2)]
    pub null_keys: u64,
    /// Matches that rested on time after the end of the input.
    #[prost(uint64, tag = 3)]
    pub still_open: u64,
    /// Keys that were dropped at the limit on state, and matches that were withheld for that.
    #[prost(uint64, tag = 4)]
    pub dropped: u64,
    /// How often `mode all` had more matches at once than the limit allows.
    #[prost(uint64, tag = 5)]
    pub overflows: u64,
}

/// A match.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Match {
    #[prost(string, tag = 1)]
    pub rule: String,
    #[prost(fixed64, tag = 2)]
    pub id: u64,
    #[prost(bytes, tag = 3)]
    pub key: Vec<u8>,
    #[prost(sfixed64, tag = 4)]
    pub start: Nanos,
    #[prost(sfixed64, tag = 5)]
    pub end: Nanos,
    #[prost(bytes, tag = 6)]
    pub fields: Vec<u8>,
    /// The number of a `RowKind`.
    #[prost(int32, tag = 7)]
    pub kind: i32,
    #[prost(uint32, tag = 8)]
    pub revision: u32,
    /// If its rule has been replaced since, the text of the files that it had.
    #[prost(string, repeated, tag = 9)]
    pub files: Vec<String>,
}

/// An input's reorder buffer.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Source {
    #[prost(sint64, tag = 1)]
    pub lateness: i64,
    #[prost(sfixed64, optional, tag = 2)]
    pub clock: Option<Nanos>,
    #[prost(sfixed64, optional, tag = 3)]
    pub wall: Option<Nanos>,
    #[prost(sfixed64, optional, tag = 4)]
    pub floor: Option<Nanos>,
    #[prost(sfixed64, tag = 5)]
    pub leap_from: Nanos,
    #[prost(sfixed64, tag = 6)]
    pub leap_to: Nanos,
    #[prost(bool, tag = 7)]
    pub has_ended: bool,
    #[prost(uint64, tag = 8)]
    pub records: u64,
    #[prost(message, repeated, tag = 9)]
    pub waiting: Vec<Events>,
    /// Whether its lateness follows the `delays`.
    #[prost(bool, tag = 10)]
    pub adapts: bool,
    #[prost(message, repeated, tag = 11)]
    pub delays: Vec<Delay>,
    #[prost(bool, tag = 12)]
    pub is_repaired: bool,
    /// Whether its watermark stays at its `floor`.
    #[prost(bool, tag = 13)]
    pub is_frozen: bool,
}

/// Events of one type.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Events {
    #[prost(string, tag = 1)]
    pub event_type: String,
    #[prost(string, repeated, tag = 2)]
    pub fields: Vec<String>,
    /// Each is a [`Row`].
    #[prost(bytes, tag = 3)]
    pub rows: Vec<u8>,
}

/// The section of one rule, or of some of its keys.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rule {
    #[prost(string, tag = 1)]
    pub name: String,
    /// The names of the values of an [`Event`].
    #[prost(string, repeated, tag = 2)]
    pub columns: Vec<String>,
    /// What [`Partial::aggregate`] indexes.
    #[prost(string, repeated, tag = 3)]
    pub aggregates: Vec<String>,
    /// What [`Group::state`] and [`Held::states`] index.
    #[prost(string, repeated, tag = 4)]
    pub states: Vec<String>,
    /// Each is a [`Key`], after its length.
    #[prost(bytes = "bytes", tag = 5)]
    pub keys: Bytes,
    #[prost(sfixed64, optional, tag = 6)]
    pub warm_from: Option<Nanos>,
    #[prost(message, optional, tag = 7)]
    pub losses: Option<Losses>,
    /// Events that the rule has yet to take.
    #[prost(message, repeated, tag = 8)]
    pub pending: Vec<Pending>,
    #[prost(message, required, tag = 9)]
    pub counts: RuleCounts,
    /// What a part of the rule holds, or what the rule keeps of what its parts have passed on.
    #[prost(message, repeated, tag = 10)]
    pub held: Vec<Held>,
    /// The time of its last event or deadline.
    #[prost(sfixed64, tag = 11)]
    pub now: Nanos,
    /// In an engine whose rules were replaced, it takes no event up to this time.
    #[prost(sfixed64, optional, tag = 12)]
    pub blind_until: Option<Nanos>,
    /// A pull lets all events through before this time.
    #[prost(sfixed64, optional, tag = 13)]
    pub open_until: Option<Nanos>,
}

/// What one key holds.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Key {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    /// When it last had an event.
    #[prost(sfixed64, tag = 2)]
    pub touched: Nanos,
    #[prost(sfixed64, optional, tag = 3)]
    pub quiet_until: Option<Nanos>,
    /// Unless there are `runs`, they are all that a pattern's state follows from.
    #[prost(message, repeated, tag = 4)]
    pub events: Vec<Event>,
    #[prost(message, optional, tag = 5)]
    pub runs: Option<Runs>,
    #[prost(message, optional, tag = 6)]
    pub window: Option<Window>,
}

/// An event that a rule retains.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Event {
    #[prost(sfixed64, tag = 1)]
    pub time: Nanos,
    #[prost(uint32, tag = 2)]
    pub source: u32,
    #[prost(uint64, tag = 3)]
    pub ordinal: u64,
    /// Empty unless it is a match.
    #[prost(bytes, tag = 4)]
    pub lineage: Vec<u8>,
    /// A bit for each step that it fits, in the order written.
    #[prost(uint64, tag = 5)]
    pub steps: u64,
    /// By column. They may stop short.
    #[prost(bytes, tag = 6)]
    pub values: Vec<u8>,
    #[prost(bool, tag = 7)]
    pub opens: bool,
    #[prost(bool, tag = 8)]
    pub continues: bool,
    #[prost(bool, tag = 9)]
    pub is_used: bool,
}

/// An event for one key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Pending {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(message, required, tag = 2)]
    pub event: Event,
}

/// A key's partial matches, as a graph over its events.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Runs {
    /// The number of the first of the key's events.
    #[prost(uint64, tag = 1)]
    pub first_event: u64,
    #[prost(uint64, tag = 2)]
    pub first_link: u64,
    #[prost(message, repeated, tag = 3)]
    pub links: Vec<Link>,
    #[prost(message, repeated, tag = 4)]
    pub groups: Vec<Group>,
    #[prost(sfixed64, optional, tag = 5)]
    pub barred_until: Option<Nanos>,
    /// With the next, it makes a restored key count as many bytes as it did.
    #[prost(uint64, tag = 6)]
    pub tidied: u64,
    #[prost(uint64, tag = 7)]
    pub partial_values: u64,
}

/// A set of runs. It points to earlier links; one that is missing holds no live run.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Link {
    /// One of the constants of this type.
    #[prost(uint32, tag = 1)]
    pub kind: u32,
    #[prost(uint32, tag = 2)]
    pub step: u32,
    #[prost(uint64, tag = 3)]
    pub event: u64,
    #[prost(uint64, tag = 4)]
    pub before: u64,
    #[prost(uint64, tag = 5)]
    pub other: u64,
    #[prost(uint32, tag = 6)]
    pub leaves: u32,
    /// No run in it begins with an event outside this and the next.
    #[prost(uint64, tag = 7)]
    pub oldest: u64,
    #[prost(uint64, tag = 8)]
    pub newest: u64,
}

impl Link {
    /// `step` took the event `oldest`.
    pub const BEGIN: u32 = 0;
    /// The runs of `before`, after `step` took `event`.
    pub const TAKE: u32 = 1;
    /// The runs of `before` and of `other`.
    pub const UNION: u32 = 2;
    /// Those of `before` that began by `newest`.
    pub const OLDER: u32 = 3;
}

/// Runs that wait in one NFA state, and remember the same. It has none if its link is missing.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Group {
    #[prost(uint32, tag = 1)]
    pub state: u32,
    #[prost(uint64, tag = 2)]
    pub link: u64,
    #[prost(uint64, tag = 3)]
    pub settled: u64,
    #[prost(uint64, optional, tag = 4)]
    pub previous_event: Option<u64>,
    #[prost(uint32, tag = 5)]
    pub previous_step: u32,
    #[prost(sint64, tag = 6)]
    pub start: i64,
    #[prost(sint64, tag = 7)]
    pub entered: i64,
    #[prost(message, repeated, tag = 8)]
    pub partials: Vec<Partial>,
    /// Unless it is 0, the sums and counts that `where` asks of the first repeat are yet to be checked. That repeat has
    /// its step's events from a run's first up to before this number.
    #[prost(uint64, tag = 9)]
    pub repeat_end: u64,
}

/// A key's window, beside its events.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Window {
    /// If it has fewer events than this, the `partials` stand for them.
    #[prost(uint64, tag = 1)]
    pub count: u64,
    #[prost(sfixed64, tag = 2)]
    pub latest: Nanos,
    #[prost(sfixed64, optional, tag = 3)]
    pub seen_until: Option<Nanos>,
    /// One of the constants of this type.
    #[prost(uint32, tag = 4)]
    pub episode: u32,
    #[prost(sint64, tag = 5)]
    pub since: i64,
    #[prost(message, repeated, tag = 6)]
    pub partials: Vec<Partial>,
    /// It makes a restored key count as many bytes as it did.
    #[prost(uint64, tag = 7)]
    pub heap_bytes: u64,
    /// For each `time_while`.
    #[prost(message, repeated, tag = 8)]
    pub spells: Vec<Partial>,
    /// If there are any, each stands for the events from one of the key's up to the next.
    #[prost(message, repeated, tag = 9)]
    pub panes: Vec<Pane>,
    /// Whether the last of them takes more events.
    #[prost(bool, tag = 10)]
    pub has_open_pane: bool,
}

/// Some of the events between the ends of two periodic windows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Pane {
    #[prost(uint64, tag = 1)]
    pub count: u64,
    /// A summary for each of the rule's aggregates.
    #[prost(bytes, tag = 2)]
    pub summaries: Vec<u8>,
}

impl Window {
    /// `where` does not hold.
    pub const NO_EPISODE: u32 = 0;
    /// It has held `since`, and waits for its `for`.
    pub const PENDING: u32 = 1;
    /// It failed at the end of its `for`.
    pub const OVERDUE: u32 = 2;
    /// The episode has had its match.
    pub const REPORTED: u32 = 3;
    /// Likewise, and there will be another when it ends.
    pub const UNRESOLVED: u32 = 4;
}

/// An aggregate so far.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Partial {
    #[prost(uint32, tag = 1)]
    pub aggregate: u32,
    #[prost(uint64, tag = 2)]
    pub count: u64,
    /// An `i128`, or the whole of a counter or of the spells of a `time_while`.
    #[prost(bytes, tag = 3)]
    pub sum: Vec<u8>,
    #[prost(bytes, tag = 4)]
    pub values: Vec<u8>,
    /// How often each of the values occurs, for a percentile.
    #[prost(uint64, repeated, tag = 5)]
    pub repeats: Vec<u64>,
    #[prost(message, optional, tag = 6)]
    pub moments: Option<Moments>,
    /// How many of a sliding window's floats have been added up from the newest down, which decides rounding.
    #[prost(uint64, tag = 7)]
    pub folded: u64,
}

/// What is known of some (time, value) points.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Moments {
    #[prost(double, tag = 1)]
    pub count: f64,
    #[prost(double, tag = 2)]
    pub sum: f64,
    #[prost(double, tag = 3)]
    pub mean: f64,
    /// The sum of squared distances from the mean.
    #[prost(double, tag = 4)]
    pub spread: f64,
    /// The first point's time. Seconds count from here, to keep their precision.
    #[prost(sint64, tag = 5)]
    pub origin: i64,
    #[prost(double, tag = 6)]
    pub mean_second: f64,
    #[prost(double, tag = 7)]
    pub second_spread: f64,
    #[prost(double, tag = 8)]
    pub joint_spread: f64,
}

/// One key at a part of a rule, or behind its parts. An event that has been passed on `is_used`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Held {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(sfixed64, tag = 2)]
    pub expiry: Nanos,
    #[prost(message, repeated, tag = 3)]
    pub events: Vec<Event>,
    /// By gate.
    #[prost(sint64, repeated, tag = 4)]
    pub open_until: Vec<i64>,
    /// Where the sub-pattern's runs wait.
    #[prost(uint32, repeated, tag = 5)]
    pub states: Vec<u32>,
    /// When the newest run in each of those began.
    #[prost(sint64, repeated, tag = 6)]
    pub began: Vec<i64>,
    /// Since when each of the sub-pattern's conditions is met.
    #[prost(sint64, repeated, tag = 9)]
    pub met: Vec<i64>,
    /// In place of events: partial aggregates, each after the end of its pane.
    #[prost(bytes, tag = 10)]
    pub panes: Vec<u8>,
}

/// What a rule remembers of the state that it has dropped.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Losses {
    /// Any key may lack events up to this time.
    #[prost(sfixed64, optional, tag = 1)]
    pub all_until: Option<Nanos>,
    #[prost(message, repeated, tag = 2)]
    pub dropped: Vec<DroppedKeys>,
    /// By the hash of a key, until when its matches are withheld even so.
    #[prost(btree_map = "fixed32, sfixed64", tag = 3)]
    pub unsure: std::collections::BTreeMap<u32, Nanos>,
    /// Until when the rules that take its matches know that some may be missing.
    #[prost(sfixed64, tag = 4)]
    pub announced: Nanos,
}

/// Keys that were dropped at about one time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DroppedKeys {
    #[prost(sfixed64, tag = 1)]
    pub since: Nanos,
    /// None had an event after this.
    #[prost(sfixed64, tag = 2)]
    pub until: Nanos,
    /// In order.
    #[prost(fixed32, repeated, tag = 3)]
    pub hashes: Vec<u32>,
}

/// How far a stream has come.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Watermark {
    #[prost(sfixed64, tag = 1)]
    pub time: Nanos,
    #[prost(uint32, tag = 2)]
    pub source: u32,
    #[prost(uint64, tag = 3)]
    pub ordinal: u64,
}

impl From<place::Watermark> for Watermark {
    fn from(place::Watermark { time, source, ordinal }: place::Watermark) -> Watermark {
        Watermark { time, source, ordinal }
    }
}

impl From<Watermark> for place::Watermark {
    fn from(Watermark { time, source, ordinal }: Watermark) -> place::Watermark {
        place::Watermark { time, source, ordinal }
    }
}

impl Events {
    /// Some rows, each with a value for these fields of their type.
    pub fn of<V: Serialize>(
        event_type: &EventType,
        fields: &[usize],
        rows: impl Iterator<Item = (impl Borrow<Place>, Option<u64>, V)>,
    ) -> Events {
        let mut bytes = Vec::new();
        rows.for_each(|(place, id, values)| append(&(place.borrow(), id, values), &mut bytes));
        let fields = fields.iter().map(|&at| field_name(&event_type.fields[at])).collect();
        Events { event_type: event_type.name.to_string(), fields, rows: bytes }
    }
}

impl Event {
    pub(crate) fn new(place: &Place, steps: u64, values: &[Value]) -> Event {
        let Place { time, source, ordinal, .. } = *place;
        let lineage = place.lineage.as_ref().map(encode).unwrap_or_default();
        Event { time, source, ordinal, lineage, steps, values: encode_all(values), ..Event::default() }
    }

    pub(crate) fn place(&self) -> Option<Place> {
        let lineage = if self.lineage.is_empty() { None } else { Some(decode(&self.lineage)?) };
        Some(Place { time: self.time, source: self.source, ordinal: self.ordinal, lineage })
    }
}

impl Rule {
    /// There may be millions, so they are never all held as messages.
    pub(crate) fn set_keys(&mut self, keys: impl Iterator<Item = Key>) {
        let mut bytes = Vec::new();
        keys.for_each(|key| key.encode_length_delimited(&mut bytes).expect("a Vec grows"));
        self.keys = bytes.into();
    }

    /// Each key's values, and all of it, without decoding the rest.
    pub(crate) fn encoded_keys(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        /// Takes off some bytes that follow their length.
        fn delimited<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
            let length = prost::decode_length_delimiter(&mut *bytes).ok()?;
            bytes.split_off(..length)
        }
        // The values come first, as the field 1, unless there are none.
        let values = |whole| delimited(&mut <[u8]>::strip_prefix(whole, &[1 << 3 | 2])?);
        let mut bytes = &self.keys[..];
        std::iter::from_fn(move || delimited(&mut bytes)).map(move |whole| (values(whole).unwrap_or_default(), whole))
    }

    /// Each is absent if it cannot be read.
    pub(crate) fn keys(&self) -> impl Iterator<Item = Option<Key>> {
        let mut bytes = &self.keys[..];
        std::iter::from_fn(move || (!bytes.is_empty()).then(|| Key::decode_length_delimited(&mut bytes).ok()))
    }
}
