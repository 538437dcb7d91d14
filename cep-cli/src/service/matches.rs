//! `cep matches`.

use std::io::{self, Write};

use cep_dist::service::answers::{Matches, Story, key_text};

use super::ask::Target;
use crate::failure::Failure;
use crate::words::tell;

/// As many as the route gives at once.
const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Prints JSON Lines, oldest first. Exits with 1 if a node that keeps matches does not answer.")]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Print this one match, with its events and how far it has come with each sink
    #[arg(conflicts_with_all = ["rule", "key", "text", "since", "until", "state"])]
    id: Option<String>,
    /// Only those of this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Only those whose key has this value, or this PART=VALUE
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Only those that have this text, in any case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Only those that end after this time, or in the last so long, such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those that end before it
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["firing", "late", "withdrawn", "withheld"])]
    state: Option<String>,
    /// How many of the latest to print
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

pub fn run(Arguments { target, id, rule, key, text, since, until, state, limit }: &Arguments) -> Result<bool, Failure> {
    let remote = target.connect()?;
    if let Some(id) = id {
        writeln!(io::stdout(), "{:#}", serde_json::json!(remote.get::<Story>(&["matches", id], &[])?))?;
        return Ok(true);
    }
    let (key, mut all, mut before, mut silent) =
        ((!key.is_empty()).then(|| key_text(key)), Vec::new(), None, Vec::new());
    while all.len() < *limit {
        let count = Some(PAGE.min(limit - all.len()).to_string());
        let query = [
            ("rule", rule),
            ("key", &key),
            ("text", text),
            ("since", since),
            ("until", until),
            ("state", state),
            ("before", &before),
            ("limit", &count),
        ];
        let page: Matches = remote.get(&["matches"], &query.map(|(name, value)| (name, value.as_deref())))?;
        all.extend(page.matches.into_iter().rev());
        silent.extend(page.silent.into_iter().filter(|node| !silent.contains(node)).collect::<Vec<_>>());
        before = page.older.map(String::from);
        if before.is_none() {
            break;
        }
    }
    let mut out = io::BufWriter::new(io::stdout());
    all.iter().rev().try_for_each(|found| writeln!(out, "{}", serde_json::json!(found)))?;
    out.flush()?;
    silent.iter().for_each(|node| {
        tell(format_args!("warning: `{node}` does not answer, so the matches that it keeps are missing"))
    });
    Ok(silent.is_empty())
}
