//! Tests: their timelines, and the events and matches written out in them.

use super::Checker;
use super::typing::{constant_as, described};
use crate::plan::{Field, Sample, Test};
use crate::syntax::ast::{self, Spanned};
use crate::{Nanos, Text, Type, Value, literal};

impl Checker<'_> {
    pub(super) fn test(&mut self, test: &ast::Test) -> Test {
        let mut timeline = Vec::new();
        let mut latest = Nanos::MIN;
        for (at, event) in &test.timeline {
            let time = self.instant(at).unwrap_or(latest);
            if time < latest {
                self.error(at.span, "this is earlier than the `at` before it")
                    .help("times count from the start, and must not go back");
            }
            if !test.lines.is_empty() && matches!(at.value, Value::String(_)) {
                self.error(at.span, "in a test with lines, `at` counts from the last of them").help("write `5s`");
            }
            latest = time;
            timeline.push((time, event.as_ref().and_then(|event| self.sample(event, false))));
        }
        match test.expected.iter().find(|expected| expected.value.is_none()) {
            Some(none) if test.expected.len() > 1 => {
                _ = self.error(none.span, "`expect none` stands alone").help("leave out this, or the other `expect`s")
            }
            None if test.expected.is_empty() => {
                self.error(test.name.span, "this test expects nothing")
                    .help("list its matches, or write `expect none`");
            }
            _ => {}
        }
        let mut tested = Vec::new();
        for name in &test.tested {
            match self.event_type(name).map(|id| id.checked_sub(self.program.events.len())) {
                Some(None) => {
                    _ = self
                        .error(name.span, format!("`for` takes rules, and `{}` is an event type", name.value))
                        .help("name the rules that the test is about")
                }
                rule => tested.extend(rule.flatten()),
            }
        }
        Test {
            tested,
            lines: test.lines.iter().map(|line| line.value.clone()).collect(),
            name: test.name.value.to_string(),
            location: self.location(test.name.span),
            tables: self.tables_of(test),
            timeline,
            expected: test.expected.iter().filter_map(|expected| self.sample(expected.value.as_ref()?, true)).collect(),
        }
    }

    fn instant(&mut self, at: &Spanned<Value>) -> Option<Nanos> {
        let time = match &at.value {
            Value::Null => return None,
            Value::Duration(span) => Some(*span),
            Value::String(text) => literal::parse_time(text),
            _ => None,
        };
        if time.is_none() {
            self.error(at.span, "this is not a time").help("write `5s`, or \"2025-01-31 12:00:00\"");
        }
        time
    }

    fn sample(&mut self, sample: &ast::Sample, is_match: bool) -> Option<Sample> {
        let (id, name) = (self.event_type(&sample.name)?, &sample.name.value);
        if is_match != (id >= self.program.events.len()) {
            let span = sample.name.span;
            match is_match {
                true => self
                    .error(span, format!("`expect` takes a rule, and `{name}` is an event type"))
                    .help("name the rule that should match"),
                false => self
                    .error(span, format!("`at` takes an event type, and `{name}` is a rule"))
                    .help("give the events that make it match"),
            };
            return None;
        }
        let event_type = &self.types[id];
        let fields = event_type.fields[..event_type.fields.len() - 1].to_vec();
        let time_field = event_type.time_field().filter(|_| !is_match);
        Some(Sample { event_type: id, values: self.given_values(sample, &fields, time_field, !is_match) })
    }

    /// Values by the index of their field. If `is_whole`, the members that objects leave out are null.
    pub(super) fn given_values(
        &mut self,
        sample: &ast::Sample,
        fields: &[Field],
        time_field: Option<usize>,
        is_whole: bool,
    ) -> Vec<(usize, Value)> {
        let (name, mut values) = (&sample.name.value, Vec::new());
        let mut members: Vec<_> = sample
            .members
            .iter()
            .rev()
            .map(|(name, value)| (name.value.clone(), name.span, &value.value, value.span))
            .collect();
        while let Some((path, path_span, value, span)) = members.pop() {
            match (fields.iter().position(|field| field.name == path), value) {
                (Some(at), _) if time_field == Some(at) => {
                    self.diagnostics
                        .error(path_span, format!("`{path}` is the event's time, which `at` gives"))
                        .help("leave it out");
                }
                (Some(at), _) => match sample_value(value, &fields[at].ty, is_whole) {
                    Some(value) => values.push((at, value)),
                    None => {
                        let message = format!("this does not fit `{path}`, which is {}", described(&fields[at].ty));
                        self.diagnostics
                            .error(span, message)
                            .help(format!("write it like {}", example(&fields[at].ty)));
                    }
                },
                (None, Value::Object(inner)) if !inner.is_empty() => {
                    members.extend(
                        inner
                            .iter()
                            .rev()
                            .map(|(name, value)| (format!("{path}.{name}").into(), path_span, value, span)),
                    );
                }
                (None, _) => {
                    let known = fields.iter().map(|field| field.name.as_str());
                    self.diagnostics.error(path_span, format!("`{name}` has no field `{path}`")).suggest(&path, known);
                }
            }
        }
        values
    }
}

fn example(ty: &Type) -> String {
    match ty {
        Type::Any => "null".into(),
        Type::Bool => "true".into(),
        Type::Int => "3".into(),
        Type::Float => "2.5".into(),
        Type::String => "\"text\"".into(),
        Type::Time => "5s or \"2025-01-31 12:00:00\"".into(),
        Type::Duration => "5s".into(),
        Type::Ip => "\"10.0.0.1\"".into(),
        Type::List(item) => format!("[{}]", example(item)),
        Type::Object(members) => {
            let members: Vec<_> = members.iter().take(12).map(|(name, _)| format!("{name}: ...")).collect();
            format!("{{ {} }}", members.join(", "))
        }
    }
}

/// As `constant_as`, but a time may count from the epoch, and an object may leave members out.
fn sample_value(value: &Value, ty: &Type, is_whole: bool) -> Option<Value> {
    match (value, ty) {
        (Value::Duration(since_epoch), Type::Time) => Some(Value::Time(*since_epoch)),
        (Value::List(items), Type::List(item)) => {
            items.iter().map(|value| sample_value(value, item, is_whole)).collect::<Option<_>>().map(Value::List)
        }
        (Value::Object(_), _) if *ty == Type::record() => Some(value.clone()),
        (Value::Object(members), Type::Object(types)) => {
            let members = flattened(members, types)?;
            let member = |(name, ty): &(Text, Type)| match members.iter().find(|(given, _)| given == name) {
                Some((_, value)) => Some(sample_value(value, ty, is_whole).map(|value| (name.clone(), value))),
                None => is_whole.then(|| Some((name.clone(), Value::Null))),
            };
            types.iter().filter_map(member).collect::<Option<_>>().map(Value::Object)
        }
        _ => constant_as(value, ty),
    }
}

/// `members` with `a: { b: 1 }` as `a.b: 1` where that is what `types` has. Fails if it has neither.
fn flattened(members: &[(Text, Value)], types: &[(Text, Type)]) -> Option<Vec<(Text, Value)>> {
    let mut flat = Vec::new();
    for (name, value) in members {
        match value {
            _ if types.iter().any(|(known, _)| known == name) => flat.push((name.clone(), value.clone())),
            Value::Object(inner) if !inner.is_empty() => {
                let inner: Vec<_> =
                    inner.iter().map(|(rest, value)| (format!("{name}.{rest}").into(), value.clone())).collect();
                flat.extend(flattened(&inner, types)?);
            }
            _ => return None,
        }
    }
    Some(flat)
}
