//! A record as a format hands it over: untyped values, in slots for the names that types read.

use std::borrow::Cow;
use std::sync::Arc;

use cep_lang::{Nanos, Text, Value};
use foldhash::{HashMap, HashSet};

use super::paths;

/// A value as its format spells it, before it has a declared type.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the plain variants are named for what they hold")]
pub enum Raw<'a> {
    #[default]
    Missing,
    /// In place of a time that the format allows a record not to have.
    Undated,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A number that is given by its digits.
    Decimal(String),
    Text(Cow<'a, str>),
    Time(Nanos),
    Duration(Nanos),
    /// A number that has a name, such as a syslog severity. A string takes the name.
    Coded(i64, &'static str),
    List(Vec<Raw<'a>>),
    /// An object that cannot be read as a whole. Its members have slots of their own, if they are read.
    Object,
    /// An object.
    Members(Vec<(Cow<'a, str>, Raw<'a>)>),
    /// Something that its format cannot read, as a message would show it.
    Junk(String),
}

impl Raw<'_> {
    /// Leaves [`Raw::Missing`], and spares most values the call that would drop them.
    #[inline(always)]
    fn clear(&mut self) {
        match self {
            Raw::Text(Cow::Owned(_)) | Raw::List(_) | Raw::Members(_) | Raw::Decimal(_) | Raw::Junk(_) => {
                drop(std::mem::take(self))
            }
            _ => std::mem::forget(std::mem::take(self)),
        }
    }

    /// An assignment that is as sparing.
    #[inline(always)]
    fn overwrite(&mut self, new: Self) {
        self.clear();
        std::mem::forget(std::mem::replace(self, new));
    }

    /// The same value, borrowing nothing.
    pub fn into_owned(self) -> Raw<'static> {
        match self {
            Raw::Missing => Raw::Missing,
            Raw::Undated => Raw::Undated,
            Raw::Bool(truth) => Raw::Bool(truth),
            Raw::Int(number) => Raw::Int(number),
            Raw::Float(number) => Raw::Float(number),
            Raw::Decimal(digits) => Raw::Decimal(digits),
            Raw::Text(text) => Raw::Text(text.into_owned().into()),
            Raw::Time(time) => Raw::Time(time),
            Raw::Duration(span) => Raw::Duration(span),
            Raw::Coded(number, name) => Raw::Coded(number, name),
            Raw::List(items) => Raw::List(items.into_iter().map(Raw::into_owned).collect()),
            Raw::Object => Raw::Object,
            Raw::Members(members) => Raw::Members(
                members.into_iter().map(|(name, value)| (name.into_owned().into(), value.into_owned())).collect(),
            ),
            Raw::Junk(what) => Raw::Junk(what),
        }
    }
}

impl<'a> From<&'a str> for Raw<'a> {
    fn from(text: &'a str) -> Self {
        Raw::Text(text.into())
    }
}

impl From<String> for Raw<'_> {
    fn from(text: String) -> Self {
        Raw::Text(text.into())
    }
}

impl From<u64> for Raw<'_> {
    #[inline]
    fn from(number: u64) -> Self {
        number.try_into().map_or_else(|_| Raw::Text(number.to_string().into()), Raw::Int)
    }
}

impl From<&Value> for Raw<'_> {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Raw::Missing,
            Value::Bool(truth) => Raw::Bool(*truth),
            Value::Int(number) => Raw::Int(*number),
            Value::Float(number) => Raw::Float(*number),
            Value::String(_) | Value::Ip(_) => Raw::Text(value.to_string().into()),
            Value::Time(time) => Raw::Time(*time),
            Value::Duration(span) => Raw::Duration(*span),
            Value::List(items) => Raw::List(items.iter().map(Raw::from).collect()),
            Value::Object(_) => Raw::Object,
        }
    }
}

/// One record's values. It is filled, taken and filled again.
pub struct Record<'a> {
    pub(super) slots: Vec<Raw<'a>>,
    /// For each slot that several paths lead to, the rank of the one that has filled it.
    pub(super) ranks: Vec<Rank>,
}

/// Of the paths in `a or b`, the lowest counts.
pub(super) type Rank = u16;

impl<'a> Record<'a> {
    pub(super) fn new(names: &Names) -> Record<'a> {
        Record {
            slots: vec![Raw::Missing; names.slots],
            ranks: vec![0; if names.ranked.is_empty() { 0 } else { names.slots }],
        }
    }

    /// Gives a value to the slots that its name leads to.
    #[inline(always)]
    pub fn set(&mut self, target: &Target, value: Raw<'a>) {
        match target.only {
            Some(slot) => self.slots[slot].overwrite(value),
            None => self.set_all(target, value),
        }
    }

    #[inline(never)]
    fn set_all(&mut self, target: &Target, value: Raw<'a>) {
        if let Some(below) = &target.below {
            paths::fill(self, below, &value);
        }
        if let ([(slot, rank)], false) = (&target.ranked[..], target.takes_objects()) {
            return self.offer(*slot, *rank, value);
        }
        target.ranked.iter().for_each(|&(slot, rank)| self.offer(slot, rank, value.clone()));
        for &slot in &target.alike {
            if matches!(self.slots[slot], Raw::Missing) {
                self.slots[slot] = value.clone();
            }
        }
        if let Some(slot) = target.exact {
            self.slots[slot].overwrite(value);
        }
    }

    pub(super) fn offer(&mut self, slot: usize, rank: Rank, value: Raw<'a>) {
        let is_better = matches!(self.slots[slot], Raw::Missing) || rank <= self.ranks[slot];
        if is_better && !matches!(value, Raw::Missing | Raw::Object | Raw::Members(_)) {
            self.slots[slot].overwrite(value);
            self.ranks[slot] = rank;
        }
    }

    #[inline]
    pub(super) fn get(&self, slot: Option<usize>) -> &Raw<'a> {
        slot.map_or(&Raw::Missing, |slot| &self.slots[slot])
    }

    /// Empties every slot.
    #[inline]
    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(Raw::clear);
    }
}

/// The rest of each path, its slot, and its rank if it has one.
pub(super) type Below = Vec<(Text, usize, Option<Rank>)>;

/// Where a name in a record leads.
#[derive(Clone, Default)]
pub struct Target {
    exact: Option<usize>,
    /// Slots whose names are spelled a little differently. They yield to the exact name.
    alike: Vec<usize>,
    /// Slots that other paths lead to as well.
    ranked: Vec<(usize, Rank)>,
    /// The paths that go on below this name, if some do.
    below: Option<Arc<Below>>,
    /// The `exact` slot, if the name leads nowhere else.
    only: Option<usize>,
    /// Whether some field takes it as a string.
    pub(super) is_text: bool,
}

impl Target {
    /// Whether some type reads the value under this name.
    #[inline]
    pub fn is_read(&self) -> bool {
        self.takes_objects() || !self.ranked.is_empty()
    }

    #[inline]
    pub(super) fn takes_objects(&self) -> bool {
        self.exact.is_some() || !self.alike.is_empty()
    }

    /// Whether some path goes on below this name.
    #[inline]
    pub fn is_parent(&self) -> bool {
        self.below.is_some()
    }

    /// Whether some type reads the value, or something in it.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.is_read() || self.is_parent()
    }

    /// Whether some type has just this name.
    pub(super) fn is_named(&self) -> bool {
        self.exact.is_some()
    }

    /// Reads nothing below this name.
    pub(super) fn cut_off(&mut self) {
        self.below = None;
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = usize> {
        self.exact.into_iter().chain(self.alike.iter().copied()).chain(self.ranked.iter().map(|(slot, _)| *slot))
    }
}

/// The paths that types read, each with a slot.
#[derive(Default)]
pub struct Names {
    pub(super) slots: usize,
    by_folded: HashMap<Text, Vec<(Text, usize)>>,
    ranked: HashMap<Text, Vec<(Text, usize, Rank)>>,
    parents: HashMap<Text, Arc<Below>>,
    pub(super) text_slots: HashSet<usize>,
}

impl Names {
    /// A slot that no name leads to.
    pub(super) fn unnamed_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    pub(super) fn slot(&mut self, path: &str) -> usize {
        self.find(path).exact.unwrap_or_else(|| {
            let slot = self.unnamed_slot();
            self.note_parents(path, slot, None);
            self.by_folded.entry(fold(path)).or_default().push((path.into(), slot));
            slot
        })
    }

    /// A slot for the first of some paths that a record has. Each comes before those that are only spelled like it.
    pub(super) fn ranked_slot(&mut self, paths: &[Text]) -> usize {
        let slot = self.unnamed_slot();
        for (path, rank) in paths.iter().zip((0..Rank::MAX).step_by(2)) {
            self.note_parents(path, slot, Some(rank));
            self.ranked.entry(fold(path)).or_default().push((path.clone(), slot, rank));
        }
        slot
    }

    fn note_parents(&mut self, path: &str, slot: usize, rank: Option<Rank>) {
        let folded = fold(path);
        for ((end, _), (dot, _)) in folded.match_indices('.').zip(path.match_indices('.')) {
            Arc::make_mut(self.parents.entry(folded[..end].into()).or_default()).push((
                path[dot + 1..].into(),
                slot,
                rank,
            ));
        }
    }

    pub(super) fn find(&self, path: &str) -> Target {
        let folded = fold(path);
        let mut target = Target { below: self.parents.get(&folded).cloned(), ..Target::default() };
        for (known, slot) in self.by_folded.get(&folded).into_iter().flatten() {
            match known == path {
                true => target.exact = Some(*slot),
                false => target.alike.push(*slot),
            }
            target.is_text |= self.text_slots.contains(slot);
        }
        for (known, slot, rank) in self.ranked.get(&folded).into_iter().flatten() {
            target.ranked.push((*slot, rank + Rank::from(known != path)));
            target.is_text |= self.text_slots.contains(slot);
        }
        target.only =
            target.exact.filter(|_| target.alike.is_empty() && target.ranked.is_empty() && target.below.is_none());
        target
    }
}

/// Makes `ReorderBuffer ID`, `ReorderBuffer (ID)`, `order_id` and `orderId` one name. `_id` stays apart from `id`, as it is in
/// the stores that write both.
pub(super) fn fold(path: &str) -> Text {
    let path = path.trim();
    let (marks, name) = path.split_at(path.len() - path.trim_start_matches('_').len());
    let letters = name.chars().filter(|&c| !c.is_whitespace() && !matches!(c, '_' | '-' | '(' | ')'));
    marks.chars().chain(letters.flat_map(char::to_lowercase)).collect()
}
