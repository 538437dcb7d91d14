//! Reads what release 0.1.0 stored of a service, and gives it in today's [format](crate::format).
//!
//! Format 1 is postcard's encoding of the types that ran then, which are spelled out here as tuples and reads in
//! turn. Its units, shards and streams have the numbers in which `graph` builds them. Each function gives nothing if
//! its bytes are damaged.

mod checkpoint;
mod frame;
mod node;

use bytes::Bytes;
use cep_core::decode::DecimalMark;
use cep_core::format1::Reader;
use cep_core::snapshot::encode_all;
use cep_io::{Records, Span};
use cep_lang::Value;
pub use checkpoint::checkpoint;
pub(crate) use frame::Words;

use crate::format::encode;
use crate::format::frame::{Command, Cut, Cuts, File, Names, Revision, Verb};
use crate::format::journal::{Block, Entry, Frame, GoOn, LogBatch, SourceRecords, Tick};
use crate::format::queue::{ARCHIVE, sink_queue};
use crate::format::queue::{Archivable, Archived, ArchivedMatch, ArchivedRecords, Delivery};

/// A frame can be read only under the deployment of its time. So it stays as it is, after this version.
const VERSION: u8 = 1;

fn marked(frame: &[u8]) -> Vec<u8> {
    [&[VERSION], frame].concat()
}

/// A round of the journal.
pub fn batch(bytes: &[u8]) -> Option<Vec<u8>> {
    let from = &mut Reader(bytes);
    Some(encode(&LogBatch { is_of_format_1: true, ..LogBatch::new(from.get()?, from.list(entry)?) }))
}

/// An item in the queue of this name.
pub fn item(queue: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    let from = &mut Reader(bytes);
    if queue.starts_with(&sink_queue("")) {
        let (json, id, key, clears): (_, _, Vec<(String, String)>, _) = from.get()?;
        let (key_names, key_values) = key.into_iter().unzip();
        return Some(encode(&Delivery { json, id, key_names, key_values, clears, ..Default::default() }));
    } else if queue != ARCHIVE {
        return Some(marked(bytes));
    }
    let (arrival, item) = if from.variant()? == 0 {
        let (source, format, event_type, zone, year, arrival): (_, usize, _, _, _, _) = from.get()?;
        let format = ["jsonl", "csv", "syslog", "clf", "logfmt", "lines", "parquet"].get(format)?.to_string();
        (arrival, Archivable::Records(ArchivedRecords { source, format, event_type, zone, year, block: block(from)? }))
    } else {
        let (rule, id, arrival, start, end, fields): (_, _, _, _, _, Vec<(String, Value)>) = from.get()?;
        let (field_names, values): (_, Vec<_>) = fields.into_iter().unzip();
        (
            arrival,
            Archivable::Match(ArchivedMatch { rule, id, start, end, field_names, field_values: encode_all(values) }),
        )
    };
    Some(encode(&Archived { arrival, item: Some(item) }))
}

fn entry(from: &mut Reader) -> Option<Entry> {
    let tick = |from: &mut Reader| Some(Tick { source: from.get()?, time: from.get()? });
    Some(match from.variant()? {
        0 => Entry::Records(SourceRecords {
            source: from.get()?,
            blocks: from.list(block)?,
            key: from.get::<Option<u128>>()?.map(|key| key.to_le_bytes().into()).unwrap_or_default(),
            position: from.get()?,
        }),
        1 => Entry::Tick(tick(from)?),
        2 => Entry::GoOn(GoOn { peer: from.get()?, sources: from.list(tick)? }),
        3 => Entry::Frame(Frame { peer: from.get()?, epoch: from.get()?, bytes: marked(from.get()?).into() }),
        4 => Entry::Revise(revision(from)?.into()),
        5 => Entry::Retire(Names { all: from.get()? }),
        6 => Entry::Command(order(from)?),
        7 => Entry::Heartbeat(()),
        _ => Entry::Pulse(()),
    })
}

/// `Records`.
fn block(from: &mut Reader) -> Option<Block> {
    let bytes: Bytes = from.get()?;
    let spans =
        from.list(|from| Some(Span { line: from.get()?, bytes: from.get()?, too_long: from.get()?, envelope: 0 }))?;
    let marks = [DecimalMark::Unknown, DecimalMark::Point, DecimalMark::Comma];
    let header = from.option(|from| Some((from.get()?, from.get()?, *marks.get(from.get::<usize>()?)?)))?;
    Some(Records { bytes, spans, header, envelopes: Vec::new() }.into())
}

fn revision(from: &mut Reader) -> Option<Revision> {
    let table = |from: &mut Reader| Some((from.get()?, cep_core::snapshot::encode(&from.get::<Vec<Vec<Value>>>()?)));
    Some(Revision {
        config: from.get()?,
        files: from.list(|from| Some(File { name: from.get()?, text: from.get()? }))?,
        tables: from.list(table)?.into_iter().collect(),
        retired: from.get()?,
        ..Revision::default()
    })
}

fn cuts(from: &mut Reader) -> Option<Cuts> {
    let cut = |from: &mut Reader| Some(Cut { alike: from.get()?, is_held: from.get()?, ..Cut::default() });
    Some(Cuts { rules: from.list(|from| from.option(cut).map(Option::unwrap_or_default))?, ..Cuts::default() })
}

fn order(from: &mut Reader) -> Option<Command> {
    Some(match from.variant()? {
        0 => Command::new(Verb::PauseRule, from.get()?, from.get()?),
        1 => Command::new(Verb::CloseNode, from.get()?, from.get()?),
        _ => from.get().map(|(unit, to, pins)| Command { to, ..Command::new(Verb::MoveUnit, unit, pins) })?,
    })
}

/// An order, after when it was given.
fn given_order(from: &mut Reader) -> Option<Command> {
    Some(Command { given: from.get()?, ..order(from)? })
}

fn orders(from: &mut Reader) -> Option<Vec<Command>> {
    let mut commands = from.list(|from| from.get::<&str>().and_then(|_| given_order(from)))?;
    commands.sort_by_cached_key(|command| (command.verb, command.subject.clone()));
    Some(commands)
}
