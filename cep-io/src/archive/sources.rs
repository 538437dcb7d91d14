//! What a folder holds, and the inputs that read it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cep_core::internal::{InputOptions, Schema, Year};
use jiff::fmt::temporal::DateTimeParser;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{EVENTS, ORIGIN_KEY, Origin, VERSION, VERSION_KEY};
use crate::input::guarded;
use crate::{Error, Format, Input};

/// One input for a folder of Parquet files, and one for each source of an archive or of its `events`. A source is
/// read as it was then, unless `given` has a type; plain files are read as `given` says. Without a `schema`, sources
/// get no type.
pub fn inputs_in(folder: &Path, given: &InputOptions, schema: Option<&Schema>) -> Result<Vec<Input>, Error> {
    let input = |(folder, origin): (PathBuf, Option<Origin>)| {
        let plain = Input { path: Some(folder), format: Format::Parquet, options: given.clone() };
        let Some(origin) = origin else { return Ok(plain) };
        origin.applied_to(&plain, schema.filter(|_| given.bound_type.is_none()))
    };
    let inputs = folders_in(folder).and_then(|folders| folders.into_iter().map(input).collect());
    inputs.map_err(|cause| Error::Input { name: given.name.to_string(), cause })
}

fn folders_in(folder: &Path) -> io::Result<Vec<(PathBuf, Option<Origin>)>> {
    let events = folder.join(EVENTS);
    // A source may be called `events` too.
    let is_archive = events.is_dir() && parquet_files(&events)?.is_empty();
    if let Some(first) = parquet_files(folder)?.first().filter(|_| !is_archive) {
        return Ok(vec![(folder.into(), open(first)?.1)]);
    }
    let (mut sources, mut plain) = (Vec::new(), None);
    for inner in entries(if is_archive { &events } else { folder })?.into_iter().filter(|inner| inner.is_dir()) {
        match parquet_files(&inner)?.first().map(|first| open(first)).transpose()? {
            Some((_, origin @ Some(_))) => sources.push((inner, origin)),
            Some(_) => plain = plain.or(Some(inner)),
            None => {}
        }
    }
    match plain {
        _ if !sources.is_empty() => Ok(sources),
        Some(inner) => Err(io::Error::other(format!("name one of the folders in it, such as {}", inner.display()))),
        None => Err(io::Error::other("it is a folder with no Parquet files and no archived sources")),
    }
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
            zone: DateTimeParser::new()
                .parse_time_zone(zone)
                .map_err(|_| unusable(format!("has the zone {zone:?}, which is not known here")))?,
            year: year.map_or(Year::Required, Year::BeginsIn),
            provides: input.options.provides.clone(),
        };
        let format = if *format == Format::Parquet { Format::Jsonl } else { *format };
        Ok(Input { path: input.path.clone(), format, options })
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
