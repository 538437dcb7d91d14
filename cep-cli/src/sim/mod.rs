//! `cep sim`.

mod charts;
mod experiment;
mod page;
mod report;

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cep_core::Match;
use cep_core::matches::reported;
use cep_core::program::{FastPaths, Program};
use cep_io::{Input, Output, OutputFormat, Settings};
use cep_lang::{Nanos, SECOND, format_duration};
use cep_node::experiments::EXPERIMENTS;
use cep_node::sim::{Faults, Log, Logged, Scenario, log_of, simulate, sorted_log_of};
use cep_node::{Network, Terms};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use same_file::is_same_file;

use crate::failure::Failure;
use crate::inputs::named;
use crate::run::{Destination, Job, is_clean, refuse_bytes_on_terminal};
use crate::words::tell;
use report::Report;

/// Unless the config gives a heartbeat, a long input gets one that makes it last about so many.
const USUAL_BEATS: Nanos = 20_000;
/// The heartbeats of all nodes together.
const MOST_BEATS: u64 = 100_000_000;

#[derive(clap::Args)]
#[command(
    override_usage = "cep sim [OPTIONS] CONFIG.toml\n       cep sim [OPTIONS] --experiment NAME",
    mut_arg("files", |files| files.required(false).required_unless_present("experiment").value_name("CONFIG").help("The config, which ends in .toml")),
)]
pub struct Arguments {
    /// Put every unit on this node at first [default: near its sources]
    #[arg(long, value_name = "NODE")]
    start: Option<String>,
    /// Write the operations, the moves and the traffic to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Draw them on this page, as HTML [default for an experiment: NAME.html]
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,
    /// What goes wrong, separated by commas
    #[arg(long, value_enum, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Decides when that happens, and an experiment's tree
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Rerun an experiment on placement, in place of a config
    #[arg(long, value_name = "NAME", conflicts_with_all = ["files", "start", "faults"],
          value_parser = PossibleValuesParser::new(EXPERIMENTS.map(|(name, about)| PossibleValue::new(name).help(about))))]
    experiment: Option<String>,
    /// How to write matches
    #[arg(long, value_name = "FORMAT", default_value = "jsonl", value_parser = named(&OutputFormat::NAMED))]
    output: OutputFormat,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fault {
    /// Nodes crash and start again, most often during a hand-over
    Crashes,
    /// Messages are lost, doubled and delayed
    Messages,
    /// Links are cut for a while
    Partitions,
    /// Nodes join late, give away their units, and leave
    Churn,
    /// Units are sent anywhere, whatever the forces say
    Moves,
    /// The rules are reloaded, from any node
    Reloads,
    /// All of these
    All,
}

/// Sums up matches, to tell whether two runs had the same.
#[derive(Clone, Default)]
struct Digest(Rc<RefCell<DefaultHasher>>);

impl Output for Digest {
    fn write(&mut self, found: &Match) -> io::Result<()> {
        let found = reported(found);
        (found.rule, found.id, found.start, found.end, &found.fields).hash(&mut *self.0.borrow_mut());
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    if let Some(name) = &arguments.experiment {
        return experiment::run(name, arguments);
    }
    refuse_bytes_on_terminal(arguments.output)?;
    let (job, (plan, loaded)) = (&arguments.job, arguments.job.load()?);
    let config =
        loaded.config.as_ref().ok_or_else(|| Failure::usage("`cep sim` takes a config, which ends in .toml"))?;
    let program = Program::new(plan, FastPaths::default());
    let inputs = job.inputs(&program, &loaded)?;
    let usual = Terms { drain: job.drain, max_state: job.settings(false).max_state, ..Terms::default() };
    check_files(config.inputs(&program, &Default::default())?)?;
    let mut network = config.network(&program, &inputs, usual.clone(), &[])?;
    let start = arguments.start.as_ref().map(|name| config.node("--start", name)).transpose()?;
    check_times(&network)?;
    let read: Vec<_> = loaded.files.iter().chain(inputs.iter().flat_map(|input| &input.path)).collect();
    arguments.report.iter().chain(&arguments.page).try_for_each(|path| check_target(path, &read))?;

    // One process goes first. It tells of bad records, finds the last event, and is what the network is held to.
    let (expected, mut found) = (Digest::default(), Digest::default());
    let (digest, settings) = (expected.clone(), Settings { trusts_dates: true, ..job.settings(false) });
    let fresh = move || -> Box<dyn Output> {
        digest.0.take();
        Box::new(digest.clone())
    };
    let (whole, _) = job.run(&program, &loaded, Destination::Other(Box::new(fresh)), settings)?;
    let last =
        whole.latest_time.ok_or_else(|| Failure::usage("there are no events, so there is nothing to simulate"))?;
    let (logs, first) = logs(&network, &inputs)?;
    let span = first.unwrap_or(last)..last;
    let length = span.end.saturating_sub(span.start);
    network.terms =
        config.terms(Terms { heartbeat: (length / USUAL_BEATS / SECOND).clamp(1, 86_400) * SECOND, ..usual })?;
    network.terms.grain = Some((network.terms.heartbeat / 1000).max(1));
    if ((length / network.terms.heartbeat) as u64).saturating_mul(network.tree.sites.len() as u64) > MOST_BEATS {
        let length = format_duration(length / SECOND * SECOND);
        return Err(Failure::usage(format!(
            "the events span {length}, which is too many heartbeats: give a longer `heartbeat` under [placement]"
        )));
    }

    let has = |fault| arguments.faults.contains(&fault) || arguments.faults.contains(&Fault::All);
    let [crashes, messages, partitions, churn, moves, reloads] =
        [Fault::Crashes, Fault::Messages, Fault::Partitions, Fault::Churn, Fault::Moves, Fault::Reloads].map(has);
    let scenario = Scenario {
        start: start.map(|node| vec![node; network.graph.shards.len()].into()),
        faults: Faults { crashes, messages, partitions, churn, moves, reloads, ..Faults::default() },
        seed: arguments.seed,
        ..Scenario::new(logs, span.clone())
    };
    let network = std::sync::Arc::new(network);
    let (mut output, mut written) = (arguments.output.open(&program, io::stdout())?, Ok(()));
    let outcome = simulate(&network, scenario, &mut |one| {
        if written.is_ok() {
            written = found.write(&one).and_then(|()| output.write(&one));
        }
    })?;
    written.and_then(|()| output.close())?;
    if whole.counts().dropped + outcome.dropped > 0 {
        tell("warning: a limit was reached, so the network's matches may differ from those of one process");
    } else if found.0.borrow().finish() != expected.0.borrow().finish() {
        return Err(Failure::usage(
            "the network's matches differ from those of one process: did an input change, or break off?",
        ));
    }

    let report = Report::of(&network, &outcome, &span);
    report.summary().iter().for_each(tell);
    arguments.report.iter().try_for_each(|path| write(path, &as_json(&report)))?;
    let named = Fault::value_variants()
        .iter()
        .filter(|it| **it != Fault::All && has(**it))
        .filter_map(Fault::to_possible_value);
    let run = (config.path(), &Vec::from_iter(named.map(|it| it.get_name().to_owned()))[..], arguments.seed);
    arguments.page.iter().try_for_each(|path| write(path, &page::of_simulation(run, &network, &outcome, &report)))?;
    Ok(is_clean(&whole) && outcome.dropped == 0)
}

/// A simulation reads each source twice.
fn check_files(sources: Vec<Input>) -> Result<(), Failure> {
    match sources.iter().find(|input| input.path.as_ref().is_some_and(|path| path.exists() && !path.is_file())) {
        Some(input) => {
            Err(Failure::usage(format!("the source `{}` must be a plain file to be simulated", input.options.name)))
        }
        None => Ok(()),
    }
}

/// A simulation goes by the times in the events.
fn check_times(network: &Network) -> Result<(), Failure> {
    let mut wanted = network
        .graph
        .source_streams
        .iter()
        .flatten()
        .map(|(event_type, _)| &network.graph.program.plan.types[*event_type]);
    match wanted.find(|declared| declared.time_field().is_none()) {
        Some(declared) => Err(Failure::usage(format!("`{}` needs a `time` field to be simulated", declared.name))),
        None => Ok(()),
    }
}

/// The sources' logs, and the time of the first event in them.
fn logs(network: &Network, inputs: &[Input]) -> Result<(Vec<Log<'static>>, Option<Nanos>), Failure> {
    let (mut logs, mut firsts) = (Vec::<Log>::new(), Vec::new());
    for (source, input) in inputs.iter().enumerate() {
        let batches = cep_io::batches(&network.graph.program.schema, input)?;
        let mut log = match input.allowed_lateness(false) {
            Some(lateness) => log_of(network, source, lateness, batches),
            None => sorted_log_of(network, source, batches).map_err(cep_io::Error::Scratch)?,
        }
        .peekable();
        firsts.extend(log.peek().filter(|first| matches!(first, Logged::Event(_))).map(Logged::time));
        logs.push(Box::new(log));
    }
    Ok((logs, firsts.into_iter().min()))
}

fn check_target(path: &Path, read: &[&PathBuf]) -> Result<(), Failure> {
    if path.is_file() && read.iter().any(|read| is_same_file(read, path).unwrap_or(false)) {
        return Err(Failure::usage(format!("this would overwrite {}, which the simulation reads", path.display())));
    }
    // Better to hear of it now than after the run.
    let opened = std::fs::OpenOptions::new().append(true).create(true).open(path);
    opened.map(drop).map_err(|cause| cannot_write(path, &cause))
}

fn as_json(report: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(report).unwrap_or_default() + "\n"
}

fn write(path: &Path, text: &str) -> Result<(), Failure> {
    std::fs::write(path, text).map_err(|cause| cannot_write(path, &cause))
}

fn cannot_write(path: &Path, cause: &io::Error) -> Failure {
    Failure::usage(format!("cannot write {}: {cause}", path.display()))
}
