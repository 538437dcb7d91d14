//! One pass over the inputs: reading whichever holds up the others, until all have ended.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cep_core::exec::{Repairing, Runtime};
use cep_core::limits::DEFAULT_REPAIR;
use cep_core::order::{Lateness, Notice};
use cep_core::place::NEVER;
use cep_core::program::Routed;
use cep_lang::Nanos;

use super::intake::Intake;
use super::lookback::Lookback;
use super::scratch::Scratch;
use super::{Observer, Ordering, Run, sorting};
use crate::feed::{Chunk, Feed, first_ready};
use crate::pool::{self, Balance};
use crate::sort::{SORT_BYTES, Sorted};
use crate::{Error, Input, Report};

/// How often the clocks of idle inputs are moved.
pub const TICK: Duration = Duration::from_millis(50);
/// How long an input must have had nothing before it counts as idle.
const IDLE: Duration = Duration::from_millis(200);

/// The most that the histories of its rules take of the disk.
const HISTORY_BYTES: usize = 1 << 30;
/// For how long late events may gather before they are repaired.
const GATHERING: Duration = Duration::from_secs(1);

pub enum Outcome {
    Read(Box<Report>, Box<Runtime>),
    /// A file is too far out of order for a [`Lookback`]. The faults of so many records of each input have been told.
    Unsorted {
        records_told: Vec<u64>,
    },
}

/// What stands behind one of the engine's inputs.
enum Source {
    Streamed(Feed),
    Guessed(Feed, Lookback),
    /// The events of this input and of the next ones, whose places in the engine stay empty. Only neighbours are sorted
    /// together, so that ties with other inputs still go by their numbers.
    Sorted(Sorted, Range<usize>),
    Ended,
}

impl Source {
    fn feed(&self) -> Option<&Feed> {
        if let Source::Streamed(feed) | Source::Guessed(feed, _) = self { Some(feed) } else { None }
    }
}

pub struct Pass<'r> {
    inputs: &'r [Input],
    sources: Vec<Source>,
    intake: Intake<'r>,
    runtime: Runtime,
    /// Absent once it has decided, and if the engine must stay in one piece.
    balance: Option<Balance>,
}

impl<'r> Pass<'r> {
    pub fn open(run: &Run<'r>, records_told: Vec<u64>) -> Result<Pass<'r>, Error> {
        let Run { program, inputs, settings, feeder, orderings, .. } = run;
        let side_by_side = orderings.iter().filter(|ordering| !matches!(ordering, Ordering::Sorted(_))).count();
        let (mut runtime, mut sources) = (Runtime::new(program, inputs.len(), None, settings.max_state), Vec::new());
        let repairing =
            Repairing { shelf: Some(Arc::new(Scratch::default())), ..Repairing::new(DEFAULT_REPAIR, HISTORY_BYTES) };
        for (at, (input, ordering)) in inputs.iter().zip(orderings).enumerate() {
            sources.push(match *ordering {
                Ordering::Guessed => Source::Guessed(feeder.open(input, side_by_side)?, Lookback::default()),
                Ordering::Streamed(lateness) => {
                    match settings.repairs && input.lateness == crate::Lateness::Usual {
                        true => runtime.repair(at, Lateness::Adaptive, &repairing),
                        false => runtime.set_lateness(at, Lateness::Fixed(lateness.unwrap_or(NEVER))),
                    }
                    Source::Streamed(feeder.open(input, side_by_side)?)
                }
                Ordering::Sorted(_) => {
                    runtime.set_lateness(at, Lateness::Fixed(0));
                    input
                        .path
                        .iter()
                        .try_for_each(|path| path.metadata().map(drop))
                        .map_err(|cause| input.error(cause))?;
                    Source::Ended
                }
            });
        }
        let intake = Intake::new(inputs, settings, &program.plan, records_told);
        Ok(Pass { inputs, sources, intake, runtime, balance: None })
    }

    pub fn read_all(mut self, run: &Run, spreads: bool, observer: &mut dyn Observer) -> Result<Outcome, Error> {
        self.balance = (spreads && run.settings.threads > 1).then(|| Balance::new(run.settings.threads));
        self.update_report();
        let is_stopped = !self.sort(run, observer)?;
        let mut caught_up = Instant::now();
        while let Some(slowest) = self.runtime.slowest_input().filter(|_| !is_stopped) {
            let ready = match self.sources[slowest].feed() {
                _ if run.settings.follow => self.next_followed(observer),
                Some(feed) => first_ready([feed], TICK).map(|_| slowest),
                None => Some(slowest),
            };
            if let Some(at) = ready
                && !self.read(at, observer)?
            {
                return Ok(self.give_up());
            }
            if ready.is_none() || caught_up.elapsed() > GATHERING {
                self.runtime.catch_up(&mut |found| observer.matched(found));
                caught_up = Instant::now();
            }
            self.update_report();
            if observer.caught_up(&self.intake.report)?.is_break() && !self.intake.is_stop_heeded {
                self.stop(observer);
                break;
            }
        }
        self.runtime.vouch_until(self.intake.evidence.vouched_until());
        Ok(Outcome::Read(self.intake.report.into(), self.runtime.into()))
    }

    /// Sorts all inputs that need it, and says whether it got to their end.
    fn sort(&mut self, run: &Run, observer: &mut dyn Observer) -> Result<bool, Error> {
        let (is_sorted, mut start) = (|ordering: &Ordering| matches!(ordering, Ordering::Sorted(_)), 0);
        for group in run.orderings.chunk_by(|one, next| is_sorted(one) == is_sorted(next)) {
            let inputs = start..start + group.len();
            start = inputs.end;
            if is_sorted(&group[0]) {
                let Some(sorted) = sorting::sort(run, inputs.clone(), &mut self.intake, &mut self.runtime, observer)?
                else {
                    return Ok(false);
                };
                self.runtime.leave_out(inputs.start + 1..inputs.end);
                self.sources[inputs.start] = Source::Sorted(sorted, inputs.clone());
            }
        }
        Ok(true)
    }

    /// Gives the engine an input's next events, unless they show that its order was guessed wrongly.
    fn read(&mut self, at: usize, observer: &mut dyn Observer) -> Result<bool, Error> {
        let began = Instant::now();
        let (feed, lookback) = match &mut self.sources[at] {
            Source::Streamed(feed) => (feed, None),
            Source::Guessed(feed, lookback) => (feed, Some(lookback)),
            Source::Sorted(sorted, _) => {
                match sorting::next_batch(sorted).map_err(Error::Scratch)? {
                    Some(routed) => _ = self.push(at, routed, began.elapsed(), observer),
                    None => self.end(at, observer),
                }
                return Ok(true);
            }
            Source::Ended => return Ok(true),
        };
        let chunk = feed.next().transpose()?;
        let bytes = feed.gauge.bytes.load(Relaxed);
        self.intake.report.bytes += bytes.saturating_sub(std::mem::replace(&mut self.intake.states[at].bytes, bytes));
        let Some(Chunk { block, decoded, routed, effort, .. }) = chunk else {
            self.end(at, observer);
            return Ok(true);
        };
        if lookback.is_some_and(|lookback| !lookback.admits(&routed)) || self.waiting_bytes() > SORT_BYTES {
            return Ok(false);
        }
        self.intake.see(at, &block, &decoded);
        let mut notices = self.push(at, routed, effort, observer);
        if let Source::Guessed(_, lookback) = &self.sources[at] {
            // Only events that no rule takes can have been behind the watermark.
            notices.clear();
            lookback.watermark.inspect(|&time| self.runtime.set_watermark(at, time));
        }
        self.intake.tell(at, &block, decoded, &notices, observer);
        Ok(true)
    }

    /// What waits behind the guessed watermarks.
    fn waiting_bytes(&self) -> usize {
        self.sources
            .iter()
            .map(|source| if let Source::Guessed(_, lookback) = source { lookback.bytes } else { 0 })
            .sum()
    }

    /// `effort` is what it took to make the events.
    fn push(&mut self, at: usize, routed: Routed, effort: Duration, observer: &mut dyn Observer) -> Vec<Notice> {
        self.runtime.vouch_until(self.intake.evidence.vouched_until());
        let (began, mut writing) = (Instant::now(), Duration::ZERO);
        let notices = self.runtime.push(at, routed, &mut |found| {
            let began = Instant::now();
            observer.matched(found);
            writing += began.elapsed();
        });
        let detecting = began.elapsed().saturating_sub(writing);
        if let Some(lanes) = self.balance.as_mut().and_then(|balance| balance.lanes_after(detecting, effort + writing))
        {
            let jobs = pool::start(lanes - 1);
            self.runtime.spread(lanes, move |job| _ = jobs.send(job));
            self.balance = None;
        }
        notices
    }

    fn end(&mut self, at: usize, observer: &mut dyn Observer) {
        self.runtime.vouch_until(self.intake.evidence.vouched_until());
        if let Source::Sorted(_, inputs) = std::mem::replace(&mut self.sources[at], Source::Ended) {
            // Events that no rule takes were not sorted, but they show that time has passed.
            let newest = self.intake.states[inputs].iter().filter_map(|state| Some(state.newest?.0)).max();
            newest.inspect(|&time| self.runtime.tick(at, time, &mut |found| observer.matched(found)));
        }
        self.runtime.end(at, &mut |found| observer.matched(found));
    }

    fn give_up(self) -> Outcome {
        for source in self.sources {
            if let Source::Streamed(feed) | Source::Guessed(feed, _) = source {
                feed.close();
            }
        }
        Outcome::Unsorted { records_told: self.intake.states.iter().map(|state| state.records).collect() }
    }

    /// Silence cannot be told from what has not been read.
    fn stop(&mut self, observer: &mut dyn Observer) {
        for (at, source) in self.sources.iter().enumerate() {
            match source {
                Source::Streamed(feed) if feed.is_starved() => match feed.gauge.unfinished_line.load(Relaxed) {
                    0 => {}
                    line => observer.left_unfinished(&self.inputs[at].label(), line),
                },
                Source::Ended => {}
                _ => self.intake.evidence.cut_at(self.runtime.clock(at)),
            }
        }
    }

    /// Moves the clocks of idle inputs, and waits a little for the input to read next.
    ///
    /// Idle time counts on from the latest event of any input, not by the wall clock, so a log with
    /// old dates or a wrong zone works as well as any.
    fn next_followed(&mut self, observer: &mut dyn Observer) -> Option<usize> {
        let states = &mut self.intake.states;
        let open = self.sources.iter().enumerate().filter_map(|(at, source)| Some((at, source.feed()?)));
        let (idle, busy): (Vec<_>, Vec<_>) =
            open.partition(|&(at, feed)| states[at].heard.elapsed() >= IDLE && feed.is_starved());
        let run_on = |(time, read): (Nanos, Instant)| time.saturating_add(read.elapsed().as_nanos() as Nanos);
        let latest = states.iter().enumerate().filter_map(|(at, state)| Some((run_on(state.newest?), at))).max();
        for (at, (now, pacer)) in idle.iter().filter_map(|(at, _)| Some((*at, latest?))) {
            states[at].paced_by = Some(pacer);
            self.runtime.tick(at, now, &mut |found| observer.matched(found));
        }
        // An input that is ahead waits its turn, or its events would pile up in memory.
        let slowest = busy.into_iter().min_by_key(|(at, _)| self.runtime.clock(*at));
        let among: Vec<_> = idle.into_iter().chain(slowest).collect();
        first_ready(among.iter().map(|(_, feed)| *feed), TICK).map(|ready| among[ready].0)
    }

    fn update_report(&mut self) {
        self.runtime.counts().clone_into(&mut self.intake.report.rules);
    }
}
