//! Times the engine alone, on one thread: from plain columns in memory to matches with their ids.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, hint};

use cep_core::Rules;
use cep_core::batch::Batch;
use cep_core::decode::InputOptions;
use cep_core::exec::{Runtime, Sink};
use cep_core::program::Program;
use cep_core::rules::program;
use cep_io::{Format, Input};
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    rules: PathBuf,
    stream: PathBuf,
    #[arg(long)]
    drain: bool,
    /// Times only the reading of the stream into columns.
    #[arg(long)]
    decode: bool,
    #[arg(long, default_value = "jsonl")]
    format: String,
    /// Writes the matches here, as `cep run` would.
    #[arg(long)]
    matches: Option<PathBuf>,
    /// How many runs are timed, after one that warms up.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// `at_end` is called while the engine still holds what the input left open.
fn run(program: &Arc<Program>, batches: &[Batch], drain: bool, sink: &mut Sink, at_end: impl FnOnce()) {
    let mut runtime = Runtime::new(program, 1, Some(0), usize::MAX);
    batches.iter().for_each(|batch| _ = runtime.push(0, program.route(batch), sink));
    at_end();
    runtime.finish(drain, sink);
}

/// This process's resident memory in bytes, on Linux.
fn memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let figure = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(figure.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { rules, stream, drain, decode, format, matches, runs } = Arguments::parse();
    let rules = Rules::compile(&fs::read_to_string(rules)?)?;
    let format = Format::named(&format).ok_or("no such format")?;
    let options = InputOptions::named(&stream.to_string_lossy());
    let (program, input) = (program(&rules), Input::new(Some(stream), format, options));
    let began = Instant::now();
    if decode {
        let events: usize = cep_io::batches(&program.schema, &input)?.map(|batch| batch.records()).sum();
        println!("{}", serde_json::json!({"events": events, "seconds": began.elapsed().as_secs_f64()}));
        return Ok(());
    }
    let batches: Vec<_> = cep_io::batches(&program.schema, &input)?.collect();

    let (before, mut after, mut count) = (memory(), None, 0);
    run(program, &batches, drain, &mut |_| count += 1, || after = memory());
    let state_bytes = after.zip(before).map(|(after, before)| after.saturating_sub(before));
    let timed = |_| {
        let began = Instant::now();
        run(program, &batches, drain, &mut |found| _ = hint::black_box(found), || {});
        began.elapsed()
    };
    let mut times: Vec<_> = (0..runs).map(timed).collect();
    times.sort();
    if let Some(path) = matches {
        let mut lines = String::new();
        run(program, &batches, drain, &mut |found| lines += &format!("{found}\n"), || {});
        fs::write(path, lines)?;
    }
    let (events, seconds) = (batches.iter().map(Batch::records).sum::<usize>(), times[times.len() / 2].as_secs_f64());
    println!(
        "{}",
        serde_json::json!({"events": events, "seconds": seconds, "matches": count, "state_bytes": state_bytes})
    );
    Ok(())
}
