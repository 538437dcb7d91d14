//! `cep status`.

use std::io::{self, Write};

use cep_dist::service::status::{NodeStatus, Problem, Severity, Status, age, lag, size};
use cep_io::{OutputFormat, TableWriter};
use cep_lang::{Type, Value, visible};

use super::ask::Target;
use crate::failure::Failure;
use crate::words::harmless;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if some node, link, source, sink or rule has a problem, or the last reload has failed. Events that were late, rejected or dropped are one for five minutes."
)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Show one rule, with some of its open keys
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Print it as /v1/status has it
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { target, rule, json }: &Arguments) -> Result<bool, Failure> {
    let status = target.connect()?.status(rule.as_deref())?;
    match json {
        true => writeln!(io::stdout(), "{:#}", serde_json::json!(status))?,
        false => show(&status, rule.as_deref())?,
    }
    let is_fault = |it: &Problem| it.severity == Severity::Error || it.kind == "records";
    Ok(!status.problems.iter().any(is_fault))
}

/// Nothing, if it has no rows.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let mut writer =
        TableWriter::open(OutputFormat::Table, heads.map(|head| (head.into(), Type::String)).into(), io::stdout())?;
    rows.try_for_each(|row| writer.write(row.map(|cell| Value::String(cell.into())).into()))?;
    writer.close()?;
    writeln!(io::stdout())
}

fn note<'n>(remarks: impl IntoIterator<Item = &'n str>, waits_for: &[String]) -> String {
    let waits = (!waits_for.is_empty()).then(|| format!("waits for {}", waits_for.join(", ")));
    remarks.into_iter().map(String::from).chain(waits).collect::<Vec<_>>().join("; ")
}

/// What each node says, or else what it last said, under a name that tells which.
fn last_said(status: &Status) -> impl Iterator<Item = (String, &NodeStatus)> {
    status.nodes.iter().filter_map(|node| match node.reachable {
        true => Some((node.name.clone(), node)),
        false => Some((format!("{} (last known)", node.name), node.last_known.as_deref()?)),
    })
}

fn each<'s, T: 's>(status: &'s Status, things: fn(&NodeStatus) -> &Vec<T>) -> impl Iterator<Item = (String, &'s T)> {
    last_said(status).flat_map(move |(name, node)| things(node).iter().map(move |thing| (name.clone(), thing)))
}

pub fn show(status: &Status, only: Option<&str>) -> io::Result<()> {
    show_alarms(status, only)?;
    let rules = || status.rules.iter().filter(|rule| only.is_none_or(|name| rule.name == name));
    table(
        ["rule", "matches", "matches/s", "open keys", "state", "dropped", "withdrawn", "repair", ""],
        rules().map(|rule| {
            let without = (!rule.without.is_empty()).then(|| format!("goes on without {}", rule.without.join(", ")));
            let remarks = [
                rule.paused.then_some("paused"),
                rule.unknown.then_some("figures are the last known"),
                rule.problem.as_deref(),
                without.as_deref(),
            ];
            let (rate, note) =
                (format!("{:.1}", rule.match_rate), note(remarks.into_iter().flatten(), &rule.waits_for));
            [
                rule.name.clone(),
                rule.matches.to_string(),
                rate,
                rule.open_keys.to_string(),
                size(rule.state_bytes as f64),
                rule.dropped.to_string(),
                rule.withdrawn.to_string(),
                rule.repair_seconds.map_or("all".into(), |reach| lag(Some(reach))),
                note,
            ]
        }),
    )?;
    if only.is_some() {
        let open = rules().flat_map(|rule| rule.open.clone());
        return table(
            ["key", "oldest event", "next deadline"],
            open.map(|open| {
                [
                    open.key,
                    open.since.map(String::from).unwrap_or_default(),
                    open.due.map(String::from).unwrap_or_default(),
                ]
            }),
        );
    }
    table(
        ["source", "node", "records", "records/s", "rejected", "late", "lag", "lateness", "history", ""],
        each(status, |node| &node.sources).map(|(node, it)| {
            let (rate, note) = (format!("{:.1}", it.record_rate), note(it.problem.as_deref(), &[]));
            [
                it.name.clone(),
                node,
                it.records.to_string(),
                rate,
                it.rejected.to_string(),
                it.late.to_string(),
                lag(it.lag_seconds),
                lag(Some(it.lateness_seconds)),
                it.history_seconds.map_or("all".into(), |reach| lag(Some(reach.max(0.0)))),
                note,
            ]
        }),
    )?;
    table(
        ["sink", "node", "delivered", "waiting", ""],
        each(status, |node| &node.sinks).map(|(node, it)| {
            [
                it.name.clone(),
                node,
                it.delivered.to_string(),
                it.waiting.to_string(),
                note(it.removed.then_some("removed").into_iter().chain(it.problem.as_deref()), &it.waits_for),
            ]
        }),
    )?;
    table(
        ["node", "generation", "state", "waiting events", "max_state"],
        last_said(status).map(|(name, node)| {
            let [state, waiting, most] =
                [node.state_bytes, node.waiting_bytes, node.max_state].map(|bytes| size(bytes as f64));
            [name, node.generation.to_string(), state, waiting, most]
        }),
    )?;
    show_network(status)?;
    for node in &status.nodes {
        let behind = status.nodes.iter().find_map(|parent| parent.behind.get(&node.name));
        let behind = behind.map(|generation| format!("runs generation {generation}, and has yet to catch up"));
        for remark in [node.closed.then(|| "takes no units".into()), behind].iter().flatten() {
            writeln!(io::stdout(), "{}: {}", node.name, visible(remark))?;
        }
    }
    Ok(())
}

/// What is wrong, what is firing, and what is silenced.
fn show_alarms(status: &Status, only: Option<&str>) -> io::Result<()> {
    for Problem { node, kind, name, text, since, .. } in
        status.problems.iter().filter(|it| only.is_none_or(|rule| it.name == rule))
    {
        let (place, age) = (
            (status.nodes.len() > 1 && name != node).then(|| format!(" on {node}")),
            since.map(|it| format!(", for {}", age(it))),
        );
        writeln!(
            io::stdout(),
            "{}",
            harmless(&format!("{kind} {name}{}{}: {text}", place.unwrap_or_default(), age.unwrap_or_default()))
        )?;
    }
    (!status.problems.is_empty()).then(|| writeln!(io::stdout())).transpose()?;
    let key = |values: Vec<(&String, &String)>| {
        Vec::from_iter(values.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")
    };
    let firing = status
        .firing
        .iter()
        .map(|it| [it.sent.rule.clone(), key(it.key.iter().collect()), age(it.sent.end), it.sent.id.clone()]);
    table(["firing", "key", "for", "id"], firing)?;
    let silences = status.silences.iter().filter(|it| only.is_none_or(|rule| it.rule == rule));
    table(
        ["silenced", "key", "until"],
        silences.map(|it| [it.rule.clone(), key(it.key.iter().collect()), it.until.to_string()]),
    )
}

fn show_network(status: &Status) -> io::Result<()> {
    table(
        ["node", "unit", "kind", "shards", "state", "output", "forces in bytes a second"],
        each(status, |node| &node.units).map(|(node, unit)| {
            let forces = unit.pull.as_ref().map(|pull| {
                format!(
                    "to {}: forwarding {:+.1}, execution {:+.1}, storage {:+.1}, friction {:.1}",
                    pull.towards, pull.forwarding, pull.execution, pull.storage, pull.friction
                )
            });
            let forces = forces.unwrap_or(if unit.pinned { "pinned" } else { "" }.into());
            [
                node,
                unit.name.clone(),
                unit.kind.clone(),
                unit.shards.to_string(),
                size(unit.state_bytes as f64),
                size(unit.output_rate) + "/s",
                forces,
            ]
        }),
    )?;
    table(
        ["link", "sent", "sent/s", "received", "waiting", "lag", ""],
        each(status, |node| &node.links).map(|(node, link)| {
            let [sent, rate, received, waiting] =
                [link.sent_bytes as f64, link.send_rate, link.received_bytes as f64, link.waiting_bytes as f64]
                    .map(size);
            [
                format!("{node} to {}", link.peer),
                sent,
                rate,
                received,
                waiting,
                lag(link.lag_seconds),
                note(link.problem.as_deref(), &[]),
            ]
        }),
    )?;
    let (placed, central) = status.link_rates();
    if status.nodes.len() > 1 {
        writeln!(
            io::stdout(),
            "Links carry {}/s. With all rules on the root, events would take {}/s.",
            size(placed),
            size(central)
        )?;
    }
    Ok(())
}
