//! All that can happen to a machine. A host stores it before the machine sees it.

use std::collections::BTreeMap;

use bytes::Bytes;
use cep_core::decode::DecimalMark;
use cep_core::snapshot;
use cep_core::snapshot::{append, decode_all, encode_all};
use cep_io::{Envelope, Records, Span};
use cep_lang::{Nanos, Text};

use super::frame::{Command, Names, Numbers, Revision};

/// What is stored and applied in one piece. Its entries about sources are applied before the others.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LogBatch {
    /// The wall clock.
    #[prost(sfixed64, tag = 1)]
    pub now: Nanos,
    #[prost(message, repeated, tag = 2)]
    pub entries: Vec<Slot>,
    /// How much of the memory budget waiting events took, as the host measured it.
    #[prost(uint64, tag = 3)]
    pub waiting_bytes: u64,
    /// Whether release 0.1.0 wrote it. It must be replayed as that would, or its matches would take other numbers in
    /// their queues: nothing is repaired or gone on without, and in a process every rule waits for every source.
    #[prost(bool, tag = 4)]
    pub is_of_format_1: bool,
    /// How much of the disk histories may take, as the host measured it.
    #[prost(uint64, optional, tag = 5)]
    pub disk_bytes: Option<u64>,
    /// The node's [`Gauges::keeps_history`](crate::machine::Gauges::keeps_history), which the first stage cannot see.
    #[prost(bool, tag = 6)]
    pub keeps_history: bool,
}

/// An entry. It is empty if it is of a kind that this release does not know.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Slot {
    #[prost(oneof = "Entry", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19")]
    pub entry: Option<Entry>,
}

/// One thing that happens.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Entry {
    #[prost(message, tag = 1)]
    Records(SourceRecords),
    /// A source has had all that there was at this time.
    #[prost(message, tag = 2)]
    Tick(Tick),
    #[prost(message, tag = 3)]
    GoOn(GoOn),
    /// The next that a neighbour has to say.
    #[prost(message, tag = 4)]
    Frame(Frame),
    #[prost(message, tag = 5)]
    Revise(Box<Revision>),
    /// These nodes are gone for good.
    #[prost(message, tag = 6)]
    Retire(Names),
    #[prost(message, tag = 7)]
    Command(Command),
    #[prost(message, tag = 8)]
    Heartbeat(()),
    /// Between heartbeats: the node does and sends all that its watermarks allow.
    #[prost(message, tag = 12)]
    Pulse(()),
    /// This source's events take too much memory to wait out their lateness.
    #[prost(string, tag = 9)]
    ShortenLateness(String),
    #[prost(message, tag = 10)]
    Events(SourceEvents),
    #[prost(message, tag = 11)]
    Relocate(Relocate),
    /// This source has been out, and its senders may hold events. Its watermark stays where it is.
    #[prost(string, tag = 13)]
    BeWary(String),
    /// They have had the time to send those. The `time` is how long the outage itself had lasted.
    #[prost(message, tag = 14)]
    CaughtUp(Tick),
    #[prost(message, tag = 15)]
    CpuTime(CpuTime),
    /// This node has a new store or an old copy, and is to be taken back by its neighbours.
    #[prost(message, tag = 16)]
    Replace(Neighbours),
    /// A neighbour has been replaced, and begins their link anew.
    #[prost(message, tag = 17)]
    Relink(Relink),
    /// This node has started from a backup that was made at this time.
    #[prost(sfixed64, tag = 18)]
    Restored(Nanos),
    /// This child has been silent for so long that a roll call goes on without it.
    #[prost(string, tag = 19)]
    Excuse(String),
}

/// Those of a node, by name.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Neighbours {
    #[prost(string, optional, tag = 1)]
    pub parent: Option<String>,
    #[prost(string, repeated, tag = 2)]
    pub children: Vec<String>,
}

/// A neighbour, and the epoch of the new link to it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Relink {
    #[prost(string, tag = 1)]
    pub peer: String,
    #[prost(sfixed64, tag = 2)]
    pub epoch: Nanos,
}

/// How the node's thread has spent its time lately, as its host measured it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CpuTime {
    /// The share in which it was at work.
    #[prost(float, tag = 1)]
    pub busy: f32,
    /// By shard, the share that it took, unless that is next to nothing.
    #[prost(btree_map = "uint32, float", tag = 2)]
    pub shards: BTreeMap<u32, f32>,
}

impl LogBatch {
    pub fn new(now: Nanos, entries: impl IntoIterator<Item = Entry>) -> LogBatch {
        LogBatch {
            now,
            entries: entries.into_iter().map(|entry| Slot { entry: Some(entry) }).collect(),
            ..LogBatch::default()
        }
    }
}

/// Records of a source.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SourceRecords {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(message, repeated, tag = 2)]
    pub blocks: Vec<Block>,
    /// The hash of their `Idempotency-Key`, if they have one.
    #[prost(bytes, tag = 3)]
    pub key: Vec<u8>,
    /// The connector's, after them. It is empty if that has not changed.
    #[prost(bytes = "bytes", tag = 4)]
    pub position: Bytes,
}

/// Some records as they were written.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Block {
    #[prost(bytes = "bytes", tag = 1)]
    pub bytes: Bytes,
    /// For each record in turn: how far its line is after the last one's, where it begins, and its length. These are
    /// packed varints, which stay encoded since a block is written more than once.
    #[prost(bytes = "bytes", tag = 2)]
    pub spans: Bytes,
    /// Which records were cut short.
    #[prost(uint32, repeated, tag = 3)]
    pub too_long: Vec<u32>,
    #[prost(message, optional, tag = 4)]
    pub header: Option<Header>,
    /// The one that was found for them, if they have no header.
    #[prost(string, optional, tag = 5)]
    pub format: Option<String>,
    /// If they have any, in postcard's encoding: the names and texts of their envelopes, and each record's number among those.
    #[prost(bytes = "bytes", tag = 6)]
    pub envelopes: Bytes,
}

/// The lines above a table's rows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Header {
    #[prost(bytes, tag = 1)]
    pub lines: Vec<u8>,
    #[prost(uint32, tag = 2)]
    pub delimiter: u32,
    #[prost(string, tag = 3)]
    pub decimal_mark: String,
}

const MARKS: [(&str, DecimalMark); 2] = [(".", DecimalMark::Point), (",", DecimalMark::Comma)];

impl Block {
    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        self.bytes.len()
            + self.spans.len()
            + self.envelopes.len()
            + self.header.as_ref().map_or(0, |header| header.lines.len())
    }
}

impl From<Records> for Block {
    fn from(Records { bytes, spans, header, envelopes }: Records) -> Block {
        let mut block = Block { bytes, ..Block::default() };
        let (mut packed, mut line) = (Vec::with_capacity(6 * spans.len()), 0);
        for (span, at) in spans.iter().zip(0..) {
            append(&(span.line.wrapping_sub(line), span.bytes.start, span.bytes.len()), &mut packed);
            block.too_long.extend(span.too_long.then_some(at));
            line = span.line;
        }
        block.spans = packed.into();
        if !envelopes.is_empty() {
            let (named, numbers) = (envelopes.iter().map(Envelope::parts), spans.iter().map(|span| span.envelope));
            block.envelopes = encode_all([(Vec::from_iter(named), Vec::from_iter(numbers))]).into();
        }
        match header {
            Some((name, 0, _)) => block.format = String::from_utf8(name).ok(),
            Some((lines, delimiter, mark)) => {
                let decimal_mark = MARKS.iter().find(|(_, known)| *known == mark).map_or("", |(sign, _)| sign).into();
                block.header = Some(Header { lines, delimiter: delimiter.into(), decimal_mark });
            }
            None => {}
        }
        block
    }
}

impl From<&Block> for Records {
    fn from(block: &Block) -> Records {
        let enveloped = decode_all::<(Vec<(Text, Text)>, Vec<u32>)>(&block.envelopes).and_then(|mut one| one.pop());
        let (envelopes, numbers) = enveloped.unwrap_or_default();
        let (mut line, mut numbers) = (0u64, numbers.into_iter());
        let span = |([lines, start, length], at): ([u64; 3], u32)| {
            line = line.wrapping_add(lines);
            Span {
                line,
                bytes: start as usize..(start + length) as usize,
                too_long: block.too_long.binary_search(&at).is_ok(),
                envelope: numbers.next().unwrap_or(0),
            }
        };
        let mark =
            |sign: &str| MARKS.iter().find(|(known, _)| *known == sign).map(|(_, mark)| *mark).unwrap_or_default();
        let header = block.header.as_ref().map(|it| (it.lines.clone(), it.delimiter as u8, mark(&it.decimal_mark)));
        Records {
            bytes: block.bytes.clone(),
            spans: decode_all(&block.spans).into_iter().flatten().zip(0..).map(span).collect(),
            envelopes: envelopes.into_iter().map_while(|(name, text)| Envelope::of_parts(&name, &text)).collect(),
            header: header.or_else(|| Some((block.format.clone()?.into(), 0, DecimalMark::Unknown))),
        }
    }
}

/// A source and a time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Tick {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(sfixed64, tag = 2)]
    pub time: Nanos,
}

/// Some silent sources are not waited for until these times. They are the node's own, or lie behind a neighbour.
#[derive(Clone, PartialEq, prost::Message)]
pub struct GoOn {
    #[prost(string, optional, tag = 1)]
    pub peer: Option<String>,
    #[prost(message, repeated, tag = 2)]
    pub sources: Vec<Tick>,
}

/// A frame from a neighbour.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Frame {
    #[prost(string, tag = 1)]
    pub peer: String,
    #[prost(sfixed64, tag = 2)]
    pub epoch: Nanos,
    #[prost(bytes = "bytes", tag = 3)]
    pub bytes: Bytes,
}

/// Events of a simulated source, which are decoded and have their places.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SourceEvents {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(message, repeated, tag = 2)]
    pub events: Vec<snapshot::Events>,
    /// The time of the last of them.
    #[prost(sfixed64, optional, tag = 3)]
    pub latest: Option<Nanos>,
    #[prost(sfixed64, tag = 4)]
    pub watermark: Nanos,
    #[prost(bool, tag = 5)]
    pub has_ended: bool,
}

/// Sends some shards to a node, as the simulator does at random.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Relocate {
    #[prost(uint32, repeated, tag = 1)]
    pub shards: Vec<u32>,
    /// If this is given, only a copy goes that makes those of their streams.
    #[prost(message, optional, tag = 2)]
    pub outputs: Option<Numbers>,
    #[prost(uint32, tag = 3)]
    pub to: u32,
}
