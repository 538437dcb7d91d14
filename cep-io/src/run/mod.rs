//! Running rules over inputs until they end.
//!
//! A finite file may be in any order. Most are nearly sorted, so a first `pass` merges them as they are read, behind a
//! `lookback`, while the observer holds the matches back. If that guess fails, a second pass begins by `sorting` on disk.
//! `intake` keeps the books of both, and `evidence` says how far the inputs vouch for silence.
//!
//! A stream cannot be read again, so its late events are repaired, from a history in `scratch` files.

mod evidence;
mod intake;
mod lookback;
mod pass;
mod scratch;
mod sorting;

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::Match;
use cep_core::exec::Runtime;
use cep_core::program::Program;
use cep_lang::Nanos;

use crate::feed::Feeder;
use crate::{Error, Fault, Input, Report};
use pass::{Outcome, Pass};

/// With more files than this, they are sorted one after another, and not all opened at once.
const OPEN_FILES: usize = 64;

/// How to run.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether silence after the inputs' end counts.
    pub drain: bool,
    /// Whether even a date far in the future shows that time has passed, as it does for a network.
    pub trusts_dates: bool,
    /// Whether to wait for files to grow, with the clock running.
    pub follow: bool,
    /// Whether the observer takes corrections, so that streams without a given lateness are repaired.
    pub repairs: bool,
    /// How many threads may parse and detect; at least 1.
    pub threads: usize,
    /// Roughly how many bytes attempts and windows may hold.
    pub max_state: usize,
}

/// Is told what a run finds.
pub trait Observer {
    /// A match, in order.
    fn matched(&mut self, found: Match);
    /// The matches so far are void, and will come again as they should be. No fault is told twice.
    /// This happens only if [`Run::may_start_over`].
    fn start_over(&mut self) -> io::Result<()>;
    /// A bad record or value.
    fn fault(&mut self, fault: &Fault);
    /// Lines above a CSV header were passed over.
    fn title_skipped(&mut self, input: &str, lines: usize);
    /// The run was stopped while a record was only partly written.
    fn left_unfinished(&mut self, input: &str, line: u64);
    /// All that has been read is dealt with. Breaking ends the inputs here.
    fn caught_up(&mut self, report: &Report) -> io::Result<ControlFlow<()>>;
}

/// How an input is put in order. Without a lateness, it may be in any.
#[derive(Clone, Copy, PartialEq)]
enum Ordering {
    /// As it is read; or at its end, in memory, if it is followed and has no lateness.
    Streamed(Option<Nanos>),
    /// As it is read, for as long as it proves nearly sorted.
    Guessed,
    /// On disk, before any rule runs.
    Sorted(Option<Nanos>),
}

/// A program with its inputs open.
pub struct Run<'r> {
    program: Arc<Program>,
    inputs: &'r [Input],
    settings: Settings,
    feeder: Feeder,
    orderings: Vec<Ordering>,
    first: Option<Pass<'r>>,
}

impl<'r> Run<'r> {
    /// Opens the inputs, so that a wrong path is known before anything is written.
    pub fn open(program: &Arc<Program>, inputs: &'r [Input], settings: Settings) -> Result<Run<'r>, Error> {
        let files = inputs.iter().filter(|input| input.is_finite()).count();
        let ordering = |input: &Input| match input.allowed_lateness(settings.follow) {
            lateness if settings.follow => Ordering::Streamed(lateness),
            lateness if files > OPEN_FILES && input.is_finite() => Ordering::Sorted(lateness),
            // A pipe cannot be read again.
            None if files < inputs.len() => Ordering::Sorted(None),
            None => Ordering::Guessed,
            lateness => Ordering::Streamed(lateness),
        };
        let (feeder, orderings) =
            (Feeder::new(program, settings.follow, settings.threads), inputs.iter().map(ordering).collect());
        let mut run = Run { program: Arc::clone(program), inputs, settings, feeder, orderings, first: None };
        run.first = Some(Pass::open(&run, vec![0; inputs.len()])?);
        Ok(run)
    }

    /// Whether matches are only provisional until the run ends.
    pub fn may_start_over(&self) -> bool {
        self.orderings.contains(&Ordering::Guessed)
    }

    /// Runs until the inputs end, or the observer has had enough, and hands over the engine.
    pub fn finish(self, observer: &mut impl Observer) -> Result<(Report, Runtime), Error> {
        let drain = self.settings.drain;
        let (mut report, mut runtime) = self.read_all(true, observer)?;
        runtime.finish(drain, &mut |found| observer.matched(found));
        runtime.counts().clone_into(&mut report.rules);
        Ok((report, runtime))
    }

    /// Likewise, but the clock stops at the last event, so that the engine can go on.
    pub fn pause_at_end(self, observer: &mut impl Observer) -> Result<(Report, Runtime), Error> {
        self.read_all(false, observer)
    }

    /// An engine that is to go on afterwards must stay in one piece, and may not `spread` over threads.
    fn read_all(mut self, spreads: bool, observer: &mut dyn Observer) -> Result<(Report, Runtime), Error> {
        let mut told = Vec::new();
        loop {
            let pass = self.first.take().map_or_else(|| Pass::open(&self, told), Ok)?;
            match pass.read_all(&self, spreads, observer)? {
                Outcome::Read(report, runtime) => return Ok((*report, *runtime)),
                Outcome::Unsorted { records_told } => told = records_told,
            }
            observer.start_over()?;
            self.orderings
                .iter_mut()
                .filter(|it| **it == Ordering::Guessed)
                .for_each(|it| *it = Ordering::Sorted(None));
        }
    }
}
