//! Reading, parsing and routing inputs ahead of the engine, on as many threads as are allowed.
//!
//! Each input's chunks come out in their order, so threads never change a result. Where a time takes its
//! year or its hour from the one before, a thread guesses that one, and a chunk is made again if that mattered.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cep_core::internal::{Decoded, Job, Program, Routed};
use cep_lang::Nanos;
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
    /// What the time of the last event before it was taken to be.
    time_before: Option<Nanos>,
    time_after: Option<Nanos>,
}

type Prepared = Result<Chunk, Error>;

/// One input's chunks.
pub struct Feed {
    pub gauge: Arc<Gauge>,
    source: Source,
    checker: Option<Checker>,
}

/// The time of the last event that has been handed over.
type Latest = Arc<Mutex<Option<Nanos>>>;

/// Follows the chunks in turn, and so knows what came before each.
struct Checker {
    maker: Maker,
    latest: Latest,
}

impl Checker {
    fn check(&mut self, mut chunk: Chunk) -> Chunk {
        self.maker.parser.adapt_to(&chunk.block);
        if !self.maker.parser.decoder.reads_alike_after(chunk.time_before) {
            chunk = self.maker.make(chunk.block);
        } else if chunk.decoded.batch.latest_time().is_some() {
            self.maker.parser.decoder.set_previous_time(chunk.time_after);
        }
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = self.maker.parser.decoder.previous_time();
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
        Maker { parser: Parser::new(input, &program.schema), input: Arc::clone(input), program: Arc::clone(program) }
    }

    fn make(&mut self, block: Block) -> Chunk {
        let (began, time_before) = (Instant::now(), self.parser.decoder.previous_time());
        let mut decoded = self.parser.parse(&block);
        if self.program.shows_events() {
            decoded.batch.locate(&self.input.options.name, |record| block.line(record));
        }
        let (routed, time_after) = (self.program.route(&decoded.batch), self.parser.decoder.previous_time());
        Chunk { routed, decoded, block, effort: began.elapsed(), time_before, time_after }
    }
}

enum Source {
    /// Made when asked for.
    Inline(Box<dyn Iterator<Item = Prepared>>),
    /// Each comes through a channel of its own, from whichever thread made it.
    Ahead(Receiver<Receiver<Prepared>>, Option<JoinHandle<()>>),
}

/// Opens every input. A pipe or a followed file always has a thread, since reading it may wait for good.
pub fn open(program: &Arc<Program>, inputs: &[Input], follow: bool, threads: usize) -> Result<Vec<Feed>, Error> {
    let opened =
        inputs.iter().map(|input| Blocks::open(input, &program.schema, follow)).collect::<Result<Vec<_>, _>>()?;
    let jobs = (threads > 1).then(|| pool::start(threads));
    let depth = (4 * threads).div_ceil(inputs.len().max(1));
    let feed = |(input, blocks): (&Input, Blocks)| {
        let (gauge, input) = (Arc::clone(&blocks.gauge), Arc::new(input.clone()));
        let mut maker = Maker::new(&input, program);
        if threads == 1 && !follow && input.path.as_ref().is_some_and(|path| path.is_file()) {
            let chunks = blocks.map(move |block| Ok(maker.make(block?)));
            return Feed { gauge, source: Source::Inline(Box::new(chunks)), checker: None };
        }
        let ((promises, chunks), jobs, latest) = (bounded(depth), jobs.clone(), Latest::default());
        // An archived source may come to lean on the previous time in a later file.
        let checker = (jobs.is_some() && (maker.parser.leans_on_previous || input.folder().is_some()))
            .then(|| Checker { maker: Maker::new(&input, program), latest: Arc::clone(&latest) });
        let reader = thread::spawn(move || read_ahead(blocks, maker, jobs.as_ref(), &latest, &promises));
        Feed { gauge, source: Source::Ahead(chunks, Some(reader)), checker }
    };
    Ok(inputs.iter().zip(opened).map(feed).collect())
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
        maker.parser.decoder.set_previous_time(*latest.lock().unwrap_or_else(PoisonError::into_inner));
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

    /// Whether all that the input holds has been handed over, and its reader waits for more.
    pub fn is_starved(&self) -> bool {
        self.gauge.waiting.load(Relaxed) && matches!(&self.source, Source::Ahead(promises, _) if promises.is_empty())
    }
}

/// Waits up to `patience` until one of the inputs `among` has a chunk or ends, and returns it.
pub fn first_ready(feeds: &[Feed], among: &[usize], patience: Duration) -> Option<usize> {
    let mut select = Select::new();
    for &at in among {
        match &feeds[at].source {
            Source::Inline(_) => return Some(at),
            Source::Ahead(promises, _) => _ = select.recv(promises),
        }
    }
    select.ready_timeout(patience).ok().map(|ready| among[ready])
}
