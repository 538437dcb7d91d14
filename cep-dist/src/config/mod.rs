//! The file that describes a deployment: its rules, nodes, sources and sinks.

pub(crate) mod file;
mod network;
mod sigma;
pub(crate) mod values;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cep_core::decode::{InputOptions, Provides, Year};
use cep_core::program::Program;
use cep_io::{Encoding, Format, Input, Lateness, Pattern, Syntax};
use cep_lang::plan::Plan;
use cep_lang::{Nanos, Value, closest};
use encoding_rs_io::DecodeReaderBytes;
use jiff::tz::TimeZone;
pub use sigma::read_sigma;
pub use values::duration;

use cep_node::Terms;

const NAMES_SHOWN: usize = 3;
/// What a source with `health = true` gives.
const HEALTH: &str = "event Health { ts: time, node: string, kind: string, name: string, up: bool, problem: string }";

/// A config that has been read.
pub struct Config {
    path: PathBuf,
    pub(crate) file: file::File,
}

/// What is wrong with a config, in words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// How to read the inputs that do not say.
#[derive(Clone)]
pub struct Reading {
    /// Their format.
    pub format: Option<Format>,
    /// The encoding of their text.
    pub encoding: Option<&'static Encoding>,
    /// Whether their records may take several lines.
    pub multiline: bool,
    /// The zone of their times.
    pub tz: TimeZone,
    /// The year in which they begin.
    pub year: Option<i16>,
    /// How far out of order they may be.
    pub lateness: Option<Nanos>,
    /// Whether they may be in any order, even if they are no files.
    pub sort: bool,
}

impl Default for Reading {
    fn default() -> Reading {
        Reading {
            format: None,
            encoding: None,
            multiline: false,
            tz: TimeZone::UTC,
            year: None,
            lateness: None,
            sort: false,
        }
    }
}

impl Reading {
    /// A file, a folder or standard input, in its `format`, or else in the one that its text shows.
    pub fn input(&self, name: &str, path: Option<PathBuf>) -> Input {
        let usual = if path.is_some() { Format::Lines } else { Format::Jsonl };
        let syntax = Syntax { encoding: self.encoding, multiline: self.multiline, ..Syntax::new(self.format, usual) };
        let year = self.year.map_or(Year::Required, Year::BeginsIn);
        let options = InputOptions { zone: self.tz.clone(), year, keeps_own_time: true, ..InputOptions::named(name) };
        Input { lateness: Lateness::new(self.lateness, self.sort), ..Input::new(path, syntax, options) }
    }
}

/// The text of a config or a rule file.
pub fn read_text(path: &Path) -> Result<String, cep_io::Error> {
    let text = std::fs::File::open(path).and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)));
    text.map_err(|cause| cep_io::Error::Input { name: path.to_string_lossy().into_owned(), cause })
}

/// The key whose value a text breaks off in, with its table.
fn key_at_end(text: &str) -> Option<String> {
    let is_key = |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let key = Some(text.rsplit('\n').next()?.split_once('=')?.0.trim()).filter(is_key)?;
    let table =
        text.lines().rev().find_map(|line| Some(line.trim().strip_prefix('[')?.split_once(']')?.0).filter(is_key));
    Some(table.map_or(key.into(), |table| format!("{table}.{key}")))
}

impl Config {
    /// The config that has this text. Its paths count from beside `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Config, Mistake> {
        let located = |cause: &toml::de::Error, key: Option<String>| {
            let above = cause.span().and_then(|span| text.get(..span.start));
            let line = above.map(|above| format!(", line {}", above.matches('\n').count() + 1)).unwrap_or_default();
            let key = key.or_else(|| key_at_end(above?)).filter(|key| key != ".");
            // Neither the line nor the value is shown, since a secret may have been written there.
            let message = match key.as_ref().is_some_and(|key| key.ends_with("token") || key.ends_with("secret")) {
                true => "give a secret as { env = \"NAME\" } or { file = \"PATH\" }",
                false => cause.message().trim_end(),
            };
            Mistake(format!(
                "in {}{line}: {}{message}",
                path.display(),
                key.map(|key| format!("{key}: ")).unwrap_or_default()
            ))
        };
        let document = toml::Deserializer::parse(text).map_err(|cause| located(&cause, None))?;
        let file = serde_path_to_error::deserialize(document)
            .map_err(|it| located(it.inner(), Some(it.path().to_string())))?;
        let config = Config { path: path.into(), file };
        if config.file.rules.is_empty() && config.file.sigma.is_empty() {
            return Err(config.mistake("it has no rules: name their files under `rules` or `sigma`"));
        } else if let Some((name, _)) = config.file.sources.iter().find(|(_, source)| source.kinds().len() != 1) {
            return Err(config.mistake(format!(
                "`sources.{name}` needs one of `file`, `http`, `syslog`, `mqtt`, `nats`, `kafka` and `health`"
            )));
        } else if let Some((name, _)) = config.file.sinks.iter().find(|(_, sink)| sink.kinds().len() > 1) {
            return Err(config.mistake(format!(
                "`sinks.{name}` can have only one of `file`, `webhook`, `alertmanager`, `mqtt`, `nats` and `kafka`"
            )));
        }
        config.check_fallbacks().map(|()| config)
    }

    /// Leaves out the sources that are no files, and gives their names. Its sinks then take matches of any source.
    pub fn keep_files(&mut self) -> Result<Vec<String>, Mistake> {
        let live = self.file.sources.extract_if(.., |_, source| source.file.is_none()).map(|(name, _)| name).collect();
        self.file.sinks.values_mut().for_each(|sink| sink.sources = None);
        if self.file.sources.is_empty() {
            return Err(self.mistake("there is no source with a `file`: add one under [sources.NAME]"));
        }
        Ok(live)
    }

    pub(crate) fn mistake(&self, what: impl std::fmt::Display) -> Mistake {
        Mistake(format!("in {}: {what}", self.path.display()))
    }

    /// The number of a name among those that there are.
    pub(crate) fn find(&self, place: &str, kind: &str, name: &str, known: &[&str]) -> Result<usize, Mistake> {
        known.iter().position(|known| *known == name).ok_or_else(|| {
            let fix = match closest(name, known.iter().copied()) {
                Some(meant) => format!("; did you mean `{meant}`?"),
                None if known.is_empty() => String::new(),
                None if known.len() > NAMES_SHOWN => {
                    format!(", only `{}` and {} more", known[..NAMES_SHOWN].join("`, `"), known.len() - NAMES_SHOWN)
                }
                None => format!(", only `{}`", known.join("`, `")),
            };
            self.mistake(format!("{place}: there is no {kind} `{name}`{fix}"))
        })
    }

    /// Paths count from the config's folder.
    pub(crate) fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files of its rules.
    pub fn rule_files(&self) -> Vec<PathBuf> {
        self.file.rules.iter().map(|path| self.beside(path)).collect()
    }

    /// The files and folders of its Sigma rules.
    pub fn sigma_paths(&self) -> Vec<PathBuf> {
        self.file.sigma.iter().map(|path| self.beside(path)).collect()
    }

    /// One for each source. `usual` is for what a source does not say itself.
    pub fn inputs(&self, program: &Program, usual: &Reading) -> Result<Vec<Input>, Mistake> {
        let input = |(name, source): (&String, &file::Source)| {
            let (place, path) = (format!("sources.{name}"), source.file.as_ref().map(|path| self.beside(path)));
            let of_live = if source.syslog.is_some() { Format::Syslog } else { Format::Jsonl };
            let by_kind = path.as_deref().map_or(Some(of_live), Format::of_path);
            let reading = Reading {
                format: source.format.map(|named| named.0).or(by_kind).or(usual.format),
                encoding: source.encoding.map(|named| named.0).or(usual.encoding),
                multiline: source.multiline.unwrap_or(usual.multiline),
                tz: source.tz.as_ref().map_or(&usual.tz, |zone| &zone.0).clone(),
                year: source.year.or(usual.year),
                lateness: source.lateness.map(|own| own.0).or(usual.lateness),
                sort: source.sort.unwrap_or(usual.sort),
            };
            if reading.year.is_some_and(|year| !(1678..=2261).contains(&year)) {
                return Err(self.mistake(format!("{place}: the `year` must be from 1678 to 2261")));
            }
            let mut input = reading.input(name, path);
            let pattern = source.file.as_ref().map(|path| Pattern::new(&self.beside(Path::new("")), path)).transpose();
            input.pattern = pattern.map_err(|cause| self.mistake(format!("{place}: {cause}")))?.flatten();
            if input.pattern.is_some() {
                // Its files are read one after another, whatever their times.
                input.lateness = Lateness::Any;
            }
            let is_live = source.file.is_none() && source.clock == file::Clock::Wall;
            if is_live && reading.year.is_none() && reading.format == Some(Format::Syslog) {
                input.options.year = Year::OfArrival;
            }
            let declare = |cause: Mistake| match source.health && source.type_name.is_none() {
                true => self.mistake(format!("{place}: its events need a type; add this to a rule file: {HEALTH}")),
                false => cause,
            };
            let bound = source.type_name.as_deref().or(source.health.then_some("Health"));
            let bound = bound.map(|name| self.event_type(&format!("{place}.type"), &program.plan, name));
            input.options.bound_type = bound.transpose().map_err(declare)?;
            input.options.provides = self.provides(&format!("{place}.provides"), &program.plan, source)?;
            Ok(input)
        };
        let mut inputs: Vec<_> = self.file.sources.iter().map(input).collect::<Result<_, _>>()?;
        // If any source could have events of health, a rule about a missing source would wait for that very source.
        let (own, others): (Vec<_>, Vec<_>) =
            inputs.iter_mut().zip(self.file.sources.values()).partition(|it| it.1.health);
        let of_health = Vec::from_iter(own.iter().filter_map(|(input, _)| input.options.bound_type));
        for (input, _) in others.into_iter().filter(|(_, source)| source.type_name.is_none()) {
            input.options.provides.not_types.clone_from(&of_health);
        }
        Ok(inputs)
    }

    /// Whether all that it names is there, in it or in its rules.
    pub fn check(&self, program: &Arc<Program>) -> Result<(), Mistake> {
        self.check_can_run(&program.plan, |source| source.file.is_some())?;
        self.network(program, &self.inputs(program, &Reading::default())?, Terms::default(), &[]).map(drop)
    }

    /// Whether it has rules and sources, and sorts only such as come to an end.
    pub(crate) fn check_can_run(&self, plan: &Plan, ends: fn(&file::Source) -> bool) -> Result<(), Mistake> {
        for (name, sink) in &self.file.sinks {
            let takes_all = sink.corrections == Some(file::Corrections::All);
            let fault = match () {
                _ if sink.sources.is_some() && self.file.nodes.is_empty() => {
                    "a sink can name its `sources` only in a network of [nodes]"
                }
                _ if takes_all && sink.webhook.as_ref().is_some_and(|it| it.has_ready_body()) => {
                    "a ready `template` has no place for a withdrawal"
                }
                _ if takes_all && sink.alertmanager.is_some() => {
                    "Alertmanager has no place for a withdrawal; a false alert is resolved anyway"
                }
                _ => continue,
            };
            return Err(self.mistake(format!("sinks.{name}: {fault}")));
        }
        let endless = self.file.sources.iter().find(|(_, source)| source.sort == Some(true) && !ends(source));
        Err(self.mistake(match endless {
            _ if plan.rules.is_empty() => "rules: its rule files have no rule".into(),
            _ if self.file.sources.is_empty() && self.file.nodes.is_empty() => {
                "there is no source: add one under [sources.NAME]".into()
            }
            Some((name, _)) => {
                format!("sources.{name}: a service cannot `sort` a source, which never ends: give it a `lateness`")
            }
            None => return Ok(()),
        }))
    }

    fn event_type(&self, place: &str, plan: &Plan, name: &str) -> Result<usize, Mistake> {
        self.find(
            place,
            "event type",
            name,
            &plan.declared().iter().map(|declared| declared.name.as_str()).collect::<Vec<_>>(),
        )
    }

    fn provides(&self, place: &str, plan: &Plan, source: &file::Source) -> Result<Provides, Mistake> {
        let (mut provides, mut given): (_, Vec<_>) =
            (Provides::default(), source.provides.iter().map(|(name, value)| (name.clone(), value)).collect());
        let fields = || plan.declared().iter().flat_map(|declared| declared.written_fields());
        while let Some((name, value)) = given.pop() {
            let value = match value {
                toml::Value::Array(names) if name == "type" => {
                    given.extend(names.iter().map(|one| (name.clone(), one)));
                    continue;
                }
                toml::Value::String(named) if name == "type" => {
                    provides.types.push(self.event_type(place, plan, named)?);
                    continue;
                }
                // TOML makes a table of `host.name = "a"`.
                toml::Value::Table(members) => {
                    given.extend(members.iter().map(|(member, value)| (format!("{name}.{member}"), value)));
                    continue;
                }
                toml::Value::String(text) => Value::String(text.into()),
                toml::Value::Integer(number) => Value::Int(*number),
                toml::Value::Float(number) => Value::float(*number),
                toml::Value::Boolean(truth) => Value::Bool(*truth),
                _ => return Err(self.mistake(format!("{place}: `{name}` must be one text, number or truth value"))),
            };
            self.find(
                place,
                "declared field",
                &name,
                &Vec::from_iter(fields().map(|field| field.name.as_str()).collect::<indexmap::IndexSet<_>>()),
            )?;
            provides.values.push((name.into(), value));
        }
        match fields().find(|field| provides.value_of(field) == Some(Value::Null)) {
            Some(field) => {
                Err(self
                    .mistake(format!("{place}: `{}` is declared as {}, which this value is not", field.name, field.ty)))
            }
            None => Ok(provides),
        }
    }

    /// The rules that each sink takes. Without sinks, there is one for all that are not hidden.
    pub(crate) fn rules_of_sinks(&self, plan: &Plan) -> Result<Vec<Vec<usize>>, Mistake> {
        let names = Vec::from_iter(plan.rules.iter().map(|rule| rule.name.as_str()));
        let all = Vec::from_iter((0..names.len()).filter(|&rule| !plan.rules[rule].is_hidden));
        let of_sink = |(sink, file::Sink { rules, .. }): (&String, &file::Sink)| match rules {
            Some(rules) => {
                rules.iter().map(|rule| self.find(&format!("sinks.{sink}.rules"), "rule", rule, &names)).collect()
            }
            None => Ok(all.clone()),
        };
        if self.file.sinks.is_empty() { Ok(vec![all]) } else { self.file.sinks.iter().map(of_sink).collect() }
    }

    /// For each rule, whether some sink takes its matches.
    pub fn delivered_rules(&self, plan: &Plan) -> Result<Vec<bool>, Mistake> {
        let mut is_delivered = vec![false; plan.rules.len()];
        self.rules_of_sinks(plan)?.into_iter().flatten().for_each(|rule| is_delivered[rule] = true);
        Ok(is_delivered)
    }
}
