//! Picking the reader for a file's bytes.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use bytes::Bytes;
use cep_core::decode::Schema;
use cep_lang::plan::TypeId;
use flate2::bufread::MultiGzDecoder;

use super::frame::Framer;
use super::join::Joiner;
use super::transcode::as_utf8;
use super::{Bodies, Gauge, evtx, parquet};
use crate::parse::Header;
use crate::{Format, Syntax};

/// All that a reader must know beside the bytes.
#[derive(Clone)]
pub struct Opening {
    pub syntax: Syntax,
    pub schema: Arc<Schema>,
    pub bound_type: Option<TypeId>,
    /// Whether reading may have to wait for a writer. Then whatever has come is handed on at once.
    pub is_live: bool,
    /// For a followed file, the format that was found for it or for the one before.
    pub found: Option<Format>,
    /// For a followed table that begins again without a header.
    pub earlier_header: Option<Arc<Header>>,
    pub gauge: Arc<Gauge>,
}

impl Opening {
    pub fn new(syntax: Syntax, schema: &Arc<Schema>) -> Opening {
        let schema = Arc::clone(schema);
        Opening {
            syntax,
            schema,
            bound_type: None,
            is_live: false,
            found: None,
            earlier_header: None,
            gauge: Arc::default(),
        }
    }

    /// Reads a file that does not grow.
    pub(super) fn file(self, file: File) -> io::Result<Box<dyn Bodies>> {
        if (self.syntax.finds_format || self.syntax.format == Format::Parquet) && parquet::can_seek_in(&file) {
            return parquet::rows(move || file.try_clone(), &self.schema, &self.gauge);
        }
        self.stream(file)
    }

    pub(super) fn stream(self, bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Bodies>> {
        let bytes = unpacked(Gauged(bytes, Arc::clone(&self.gauge)))?;
        self.stream_unpacked(bytes)
    }

    pub(super) fn stream_unpacked(self, mut bytes: Box<dyn BufRead + Send>) -> io::Result<Box<dyn Bodies>> {
        let beginning = if self.syntax.finds_format { bytes.fill_buf()? } else { &[] };
        if self.syntax.format == Format::Evtx || beginning.starts_with(evtx::MARK) {
            return evtx::records(bytes);
        } else if self.syntax.format == Format::Parquet || beginning.starts_with(b"PAR1\x15") {
            let mut whole = Vec::new();
            bytes.read_to_end(&mut whole)?;
            let whole = Bytes::from(whole);
            return parquet::rows(move || Ok(whole.clone()), &self.schema, &Arc::default());
        }
        let (text, multiline) = (as_utf8(bytes, self.syntax.encoding)?, self.syntax.multiline);
        Ok(Box::new(Joiner::new(Framer::new(text, self), multiline)))
    }
}

/// The bytes, unpacked if they are gzip.
pub fn unpacked(bytes: impl Read + Send + 'static) -> io::Result<Box<dyn BufRead + Send>> {
    let mut bytes = BufReader::new(bytes);
    Ok(match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(MultiGzDecoder::new(bytes))),
        _ => Box::new(bytes),
    })
}

struct Gauged<R>(R, Arc<Gauge>);

impl<R: Read> Read for Gauged<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.waiting.store(true, Relaxed);
        let read = self.0.read(buffer);
        self.1.waiting.store(false, Relaxed);
        read.inspect(|&count| _ = self.1.bytes.fetch_add(count as u64, Relaxed))
    }
}

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// The libraries for binary formats panic on some damaged files. This makes that an error like any other.
pub fn guarded<T, E: std::error::Error + Send + Sync + 'static>(read: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    static HUSH: Once = Once::new();
    HUSH.call_once(|| {
        let announce = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_GUARDED.get() {
                announce(about);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    outcome.map_err(|_| io::Error::other("the file is damaged"))?.map_err(io::Error::other)
}
