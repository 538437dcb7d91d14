//! Reading the files that have one name, one after another.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cep_io::follow::stored::{Reader, unpacked};
use cep_io::follow::{PAUSE, Tail};
use cep_io::{Envelope, Records, now};
use cep_lang::Nanos;
use xxhash_rust::xxh3::Xxh3;

use super::Position;
use super::ledger::{Hold, Identity, Ledger, identity};
use super::rotation::{Mark, first_after, written};
use crate::retry::Retry;
use crate::source::STORE_BYTES;
use crate::source::lanes::{Chunk, Feed, Step};
use crate::{Health, Inlet, Pace};

const POLL: Duration = Duration::from_millis(20);
/// A writer may go on with a file that has lost its name. Under a pattern, it is given so long.
const NAMELESS: Duration = Duration::from_secs(300);

/// What goes with a follower's records: their position but for its count, and its hold on their file.
pub type Tag = (Position, Hold);

/// A follower's place under a pattern.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub ledger: Ledger,
    /// The file that it is to read even if that looks like a copy of another.
    pub judged: Option<Identity>,
}

/// What a follower and its open file both know. Once the task is gone every call fails, which ends the thread.
#[derive(Clone)]
struct Context {
    feed: Feed<Tag>,
    member: Option<Member>,
    health: Arc<Health>,
}

impl Context {
    fn check(&self) -> io::Result<()> {
        if self.feed.is_wanted() { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn send(&self, step: Step<Tag>) -> io::Result<()> {
        if self.feed.send_blocking(step) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn part(&self) -> &str {
        self.member.as_ref().map_or("", |member| &member.name)
    }

    /// Many files are each asked more seldom.
    fn pause(&self) {
        let followers = self.member.as_ref().map_or(1, |member| member.ledger.entries().followers);
        thread::sleep(Duration::from_millis(followers as u64).clamp(POLL, 50 * POLL));
    }
}

pub struct Follower<I> {
    path: PathBuf,
    position: Position,
    hold: Hold,
    inlet: I,
    context: Context,
}

impl<I: Inlet> Follower<I> {
    pub fn start(
        path: PathBuf,
        position: Position,
        feed: Feed<Tag>,
        member: Option<Member>,
        inlet: I,
        health: &Arc<Health>,
    ) {
        let (context, place) = (Context { feed, member, health: Arc::clone(health) }, path.clone());
        let follower = Follower { path, position, hold: Hold::default(), inlet, context };
        if let Err(cause) = thread::Builder::new().spawn(move || follower.run()) {
            health.fail(format!("cannot begin to follow {}: {cause}", place.display()));
        }
    }

    fn run(mut self) {
        let mut retry = Retry::in_part(Arc::clone(&self.context.health), self.context.part().into());
        let mut before = self.position.file.map(|mark| mark.hash);
        if self.position.file.is_none() {
            // Even an empty file, or none, may be written to and rotated while the service is down.
            self.position.written.get_or_insert_with(now);
            _ = self.hand_on(Vec::new(), vec![(0, 0)]);
        }
        while let Err(cause) = self.follow() {
            if self.context.send(Step::Pace(Pace::Behind)).is_err() {
                return;
            }
            let reached = self.position.file.map(|mark| mark.hash);
            if std::mem::replace(&mut before, reached) != reached {
                retry.succeed();
            }
            if cause.get_ref().is_some_and(|cause| cause.is::<Displaced>()) {
                continue;
            }
            let pause = retry.fail(self.path.display(), &cause.into());
            for _ in (0..pause.div_duration_f64(POLL) as u32).take_while(|_| self.context.check().is_ok()) {
                thread::sleep(POLL);
            }
        }
        retry.succeed();
    }

    /// Goes on from the position until something fails, or a pattern's name needs no follower.
    fn follow(&mut self) -> io::Result<()> {
        let context = self.context.clone();
        let wanted = || context.check();
        let mut last = self.resume()?;
        loop {
            // Opened first, so that it is not passed over if it is rotated just now.
            let named = self.open_named()?;
            let rotated = last.as_ref().map(|(mark, file)| mark.successor(file, &self.path, &wanted));
            last = match (rotated.transpose()?.flatten(), named) {
                (Some(file), _) => Some(self.read_rotated(file, 0)?),
                (None, Some(file)) if self.is_left_to_watcher(&file)? => return Ok(()),
                (None, Some(file)) => match self.read(&file, 0)? {
                    Some(mark) => Some((mark, file)),
                    None => return Ok(()),
                },
                (None, None) if context.member.is_some() => return Ok(()),
                (None, None) => {
                    self.wait_for_file()?;
                    // What comes may be the very file of the position, as when a disk is mounted late.
                    if last.is_none() { self.resume()? } else { last }
                }
            };
        }
    }

    /// Finishes the file of the position; or, if that is no more, the oldest that was rotated after it.
    fn resume(&mut self) -> io::Result<Option<(Mark, File)>> {
        let found = self.position.file.map(|mark| mark.find(&self.path, &|| self.context.check()));
        if let Some(file) = found.transpose()?.flatten() {
            return self.read_rotated(file, self.position.records).map(Some);
        }
        // Rotation touches the file under the name. Without that, `web-2` is another program's log and not one of `web`.
        let is_touched = |since: &Nanos| fs::metadata(&self.path).map_or(true, |about| written(&about) > *since);
        let since = self.position.written.filter(is_touched);
        let next = since.map(|since| first_after(since, &self.path)).transpose()?.flatten();
        if self.position.file.is_some() && (next.is_some() || self.path.exists()) {
            let (part, file) = (&self.context.health.name, self.path.display());
            tracing::warn!(part, %file, "the file read before is gone, with whatever was added to it since");
        }
        next.map(|file| self.read_rotated(file, 0)).transpose()
    }

    /// Another follower may have it, and it leads to the next all the same.
    fn read_rotated(&mut self, file: File, stored: u64) -> io::Result<(Mark, File)> {
        if let Some(mark) = self.read(&file, stored)? {
            return Ok((mark, file));
        }
        // It is passed for good. Once it is packed, nothing would show that the other has read it.
        (self.position.file, self.position.written) = (None, Some(written(&file.metadata()?)));
        self.hand_on(Vec::new(), vec![(0, 0)])?;
        Ok((Mark::of_unread(&file)?, file))
    }

    /// Whether a new file under its name may be a copy of another log, which only the pattern's watcher can judge.
    fn is_left_to_watcher(&self, file: &File) -> io::Result<bool> {
        let Some(Member { name, ledger, judged }) = &self.context.member else { return Ok(false) };
        Ok(*judged != Some(identity(&file.metadata()?))
            && ledger.original_of(name, &self.path, &|| self.context.check())?.is_some())
    }

    fn open_named(&self) -> io::Result<Option<File>> {
        // Opening a pipe could block for ever, and it could not be read again after a restart.
        let open = |about: fs::Metadata| match about.is_file() {
            true => File::open(&self.path),
            false => Err(io::Error::other("it is not a plain file")),
        };
        match fs::metadata(&self.path).and_then(open) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    fn wait_for_file(&self) -> io::Result<()> {
        self.context.health.fail(format!("{} is not there yet", self.path.display()));
        self.context.send(Step::Pace(Pace::Behind))?;
        while self.open_named()?.is_none() {
            self.context.check()?;
            thread::sleep(POLL);
        }
        Ok(())
    }

    /// Hands on the records after those that are `stored`, until another file has taken this one's place. Gives nothing if
    /// another follower has the file.
    fn read(&mut self, mut file: &File, mut stored: u64) -> io::Result<Option<Mark>> {
        let context = self.context.clone();
        if let Some(Member { ledger, .. }) = &context.member {
            let Some((hold, known)) = ledger.claim(file, stored, &self.hold, &|| context.check())? else {
                return Ok(None);
            };
            self.hold = hold;
            if let Some(known) = known {
                (stored, self.position) = (known.records, known);
            }
        }
        let (syntax, schema, inode) = (self.inlet.syntax(), self.inlet.schema(), file.metadata()?.ino());
        let digest = Digest::default();
        let mark = || digest.mark(inode);
        let growing = || -> io::Result<Growing> {
            Ok(Growing {
                digest: digest.clone(),
                searched: None,
                tail: Tail::new(&self.path, Some(file.try_clone()?))?,
                context: context.clone(),
                pauses: syntax.multiline && !syntax.format.is_binary(),
                line_ended: None,
                paced: Instant::now(),
                nameless_since: None,
            })
        };
        let (mut reader, rest) = if syntax.format.is_binary() {
            let mut whole = Hashing(unpacked(file.try_clone()?)?, digest.clone());
            while io::copy(&mut whole.by_ref().take(STORE_BYTES as u64), &mut io::sink())? > 0 {
                context.check()?;
            }
            (Reader::of_binary(file.try_clone()?, syntax, &schema)?, Some(growing()?))
        } else {
            let text = Hashing(unpacked(growing()?)?, digest.clone());
            let types = (&schema, self.inlet.bound_type().and_then(|name| schema.type_named(name).ok()));
            (Reader::of_text(text, syntax, types, self.position.header.as_ref(), stored > 0)?, None)
        };
        while let Some((records, counts)) = reader.next_block(stored)? {
            context.check()?;
            if let Some(&count) = counts.last() {
                let header = records.header.clone();
                self.position =
                    Position { file: Some(mark()), records: count, header, written: Some(written(&file.metadata()?)) };
                let records = match &context.member {
                    Some(Member { name, .. }) => records.within(Envelope::File(name.as_str().into())),
                    None => records,
                };
                self.hand_on(vec![records], (1..).zip(counts).collect())?;
            }
        }
        // A copy may have had nothing new, and must be known by its own inode all the same.
        if stored > 0 && self.position.file.is_some_and(|known| known.inode != inode) {
            self.position.file = Some(mark());
            self.hand_on(Vec::new(), vec![(0, self.position.records)])?;
        }
        // A binary file does not grow. This waits for another file, and notices if this one is written over.
        if let Some(mut rest) = rest {
            file.rewind()?;
            io::copy(&mut rest, &mut io::sink())?;
        }
        Ok(Some(mark()))
    }

    fn hand_on(&self, blocks: Vec<Records>, cuts: Vec<(usize, u64)>) -> io::Result<()> {
        if !blocks.is_empty() {
            self.context.health.recover_in(self.context.part());
        }
        self.context.send(Step::Records(Chunk {
            blocks,
            cuts,
            written: self.position.written,
            tag: (self.position.clone(), Arc::clone(&self.hold)),
        }))
    }
}

/// The rest of the file, and of a line that was half read, may be in a copy, as `copytruncate` and rsync make.
#[derive(Debug, thiserror::Error)]
#[error("it was cut back or replaced")]
struct Displaced;

/// A file's bytes. Whoever asks for more has handed on all whole records, so at the end the source has caught up.
struct Growing {
    tail: Tail,
    digest: Digest,
    /// The inode and time of the file under the name, when it last looked for one that was rotated later.
    searched: Option<(u64, Nanos)>,
    context: Context,
    /// Whether it tells of a [`PAUSE`] after a line, and when the last line came that it has not told of.
    pauses: bool,
    line_ended: Option<Instant>,
    /// When it last said that it had caught up.
    paced: Instant,
    nameless_since: Option<Instant>,
}

impl Growing {
    /// Whether its writer has gone on to a file that has been rotated as well. The one under the name may stay empty.
    fn is_succeeded(&mut self) -> io::Result<bool> {
        let (inode, path) = (self.tail.file().metadata()?.ino(), &self.tail.path);
        let named = fs::metadata(path).map(|about| (about.ino(), written(&about))).unwrap_or_default();
        let is_rotated = self.searched.replace(named) != Some(named) && named.0 != inode;
        Ok(is_rotated && self.digest.mark(inode).successor(self.tail.file(), path, &|| self.context.check())?.is_some())
    }

    /// Ends the file, unless it has been removed in favour of a copy.
    fn end(&self) -> io::Result<usize> {
        let own = self.tail.file().metadata()?;
        let copy =
            (own.nlink() == 0).then(|| self.digest.mark(own.ino()).find(&self.tail.path, &|| self.context.check()));
        copy.transpose()?.flatten().map_or(Ok(0), |_| Err(io::Error::other(Displaced)))
    }

    /// Whether a pattern's file has lost its name, and is removed, fits under another, or is no longer written.
    fn is_abandoned(&mut self) -> io::Result<bool> {
        let Some(Member { ledger, .. }) = self.context.member.as_ref().filter(|_| !self.tail.path.exists()) else {
            self.nameless_since = None;
            return Ok(false);
        };
        let (about, since) =
            (self.tail.file().metadata()?, self.nameless_since.get_or_insert_with(Instant::now).elapsed());
        let is_quiet = since > NAMELESS && about.modified()?.elapsed().is_ok_and(|idle| idle > NAMELESS);
        // The last look may be from before it lost its name, and a writer may have some last words.
        Ok(is_quiet
            || since > Duration::from_secs(2)
                && (about.nlink() == 0 || ledger.entries().listed.contains(&identity(&about))))
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut is_succeeded = false;
        loop {
            self.context.check()?;
            // Asked before reading, so that its last lines are not missed.
            let (asked, is_abandoned) = (now(), self.is_abandoned()?);
            match self.tail.read_now(buffer)? {
                _ if self.tail.is_cut_back => return Err(io::Error::other(Displaced)),
                Some(0) if !buffer.is_empty() => return self.end(),
                Some(count) => {
                    let ends_line = self.pauses && buffer[..count].contains(&b'\n');
                    self.line_ended = ends_line.then(Instant::now).or(self.line_ended);
                    return Ok(count);
                }
                None if is_abandoned || is_succeeded => return self.end(),
                None if self.is_succeeded()? => is_succeeded = true,
                None if self.line_ended.take_if(|ended| ended.elapsed() >= PAUSE).is_some() => {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                // A record is still held back. But a writer that never pauses must not stop time.
                None if self.line_ended.is_some() && self.paced.elapsed() < 2 * PAUSE => thread::sleep(POLL),
                None => {
                    self.paced = Instant::now();
                    self.context.health.recover_in(self.context.part());
                    self.context.send(Step::Pace(Pace::ReadUntil(asked)))?;
                    self.context.pause();
                }
            }
        }
    }
}

/// The length and hash of what has been read.
#[derive(Clone, Default)]
struct Digest(Arc<Mutex<(u64, Xxh3)>>);

impl Digest {
    fn mark(&self, inode: u64) -> Mark {
        let (length, hash) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Mark { inode, length: *length, hash: hash.digest() }
    }
}

struct Hashing<R>(R, Digest);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let (length, hash) = &mut *self.1.0.lock().unwrap_or_else(PoisonError::into_inner);
        *length += count as u64;
        hash.update(&buffer[..count]);
        Ok(count)
    }
}
