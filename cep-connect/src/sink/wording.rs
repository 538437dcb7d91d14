//! A match in the words of a config's templates. What a template inserts is escaped for where it goes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, HtmlEscape, UndefinedBehavior};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ready;
use crate::settings::{EndpointKeys, Target};
use crate::{Health, Outgoing};

/// How many steps a template may take for one match.
const FUEL: u64 = 1_000_000;
const OF_A_MATCH: [&str; 11] =
    ["rule", "id", "start", "end", "fields", "meta", "key", "resolved", "late", "without", "events"];
const OF_A_BODY: [&str; 4] = ["summary", "severity", "labels", "routing_key"];

/// A match as a template sees it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Match {
    pub rule: String,
    pub id: String,
    pub start: String,
    pub end: String,
    pub fields: Map<String, Value>,
    pub meta: Map<String, Value>,
    pub key: Map<String, Value>,
    /// Whether it ends an episode.
    pub resolved: bool,
    pub late: bool,
    pub without: Vec<String>,
    pub events: Value,
}

/// What the config's templates make of a match.
#[derive(Serialize)]
pub struct Words {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// All that a body is made of.
#[derive(Serialize)]
pub struct Notice<'n> {
    #[serde(flatten)]
    pub found: Match,
    pub summary: String,
    pub severity: String,
    pub labels: BTreeMap<String, String>,
    pub routing_key: Option<&'n str>,
}

pub struct Wording {
    /// The templates whose results are plain text, by their keys in the config.
    plain: Environment<'static>,
    /// That of the body, and whether it must come out as JSON.
    body: Option<(Environment<'static>, bool)>,
    target: Option<Target>,
    routing_key: Option<String>,
    health: Arc<Health>,
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Match {
    pub fn of(outgoing: &Outgoing) -> Result<Match, String> {
        let found: Match = serde_json::from_str(&outgoing.json).map_err(|cause| cause.to_string())?;
        Ok(Match {
            key: outgoing.key.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect(),
            resolved: outgoing.clears.is_some() && found.fields.get("resolved") == Some(&Value::Bool(true)),
            ..found
        })
    }

    /// What its rule says under a name, as a field or else as `meta`.
    fn said(&self, name: &str) -> Option<String> {
        [&self.fields, &self.meta]
            .into_iter()
            .find_map(|all| all.get(name).filter(|it| !it.is_null() && **it != ""))
            .map(text)
    }

    fn usual_summary(&self) -> String {
        let key = Vec::from_iter(self.key.iter().map(|(name, value)| format!("{name} {}", text(value))));
        if key.is_empty() { self.rule.clone() } else { format!("{}: {}", self.rule, key.join(", ")) }
    }
}

type Escape = fn(&str) -> String;

/// What it inserts is escaped for a target's `markup`, and then for the `syntax` around it.
fn environment(markup: Escape, syntax: Escape, is_json: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    // One sink may take many rules, whose matches have different fields.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_auto_escape_callback(|_| AutoEscape::Custom("cep".into()));
    environment.set_formatter(move |output, _, value| {
        let text = match value.kind() {
            ValueKind::Undefined | ValueKind::None => String::new(),
            ValueKind::String => value.to_string(),
            _ => serde_json::to_string(value).unwrap_or_default(),
        };
        Ok(output.write_str(&if value.is_safe() { text } else { syntax(&markup(&text)) })?)
    });
    environment.add_filter("tojson", move |value: minijinja::Value| {
        let json = escaped(serde_json::to_value(&value).unwrap_or_default(), markup).to_string();
        minijinja::Value::from_safe_string(if is_json { json } else { syntax(&json) })
    });
    environment
        .add_filter("truncate", |text: String, most: Option<usize>| ready::shortened(&text, most.unwrap_or(255)));
    // All is escaped anyway, and these would do it for HTML in place of that.
    ["e", "escape"].into_iter().for_each(|name| environment.add_filter(name, |value: minijinja::Value| value));
    environment
}

fn add(environment: &mut Environment<'static>, key: String, source: &str, known: &[&str]) -> io::Result<()> {
    let mistake = |what: String| io::Error::other(format!("`{key}` is no good template: {what}"));
    environment.add_template_owned(key.clone(), source.to_owned()).map_err(|cause| mistake(cause.to_string()))?;
    let used = environment.get_template(&key).map(|it| it.undeclared_variables(false)).unwrap_or_default();
    let is_known = |name: &String| known.contains(&name.as_str()) || environment.globals().any(|(own, _)| own == name);
    if let Some(name) = used.into_iter().filter(|name| !is_known(name)).min() {
        return Err(mistake(format!("there is no `{name}`; a match's field is `fields.{name}`")));
    }
    // Filters and tests are looked up only when they are used.
    match environment.get_template(&key).and_then(|template| template.render(Serde(Match::default()))) {
        Err(cause) if matches!(cause.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest) => {
            Err(mistake(cause.to_string()))
        }
        _ => Ok(()),
    }
}

fn in_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// The same, with each text in it escaped.
fn escaped(value: Value, escape: Escape) -> Value {
    match value {
        Value::String(text) => escape(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| escaped(item, escape)).collect(),
        Value::Object(all) => all.into_iter().map(|(name, value)| (name, escaped(value, escape))).collect(),
        other => other,
    }
}

fn body_environment(keys: &EndpointKeys, source: &str) -> io::Result<(Environment<'static>, bool)> {
    let (markup, kind) = (ready::markup(keys.template), keys.content_type.as_deref().unwrap_or("json").to_lowercase());
    let is_of = |ending: &str| kind.split(';').next().is_some_and(|kind| kind.trim().ends_with(ending));
    let syntax: Escape = match () {
        () if is_of("json") => in_json,
        () if is_of("urlencoded") => |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
        () if is_of("xml") || is_of("html") => |text| HtmlEscape(text).to_string(),
        () if is_of("text/plain") => str::to_owned,
        () => {
            return Err(io::Error::other(
                "a `body` can be escaped for JSON, a form, XML, HTML or plain text, and no other",
            ));
        }
    };
    let (mut environment, is_json) = (environment(markup, syntax, is_of("json")), is_of("json"));
    add(&mut environment, "body".into(), source, &[&OF_A_MATCH[..], &OF_A_BODY].concat())?;
    Ok((environment, is_json))
}

fn render(environment: &Environment, key: &str, context: &impl Serialize) -> Result<String, String> {
    let text = environment.get_template(key).and_then(|template| template.render(Serde(context)));
    text.map_err(|cause| format!("its template fails: {cause}"))
}

impl Wording {
    pub fn new(keys: &EndpointKeys, folder: &Path, health: Arc<Health>) -> io::Result<Wording> {
        let mut plain = environment(str::to_owned, str::to_owned, false);
        let named = [("summary", &keys.summary), ("severity", &keys.severity)];
        let named = named.into_iter().filter_map(|(key, source)| Some((key.into(), source.as_ref()?)));
        for (key, source) in named.chain(keys.labels.iter().map(|(name, source)| (format!("labels.{name}"), source))) {
            add(&mut plain, key, source, &OF_A_MATCH)?;
        }
        Ok(Wording {
            plain,
            body: keys.body.as_ref().map(|source| body_environment(keys, source)).transpose()?,
            target: keys.template,
            health,
            routing_key: keys.routing_key.as_ref().map(|secret| secret.read(folder)).transpose()?,
        })
    }

    /// A template that gives nothing is left out. So is one that fails, since a plain page is better than none.
    pub fn words(&self, found: &Match) -> Words {
        let mut words = Words { summary: None, severity: None, labels: BTreeMap::new() };
        for (key, _) in self.plain.templates() {
            let (part, text) = (format!("{key} of {}", found.rule), render(&self.plain, key, found));
            match &text {
                Ok(_) => self.health.recover_in(&part),
                Err(cause) => self
                    .health
                    .fail_in(&part, format!("a match of `{}` was sent without `{key}`, since {cause}", found.rule)),
            }
            let text = text.ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
            match key.strip_prefix("labels.") {
                Some(name) => words.labels.extend(text.map(|text| (name.into(), text))),
                None if key == "summary" => words.summary = text,
                None => words.severity = text,
            }
        }
        words
    }

    /// What a webhook is sent.
    pub fn body(&self, outgoing: &Outgoing) -> Result<String, String> {
        let found = Match::of(outgoing)?;
        let words = self.words(&found);
        if self.body.is_none() && self.target.is_none() {
            let more =
                serde_json::to_string(&words).ok().filter(|more| more != "{}").zip(outgoing.json.strip_suffix('}'));
            return Ok(more.map_or_else(|| outgoing.json.clone(), |(more, own)| format!("{own},{}", &more[1..])));
        }
        let notice = Notice {
            summary: words.summary.or_else(|| found.said("summary")).unwrap_or_else(|| found.usual_summary()),
            severity: words
                .severity
                .or_else(|| found.said("severity").or(found.said("level")))
                .unwrap_or("warning".into()),
            labels: words.labels,
            routing_key: self.routing_key.as_deref(),
            found,
        };
        let Some((environment, is_json)) = &self.body else {
            return Ok(self
                .target
                .map(|target| ready::body(target, &notice, outgoing))
                .unwrap_or_default()
                .to_string());
        };
        let body = render(environment, "body", &notice)?;
        match is_json.then(|| serde_json::from_str::<serde::de::IgnoredAny>(&body)) {
            Some(Err(cause)) => Err(format!("its `body` does not come out as JSON: {cause}")),
            _ => Ok(body),
        }
    }
}
