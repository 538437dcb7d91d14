//! `cep why`.

use std::io::{self, Write};

use cep_core::program::Program;
use cep_core::trace::Question;
use cep_io::why::answer;
use cep_lang::plan::{Plan, Rule};
use cep_lang::{Nanos, closest, parse_duration};
use jiff::tz::TimeZone;

use crate::failure::Failure;
use crate::run::{Destination, Job};
use crate::words::listed;

#[derive(clap::Args)]
#[command(override_usage = "cep why [OPTIONS] RULES... [TYPE=]INPUT... --rule NAME [--key VALUE]")]
pub struct Arguments {
    /// The rule to explain, by its name or the `id` or `title` in its `meta`; needed if there are several
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    #[command(flatten)]
    focus: Focus,
    #[command(flatten)]
    job: Job,
}

/// What to look at, of one rule.
#[derive(clap::Args)]
pub struct Focus {
    /// Only this key. For several parts give it once for each, in order or as PART=VALUE
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
    /// Show what happened nearest to this time, such as "2025-01-31 12:00"
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// How many matches to show, and how many misses
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub limit: u16,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let (plan, loaded) = arguments.job.load()?;
    let question = arguments.focus.question(&plan, arguments.rule.as_deref(), arguments.job.reading.zone())?;
    let program = Program::tracing(plan, question.clone());
    let (_, runtime) = arguments.job.run(&program, &loaded, Destination::Nowhere, arguments.job.settings(false))?;
    write!(io::stdout(), "{}", answer(&program.plan, &question, &runtime.into_explanation().unwrap_or_default()))?;
    Ok(true)
}

impl Focus {
    /// `zone` is that of a time which has none.
    pub fn question(&self, plan: &Plan, rule: Option<&str>, zone: &TimeZone) -> Result<Question, Failure> {
        let rule = rule_named(plan, rule)?;
        Ok(Question {
            rule,
            key: Question::key_of(&plan.rules[rule], &self.key).map_err(Failure::Usage)?,
            time: self.at.as_ref().map(|text| time(text, zone)).transpose()?,
            most: self.limit.into(),
        })
    }
}

fn rule_named(plan: &Plan, name: Option<&str>) -> Result<usize, Failure> {
    let names: Vec<_> = plan.rules.iter().filter(|rule| !rule.is_implied).map(|rule| rule.name.as_str()).collect();
    let is_called =
        |rule: &Rule| rule.meta.iter().any(|(key, value)| matches!(&**key, "id" | "title") && value.as_str() == name);
    let message = match name {
        _ if names.is_empty() => "there are no rules".into(),
        None if names.len() == 1 => return Ok(0),
        None => format!("name a rule: there are {}", listed(&names)),
        Some(name) if let Some(at) = names.iter().position(|known| *known == name) => return Ok(at),
        Some(_) if let Some(at) = plan.rules.iter().position(is_called) => return Ok(at),
        Some(name) => match closest(name, names.iter().copied()) {
            Some(meant) => format!("there is no rule `{name}`; did you mean `{meant}`?"),
            None => format!("there is no rule `{name}`, only {}", listed(&names)),
        },
    };
    Err(Failure::Usage(message))
}

/// A date, or as in a test a duration since 1970.
fn time(text: &str, zone: &TimeZone) -> Result<Nanos, Failure> {
    let in_zone = || zone.to_timestamp(text.parse().ok()?).ok();
    let date = || text.parse::<jiff::Timestamp>().ok().or_else(in_zone)?.as_nanosecond().try_into().ok();
    parse_duration(text).or_else(date).ok_or_else(|| {
        Failure::Usage(format!("{text:?} is not a time: write it like \"2025-01-31 12:00\" or 2025-01-31T12:00:00Z"))
    })
}
