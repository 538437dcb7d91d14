//! Events of one type, in order and in columns. This is what a node's streams carry.

use std::ops::Range;
use std::sync::Arc;

use cep_lang::Value;
use cep_lang::plan::{Expr, Plan, TypeId};

use crate::batch::{Column, ColumnBuilder, EventTable, Plain, Whole};
use crate::eval::columnar::row_reader;
use crate::eval::evaluate;
use crate::place::Place;
use crate::snapshot::{self, encoded_size};

/// What the events of a stream have in common.
#[derive(Clone)]
pub struct Projection {
    /// Their type.
    pub event_type: TypeId,
    /// By field, the value that all of them have.
    pub facts: Arc<[Option<Value>]>,
    /// The fields that each has a value for, in order. The rest are null, but for the last, which is the time.
    pub carried: Vec<usize>,
}

/// Some events, in the order of their places.
pub struct Events {
    /// The place of each.
    pub places: Vec<Place>,
    /// If they are matches, the id of each.
    pub ids: Vec<u64>,
    pub(crate) table: EventTable,
}

impl Events {
    /// The type of all.
    pub fn event_type(&self) -> TypeId {
        self.table.event_type
    }

    /// One field of one event.
    pub fn value(&self, row: usize, field: usize) -> Value {
        self.table.columns[field].value(row)
    }

    /// An expression over one event.
    pub fn evaluate(&self, row: usize, expr: &Expr) -> Value {
        evaluate(expr, &row_reader(&self.table, row))
    }

    /// The sum of the encoded sizes of some rows' places, ids and `fields`.
    pub fn encoded_size(&self, fields: &[usize], rows: &[u16]) -> usize {
        let rows = || rows.iter().map(|&row| usize::from(row));
        let varint = |number: u64| (number | 1).ilog2() as usize / 7 + 1;
        let signed = |number: i64| varint((number << 1 ^ number >> 63) as u64);
        let head = |row: usize| match (&self.places[row], self.ids.get(row)) {
            (&Place { time, source, ordinal, lineage: None }, None) => {
                signed(time) + varint(source.into()) + varint(ordinal) + 2
            }
            head => encoded_size(&head),
        };
        let column = |&field: &usize| -> usize {
            match (&self.table.columns[field], self.table.columns[field].plain()) {
                (_, Some(Plain::Ints(ints))) => rows().map(|row| 1 + signed(ints[row])).sum(),
                (Column::Text(texts), Some(_)) => rows()
                    .map(|row| texts.value_length(row) as usize)
                    .map(|length| 1 + varint(length as u64) + length)
                    .sum(),
                (column, _) => rows().map(|row| encoded_size(&column.value(row))).sum(),
            }
        };
        rows().map(head).chain(fields.iter().map(column)).sum()
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.places[..]) + size_of_val(&self.ids[..]) + self.table.bytes()
    }

    /// Some of its rows.
    pub fn save(&self, plan: &Plan, rows: impl Iterator<Item = usize>) -> snapshot::Events {
        save(plan, &self.table, rows.map(|row| (row, self.places[row].clone(), self.ids.get(row).copied())))
    }

    /// Stored events under any plan. A field that it does not have, under the same name and type, is left out.
    /// There are none if it lacks their type, or if they cannot be read.
    pub fn restore(plan: &Plan, stored: &snapshot::Events) -> Option<Events> {
        let event_type = plan.types.iter().position(|known| known.name == stored.event_type)?;
        let fields = &plan.types[event_type].fields;
        let column =
            |at: usize| Some((at, stored.fields.iter().position(|name| *name == snapshot::field_name(&fields[at]))?));
        let (carried, columns): (_, Vec<_>) = (0..fields.len() - 1).filter_map(column).unzip();
        let mut builder =
            EventsBuilder::new(plan, &Projection { event_type, facts: vec![None; fields.len()].into(), carried });
        for (place, id, mut values) in snapshot::decode_all::<snapshot::Row>(&stored.rows)? {
            builder.push(
                place,
                id,
                columns.iter().map(|&at| values.get_mut(at).map(std::mem::take).unwrap_or_default()),
            );
        }
        Some(builder.finish())
    }
}

/// Some rows of a table, each with its place and id.
pub(crate) fn save(
    plan: &Plan,
    table: &EventTable,
    rows: impl Iterator<Item = (usize, Place, Option<u64>)>,
) -> snapshot::Events {
    let event_type = &plan.types[table.event_type];
    let fields: Vec<_> = (0..event_type.fields.len() - 1).filter(|&at| table.columns[at].has_a_value()).collect();
    let row = |(row, place, id)| -> snapshot::Row {
        (place, id, fields.iter().map(|&at| table.columns[at].value(row)).collect())
    };
    snapshot::Events::of(event_type, &fields, rows.map(row))
}

/// Gathers [`Events`].
pub struct EventsBuilder {
    event_type: TypeId,
    facts: Arc<[Option<Value>]>,
    places: Vec<Place>,
    ids: Vec<u64>,
    columns: Vec<(usize, ColumnBuilder)>,
}

impl EventsBuilder {
    /// Rows are numbered with a `u16`.
    pub const MOST_ROWS: usize = 1 << 14;

    /// One without rows.
    pub fn new(plan: &Plan, Projection { event_type, facts, carried }: &Projection) -> EventsBuilder {
        let fields = &plan.types[*event_type].fields;
        let columns = carried.iter().map(|&field| (field, ColumnBuilder::new(&fields[field].ty))).collect();
        EventsBuilder {
            event_type: *event_type,
            facts: Arc::clone(facts),
            places: Vec::new(),
            ids: Vec::new(),
            columns,
        }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// Adds an event, with the values of the carried fields.
    pub fn push(&mut self, place: Place, id: Option<u64>, mut values: impl Iterator<Item = Value>) {
        self.places.push(place);
        self.ids.extend(id);
        self.columns.iter_mut().for_each(|(_, column)| column.push(values.next().unwrap_or_default()));
    }

    pub(crate) fn extend(&mut self, table: &EventTable, rows: Range<usize>, place: impl Fn(u32) -> Place) {
        self.places.extend(table.events[rows.clone()].iter().map(|&event| place(event)));
        self.columns.iter_mut().for_each(|(field, column)| column.extend(&table.columns[*field], rows.clone()));
    }

    /// The events so far. It starts again.
    pub fn finish(&mut self) -> Events {
        let (places, ids) = (std::mem::take(&mut self.places), std::mem::take(&mut self.ids));
        let constant = |fact: &Option<Value>| Column::Constant(fact.clone().unwrap_or_default());
        let mut columns: Vec<_> = self.facts[..self.facts.len() - 1].iter().map(constant).collect();
        columns.push(Column::Whole(places.iter().map(|place| place.time).collect::<Vec<_>>().into(), Whole::Time));
        self.columns.iter_mut().for_each(|(field, column)| columns[*field] = column.finish());
        let table = EventTable { event_type: self.event_type, events: (0..places.len() as u32).collect(), columns };
        Events { places, ids, table }
    }
}
