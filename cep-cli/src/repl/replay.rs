//! Running the work's files and `at` lines through a program.

use std::collections::HashMap;
use std::io;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cep_core::Match;
use cep_core::decode::Listed;
use cep_core::exec::Runtime;
use cep_core::limits::DEFAULT_STATE_BYTES;
use cep_core::matches::reported;
use cep_core::program::Program;
use cep_io::{Fault, Input, Observer, Report, Run, Settings};
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::work::{Moment, Work};
use crate::failure::Failure;
use crate::inputs::all_opened_up;
use crate::words::counted;

/// How many matches of each rule are kept. The rest are counted.
pub const MATCHES_KEPT: usize = 10_000;
const FAULTS_KEPT: usize = 3;
/// A replay shorter than this shows no progress.
const LONG: Duration = Duration::from_millis(500);

/// What is done once the events have run out.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// What `cep run` does: windows close, and nothing can follow.
    Finish,
    /// What a test does: the clock stops.
    Pause,
}

pub struct Replay {
    pub program: Arc<Program>,
    /// The files and folders as they were named, and what there is to read in them.
    pub named: Vec<Input>,
    pub inputs: Vec<Input>,
    pub runtime: Runtime,
    pub ending: Ending,
    pub report: Report,
    pub matches: Matches,
    /// The first few bad records and values.
    pub faults: Vec<String>,
}

/// The first matches of each rule, in the order found.
pub struct Matches {
    pub all: Vec<Match>,
    /// For each rule, how many more may be kept.
    room: Vec<usize>,
}

impl Matches {
    pub fn add(&mut self, found: Match) {
        let room = &mut self.room[reported(&found).rule as usize];
        if let Some(less) = room.checked_sub(1) {
            *room = less;
            self.all.push(found);
        }
    }
}

struct Watcher<'w> {
    matches: Matches,
    faults: Vec<String>,
    progress: ProgressBar,
    stop: &'w AtomicBool,
}

impl Observer for Watcher<'_> {
    fn matched(&mut self, found: Match) {
        self.matches.add(found);
    }

    fn start_over(&mut self) -> io::Result<()> {
        let Matches { all, room } = &mut self.matches;
        all.drain(..).for_each(|found| room[reported(&found).rule as usize] += 1);
        Ok(())
    }

    fn fault(&mut self, fault: &Fault) {
        if self.faults.len() < FAULTS_KEPT {
            self.faults.push(format!(
                "{}:{}: {}: {}",
                fault.input,
                fault.line(),
                fault.problem.kind,
                fault.problem.reason
            ));
        }
    }

    fn title_skipped(&mut self, _: &str, _: usize) {}

    fn left_unfinished(&mut self, _: &str, _: u64) {}

    fn caught_up(&mut self, report: &Report) -> io::Result<ControlFlow<()>> {
        if self.progress.elapsed() > LONG {
            if self.progress.is_hidden() {
                self.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.progress.set_message(format!("{} read; Ctrl-C stops", counted(report.counts().read, "record")));
        }
        Ok(flow(self.stop))
    }
}

impl Work {
    pub fn settings(&self) -> Settings {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        Settings {
            drain: false,
            trusts_dates: false,
            follow: false,
            repairs: false,
            threads,
            max_state: DEFAULT_STATE_BYTES,
        }
    }

    /// Runs the files, and then the `at` lines, whose `moments` are given.
    pub fn replay(
        &self,
        program: Arc<Program>,
        moments: &[Moment],
        ending: Ending,
        stop: &AtomicBool,
    ) -> Result<Replay, Failure> {
        let named = self.inputs(&program)?;
        let inputs = all_opened_up(&named, &program, false)?;
        // With their events, matches may be large.
        let room = vec![if program.keeps_events { 1 } else { MATCHES_KEPT }; program.plan.rules.len()];
        let progress = ProgressBar::new_spinner();
        progress.set_draw_target(ProgressDrawTarget::hidden());
        let mut watcher = Watcher { matches: Matches { all: Vec::new(), room }, faults: Vec::new(), progress, stop };
        let outcome = Run::open(&program, &inputs, self.settings())?.pause_at_end(&mut watcher);
        watcher.progress.finish_and_clear();
        let (Watcher { mut matches, faults, .. }, (report, mut runtime)) = (watcher, outcome?);
        unless_stopped(stop)?;
        if moments.first().zip(runtime.now()).is_some_and(|((first, _), now)| *first < now) {
            return Err(Failure::usage("the `at` lines would lie before the end of the files: `:reset` forgets them"));
        }
        runtime.play(moments, &mut |found| matches.add(found));
        if ending == Ending::Finish {
            runtime.finish(false, &mut |found| matches.add(found));
        }
        Ok(Replay { program, named, inputs, runtime, ending, report, matches, faults })
    }
}

impl Replay {
    /// Shows `visit` each event of the files, with its input and its line.
    pub fn scan(&self, stop: &AtomicBool, mut visit: impl FnMut(&Listed, &Input, u64)) -> Result<(), Failure> {
        for input in &self.inputs {
            cep_io::scan(&self.program.plan, input, |event, line| {
                visit(event, input, line);
                flow(stop)
            })?;
        }
        unless_stopped(stop)
    }

    /// The matches that are kept, by the names of their rules.
    pub fn by_rule(&self) -> HashMap<&str, Vec<&Match>> {
        let mut sorted = HashMap::<_, Vec<_>>::new();
        self.matches.all.iter().for_each(|found| sorted.entry(found.rule()).or_default().push(found));
        sorted
    }

    /// How many matches a rule had in all, if there is such a rule.
    pub fn count_of(&self, rule: &str) -> Option<u64> {
        let at = self.program.plan.rules.iter().position(|known| known.name == rule)?;
        Some(self.runtime.counts()[at].matches)
    }
}

fn flow(stop: &AtomicBool) -> ControlFlow<()> {
    if stop.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

pub fn unless_stopped(stop: &AtomicBool) -> Result<(), Failure> {
    if stop.load(Relaxed) { Err(Failure::Interrupted) } else { Ok(()) }
}
