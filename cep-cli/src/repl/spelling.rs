//! Times, events and matches as a test spells them.

use cep_core::Match;
use cep_core::decode::Listed;
use cep_core::matches::reported;
use cep_io::infer::{literal, spelled};
use cep_lang::plan::{Plan, Sample, TypeId};
use cep_lang::{Nanos, Value};

use crate::words::moment;

/// What follows `at`.
pub fn time(time: Nanos) -> String {
    Some(moment(time)).filter(|text| time >= 0 && !text.contains(':')).unwrap_or_else(|| literal(&Value::Time(time)))
}

/// `Login { user: "ann" }`.
pub fn event(plan: &Plan, Sample { event_type, values }: &Sample) -> String {
    let event_type = &plan.types[*event_type];
    let fields = values.iter().map(|(at, value)| (event_type.fields[*at].name.clone(), value.clone()));
    format!("{} {}", spelled(&event_type.name), literal(&Value::Object(fields.collect())))
}

/// `Guessed { user: "ann" }`.
pub fn found(plan: &Plan, found: &Match) -> String {
    let parts = reported(found);
    let values = parts.fields.iter().cloned().enumerate().collect();
    event(plan, &Sample { event_type: plan.match_type(parts.rule as usize), values })
}

/// The fields of an event that a test can give, less the nulls.
pub fn sample(plan: &Plan, event: &Listed, event_type: TypeId) -> Sample {
    let declared = &plan.types[event_type];
    let values = event.values(event_type).take(declared.written_fields().len()).enumerate();
    let given = values.filter(|(at, value)| Some(*at) != declared.time_field() && !value.is_null());
    Sample { event_type, values: given.collect() }
}
