//! Reading, parsing and routing inputs ahead of the engine, on as many threads as are allowed.
//!
//! Each input's chunks come out in their order, so threads never change a result. Where an event takes its
//! time, its year or its hour from those before, a thread guesses them, and a chunk is made again if that mattered.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cep_core::decode::{Decoded, TimeContext};
use cep_core::exec::Job;
use cep_core::program::{Program, Routed};
use crossbeam_channel::{Receiver, Select, Sender, bounded};

use crate::input::{Block, Blocks, Gauge};
use crate::parse::Parser;
use crate::{Error, Input, pool};

/// A block, ready for the engine.
pub struct Chunk {
    pub block: Block,
    pub decoded: Decoded,
    pub routed: Routed,
    /// How long it took to make.
    pub effort: Duration,
    /// What the times before it were taken to be, and what they were after it.
    contexts: [TimeContext; 2],
}

type Prepared = Result<Chunk, Error>;

/// One input's chunks.
pub struct Feed {
    pub gauge: Arc<Gauge>,
    source: Source,
    checker: Option<Checker>,
}

/// The context after the last chunk that has been handed over.
type Latest = Arc<Mutex<TimeContext>>;

/// Follows the chunks in turn, and so knows what came before each.
struct Checker {
    maker: Maker,
    latest: Latest,
}

impl Checker {
    fn check(&mut self, mut chunk: Chunk) -> Chunk {
        self.maker.parser.adapt_to(&chunk.block);
        if !self.maker.parser.decoder.catch_up(chunk.decoded.dating, chunk.contexts[0], chunk.contexts[1]) {
            chunk = self.maker.make(chunk.block);
        }
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = self.maker.parser.decoder.context();
        chunk
    }
}

/// Makes chunks of one input's blocks.
struct Maker {
    parser: Parser,
    input: Arc<Input>,
    program: Arc<Program>,
}

impl Maker {
    fn new(input: &Arc<Input>, program: &Arc<Program>) -> Maker {
        Maker { parser: input.parser(&program.schema), input: Arc::clone(input), program: Arc::clone(program) }
    }

    fn make(&mut self, block: Block) -> Chunk {
        let (began, before) = (Instant::now(), self.parser.decoder.context());
        let mut decoded = self.parser.parse(&block);
        if self.program.shows_events() {
            decoded.batch.locate(&self.input.label(), |record| block.line(record));
        }
        let (routed, contexts) = (self.program.route(&decoded.batch), [before, self.parser.decoder.context()]);
        Chunk { routed, decoded, block, effort: began.elapsed(), contexts }
    }
}

enum Source {
    /// Made when asked for.
    Inline(Box<dyn Iterator<Item = Prepared>>),
    /// Each comes through a channel of its own, from whichever thread made it.
    Ahead(Receiver<Receiver<Prepared>>, Option<JoinHandle<()>>),
}

/// Opens inputs, which share its threads.
pub struct Feeder {
    program: Arc<Program>,
    follow: bool,
    threads: usize,
    jobs: Option<Sender<Job>>,
}

impl Feeder {
    pub fn new(program: &Arc<Program>, follow: bool, threads: usize) -> Feeder {
        Feeder { program: Arc::clone(program), follow, threads, jobs: (threads > 1).then(|| pool::start(threads)) }
    }

    /// Opens one of so many inputs that are read side by side. A pipe or a followed file always has a thread, since
    /// reading it may wait for good.
    pub fn open(&self, input: &Input, among: usize) -> Result<Feed, Error> {
        let blocks = Blocks::open(input, &self.program.schema, self.follow)?;
        let (gauge, input) = (Arc::clone(blocks.gauge()), Arc::new(input.clone()));
        let mut maker = Maker::new(&input, &self.program);
        if self.threads == 1 && !self.follow && input.is_finite() {
            let chunks = blocks.map(move |block| Ok(maker.make(block?)));
            return Ok(Feed { gauge, source: Source::Inline(Box::new(chunks)), checker: None });
        }
        let ((promises, chunks), jobs, latest) =
            (bounded((4 * self.threads).div_ceil(among)), self.jobs.clone(), Latest::default());
        let checker =
            jobs.is_some().then(|| Checker { maker: Maker::new(&input, &self.program), latest: Arc::clone(&latest) });
        let reader = thread::spawn(move || read_ahead(blocks, maker, jobs.as_ref(), &latest, &promises));
        Ok(Feed { gauge, source: Source::Ahead(chunks, Some(reader)), checker })
    }
}

/// Runs until the input ends or the engine stops listening.
fn read_ahead(
    blocks: Blocks,
    mut maker: Maker,
    jobs: Option<&Sender<Job>>,
    latest: &Latest,
    promises: &Sender<Receiver<Prepared>>,
) {
    for block in blocks {
        let (done, promise) = bounded(1);
        if promises.send(promise).is_err() {
            return;
        }
        let Some(jobs) = jobs else {
            _ = done.send(block.map(|block| maker.make(block)));
            continue;
        };
        let mut maker = Maker::new(&maker.input, &maker.program);
        maker.parser.decoder.set_context(*latest.lock().unwrap_or_else(PoisonError::into_inner));
        _ = jobs.send(Box::new(move || _ = done.send(block.map(|block| maker.make(block)))));
    }
}

impl Feed {
    /// Waits for the next chunk, or the input's end.
    pub fn next(&mut self) -> Option<Prepared> {
        match &mut self.source {
            Source::Inline(chunks) => chunks.next(),
            Source::Ahead(promises, reader) => match promises.recv() {
                Ok(promise) => {
                    let chunk = promise.recv().expect("every job sends its chunk");
                    Some(if let Some(checker) = &mut self.checker {
                        chunk.map(|chunk| checker.check(chunk))
                    } else {
                        chunk
                    })
                }
                // A reader that died must not pass for the input's end.
                Err(_) => reader.take()?.join().map_or_else(|cause| std::panic::resume_unwind(cause), |()| None),
            },
        }
    }

    /// Returns once nothing reads the input any more, which must be finite.
    pub fn close(self) {
        if let Source::Ahead(promises, Some(reader)) = self.source {
            drop(promises);
            _ = reader.join();
        }
    }

    /// Whether all that the input holds has been handed over, and its reader waits for more.
    pub fn is_starved(&self) -> bool {
        self.gauge.waiting.load(Relaxed) && matches!(&self.source, Source::Ahead(promises, _) if promises.is_empty())
    }
}

/// Waits up to `patience` until one of the feeds has a chunk or ends, and says which.
pub fn first_ready<'f>(feeds: impl IntoIterator<Item = &'f Feed>, patience: Duration) -> Option<usize> {
    let mut select = Select::new();
    for (at, feed) in feeds.into_iter().enumerate() {
        match &feed.source {
            Source::Inline(_) => return Some(at),
            Source::Ahead(promises, _) => _ = select.recv(promises),
        }
    }
    select.ready_timeout(patience).ok()
}
