//! Event declarations, arranged for reading records.

use std::collections::BTreeSet;

use cep_lang::plan::{Aggregate, EventType, Expr, Field, Origin, Plan, Rule, TimeLayout, TypeId, Var};
use cep_lang::{Text, Type, closest};
use foldhash::HashMap;

use super::record::{Names, Target, fold};
use crate::Error;
use crate::key::Packed;

/// Which records are events of which types, and where their fields come from.
pub struct Schema {
    pub(super) names: Names,
    pub(super) type_slot: usize,
    pub(super) types: Vec<Reading>,
    by_name: HashMap<Text, TypeId>,
    /// The same, for the names that can be packed.
    by_short_name: HashMap<Packed, TypeId>,
    /// The types that have a `when`, parents first.
    pub(super) conditional: Vec<TypeId>,
    /// The slots that those read, if they are many and a record's types follow from these alone.
    pub(super) kind_slots: Option<Vec<usize>>,
    /// If some types read [plain lines](is_plain) and others have fields too: the slot of the record's `message`, and
    /// the one from which the former get theirs.
    pub(super) line_slots: Option<[usize; 2]>,
    /// Whether a record without a good time is rejected.
    pub(super) needs_times: bool,
    /// For each time that is joined from two fields: their slots, and its own.
    pub(super) joins: Vec<[usize; 3]>,
    /// That of the whole record, if some type has a field for it.
    pub(super) whole_slot: Option<usize>,
}

/// How one type is read.
pub(super) struct Reading {
    pub declared: EventType,
    /// Its ancestors from the root down, and itself.
    pub lineage: Vec<TypeId>,
    /// Whether the first of those is [plain](is_plain).
    pub is_plain: bool,
    pub time_field: Option<usize>,
    /// The slot of each field that comes from the record.
    pub field_slots: Vec<Option<usize>>,
    /// Likewise for what its `when` reads.
    pub when_slots: Vec<Option<usize>>,
    /// The slots that its `when` fills from named groups.
    pub groups: Vec<(Text, usize)>,
    /// Whether each field goes into a column.
    pub is_read: Vec<bool>,
}

/// Gives each origin its slot.
#[derive(Default)]
struct Slots {
    names: Names,
    unnamed: HashMap<Origin, usize>,
    joins: Vec<[usize; 3]>,
}

impl Slots {
    fn of(&mut self, origin: &Origin, is_text: bool) -> Option<usize> {
        match origin {
            Origin::Record(path) => {
                let slot = self.names.slot(path);
                self.names.text_slots.extend(is_text.then_some(slot));
                Some(slot)
            }
            Origin::Emitted | Origin::InputName | Origin::EventTime => None,
            Origin::FirstOf(paths) => {
                let slot = *self.unnamed.entry(origin.clone()).or_insert_with(|| self.names.ranked_slot(paths));
                self.names.text_slots.extend(is_text.then_some(slot));
                Some(slot)
            }
            _ if let Some(&slot) = self.unnamed.get(origin) => Some(slot),
            Origin::Group(..) | Origin::Joined(..) | Origin::Whole => {
                let slot = self.names.unnamed_slot();
                if let Origin::Joined(parts, _) = origin {
                    let join = [self.of(&parts[0], true)?, self.of(&parts[1], true)?, slot];
                    self.joins.push(join);
                }
                self.unnamed.insert(origin.clone(), slot);
                Some(slot)
            }
        }
    }
}

impl Schema {
    pub(crate) fn of_plan(plan: &Plan) -> Schema {
        Schema::keeping(plan.declared(), plan.rules.iter().flat_map(fields_read))
    }

    /// Keeps every field, whether or not a rule reads it.
    pub fn of_all_fields(plan: &Plan) -> Schema {
        let mut schema = Schema::of_types(plan.declared());
        schema.types.iter_mut().for_each(|reading| reading.is_read.fill(true));
        schema
    }

    /// Reads a table's rows as the events of type 0, none of which needs a time.
    pub fn of_table(fields: &[Field]) -> Schema {
        let mut schema = Schema::of_types(&[EventType { fields: fields.to_vec(), ..EventType::default() }]);
        schema.types[0].is_read.fill(true);
        schema.without_clock()
    }

    /// Reads the types `declared` as the engine would, and keeps only these fields of one of them.
    pub fn of_fields(declared: &[EventType], event_type: TypeId, kept: &[usize]) -> Schema {
        Schema::keeping(declared, kept.iter().map(|&field| (event_type, field)))
    }

    /// Likewise these fields of any of them.
    pub fn keeping(declared: &[EventType], kept: impl Iterator<Item = (TypeId, usize)>) -> Schema {
        let mut schema = Schema::of_types(declared);
        for (event_type, field) in kept.filter(|(event_type, _)| *event_type < declared.len()) {
            schema.types[event_type].is_read[field] = true;
        }
        schema
    }

    /// Takes a record whether or not it has a time.
    pub fn without_clock(mut self) -> Schema {
        self.needs_times = false;
        self
    }

    fn of_types(declared: &[EventType]) -> Schema {
        let mut slots = Slots::default();
        let type_slot = slots.names.slot("type");
        let is_mixed = declared.iter().any(is_plain) && !declared.iter().all(reads_only_message);
        let line_slots = is_mixed.then(|| [slots.names.slot(MESSAGE), slots.names.unnamed_slot()]);
        let reading = |(id, event_type): (TypeId, &EventType)| {
            let mut lineage: Vec<_> = std::iter::successors(Some(id), |&id| declared[id].parent).collect();
            lineage.reverse();
            let is_plain = is_plain(&declared[lineage[0]]);
            let mut slot_of = |field: &Field| {
                let slot = slots.of(&field.origin, *field.ty.item() == Type::String);
                line_slots.filter(|[message, _]| is_plain && slot == Some(*message)).map(|[_, line]| line).or(slot)
            };
            let own_group = |field: &Field| match &field.origin {
                Origin::Group(owner, name) if *owner == id => Some((name.clone(), slot_of(field)?)),
                _ => None,
            };
            Reading {
                groups: event_type.fields.iter().filter_map(own_group).collect(),
                field_slots: event_type.fields.iter().map(&mut slot_of).collect(),
                when_slots: event_type.when.iter().flat_map(|when| &when.reads).map(&mut slot_of).collect(),
                time_field: event_type.time_field(),
                is_read: vec![false; event_type.fields.len()],
                declared: event_type.clone(),
                lineage,
                is_plain,
            }
        };
        let types: Vec<_> = declared.iter().enumerate().map(reading).collect();
        let mut conditional = Vec::from_iter((0..types.len()).filter(|&id| declared[id].when.is_some()));
        conditional.sort_by_key(|&id| types[id].lineage.len());
        Schema {
            kind_slots: kind_slots(&types).filter(|_| conditional.len() >= WORTH_REMEMBERING),
            by_name: declared.iter().enumerate().map(|(id, event_type)| (event_type.name.clone(), id)).collect(),
            by_short_name: declared
                .iter()
                .map(|event_type| Packed::text(event_type.name.as_bytes()))
                .zip(0..)
                .filter(|(name, _)| *name != Packed::UNPACKED)
                .collect(),
            whole_slot: slots.unnamed.get(&Origin::Whole).copied(),
            names: slots.names,
            joins: slots.joins,
            line_slots,
            needs_times: true,
            type_slot,
            types,
            conditional,
        }
    }

    /// Where a column or a key of this name leads.
    pub fn find(&self, name: &str) -> Target {
        self.names.find(name)
    }

    /// Whether it declares no field, as when the fields are yet to be inferred.
    pub fn is_open(&self) -> bool {
        self.types.iter().all(|reading| reading.declared.written_fields().is_empty() && reading.when_slots.is_empty())
    }

    /// Whether some type has a field for the whole record.
    pub fn reads_whole(&self) -> bool {
        self.whole_slot.is_some()
    }

    /// Whether its types are the columns of a table, and not declarations of events.
    pub(super) fn is_of_table(&self) -> bool {
        !self.needs_times
    }

    /// The type of records that name none, if only one can be meant.
    pub fn only_type(&self) -> Option<&EventType> {
        self.only_type_but(&[]).map(|id| &self.types[id].declared)
    }

    /// Likewise if some types and their descendants cannot be meant.
    pub(super) fn only_type_but(&self, left_out: &[TypeId]) -> Option<TypeId> {
        let meant = || self.types.iter().filter(|it| !it.lineage.iter().any(|id| left_out.contains(id)));
        let root = meant().next()?.lineage[0];
        let fits = |it: &Reading| it.lineage[0] == root && it.declared.when.is_none() == (it.lineage.len() == 1);
        meant().all(fits).then_some(root)
    }

    /// The types that an input can have, if it is `bound` to one or not.
    fn possible_types(&self, bound: Option<TypeId>) -> impl Iterator<Item = &Reading> {
        let is_possible = move |id: &TypeId| bound.is_none_or(|bound| self.may_have_both(bound, *id));
        (0..self.types.len()).filter(is_possible).map(|id| &self.types[id])
    }

    /// Whether an input can have types that are `timed`, or else that are not.
    pub fn may_have(&self, bound: Option<TypeId>, timed: bool) -> bool {
        self.possible_types(bound).any(|reading| reading.time_field.is_some() == timed)
    }

    /// Whether an input can have types that read plain lines; and whether only such.
    pub fn reads_plain_lines(&self, bound: Option<TypeId>) -> (bool, bool) {
        let some = self.possible_types(bound).any(|reading| reading.is_plain);
        (some, some && self.possible_types(bound).all(|reading| reads_only_message(&reading.declared)))
    }

    /// Whether some types read plain lines, and others the fields of a format.
    pub fn reads_lines_and_fields(&self) -> bool {
        self.line_slots.is_some()
    }

    /// Whether `target` gives the events of some type their time.
    pub(super) fn reads_time(&self, target: &Target) -> bool {
        let mut slots = self.types.iter().filter_map(|reading| reading.field_slots[reading.time_field?]);
        slots.any(|slot| target.slots().any(|fed| fed == slot))
    }

    /// Whether some field that `target` feeds is an int or a float.
    pub fn reads_number(&self, target: &Target) -> bool {
        let mut fields = self.types.iter().flat_map(|reading| reading.declared.fields.iter().zip(&reading.field_slots));
        fields.any(|(field, slot)| {
            matches!(field.ty, Type::Int | Type::Float) && target.slots().any(|fed| Some(fed) == *slot)
        })
    }

    /// The type of a record whose `type` is this.
    #[inline(always)]
    pub(super) fn type_of_record(&self, name: &str) -> Option<TypeId> {
        self.by_short_name.get(&Packed::text(name.as_bytes())).or_else(|| self.by_name.get(name.trim())).copied()
    }

    /// The declared type of this name.
    pub fn type_named(&self, name: &str) -> Result<TypeId, Error> {
        self.by_name.get(name).copied().ok_or_else(|| Error::UnknownType {
            name: name.into(),
            closest: closest(name, self.by_name.keys().map(Text::as_str)).map(String::from),
        })
    }

    /// Whether some layout leaves the year to be worked out from the records before.
    pub fn lacks_years(&self) -> bool {
        let has_year = |layout: &str| ["%Y", "%y", "%F", "%D", "%G", "%s"].iter().any(|year| layout.contains(year));
        let mut fields = self.types.iter().flat_map(|reading| &reading.declared.fields);
        fields.any(|field| matches!(&field.layout, TimeLayout::Format(layout) if !has_year(layout)))
    }
}

/// With fewer `when`s, to try them all is as quick as to look up what came of that before.
const WORTH_REMEMBERING: usize = 6;

/// A group fills a slot, and how a time is read depends on the records before.
fn kind_slots(types: &[Reading]) -> Option<Vec<usize>> {
    let mut whens = types.iter().filter_map(|reading| reading.declared.when.as_ref());
    let is_pure = whens.all(|when| when.captures.is_empty() && when.reads.iter().all(|it| *it.ty.item() != Type::Time));
    let slots = BTreeSet::from_iter(types.iter().flat_map(|reading| reading.when_slots.iter().flatten().copied()));
    is_pure.then(|| slots.into_iter().collect())
}

const MESSAGE: &str = "message";

/// The record's paths that a type reads, but for those that it has without the record.
fn paths_read(event_type: &EventType) -> impl Iterator<Item = Text> {
    let fields = event_type.fields.iter().chain(event_type.when.iter().flat_map(|when| &when.reads));
    fields.flat_map(|field| field.origin.paths()).map(fold).filter(|path| !matches!(path.as_str(), "type" | "source"))
}

fn reads_only_message(event_type: &EventType) -> bool {
    paths_read(event_type).all(|path| path == MESSAGE) && event_type.fields.iter().all(|it| it.origin != Origin::Whole)
}

/// Whether a type was written for plain lines, which have a `message` and nothing else.
fn is_plain(event_type: &EventType) -> bool {
    event_type.parent.is_none() && reads_only_message(event_type) && paths_read(event_type).next().is_some()
}

/// The fields that a rule reads, each with its type, and with repeats.
pub fn fields_read(rule: &Rule) -> Vec<(TypeId, usize)> {
    let mut read = Vec::new();
    let mut note = |step: usize, expr: &Expr| {
        for var in expr.vars() {
            match var {
                Var::Field(field) => read.push((rule.steps[step].event_type, *field)),
                Var::Prev(fields) => {
                    read.extend(fields.iter().map(|&(step, field)| (rule.steps[step].event_type, field)))
                }
                Var::Key(_) | Var::Aggregate(_) | Var::Item | Var::Bound(_) => {}
            }
        }
    };
    for (at, step) in rule.steps.iter().enumerate() {
        let conditions = step.filters.iter().chain(&step.relations).map(|condition| &condition.expr);
        conditions.chain(&step.key).for_each(|expr| note(at, expr));
    }
    rule.aggregates.iter().flat_map(Aggregate::by_step).for_each(|(step, argument)| note(step, argument));
    read
}
