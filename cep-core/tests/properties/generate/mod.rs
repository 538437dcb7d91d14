//! Random cases. Values and times come from small sets, so that events collide and patterns match.

mod additions;
mod conditions;
mod crowded;
mod plain;
mod rules;

use std::collections::BTreeMap;
use std::fmt;

use cep_core::Rules;
use cep_core::json::Json;
use cep_core::program::{FastPaths, Program};
use cep_core::rules::of_program;
use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND, SourceFile, Text, Value};
use fastrand::Rng;

/// Every type has these fields, and so has every rule that feeds another. `n` numbers the events.
const DECLARATIONS: &str = r#"
event A { ts: time(ns), n: int, k: int, j: int, x: int, f: float, s: string }
event B { ts: time(ns), n: int, k: int, j: int, x: int, f: float, s: string }
event C { ts: time(ns), n: int, k: int, j: int, x: int, f: float, s: string }
event Sub extends A {}
event High extends B when x >= 2 {}
event Tagged when s == "c" { ts: time(ns), n: int, k: int, j: int, x: int, f: float, s: string }
"#;

/// The types that rules name, and those that records do.
const ALPHABETS: [(&[&str], &[&str]); 4] = [
    (&["A"], &["A"]),
    (&["A", "B"], &["A", "B"]),
    (&["A", "B", "C"], &["A", "B", "C", "Sub"]),
    (&["A", "A", "B", "B", "Sub", "High", "Tagged"], &["A", "A", "Sub", "Sub", "B", "B", "B", "Other"]),
];

/// A record whose values already have their declared types.
#[derive(Clone, Debug)]
pub struct Record {
    pub type_name: Text,
    pub source: Text,
    pub values: BTreeMap<Text, Value>,
}

/// What happens after the last record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The clock stops, as in a `test`.
    Stop,
    Finish,
    Drain,
}

pub type Timeline = Vec<(Nanos, Option<Record>)>;

#[derive(Clone)]
pub struct Case {
    pub rules: Vec<String>,
    /// In order. An entry without a record only moves the clock.
    pub timeline: Timeline,
    pub ending: Ending,
}

impl Case {
    pub fn new(seed: u64) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let is_long = seed.is_multiple_of(12);
        let is_crowded = seed % 11 == 6 && !is_long;
        let length = if is_long { rng.usize(100..400) } else { rng.usize(10..45) * if is_crowded { 3 } else { 1 } };
        let (in_rules, in_records) = pick(rng, &ALPHABETS);
        let rules = match seed % 7 {
            _ if is_crowded => crowded::rules(rng, in_rules),
            3 => plain::rules(rng, in_rules),
            _ => rules::rules(rng, in_rules, is_long),
        };
        let timeline = timeline(rng, in_records, length);
        let ending = pick(rng, &[Ending::Finish, Ending::Drain]);
        Case { rules: if seed % 5 == 4 && !is_crowded { additions::add(rng, rules) } else { rules }, timeline, ending }
    }

    pub fn plan(&self) -> Plan {
        self.try_plan().unwrap()
    }

    fn try_plan(&self) -> Result<Plan, cep_lang::CompileError> {
        cep_lang::compile(&[SourceFile { name: "random.cep".into(), text: self.text() }], &mut |_| Ok(Vec::new()))
    }

    pub fn text(&self) -> String {
        [DECLARATIONS, &self.rules.join("\n")].concat()
    }

    pub fn compile(&self, fast: FastPaths) -> Result<Rules, cep_lang::CompileError> {
        Ok(of_program(Program::new(self.try_plan()?, fast)))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.rules.join("\n"))?;
        for (time, record) in &self.timeline {
            let event = record.as_ref().map(|record| {
                format!("{} {}", record.type_name, Value::Object(record.values.clone().into_iter().collect()))
            });
            writeln!(f, "  at {} {}", Value::Duration(*time), event.unwrap_or_default())?;
        }
        write!(f, "  then {:?}", self.ending)
    }
}

pub fn json(time: Nanos, record: &Record) -> String {
    let head = [("type".into(), Value::String(record.type_name.clone())), ("ts".into(), Value::Int(time))];
    serde_json::to_string(&Json(&Value::Object(head.into_iter().chain(record.values.clone()).collect()))).unwrap()
}

fn timeline(rng: &mut Rng, types: &[&str], length: usize) -> Timeline {
    let (keys, nulls) = (pick(rng, &[1, 1, 2, 3]), pick(rng, &[0, 3, 15]));
    let gaps = pick(rng, &[&[0, 0, 0, 1][..], &[0, 1, 1, 2], &[1], &[0, 0, 1, 1, 1, 2, 3, 9]]);
    let mut time = pick(rng, &[0, 0, 3, -7, 1_700_000_000]) * SECOND;
    // Times a nanosecond off the second fall on both sides of every deadline.
    let jitter = pick(rng, &[0, 0, 0, 1]);
    let mut timeline: Timeline = Vec::new();
    for n in 0..length {
        time += pick(rng, gaps) * SECOND;
        let values = [
            ("k", Value::Int(rng.i64(0..keys))),
            ("j", Value::Int(rng.i64(0..2))),
            ("x", Value::Int(rng.i64(0..4))),
            ("f", Value::Float(f64::from(rng.i32(-8..24)) / 4.0)),
            ("s", Value::String(pick(rng, &["a", "b", "c"]).into())),
        ];
        let values = values.into_iter().filter(|_| !chance(rng, nulls)).chain([("n", Value::Int(n as i64))]);
        let values = values.map(|(name, value)| (name.into(), value)).collect();
        let record = Record { type_name: pick(rng, types).into(), source: "random".into(), values };
        // A record of no type is no event, and so does not move the clock.
        let is_event = record.type_name != "Other" || record.values.get("s") == Some(&Value::String("c".into()));
        timeline.push((time + rng.i64(-jitter..=jitter), is_event.then_some(record)));
    }
    timeline.sort_by_key(|(time, _)| *time);
    timeline
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}
