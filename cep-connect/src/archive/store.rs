//! The archive on disk: storing items so that none is there twice, and removing old files.
//!
//! A file's name has the number of its last item, and a folder's files are finished in order. So the names alone
//! tell which items a folder already has, whenever a crash or an error came.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use bytes::Bytes;
use cep_lang::Nanos;
use jiff::Timestamp;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{FileName, MATCHES, UNFINISHED, folder_name};
use super::{Archived, matches};
use cep_io::archive::{EVENTS, ORIGIN_KEY, Origin, VERSION, VERSION_KEY, entries, events, naming};

/// An item, and its number in the outlet.
pub type Numbered = (u64, Archived);

pub struct ArchiveStore {
    path: PathBuf,
    series: Bytes,
    /// Spares listing a folder for each file.
    folders: HashMap<PathBuf, Folder>,
}

/// The folder of one source or rule.
struct Folder {
    path: PathBuf,
    series: u64,
    last_ordinal: u64,
    last_item: Option<u64>,
}

impl ArchiveStore {
    pub fn new(path: PathBuf, series: Bytes) -> ArchiveStore {
        ArchiveStore { path, series, folders: HashMap::new() }
    }

    /// Returns once all are on disk. After an error it can be called with the same items again.
    pub fn store(&mut self, items: &[Numbered]) -> io::Result<()> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            let key = match &item.1 {
                Archived::Records { records, .. } if records.count() == 0 => continue,
                Archived::Records { source, .. } => (EVENTS, &source.name),
                Archived::Match { rule, .. } => (MATCHES, rule),
            };
            groups.entry(key).or_default().push(item);
        }
        for ((kind, name), items) in groups {
            let path = self.path.join(kind).join(folder_name(name));
            self.store_in(&path, name, &items).map_err(naming(&path))?;
        }
        Ok(())
    }

    fn store_in(&mut self, path: &Path, name: &str, items: &[&Numbered]) -> io::Result<()> {
        // What is known of it is forgotten on an error, which may have come before a renaming or after.
        let mut folder = match self.folders.remove(path).filter(|_| path.is_dir()) {
            Some(folder) => folder,
            // Where capitals make no difference, two names can share a folder.
            None => Folder::open(path, xxh3_64(&[&self.series, name.as_bytes()].concat()))?,
        };
        let mut rest = &items[items.partition_point(|(number, _)| Some(*number) <= folder.last_item)..];
        while let Some((_, first)) = rest.first() {
            let run;
            if let Archived::Records { source, .. } = first {
                let is_alike = |item: &Archived| matches!(item, Archived::Records { source: own, .. } if own == source);
                (run, rest) = rest.split_at(rest.iter().take_while(|(_, item)| is_alike(item)).count());
                let records = run.iter().filter_map(|(_, item)| match item {
                    Archived::Records { arrival, records, .. } => Some((*arrival, records)),
                    Archived::Match { .. } => None,
                });
                folder.add(run, Some(source), events::batches(records))?;
            } else {
                let (heads, count) = matches::shared_heads(rest);
                (run, rest) = rest.split_at(count);
                folder.add(run, None, matches::batches(&heads, run))?;
            }
        }
        self.folders.insert(path.into(), folder);
        Ok(())
    }

    /// Removes what a crash left unfinished, and our files in which all arrived before `oldest`.
    pub fn sweep(&self, oldest: Option<Nanos>) -> io::Result<()> {
        let is_over = |name: &str| {
            name == UNFINISHED || FileName::parse(name).zip(oldest).is_some_and(|(name, oldest)| name.is_before(oldest))
        };
        let mut outcome = Ok(());
        for kind in [EVENTS, MATCHES].map(|kind| self.path.join(kind)).iter().filter(|kind| kind.is_dir()) {
            for folder in entries(kind).map_err(naming(kind))?.iter().filter(|folder| folder.is_dir()) {
                let files = entries(folder).map_err(naming(folder))?;
                for file in files.iter().filter(|file| file.is_file() && name_of(file).is_some_and(is_over)) {
                    outcome = outcome.and(fs::remove_file(file).map_err(naming(file)));
                }
            }
        }
        outcome
    }
}

impl Folder {
    fn open(path: &Path, series: u64) -> io::Result<Folder> {
        fs::create_dir_all(path)?;
        // Neither new folders nor a renaming just before a crash need be on disk yet.
        path.ancestors().take(3).try_for_each(sync)?;
        // We may have no right to open the one above the archive.
        _ = sync(&path.join("../../.."));
        let names: Vec<_> = entries(path)?.iter().filter_map(|file| FileName::parse(name_of(file)?)).collect();
        Ok(Folder {
            path: path.into(),
            series,
            last_ordinal: names.iter().map(|name| name.ordinal).max().unwrap_or(0),
            last_item: names.iter().filter(|name| name.series == series).map(|name| name.last_item).max(),
        })
    }

    /// Writes the file whose `batches` hold these items.
    fn add(
        &mut self,
        items: &[&Numbered],
        origin: Option<&Origin>,
        batches: impl Iterator<Item = RecordBatch>,
    ) -> io::Result<()> {
        let arrival = |(_, Archived::Records { arrival, .. } | Archived::Match { arrival, .. }): &&Numbered| *arrival;
        let latest = items.iter().map(arrival).max().unwrap_or(0);
        let name = FileName {
            ordinal: self.last_ordinal.saturating_add(1),
            latest: Timestamp::from_nanosecond(latest.into()).map_err(io::Error::other)?,
            series: self.series,
            last_item: items.last().map_or(0, |(number, _)| *number),
        };
        let unfinished = self.path.join(UNFINISHED);
        // Half a file would keep a full disk full.
        write(&unfinished, origin, batches).inspect_err(|_| _ = fs::remove_file(&unfinished))?;
        fs::rename(unfinished, self.path.join(name.to_string()))?;
        (self.last_ordinal, self.last_item) = (name.ordinal, Some(name.last_item));
        sync(&self.path)
    }
}

fn write(path: &Path, origin: Option<&Origin>, batches: impl Iterator<Item = RecordBatch>) -> io::Result<()> {
    let mut metadata = vec![KeyValue::new(VERSION_KEY.into(), VERSION.to_string())];
    if let Some(origin) = origin {
        metadata.push(KeyValue::new(ORIGIN_KEY.into(), serde_json::to_string(origin)?));
    }
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(metadata));
    let (file, mut batches) = (File::create(path)?, batches.peekable());
    let schema = batches.peek().ok_or(io::ErrorKind::InvalidInput)?.schema();
    let mut writer = ArrowWriter::try_new(file.try_clone()?, schema, Some(properties.build()))?;
    batches.try_for_each(|batch| writer.write(&batch))?;
    writer.close()?;
    file.sync_all()
}

fn sync(folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder, and the empty path is no name for the current one.
    if cfg!(unix) { File::open(folder.join("."))?.sync_all() } else { Ok(()) }
}

fn name_of(file: &Path) -> Option<&str> {
    file.file_name()?.to_str()
}
