//! Where a run's matches, faults and progress go while it runs.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cep_core::matches::reported;
use cep_core::{Match, ProblemKind};
use cep_io::{Fault, Input, Observer, Report};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use same_file::Handle;

use super::{Job, Outlet};
use crate::failure::Failure;
use crate::words::{counted, tell};

/// How many faults of one kind are shown in a minute. The rest are counted, and go to `--rejects`.
const FAULTS_SHOWN: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);
/// A run shorter than this shows no progress.
const LONG_RUN: Duration = Duration::from_millis(500);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Console {
    outlet: Outlet,
    /// By rule, whether its matches are wanted.
    delivered: Vec<bool>,
    rejects: Option<BufWriter<File>>,
    /// The first failure to write, kept until the run can be told.
    failure: Option<io::Error>,
    /// The kinds of the faults shown since some time.
    shown: (Vec<ProblemKind>, Instant),
    progress: ProgressBar,
    has_dropped: bool,
}

impl Console {
    /// `also_read` are the files of the rules and their tables.
    pub fn open(
        job: &Job,
        follow: bool,
        inputs: &[Input],
        also_read: &[PathBuf],
        open_outlet: impl FnOnce() -> io::Result<Outlet>,
        delivered: Vec<bool>,
    ) -> Result<Console, Failure> {
        let rejects = job.rejects.as_ref().map(|path| create_rejects(path, inputs, also_read)).transpose()?;
        // A second Ctrl-C does not wait.
        let stop = || {
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(130);
            }
        };
        ctrlc::set_handler(stop).map_err(|cause| Failure::Usage(format!("cannot listen for Ctrl-C: {cause}")))?;
        let size = |input: &Input| Some(input.path.as_ref()?.metadata().ok().filter(|about| about.is_file())?.len());
        let total: Option<u64> = inputs.iter().map(size).sum::<Option<_>>().filter(|_| !follow);
        let template = if total.is_some() { "{bar:30} {percent}%  {msg}, {eta} left" } else { "{spinner} {msg}" };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Ok(Console {
            outlet: open_outlet()?,
            delivered,
            rejects,
            failure: None,
            shown: (Vec::new(), Instant::now()),
            progress: ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style),
            has_dropped: false,
        })
    }

    pub fn close(mut self) -> io::Result<()> {
        self.progress.finish_and_clear();
        self.flush()?;
        self.outlet.close()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.rejects.as_mut().map_or(Ok(()), Write::flush)?;
        self.outlet.flush()
    }

    fn say(&self, line: String) {
        self.progress.suspend(|| tell(line));
    }
}

/// Says whether Ctrl-C was pressed. From now on it ends the process at once.
pub fn stop_listening() -> bool {
    INTERRUPTED.swap(true, Relaxed)
}

fn create_rejects(path: &Path, inputs: &[Input], also_read: &[PathBuf]) -> Result<BufWriter<File>, Failure> {
    let fitting = Vec::from_iter(inputs.iter().flat_map(|input| &input.pattern).flat_map(|it| it.files().flatten()));
    let read = inputs.iter().map(|input| input.path.as_ref()).chain(also_read.iter().chain(&fitting).map(Some));
    // Opening a named pipe would wait for its writer.
    let files = read.filter(|read| read.is_none_or(|read| read.is_file()));
    let mut handles = files.flat_map(|read| read.map_or_else(Handle::stdin, Handle::from_path));
    if path.is_file() && Handle::from_path(path).is_ok_and(|target| handles.any(|read| read == target)) {
        return Err(Failure::Usage(format!("--rejects would overwrite {}, which this run reads", path.display())));
    }
    File::create(path)
        .map(BufWriter::new)
        .map_err(|cause| Failure::Usage(format!("cannot write {}: {cause}", path.display())))
}

impl Observer for Console {
    fn matched(&mut self, found: Match) {
        if !self.delivered[reported(&found).rule as usize] {
            return;
        }
        if self.outlet.shares_screen && !self.progress.is_hidden() {
            // The matches themselves show progress now.
            self.progress.finish_and_clear();
        }
        if self.failure.is_none() {
            self.failure = self.outlet.write(&found).err();
        }
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.progress.reset_eta();
        self.outlet.start_over()
    }

    fn fault(&mut self, fault: &Fault) {
        let (kind, reason) = (fault.problem.kind, &fault.problem.reason);
        if let (Some(rejects), None) = (&mut self.rejects, &self.failure) {
            let entry = serde_json::json!({
                "file": fault.input, "line": fault.line(), "kind": kind.to_string(), "reason": reason, "record": fault.record(),
            });
            self.failure = writeln!(rejects, "{entry}").err();
        }
        let shown = self.shown.0.iter().filter(|shown| **shown == kind).count();
        if shown <= FAULTS_SHOWN {
            self.shown.0.push(kind);
            let more = if shown == FAULTS_SHOWN { " (more like this are only counted)" } else { "" };
            self.say(format!("{}:{}: {kind}: {reason}{more}", fault.input, fault.line()));
        }
    }

    fn title_skipped(&mut self, input: &str, lines: usize) {
        self.say(format!("{input}: passed over {} above the header", counted(lines as u64, "line")));
    }

    fn left_unfinished(&mut self, input: &str, line: u64) {
        self.say(format!(
            "{input}:{line}: not read, nor anything after it: the record lacks its line break or a closing quote"
        ));
    }

    fn caught_up(&mut self, report: &Report) -> io::Result<ControlFlow<()>> {
        self.flush()?;
        if self.shown.1.elapsed() > MINUTE {
            self.shown = (Vec::new(), Instant::now());
        }
        let counts = report.counts();
        if counts.dropped > 0 && !std::mem::replace(&mut self.has_dropped, true) {
            self.say("warning: a limit was reached, so matches may be missing from here on".into());
        }
        if self.progress.elapsed() > LONG_RUN && !(self.outlet.shares_screen && counts.matches > 0) {
            if self.progress.is_hidden() {
                self.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.progress.set_position(report.bytes);
            self.progress.set_message(format!(
                "{}, {}",
                counted(counts.read, "record"),
                counted(counts.matches, "match")
            ));
        }
        Ok(if INTERRUPTED.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
