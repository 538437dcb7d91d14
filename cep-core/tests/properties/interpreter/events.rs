//! Records, their types, and the events that they and matches become.

use std::collections::BTreeMap;
use std::rc::Rc;

use cep_core::eval::evaluate;
use cep_core::json::Json;
use cep_lang::plan::{Expr, Field, Origin, Plan, Step, TypeId, Var};
use cep_lang::{Nanos, Value};

use super::Output;
use crate::generate::Record;

pub type Key = Vec<Value>;

pub struct Event {
    /// Its place in the order of events.
    pub number: usize,
    pub time: Nanos,
    /// Its fields as each of its types has them.
    pub types: BTreeMap<TypeId, Vec<Value>>,
}

/// An event in the hands of a step.
#[derive(Clone)]
pub struct Taken {
    pub event: Rc<Event>,
    pub step: usize,
}

impl Event {
    pub fn of_record(plan: &Plan, time: Nanos, record: &Record) -> Event {
        let types = (0..plan.declared().len()).filter(|id| record.has_type(plan, time, *id));
        Event { number: 0, time, types: types.map(|id| (id, record.read_type(plan, time, id))).collect() }
    }

    pub fn of_match(plan: &Plan, output: &Output) -> Event {
        let id = plan.match_type(output.rule);
        let implicit = plan.types[id].fields[output.fields.len()..].iter().map(|field| match field.origin {
            Origin::InputName => Value::String(plan.rules[output.rule].name.clone()),
            _ => Value::Time(output.end),
        });
        let fields = output.fields.iter().cloned().chain(implicit).collect();
        Event { number: 0, time: output.end, types: [(id, fields)].into() }
    }

    /// The value of an expression that reads only this event, as `step` sees it.
    pub fn value(&self, step: &Step, expr: &Expr) -> Value {
        on_fields(expr, &self.types[&step.event_type])
    }

    /// Its keys for `step`: one for each item of a list, and none with a null.
    pub fn keys(&self, step: &Step) -> Vec<Key> {
        if !self.types.contains_key(&step.event_type) {
            return Vec::new();
        }
        step.key.iter().fold(vec![Vec::new()], |keys, part| {
            let value = self.value(step, part);
            let items = value.items().iter().filter(|item| !item.is_null());
            items.flat_map(|item| keys.iter().map(move |key| [&key[..], std::slice::from_ref(item)].concat())).collect()
        })
    }
}

impl Record {
    fn has_type(&self, plan: &Plan, time: Nanos, id: TypeId) -> bool {
        let declared = &plan.types[id];
        let named = plan.declared().iter().position(|declared| declared.name == self.type_name);
        let takes = match &declared.when {
            Some(when) => {
                let reads: Vec<_> = when.reads.iter().map(|field| self.read(time, field)).collect();
                on_fields(&when.condition, &reads) == Value::Bool(true)
            }
            None => std::iter::successors(named, |id| plan.types[*id].parent).any(|ancestor| ancestor == id),
        };
        takes && declared.parent.is_none_or(|parent| self.has_type(plan, time, parent))
    }

    fn read_type(&self, plan: &Plan, time: Nanos, id: TypeId) -> Vec<Value> {
        let mut values: Vec<_> = plan.types[id].fields.iter().map(|field| self.read(time, field)).collect();
        if let Some(at) = plan.types[id].time_field() {
            values[at] = Value::Time(time);
        }
        values
    }

    fn read(&self, time: Nanos, field: &Field) -> Value {
        match &field.origin {
            Origin::Record(path) => self.values.get(path).cloned().unwrap_or_default(),
            Origin::FirstOf(paths) => paths
                .iter()
                .find_map(|path| self.values.get(path).filter(|it| !it.is_null()))
                .cloned()
                .unwrap_or_default(),
            Origin::Whole => {
                let members = Value::Object(self.values.clone().into_iter().collect());
                Value::String(serde_json::to_string(&Json(&members)).unwrap().into())
            }
            Origin::InputName => Value::String(self.source.clone()),
            Origin::EventTime => Value::Time(time),
            Origin::Group(..) | Origin::Joined(..) | Origin::Emitted => {
                unimplemented!("groups and joins are left to the decoder's tests")
            }
        }
    }
}

fn on_fields(expr: &Expr, fields: &[Value]) -> Value {
    evaluate(expr, &|var| match var {
        Var::Field(field) => fields[*field].clone(),
        _ => unreachable!("{var:?} is not a field"),
    })
}
