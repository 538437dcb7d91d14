//! A rule's steps, keys and events, in words.

use cep_core::trace::{Events, Failure, Witness};
use cep_lang::plan::{Plan, Rule, Shape, StepSet};
use cep_lang::{Text, Value, visible};
use indicatif::HumanCount;

use crate::words::moment;

/// A longer line is cut. The event's place says where the rest is.
const LONGEST_LINE: usize = 240;

/// Writes about one rule.
pub struct Teller<'p> {
    pub plan: &'p Plan,
    pub rule: &'p Rule,
    pub text: String,
}

impl<'p> Teller<'p> {
    pub fn new(plan: &'p Plan, rule: usize) -> Self {
        Teller { plan, rule: &plan.rules[rule], text: String::new() }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref().trim_end();
        let end = line.char_indices().nth(LONGEST_LINE).map_or(line.len(), |(at, _)| at);
        self.text += &visible(&line[..end]);
        self.text += if end < line.len() { "…\n" } else { "\n" };
    }

    /// One line for each, in columns: the step, the place, the time and the event.
    pub fn events(&mut self, events: &Events) {
        let row = |event: &Witness| {
            let place = event.location().map(|(file, line)| format!("{file}:{line}")).unwrap_or_default();
            [format!("step {}", event.step + 1), place, moment(event.time()), self.event(event)]
        };
        let rows: Vec<_> = events.listed.iter().map(row).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (at, row) in rows.iter().enumerate() {
            if at == Events::HEAD && events.skipped > 0 {
                self.line(format!("  … {} more", HumanCount(events.skipped as u64)));
            }
            let cells =
                (0..3).filter(|&column| width(column) > 0).map(|column| format!("{:1$}  ", row[column], width(column)));
            self.line(format!("  {}{}", cells.collect::<String>(), row[3]));
        }
    }

    /// As a test would give it, less its time and its nulls.
    fn event(&self, event: &Witness) -> String {
        let event_type = &self.plan.types[event.event_type];
        let time = event_type.time_field().filter(|_| event.event_type < self.plan.declared().len());
        let fields =
            event.fields(self.plan).enumerate().filter(|(at, (_, value))| Some(*at) != time && !value.is_null());
        let mut fields: Vec<_> = fields.map(|(_, (name, value))| (name.clone(), value.clone())).collect();
        // A subtype's own fields say more than those it inherits, and the line may be cut.
        if let Some(parent) = event_type.parent {
            fields.sort_by_key(|(name, _)| self.plan.types[parent].fields.iter().any(|field| field.name == name));
        }
        format!("{} {}", event_type.name, Value::Object(fields.into()))
    }

    /// Points to an event.
    pub fn the(&self, event: &Witness) -> String {
        let place = event.location().map_or_else(|| moment(event.time()), |(file, line)| format!("{file}:{line}"));
        format!("the {} at {place}", self.plan.types[event.event_type].name)
    }

    /// As it was written, less its key and its count.
    pub fn step(&self, at: usize) -> String {
        let step = &self.rule.steps[at];
        let prefix = match &self.rule.shape {
            _ if self.rule.until.has(at) => "until ",
            Shape::Pattern(matching) if !matching.pattern.steps().has(at) => "not ",
            _ => "",
        };
        let parts: Vec<_> = step.filters.iter().chain(&step.relations).map(|part| part.text.as_str()).collect();
        let condition = if parts.is_empty() { String::new() } else { format!("({})", parts.join(" and ")) };
        let name = step.name.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
        format!("{prefix}{}{condition}{name}", self.plan.types[step.event_type].name)
    }

    /// "step 2 (Login) or step 3 (Logout)".
    pub fn steps(&self, steps: StepSet, joint: &str) -> String {
        let one = |at: usize| format!("step {} ({})", at + 1, self.plan.types[self.rule.steps[at].event_type].name);
        steps.iter().map(one).collect::<Vec<_>>().join(joint)
    }

    /// ` for user = "ann"`, or nothing without `by`.
    pub fn for_key(&self, key: &[Value]) -> String {
        if key.is_empty() {
            String::new()
        } else {
            format!(" for {}", equations(self.rule.key.iter().map(Text::as_str).zip(key)))
        }
    }
}

/// `a = 1, b = "x"`.
pub fn equations<'v>(values: impl Iterator<Item = (&'v str, &'v Value)>) -> String {
    values.map(|(name, value)| format!("{name} = {}", value.spelled())).collect::<Vec<_>>().join(", ")
}

/// "`x > 5`, with x = 4".
pub fn failed(Failure { condition, values, .. }: &Failure) -> String {
    let values = equations(values.iter().map(|(text, value)| (text.as_str(), value)));
    format!("`{condition}`{}{values}", if values.is_empty() { "" } else { ", with " })
}
