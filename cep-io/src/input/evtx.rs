//! Windows event logs, as one flat JSON object for each record.

use std::io::{self, Read};
use std::sync::Arc;

use evtx::{EvtxChunkData, EvtxFileHeader, ParserSettings};
use serde_json::{Map, Value};

use super::{Bodies, Body, Text, guarded};
use crate::Format;

pub const MARK: &[u8] = b"ElfFile\0";
const CHUNK_MARK: &[u8] = b"ElfChnk\0";
const HEADER_BYTES: u64 = 4096;
const CHUNK_BYTES: usize = 64 << 10;

struct Chunks {
    source: Box<dyn Read + Send>,
    settings: Arc<ParserSettings>,
    /// How many more the file's header promises. A log that was not closed has more, and unused room after them.
    promised: u16,
    records: u64,
}

pub(super) fn records(mut source: Box<dyn Read + Send>) -> io::Result<Box<dyn Bodies>> {
    let mut header = Vec::new();
    source.by_ref().take(HEADER_BYTES).read_to_end(&mut header)?;
    let header = EvtxFileHeader::from_bytes(&header).map_err(|_| io::Error::other("it is not a Windows event log"))?;
    let settings = Arc::new(ParserSettings::new().indent(false));
    Ok(Box::new(Chunks { source, settings, promised: header.chunk_count, records: 0 }))
}

impl Chunks {
    /// Each record as JSON, or why it cannot be read.
    fn read(&self, chunk: Vec<u8>) -> io::Result<Vec<String>> {
        guarded(|| {
            let mut chunk = EvtxChunkData::new(chunk, false)?;
            let mut chunk = chunk.parse(Arc::clone(&self.settings))?;
            let records = chunk.iter().map(|record| match record.and_then(|record| record.into_json_value()) {
                Ok(record) => Value::from(flattened(record.data)).to_string(),
                Err(cause) => format!("the record is damaged: {cause}"),
            });
            Ok::<_, evtx::err::ChunkError>(records.collect())
        })
    }
}

impl Bodies for Chunks {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let mut text = Text { format: Some(Format::Evtx), ..Text::default() };
        while text.records.is_empty() {
            let (mut chunk, is_promised) = (Vec::with_capacity(CHUNK_BYTES), self.promised > 0);
            self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
            self.promised = self.promised.saturating_sub(1);
            let is_unused = !chunk.starts_with(CHUNK_MARK) && (!is_promised || chunk.iter().all(|&byte| byte == 0));
            let records = match chunk.len() {
                0 if !is_promised => return Ok(None),
                1.. if is_unused => continue,
                CHUNK_BYTES => {
                    self.read(chunk).unwrap_or_else(|cause| vec![format!("a chunk of records is damaged: {cause}")])
                }
                _ => return Err(io::Error::other("the event log is cut short")),
            };
            for record in records {
                self.records += 1;
                text.push(self.records, record.as_bytes(), false);
            }
        }
        Ok(Some(Body::Text(text)))
    }

    fn line(&self) -> u64 {
        self.records + 1
    }
}

/// The fields of `System` and those of the event's own data side by side, as rules for Windows name them.
fn flattened(mut record: Value) -> Map<String, Value> {
    let mut take = |path| match record.pointer_mut(path).map(Value::take) {
        Some(Value::Object(members)) => members,
        _ => Map::new(),
    };
    let mut flat = Map::new();
    for (name, mut value) in take("/Event/System") {
        let Some(Value::Object(attributes)) = value.get_mut("#attributes").map(Value::take) else {
            flat.extend((!value.is_null()).then_some((name, value)));
            continue;
        };
        for (attribute, value) in attributes {
            match name.as_str() {
                "TimeCreated" => flat.extend([("timestamp".into(), value.clone()), (name.clone(), value)]),
                // An event's data often has a `Name` or a `ProcessId` of its own.
                "Provider" | "Execution" => _ = flat.insert(format!("{name}{attribute}"), value),
                _ => _ = flat.insert(attribute, value),
            }
        }
        flat.extend(value.get_mut("#text").map(|text| (name, text.take())));
    }
    let user_data = take("/Event/UserData")
        .into_iter()
        .filter_map(|(_, inner)| if let Value::Object(it) = inner { Some(it) } else { None });
    for (name, mut value) in
        user_data.flatten().chain(take("/Event/EventData")).filter(|(name, _)| !name.starts_with('#'))
    {
        let value =
            ["#text", "#attributes"].iter().find_map(|part| value.get_mut(part).map(Value::take)).unwrap_or(value);
        flat.insert(if flat.contains_key(&name) { format!("EventData.{name}") } else { name }, value);
    }
    flat
}
