//! The matches of one rule, found by running the rules.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::Match;
use cep_core::matches::{match_of, reported};
use cep_core::program::Program;
use cep_lang::{Text, Type, Value};

use super::{Head, Reader, Relation, Remark, Rows, record_batch};
use crate::arrays::OWN_COLUMNS;
use crate::arrays::member;
use crate::{Error, Fault, Input, Observer, Report, Run, Settings, Spool};

const BATCH_ROWS: usize = 4096;

/// Where a column's values come from.
enum Part {
    Id,
    Start,
    End,
    /// A field, and the way down to one of its members.
    Field(usize, Vec<Text>),
    Constant(Value),
}

struct Matches {
    program: Arc<Program>,
    rule: usize,
    inputs: Vec<Input>,
    settings: Settings,
    parts: Vec<Part>,
}

impl Relation {
    /// The matches that a run would report for one of the program's rules.
    pub fn of_rule(program: &Arc<Program>, rule: usize, inputs: Vec<Input>, settings: Settings) -> Relation {
        let (plan, mut emitted) = (&program.plan, Vec::new());
        for (at, field) in plan.types[plan.match_type(rule)].written_fields().iter().enumerate() {
            spread(field.name.to_string(), &field.ty, at, Vec::new(), &mut emitted);
        }
        let is_taken = |name: &str| emitted.iter().any(|((taken, _), _)| taken == name);
        let free = |name: String| if is_taken(&name) { format!("match.{name}") } else { name };
        let own = [Part::Constant(Value::String(plan.rules[rule].name.clone())), Part::Id, Part::Start, Part::End];
        let own: Vec<_> = OWN_COLUMNS.into_iter().map(|(name, ty)| (free(name.into()), ty)).zip(own).collect();
        let constant = |(name, value): &(_, Value)| {
            ((free(format!("meta.{name}")), constant_type(value)), Part::Constant(value.clone()))
        };
        let meta: Vec<_> = plan.rules[rule].meta.iter().map(constant).collect();
        let (heads, parts) = own.into_iter().chain(emitted).chain(meta).unzip();
        let rows = Box::new(Matches { program: Arc::clone(program), rule, inputs, settings, parts });
        Relation { heads, ends_with_source: false, holds_matches: true, rows }
    }
}

/// An object gets a column for each member, as it would on being read back from JSON.
fn spread(name: String, ty: &Type, field: usize, way: Vec<Text>, columns: &mut Vec<(Head, Part)>) {
    let Type::Object(members) = ty else {
        // `emit { a, a.x }` has one value under both.
        let is_new = columns.iter().all(|((known, _), _)| *known != name);
        return columns.extend(is_new.then(|| ((name, ty.clone()), Part::Field(field, way))));
    };
    for (member, ty) in members.iter() {
        spread(format!("{name}.{member}"), ty, field, way.iter().chain([member]).cloned().collect(), columns);
    }
}

fn constant_type(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int,
        Value::Float(_) => Type::Float,
        Value::Duration(_) => Type::Duration,
        Value::List(items) if items.iter().all(|item| item.as_str().is_some()) => Type::List(Type::String.into()),
        _ => Type::String,
    }
}

impl Part {
    fn of(&self, found: &Match) -> Value {
        let parts = reported(found);
        match self {
            Part::Id => Value::String(found.id().into()),
            Part::Start => Value::Time(parts.start),
            Part::End => Value::Time(parts.end),
            Part::Field(field, way) => {
                way.iter().fold(parts.fields[*field].clone(), |value, name| member(&value, name))
            }
            Part::Constant(value) => value.clone(),
        }
    }
}

impl Rows for Matches {
    fn scan(&self, columns: &[usize], heads: &[Head], reader: &mut dyn Reader) -> Result<(), Error> {
        let run = Run::open(&self.program, &self.inputs, self.settings)?;
        let held = run.may_start_over().then(Held::new);
        let mut gatherer = Gatherer { of: self, columns, heads, reader, found: Vec::new(), held, has_enough: false };
        let (report, _) = run.finish(&mut gatherer)?;
        gatherer.release().map_err(Error::Scratch)?;
        if let count @ 1.. = report.rules[self.rule].still_open {
            reader.remark(Remark::StillOpen { rule: self.program.plan.rules[self.rule].name.to_string(), count });
        }
        if report.counts().dropped > 0 {
            reader.remark(Remark::Dropped);
        }
        Ok(())
    }
}

struct Gatherer<'g> {
    of: &'g Matches,
    columns: &'g [usize],
    heads: &'g [Head],
    reader: &'g mut dyn Reader,
    found: Vec<Match>,
    /// Present while the run may yet start over.
    held: Option<Held>,
    has_enough: bool,
}

/// Matches that are put aside, each after its length.
struct Held {
    spool: BufWriter<Spool>,
    count: u64,
    written: io::Result<()>,
}

impl Held {
    fn new() -> Held {
        Held { spool: BufWriter::new(Spool::default()), count: 0, written: Ok(()) }
    }

    fn add(&mut self, found: &Match) -> io::Result<()> {
        let bytes = postcard::to_stdvec(reported(found)).map_err(io::Error::other)?;
        self.count += 1;
        self.spool.write_all(&[&bytes.len().to_le_bytes()[..], &bytes].concat())
    }
}

impl Gatherer<'_> {
    fn hand_on(&mut self) {
        let column = |at: usize| self.found.iter().map(|found| self.of.parts[self.columns[at]].of(found)).collect();
        self.has_enough = self.reader.rows(record_batch(self.heads, self.found.len(), column)).is_break();
        self.found.clear();
    }

    /// Hands on all that is left, once the run has ended.
    fn release(&mut self) -> io::Result<()> {
        if let Some(Held { spool, count, written }) = self.held.take() {
            let mut spool = BufReader::new(written.and_then(|()| spool.into_inner().map_err(|it| it.into_error()))?);
            for _ in 0..count {
                if self.has_enough {
                    break;
                }
                let mut length = [0; size_of::<usize>()];
                spool.read_exact(&mut length)?;
                let mut bytes = vec![0; usize::from_le_bytes(length)];
                spool.read_exact(&mut bytes)?;
                self.matched(match_of(&self.of.program, postcard::from_bytes(&bytes).map_err(io::Error::other)?));
            }
        }
        self.hand_on();
        Ok(())
    }
}

impl Observer for Gatherer<'_> {
    fn matched(&mut self, found: Match) {
        match &mut self.held {
            _ if reported(&found).rule as usize != self.of.rule => {}
            Some(held) if held.written.is_ok() => held.written = held.add(&found),
            Some(_) => {}
            None => self.found.push(found),
        }
        if self.found.len() == BATCH_ROWS {
            self.hand_on();
        }
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.held = Some(Held::new());
        Ok(())
    }

    fn fault(&mut self, fault: &Fault) {
        self.reader.fault(fault);
    }

    fn title_skipped(&mut self, input: &str, lines: usize) {
        self.reader.remark(Remark::TitleSkipped { input: input.into(), lines });
    }

    /// Only a reader that has had enough stops the run, and it has no use for the rest.
    fn left_unfinished(&mut self, _: &str, _: u64) {}

    fn caught_up(&mut self, report: &Report) -> io::Result<ControlFlow<()>> {
        // A query with `limit` may never hear the end of the run.
        if report.counts().dropped > 0 && self.held.is_none() {
            self.reader.remark(Remark::Dropped);
        }
        self.hand_on();
        Ok(if self.has_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
