//! `cep reload`, `pause`, `resume`, `silence`, `resend`, `move`, `retire`, `replace` and `backup`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cep_dist::service::answers::key_text;
use cep_dist::service::status::Silence;
use cep_dist::service::status::{NodeStatus, Outcome, Reloaded, RuleChange, Status};
use serde_json::Value;

use super::ask::{Remote, Target};
use crate::failure::Failure;
use crate::words::{counted, harmless, listed};

/// How long a move is watched.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct ReloadArguments {
    #[command(flatten)]
    target: Target,
    /// Say what each rule would keep, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the files even if they undo what was changed at another node
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct RuleArguments {
    #[command(flatten)]
    target: Target,
    /// The rule
    rule: String,
}

#[derive(clap::Args)]
#[command(after_help = "If an episode has begun meanwhile and still fires at the end, it is delivered then.")]
pub struct SilenceArguments {
    #[command(flatten)]
    of: RuleArguments,
    /// The key. For several parts give it once for each, in order or as PART=VALUE
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
    /// How long from now, such as 2h, or a time in UTC. 0s ends the silence
    #[arg(long, value_name = "TIME", visible_alias = "for")]
    until: String,
}

#[derive(clap::Args)]
#[command(
    override_usage = "cep move CONFIG RULE|UNIT NODE [--pin]\n       cep move CONFIG --empty NODE\n       cep move CONFIG --reopen NODE",
    after_help = "Waits until it is done, and exits with 1 if that takes over 30 seconds. The order stands even then."
)]
pub struct MoveArguments {
    #[command(flatten)]
    target: Target,
    /// A rule, or a unit as `cep status` names it
    #[arg(required_unless_present_any = ["empty", "reopen"], requires = "to")]
    unit: Option<String>,
    /// Where it is to go
    #[arg(value_name = "NODE")]
    to: Option<String>,
    /// Keep it there until it is moved again [default: the forces have it back after a minute]
    #[arg(long, requires = "unit")]
    pin: bool,
    /// Have a node give away all units that are not pinned, and take no more
    #[arg(long, value_name = "NODE", conflicts_with_all = ["unit", "reopen"])]
    empty: Option<String>,
    /// Have it take units again
    #[arg(long, value_name = "NODE", conflicts_with = "unit")]
    reopen: Option<String>,
}

#[derive(clap::Args)]
pub struct ResendArguments {
    #[command(flatten)]
    target: Target,
    /// The sink
    sink: String,
    /// Print the oldest hundred with their reasons, and send nothing
    #[arg(long)]
    list: bool,
    /// Give them up
    #[arg(long, conflicts_with = "list")]
    discard: bool,
}

#[derive(clap::Args)]
pub struct RetireArguments {
    #[command(flatten)]
    target: Target,
    /// The node; those below it go too
    #[arg(value_name = "NODE")]
    gone: String,
}

#[derive(clap::Args)]
#[command(after_help = "Start the node first, and run this on its machine.")]
pub struct ReplaceArguments {
    /// The network's config, or the node's URL, whose token is then in $CEP_TOKEN
    #[arg(value_name = "CONFIG")]
    service: PathBuf,
    /// The node
    node: String,
}

#[derive(clap::Args)]
#[command(after_help = "To restore it, unpack it into an empty `state` folder.")]
pub struct BackupArguments {
    #[command(flatten)]
    target: Target,
    /// The tar archive to write
    file: PathBuf,
}

fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(&line.to_string()))
}

fn named(names: &[String]) -> String {
    listed(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

fn what_it_keeps(RuleChange { name, keeps, is_new, gap_until }: &RuleChange) -> String {
    let kept = match keeps.as_str() {
        _ if *is_new => "is new, and is primed from the history",
        "all" => "keeps all its state",
        "events" => {
            "keeps its attempts or windows, its episodes and what it has seen, and takes the rest from the history"
        }
        "memory" => "keeps its episodes and what it has seen, and is primed from the history",
        _ => "has another key: it resolves its open episodes, and is primed from the history",
    };
    let gap = gap_until
        .as_ref()
        .map(|time| format!(" That has nothing before {time}, which is less far back than the rule looks."));
    format!("`{name}` {kept}.{}", gap.unwrap_or_default())
}

/// Prints what a change has done, and says whether it is in force.
fn told(outcome: &Outcome) -> Result<bool, Failure> {
    match outcome {
        Outcome::Unchanged => say("Nothing has changed.")?,
        Outcome::Pending { waits_for, .. } if waits_for.is_empty() => {
            say("The change is stored, and waits for links to catch up.")?
        }
        Outcome::Pending { waits_for, obstacles } => {
            let names = named(waits_for);
            say(format!(
                "The change is stored, and waits for {names}. `cep retire` gives up on any node but the root."
            ))?;
            obstacles.iter().try_for_each(say)?
        }
        Outcome::Changed(change) => {
            let lists = [("updated", &change.started), ("removed", &change.removed), ("rebuilt", &change.rebuilt)]
                .into_iter()
                .filter(|(_, names)| !names.is_empty());
            let more: String = lists.map(|(verb, names)| format!("; {verb} {}", named(names))).collect();
            say(format!("Generation {}: kept {}{more}.", change.generation, counted(change.kept, "rule")))?;
            change.rules.iter().try_for_each(|rule| say(what_it_keeps(rule)))?;
            change
                .removed
                .iter()
                .try_for_each(|name| say(format!("`{name}` ends, and resolves its open episodes.")))?;
            let absent = |node| say(format!("`{node}` does not answer, and takes the change when it is back."));
            change.absent.iter().try_for_each(absent)?;
            change.lost.iter().try_for_each(|lost| say(format!("Lost: {lost}")))?;
        }
    }
    Ok(!matches!(outcome, Outcome::Pending { .. }))
}

pub fn reload_or_plan(ReloadArguments { target, dry_run, force }: &ReloadArguments) -> Result<bool, Failure> {
    let path: &[_] = if *dry_run { &["reload", "plan"] } else { &["reload"] };
    let reloaded = target.connect()?.post(path, &serde_json::json!({ "force": force }).to_string())?;
    dry_run.then(|| say("This is a dry run, which changes nothing.")).transpose()?;
    tell_reloaded(reloaded)
}

pub fn reload(remote: &Remote) -> Result<bool, Failure> {
    tell_reloaded(remote.post(&["reload"], "")?)
}

fn tell_reloaded(Reloaded { outcome, needs_restart, difference }: Reloaded) -> Result<bool, Failure> {
    let is_in_force = told(&outcome)?;
    let lists = [("Adds", &difference.adds), ("Changes", &difference.changes), ("Removes", &difference.removes)];
    lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .try_for_each(|(verb, names)| say(format!("{verb} `{}`.", names.join("`, `"))))?;
    if !needs_restart.is_empty() {
        say(format!("{} will change only when the process starts again.", named(&needs_restart)))?;
    }
    Ok(is_in_force)
}

pub fn pause(RuleArguments { target, rule }: &RuleArguments, action: &str) -> Result<bool, Failure> {
    target.connect()?.order(&["rules", rule, action], "")?;
    Ok(true)
}

pub fn silence(SilenceArguments { of, key, until }: &SilenceArguments) -> Result<bool, Failure> {
    let body = serde_json::json!({ "key": key_text(key), "until": until });
    let Silence { rule, key, until } = of.target.connect()?.post(&["rules", &of.rule, "silence"], &body.to_string())?;
    let key = String::from_iter(key.iter().map(|(name, value)| format!(" {name}={value}")));
    let state =
        if until.0 > cep_io::now() { format!("is silenced until {until}") } else { "is no longer silenced".into() };
    writeln!(io::stdout(), "{} {state}.", cep_lang::visible(&(rule + &key)))?;
    Ok(true)
}

pub fn resend(ResendArguments { target, sink, list, discard }: &ResendArguments) -> Result<bool, Failure> {
    let remote = target.connect()?;
    if *list {
        let answer: Value = remote.get(&["sinks", sink, "refused"], &[])?;
        answer["refused"].as_array().into_iter().flatten().try_for_each(say)?;
        return Ok(true);
    }
    let answer: Value = remote.post(&["sinks", sink, if *discard { "discard" } else { "resend" }], "")?;
    match (answer["matches"].as_u64().unwrap_or(0), discard) {
        (0, _) => say(format!("`{sink}` keeps no refused match."))?,
        (count, true) => say(format!("Gave up {}.", counted(count, "match")))?,
        (count, false) => {
            say(format!("Sending {} again; `cep status` shows what is still refused.", counted(count, "match")))?
        }
    }
    Ok(true)
}

pub fn retire(RetireArguments { target, gone }: &RetireArguments) -> Result<bool, Failure> {
    told(&target.connect()?.post(&["nodes", gone, "retire"], "")?)
}

pub fn replace(ReplaceArguments { service, node }: &ReplaceArguments) -> Result<bool, Failure> {
    told(&Remote::connect(service, Some(node))?.post(&["nodes", node, "replace"], "")?)
}

pub fn back_up(BackupArguments { target, file }: &BackupArguments) -> Result<bool, Failure> {
    let failed = |cause: io::Error| Failure::usage(format!("cannot write {}: {cause}", file.display()));
    let remote = target.connect()?;
    // An earlier backup stays until this one is whole.
    let mut new = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name("")).map_err(failed)?;
    remote.runtime.block_on(remote.client.backup(|bytes| new.write_all(bytes)))?;
    new.as_file().sync_all().and_then(|()| Ok(new.persist(file)?)).map_err(failed)?;
    say(format!("{} has the state of {}.", file.display(), remote.node))?;
    Ok(true)
}

/// The status once it `is_done`, unless that takes too long.
fn watch(remote: &Remote, is_done: impl Fn(&Status) -> bool) -> Result<Option<Status>, Failure> {
    let began = Instant::now();
    let status = loop {
        match remote.status(None)? {
            status if is_done(&status) => return Ok(Some(status)),
            status if began.elapsed() >= PATIENCE => break status,
            _ => std::thread::sleep(POLL),
        }
    };
    say("It is not done yet; `cep status` shows how far it is.")?;
    for node in &status.nodes {
        (!node.reachable).then(|| say(format!("`{}` does not answer.", node.name))).transpose()?;
        node.behind.keys().try_for_each(|site| {
            say(format!("`{site}` has yet to catch up with a change, and no unit moves there until then."))
        })?;
    }
    Ok(None)
}

pub fn send(arguments: &MoveArguments) -> Result<bool, Failure> {
    let remote = arguments.target.connect()?;
    if let Some((unit, to)) = arguments.unit.as_ref().zip(arguments.to.as_ref()) {
        remote.order(&["moves"], &serde_json::json!({ "unit": unit, "node": to, "pin": arguments.pin }).to_string())?;
        let part = |node: &NodeStatus| node.units.iter().find(|known| known.name == *unit).cloned();
        let is_right = |node: &NodeStatus| match part(node) {
            Some(part) if node.name == *to => part.pinned,
            Some(part) => part.shards == part.fixed_shards,
            None => node.name != *to,
        };
        let Some(status) = watch(&remote, |status| status.nodes.iter().all(is_right))? else { return Ok(false) };
        let others = status.nodes.iter().filter(|node| node.name != *to && part(node).is_some());
        let others: Vec<_> = others.map(|node| node.name.clone()).collect();
        say(if others.is_empty() {
            format!("`{unit}` is on {to}.")
        } else {
            format!("`{unit}` is on {to}, but for what the config keeps on {}.", named(&others))
        })?;
        return Ok(true);
    }
    arguments.reopen.iter().try_for_each(|node| remote.order(&["nodes", node, "reopen"], ""))?;
    let Some(name) = &arguments.empty else { return Ok(true) };
    remote.order(&["nodes", name, "empty"], "")?;
    let is_empty = |node: &&NodeStatus| node.name == *name && node.closed && node.units.iter().all(|unit| unit.pinned);
    let Some(status) = watch(&remote, |status| status.nodes.iter().any(|node| is_empty(&node)))? else {
        return Ok(false);
    };
    let left: Vec<_> =
        status.nodes.iter().filter(is_empty).flat_map(|node| &node.units).map(|unit| unit.name.clone()).collect();
    say(if left.is_empty() {
        format!("{name} is empty.")
    } else {
        format!("{name} is empty, but for what is pinned there: {}.", named(&left))
    })?;
    Ok(true)
}
