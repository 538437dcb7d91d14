//! Running rules over inputs until they end.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cep_core::Match;
use cep_core::internal::{Notice, Program, Runtime, late_problem};
use cep_lang::Nanos;

use crate::feed::{self, Chunk, Feed};
use crate::input::Body;
use crate::{Error, Fault, Input, Leap, Report};

/// How often the clocks of idle inputs are moved.
const TICK: Duration = Duration::from_millis(50);
/// How long an input must have had nothing before it counts as idle.
const IDLE: Duration = Duration::from_millis(200);

/// How to run.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How far out of order each input may be; without it, any distance.
    pub lateness: Option<Nanos>,
    /// Whether silence after the inputs' end counts.
    pub drain: bool,
    /// Whether to wait for files to grow, with the clock running.
    pub follow: bool,
    /// How many threads may parse; at least 1.
    pub threads: usize,
    /// Roughly how many bytes attempts and windows may hold.
    pub max_state: usize,
}

/// Is told what a run finds.
pub trait Observer {
    /// A match, in order.
    fn matched(&mut self, found: Match);
    /// A bad record or value.
    fn fault(&mut self, fault: &Fault);
    /// Lines above a CSV header were passed over.
    fn title_skipped(&mut self, input: &str, lines: usize);
    /// All that has been read is dealt with. Breaking ends the inputs here.
    fn caught_up(&mut self, report: &Report) -> io::Result<ControlFlow<()>>;
}

/// A program with its inputs open.
pub struct Run<'r> {
    inputs: &'r [Input],
    settings: Settings,
    feeds: Vec<Feed>,
    states: Vec<InputState>,
    runtime: Runtime,
    report: Report,
}

#[derive(Clone)]
struct InputState {
    /// The latest time among its events, and when such an event was read.
    newest: Option<(Nanos, Instant)>,
    /// When it last had a record.
    heard: Instant,
    leap: Leap,
    has_ended: bool,
}

impl<'r> Run<'r> {
    /// Opens the inputs, so that a wrong path is known before anything is written.
    pub fn open(program: &Arc<Program>, inputs: &'r [Input], settings: Settings) -> Result<Run<'r>, Error> {
        let fresh = InputState { newest: None, heard: Instant::now(), leap: Leap::default(), has_ended: false };
        Ok(Run {
            feeds: feed::open(program, inputs, settings.follow, settings.threads)?,
            runtime: Runtime::new(program, inputs.len(), settings.lateness, settings.max_state),
            report: Report { filled: vec![None; program.plan.declared().len()], ..Report::default() },
            states: vec![fresh; inputs.len()],
            inputs,
            settings,
        })
    }

    /// Runs until the inputs end, or the observer has had enough.
    pub fn complete(mut self, observer: &mut impl Observer) -> Result<Report, Error> {
        while let Some(slowest) = self.runtime.slowest_input() {
            if let Some(at) = if self.settings.follow { self.next_followed(observer) } else { Some(slowest) } {
                self.read(at, observer)?;
            }
            self.update_report();
            if observer.caught_up(&self.report)?.is_break() {
                break;
            }
        }
        self.runtime.finish(self.settings.drain, &mut |found| observer.matched(found));
        self.update_report();
        Ok(self.report)
    }

    fn read(&mut self, at: usize, observer: &mut impl Observer) -> Result<(), Error> {
        let (state, name) = (&mut self.states[at], &self.inputs[at].options.name);
        let Some(Chunk { block, mut decoded, routed }) = self.feeds[at].next().transpose()? else {
            state.has_ended = true;
            self.runtime.end(at, &mut |found| observer.matched(found));
            return Ok(());
        };
        if let Body::Text(text) = &block.body
            && text.title_lines > 0
        {
            observer.title_skipped(name, text.title_lines);
        }
        for notice in self.runtime.push(at, routed, &mut |found| observer.matched(found)) {
            match notice {
                Notice::Leap { record, to } => {
                    state.leap = Leap { input: at, line: block.line(record), to, made_late: 0 }
                }
                Notice::Late { record, by, after_leap } => {
                    decoded.problems.push(late_problem(record, by));
                    self.report.needed_lateness = self.report.needed_lateness.max(by);
                    state.leap.made_late += u64::from(after_leap);
                    if state.leap.made_late > self.report.worst_leap.map_or(0, |worst| worst.made_late) {
                        self.report.worst_leap = Some(state.leap);
                    }
                }
            }
        }
        decoded.problems.sort_by_key(|problem| problem.record);
        decoded.problems.iter().for_each(|problem| observer.fault(&Fault { input: name, problem, block: &block }));
        self.report.add(&decoded);
        state.heard = Instant::now();
        if let Some(time) =
            decoded.batch.latest_time().filter(|&time| state.newest.is_none_or(|(newest, _)| time >= newest))
        {
            state.newest = Some((time, state.heard));
        }
        Ok(())
    }

    /// Moves the clocks of idle inputs, and waits a little for the input to read next.
    ///
    /// Idle time counts on from the latest event of any input, not by the wall clock, so a log with
    /// old dates or a wrong zone works as well as any.
    fn next_followed(&mut self, observer: &mut impl Observer) -> Option<usize> {
        let open = (0..self.feeds.len()).filter(|&at| !self.states[at].has_ended);
        let (idle, busy): (Vec<_>, Vec<_>) =
            open.partition(|&at| self.states[at].heard.elapsed() >= IDLE && self.feeds[at].is_starved());
        let run_on = |(time, read): (Nanos, Instant)| time.saturating_add(read.elapsed().as_nanos() as Nanos);
        if let Some(now) = self.states.iter().filter_map(|state| state.newest).map(run_on).max() {
            idle.iter().for_each(|&at| self.runtime.tick(at, now, &mut |found| observer.matched(found)));
        }
        // An input that is ahead waits its turn, or its events would pile up in memory.
        let slowest = busy.iter().copied().min_by_key(|&at| self.runtime.clock(at));
        let among: Vec<_> = idle.into_iter().chain(slowest).collect();
        feed::first_ready(&self.feeds, &among, TICK)
    }

    fn update_report(&mut self) {
        self.runtime.counts().clone_into(&mut self.report.rules);
        self.report.bytes = self.feeds.iter().map(|feed| feed.gauge.bytes.load(Relaxed)).sum();
    }
}
