//! What a folder holds, and the inputs that read it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cep_core::decode::{InputOptions, Schema, Year};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{EVENTS, ORIGIN_KEY, Origin, VERSION, VERSION_KEY};
use crate::input::guarded;
use crate::{Error, Format, Input};

/// The inputs in the folder that is `given`: one for its Parquet files, or one for each source of an archive or of its
/// `events`, or else one for each file at any depth. A source is read as it was then, unless `given` has a type; other
/// files are read as `given` says, in the format that their endings tell. Without a `schema`, sources get no type.
pub fn inputs_in(given: &Input, schema: Option<&Schema>) -> Result<Vec<Input>, Error> {
    let Some(folder) = given.folder() else { return Ok(vec![given.clone()]) };
    let of_parquet = |(folder, origin): (PathBuf, Option<Origin>)| {
        let plain = Input { path: Some(folder), syntax: Format::Parquet.into(), ..given.clone() };
        let Some(origin) = origin else { return Ok(plain) };
        origin.applied_to(&plain, schema.filter(|_| given.options.bound_type.is_none()))
    };
    let of_file = |path: PathBuf| {
        let syntax = Format::of_path(&path).map_or(given.syntax, |told| given.syntax.with_format(told));
        Input { path: Some(path), syntax, is_in_folder: true, ..given.clone() }
    };
    let inputs = folders_in(folder).and_then(|folders| match folders.is_empty() {
        false => folders.into_iter().map(of_parquet).collect(),
        true => Some(Vec::from_iter(files_below(folder)?.into_iter().map(of_file)))
            .filter(|inputs| !inputs.is_empty())
            .ok_or_else(|| io::Error::other("it is a folder with no files to read")),
    });
    inputs.map_err(|cause| given.error(cause))
}

/// In the order of their paths. Rules, configs, and what is hidden or only marks a finished job are left out, and so is a
/// second name for one file, such as the link to a current log.
fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut waiting, mut seen, mut files) = (vec![folder.to_owned()], HashSet::new(), Vec::new());
    while let Some(path) = waiting.pop() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_other = name.starts_with('.') || name == "_success" || name.ends_with(".cep") || name.ends_with(".toml");
        if is_other && path != folder || !path.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        if path.is_dir() {
            waiting.extend(entries(&path).map_err(naming(&path))?.into_iter().rev());
        } else if path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Those of Parquet files, each with its source if it is of an archive.
fn folders_in(folder: &Path) -> io::Result<Vec<(PathBuf, Option<Origin>)>> {
    let events = folder.join(EVENTS);
    // A source may be called `events` too.
    let is_archive = events.is_dir() && parquet_files(&events)?.is_empty();
    if let Some(first) = parquet_files(folder)?.first().filter(|_| !is_archive) {
        // Jobs that write Parquet leave notes beside it, whose names begin with `_`.
        let is_log = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !name.starts_with(['_', '.'])
                && Format::of_path(path).map_or(name.contains(".log"), |told| told != Format::Parquet)
        };
        let (origin, has_logs) = (open(first)?.1, entries(folder)?.iter().any(is_log));
        return Ok(Vec::from_iter((origin.is_some() || !has_logs).then(|| (folder.into(), origin))));
    }
    let mut sources = Vec::new();
    for inner in entries(if is_archive { &events } else { folder })?.into_iter().filter(|inner| inner.is_dir()) {
        let origin =
            parquet_files(&inner)?.first().map(|first| open(first)).transpose()?.and_then(|(_, origin)| origin);
        sources.extend(origin.map(|origin| (inner, Some(origin))));
    }
    Ok(sources)
}

impl Origin {
    /// `input`, read as this source was. It keeps its type unless there is a `schema` to find the source's in.
    pub(crate) fn applied_to(&self, input: &Input, schema: Option<&Schema>) -> io::Result<Input> {
        let Origin { name, format, event_type, zone, year } = self;
        let unusable = |why: String| io::Error::other(format!("the source `{name}` {why}"));
        let bound_type = match schema {
            Some(schema) => event_type.as_ref().map(|ty| schema.type_named(ty).map_err(|_| ty)).transpose(),
            None => Ok(input.options.bound_type),
        };
        let options = InputOptions {
            name: name.into(),
            bound_type: bound_type.map_err(|ty| {
                unusable(format!("has the type `{ty}`, which the rules lack: declare it, or write TYPE=FOLDER"))
            })?,
            zone: crate::zone(zone).map_err(|_| unusable(format!("has the zone {zone:?}, which is not known here")))?,
            year: year.map_or(Year::Required, Year::BeginsIn),
            provides: input.options.provides.clone(),
            keeps_own_time: false,
            first_time: None,
        };
        let format = if *format == Format::Parquet { Format::Jsonl } else { *format };
        Ok(Input { syntax: format.into(), options, ..input.clone() })
    }
}

/// A Parquet file, and its source if it holds archived records.
pub fn open(path: &Path) -> io::Result<(ParquetRecordBatchReaderBuilder<File>, Option<Origin>)> {
    let opened = File::open(path).and_then(|file| {
        let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))?;
        let pairs = builder.metadata().file_metadata().key_value_metadata();
        let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.as_deref();
        if let Some(version) = value(VERSION_KEY).filter(|text| !text.parse().is_ok_and(|own: u32| own <= VERSION)) {
            return Err(io::Error::other(format!(
                "it has version {version} of the archive's format, and this cep reads up to {VERSION}: use a newer one"
            )));
        }
        let origin = value(ORIGIN_KEY).map(serde_json::from_str).transpose()?;
        Ok((builder, origin))
    });
    opened.map_err(naming(path))
}

/// In the order of their names, without hidden ones.
pub fn parquet_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_parquet = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet"))
            && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
            && path.is_file()
    };
    Ok(entries(folder)?.into_iter().filter(is_parquet).collect())
}

/// In the order of their names.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Makes an error say where it happened.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}
