//! Following a file. A thread reads ahead, and the task stores what it has read.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cep_lang::Nanos;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::Xxh3;

use super::rotation::Mark;
use super::{STORE_BYTES, encode, stored_position};
use crate::retry::Retry;
use crate::{Health, Inlet, Pace};
use cep_io::StoredHeader;
use cep_io::follow::stored::{Reader, unpacked};
use cep_io::follow::{PAUSE, Tail};
use cep_io::{Records, now};

const POLL: Duration = Duration::from_millis(20);
const BLOCKS_AHEAD: usize = 8;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    file: Option<Mark>,
    /// How many of its records are stored. An offset would not do for packed files, UTF-16 or Parquet.
    records: u64,
    /// For a CSV file that begins again without one.
    header: Option<StoredHeader>,
}

enum Step {
    Store(Records, bytes::Bytes),
    Pace(Pace),
}

pub async fn run(path: PathBuf, inlet: impl Inlet, health: Arc<Health>) {
    let (sender, mut steps) = mpsc::channel(BLOCKS_AHEAD);
    let follower =
        Follower { path, position: stored_position(&inlet), inlet: inlet.clone(), steps: Steps(sender), health };
    tokio::task::spawn_blocking(move || follower.run());
    while let Some(first) = steps.recv().await {
        let (mut blocks, mut position, mut pace) = (Vec::new(), None, None);
        for step in std::iter::once(first).chain(std::iter::from_fn(|| steps.try_recv().ok())) {
            match step {
                Step::Store(records, after) => {
                    blocks.push(records);
                    position = Some(after);
                }
                Step::Pace(latest) => pace = Some(latest),
            }
            if blocks.iter().map(Records::size).sum::<usize>() >= STORE_BYTES {
                break;
            }
        }
        if let Some(position) = position {
            inlet.store(blocks, position).await;
        }
        if let Some(pace) = pace {
            inlet.set_pace(pace);
        }
    }
}

/// The way to the task. Once that is gone every call fails, which ends the thread.
#[derive(Clone)]
struct Steps(mpsc::Sender<Step>);

impl Steps {
    fn check(&self) -> io::Result<()> {
        if self.0.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    fn send(&self, step: Step) -> io::Result<()> {
        self.0.blocking_send(step).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn wait_at_end(&self, reached: Nanos) -> io::Result<()> {
        self.send(Step::Pace(Pace::ReadUntil(reached)))?;
        thread::sleep(POLL);
        Ok(())
    }
}

struct Follower<I> {
    path: PathBuf,
    position: Position,
    inlet: I,
    steps: Steps,
    health: Arc<Health>,
}

impl<I: Inlet> Follower<I> {
    fn run(mut self) {
        let mut retry = Retry::new(Arc::clone(&self.health));
        let mut before = self.position.file.map(|mark| mark.hash);
        loop {
            let Err(cause) = self.follow();
            if self.steps.send(Step::Pace(Pace::Behind)).is_err() {
                return;
            }
            let reached = self.position.file.map(|mark| mark.hash);
            if std::mem::replace(&mut before, reached) != reached {
                retry.succeed();
            }
            if cause.get_ref().is_some_and(|cause| cause.is::<CutBack>()) {
                continue;
            }
            let pause = retry.fail(self.path.display(), &cause.into());
            for _ in (0..pause.div_duration_f64(POLL) as u32).take_while(|_| self.steps.check().is_ok()) {
                thread::sleep(POLL);
            }
        }
    }

    /// Goes on from the position, until something fails.
    fn follow(&mut self) -> io::Result<Infallible> {
        let steps = self.steps.clone();
        let wanted = || steps.check();
        let found = self.position.file.map(|mark| mark.find(&self.path, &wanted)).transpose()?.flatten();
        let (mut file, mut stored) = match found {
            Some(file) => (file, self.position.records),
            None => {
                let file = self.wait_for_file()?;
                if self.position.file.take().is_some() {
                    tracing::warn!(
                        part = self.health.name,
                        "the file read before is gone; the new one is read from its beginning"
                    );
                }
                (file, 0)
            }
        };
        loop {
            let mark = self.read(&file, std::mem::take(&mut stored))?;
            file = match mark.successor(&file, &self.path, &wanted)? {
                Some(next) => next,
                None => self.wait_for_file()?,
            };
        }
    }

    fn wait_for_file(&self) -> io::Result<File> {
        let mut is_reported = false;
        loop {
            self.steps.check()?;
            match fs::metadata(&self.path) {
                Ok(about) if about.is_file() => return File::open(&self.path),
                // Opening a pipe could block for ever, and it could not be read again after a restart.
                Ok(_) => return Err(io::Error::other("it is not a plain file")),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                Err(_) if is_reported => thread::sleep(POLL),
                Err(_) => {
                    self.health.fail(format!("{} is not there yet", self.path.display()));
                    self.steps.send(Step::Pace(Pace::Behind))?;
                    is_reported = true;
                }
            }
        }
    }

    /// Hands on the records after those that are `stored`, until another file has taken this one's place.
    fn read(&mut self, mut file: &File, stored: u64) -> io::Result<Mark> {
        let (syntax, schema, inode) = (self.inlet.syntax(), self.inlet.schema(), file.metadata()?.ino());
        let growing = || -> io::Result<Growing> {
            let tail = Tail::new(&self.path, Some(file.try_clone()?))?;
            Ok(Growing {
                tail,
                steps: self.steps.clone(),
                health: Arc::clone(&self.health),
                pauses: syntax.multiline && !syntax.format.is_binary(),
                line_ended: None,
            })
        };
        let digest = Arc::new(Mutex::new((0, Xxh3::new())));
        let mark = || {
            let (length, hash) = &*digest.lock().unwrap_or_else(PoisonError::into_inner);
            Mark { inode, length: *length, hash: hash.digest() }
        };
        let (mut reader, rest) = if syntax.format.is_binary() {
            let mut whole = Hashing(unpacked(file.try_clone()?)?, Arc::clone(&digest));
            while io::copy(&mut whole.by_ref().take(STORE_BYTES as u64), &mut io::sink())? > 0 {
                self.steps.check()?;
            }
            (Reader::of_binary(file.try_clone()?, syntax, &schema)?, Some(growing()?))
        } else {
            let text = Hashing(unpacked(growing()?)?, Arc::clone(&digest));
            let types = (&schema, self.inlet.bound_type().and_then(|name| schema.type_named(name).ok()));
            (Reader::of_text(text, syntax, types, self.position.header.as_ref(), stored > 0)?, None)
        };
        while let Some(records) = reader.next_block(stored)? {
            self.steps.check()?;
            if records.count() > 0 {
                self.health.recover();
                self.position = Position { file: Some(mark()), records: reader.seen, header: records.header.clone() };
                self.steps.send(Step::Store(records, encode(&self.position)))?;
            }
        }
        // A binary file does not grow. This waits for another file, and notices if this one is written over.
        if let Some(mut rest) = rest {
            file.rewind()?;
            io::copy(&mut rest, &mut io::sink())?;
        }
        Ok(mark())
    }
}

/// The rest of the file, and of a line that was half read, may be in a copy beside it.
#[derive(Debug, thiserror::Error)]
#[error("it was cut back")]
struct CutBack;

/// A file's bytes. Whoever asks for more has handed on all whole records, so at the end the source has caught up.
struct Growing {
    tail: Tail,
    steps: Steps,
    health: Arc<Health>,
    /// Whether it tells of a [`PAUSE`] after a line, and when the last line came that it has not told of.
    pauses: bool,
    line_ended: Option<Instant>,
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.steps.check()?;
            let asked = now();
            match self.tail.read_now(buffer)? {
                _ if self.tail.is_cut_back => return Err(io::Error::other(CutBack)),
                Some(count) => {
                    let ends_line = self.pauses && buffer[..count].contains(&b'\n');
                    self.line_ended = ends_line.then(Instant::now).or(self.line_ended);
                    return Ok(count);
                }
                None if self.line_ended.take_if(|ended| ended.elapsed() >= PAUSE).is_some() => {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                // A record is still held back.
                None if self.line_ended.is_some() => thread::sleep(POLL),
                None => {
                    self.health.recover();
                    self.steps.wait_at_end(asked)?;
                }
            }
        }
    }
}

/// Counts and hashes what passes.
struct Hashing<R>(R, Arc<Mutex<(u64, Xxh3)>>);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let (length, hash) = &mut *self.1.lock().unwrap_or_else(PoisonError::into_inner);
        *length += count as u64;
        hash.update(&buffer[..count]);
        Ok(count)
    }
}
