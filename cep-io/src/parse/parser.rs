//! Reading one input's blocks into batches of events.

use std::sync::Arc;

use cep_core::decode::{Decoded, Decoder, InputOptions, Raw, Record, Schema, Target, Typing, Year, text_of};

use super::{Block, Body, RECORD_BYTES, Span};
use super::{Dialect, Envelope, Fields, Header, csv, without_mark};
use crate::Format;

/// Reads one input's blocks.
pub struct Parser {
    pub decoder: Decoder,
    schema: Arc<Schema>,
    /// What the input was said to be, and what it is being read as.
    given: Arc<ReadAs>,
    current: (Arc<ReadAs>, Format),
    /// Whether a format was found in what would otherwise be plain lines, and some types still read those.
    is_also_plain: bool,
    /// Where `topic`, `file` and `value` lead, once some record has had an envelope.
    enveloped: Option<[Target; 3]>,
    /// Whether the record at hand is a broker's message, which may be a bare value.
    may_be_bare: bool,
}

/// A format, with the options for its records.
pub type ReadAs = (Format, InputOptions);

impl Parser {
    pub fn new(format: Format, options: &InputOptions, schema: &Arc<Schema>) -> Parser {
        let given = Arc::new((format, options.clone()));
        Parser {
            decoder: decoder(format, options, schema),
            schema: Arc::clone(schema),
            current: (Arc::clone(&given), format),
            given,
            is_also_plain: false,
            enveloped: None,
            may_be_bare: false,
        }
    }

    /// Makes more parsers of its input, on any thread.
    pub fn maker(&self) -> impl Fn() -> Parser + Send + Sync {
        let (given, schema) = (&*self.given, &self.schema);
        move || Parser::new(given.0, &given.1, schema)
    }

    /// Takes on the format that was found for a block, and the settings that an archived source had when it came.
    pub fn adapt_to(&mut self, block: &Block) {
        if let Body::Text(text) = &block.body {
            self.read_as(text.read_as.as_ref(), text.format);
        }
    }

    pub fn read_as(&mut self, changed: Option<&Arc<ReadAs>>, found: Option<Format>) {
        let read_as = changed.unwrap_or(&self.given);
        let format = found.unwrap_or(read_as.0);
        if !Arc::ptr_eq(read_as, &self.current.0) || format != self.current.1 {
            let context = self.decoder.context();
            self.is_also_plain = read_as.0 == Format::Lines
                && !format.is_binary()
                && format != Format::Lines
                && self.schema.reads_lines_and_fields();
            (self.decoder, self.current) = (decoder(format, &read_as.1, &self.schema), (Arc::clone(read_as), format));
            self.decoder.set_context(context);
        }
    }

    pub fn parse(&mut self, block: &Block) -> Decoded {
        self.adapt_to(block);
        self.decoder.set_arrival(block.arrival);
        match &block.body {
            Body::Rows(batch, _) => self.decoder.take_arrow(batch),
            Body::Broken(_, reason) => self.decoder.reject(reason.to_string()),
            Body::Text(text) => {
                return self.parse_text(&text.bytes, (&text.records, &text.envelopes), text.header.as_deref());
            }
        }
        self.decoder.finish()
    }

    pub fn parse_text(&mut self, text: &[u8], records: (&[Span], &[Envelope]), header: Option<&Header>) -> Decoded {
        let before = self.decoder.context();
        let decoded = self.take_all(text, records, header);
        let Some(context) = self.decoder.context_for_beginning(decoded.dating, before) else { return decoded };
        self.decoder.set_context(context);
        self.take_all(text, records, header)
    }

    fn take_all(
        &mut self,
        text: &[u8],
        (records, envelopes): (&[Span], &[Envelope]),
        header: Option<&Header>,
    ) -> Decoded {
        let (mut record, mut opened) = (self.decoder.record(), 0);
        header.inspect(|header| self.decoder.set_decimal_mark(header.decimal_mark));
        // Checking the whole block is far quicker than checking each record.
        let whole = str::from_utf8(text).ok();
        for span in records {
            if std::mem::replace(&mut opened, span.envelope) != span.envelope {
                self.open(span.envelope_in(envelopes));
            }
            let bytes = &text[span.bytes.clone()];
            match whole.and_then(|whole| whole.get(span.bytes.clone())).or_else(|| str::from_utf8(bytes).ok()) {
                _ if span.too_long => self.decoder.reject(format!("it is longer than {} MiB", RECORD_BYTES >> 20)),
                Some(line) => self.take(line, header, &mut record),
                None => {
                    let flaw =
                        "it has bytes that are not UTF-8, read as \u{fffd} and their digits: name its --encoding";
                    self.decoder.report_value(flaw.into());
                    self.take(&text_of(bytes), header, &mut self.decoder.record());
                }
            }
        }
        if opened != 0 {
            self.open(None);
        }
        self.decoder.finish()
    }

    /// Has the next records read as their envelope says.
    fn open(&mut self, envelope: Option<&Envelope>) {
        let targets = || ["topic", "file", "value"].map(|name| self.schema.find(name));
        let [topic, file, value] = &*self.enveloped.get_or_insert_with(targets);
        let (default, zone) = match envelope {
            Some(Envelope::Topic(text)) => (Some((topic, text.as_str())), None),
            Some(Envelope::File(text)) => (Some((file, text.as_str())), None),
            Some(Envelope::Zone(offset)) => (None, crate::zone(offset).ok()),
            None => (None, None),
        };
        self.decoder.set_default(default);
        self.decoder.set_zone(zone.unwrap_or_else(|| self.current.0.1.zone.clone()));
        // To rules that know of neither field, a bare payload is bad JSON.
        self.may_be_bare = matches!(envelope, Some(Envelope::Topic(_))) && (topic.is_read() || value.is_read());
    }

    #[inline]
    fn take<'a>(&mut self, line: &'a str, header: Option<&Header>, record: &mut Record<'a>) {
        let (line, decoder, mut times) = (without_mark(line), &mut self.decoder, 1);
        let outcome = match (self.current.1, header) {
            _ if self.is_also_plain => {
                let mut slots = Slots { decoder, record, given: 0, times: &mut times };
                let outcome = super::read(self.current.1, line, header, &mut slots).or_else(|_| {
                    slots.record.clear();
                    super::read(Format::Lines, line, None, &mut slots)
                });
                decoder.set_line(record, line);
                outcome
            }
            // In place of a record that it cannot read, the reader of event logs gives the reason.
            (Format::Evtx, _) if !line.starts_with('{') => return decoder.reject(line.into()),
            (Format::Jsonl, _) if self.may_be_bare && !line.trim_start().starts_with(['{', '[']) => {
                Slots { decoder, record, given: 0, times: &mut times }
                    .set("value", bare_value(line.trim_end_matches('\0').trim()));
                Ok(None)
            }
            (Format::Jsonl | Format::Evtx, _) => return decoder.take_json(line, record),
            (_, Some(header @ Header { dialect: Dialect::Csv, .. })) => {
                csv::read(header, line, |at, cell| record.set(&header.columns[at], cell))
            }
            (format, _) => {
                super::read(format, line, header, &mut Slots { decoder, record, given: 0, times: &mut times })
            }
        };
        match outcome {
            Ok(flaw) => {
                flaw.inspect(|flaw| decoder.report_value(flaw.to_string()));
                decoder.set_whole(record, || {
                    let members = super::members(self.current.1, line, header)
                        .unwrap_or_else(|_| vec![("message".into(), line.into())]);
                    serde_json::to_string(&Raw::Members(members)).unwrap_or_default().into()
                });
                decoder.take_times(record, times);
            }
            Err(reason) => {
                record.clear();
                decoder.reject(reason.into());
            }
        }
    }
}

/// A number is read from its text, as in CSV, so that a string keeps its digits.
fn bare_value(text: &str) -> Raw<'_> {
    let unquoted = || serde_json::from_str::<String>(text).ok();
    text.starts_with('"').then(unquoted).flatten().map_or(text.into(), Raw::from)
}

fn decoder(format: Format, options: &InputOptions, schema: &Arc<Schema>) -> Decoder {
    let year = year_of(format, options, schema.lacks_years());
    let mut decoder = Decoder::new(schema, &InputOptions { year, ..options.clone() });
    // A `type` that a device writes was not meant to name a declaration. That of auditd can, as in `event USER_CMD`.
    let is_audit_type = |name: &str| name.len() >= 3 && !name.contains(char::is_lowercase);
    decoder.typing = match format {
        Format::Jsonl | Format::Csv | Format::Logfmt | Format::Parquet => Typing::ByName,
        Format::Auditd if schema.only_type().is_some_and(|only| is_audit_type(&only.name)) => Typing::ByName,
        Format::Auditd => Typing::ByNameIfDeclared,
        _ => Typing::Not,
    };
    decoder
}

/// Where an input's times get a year that they lack.
pub fn year_of(format: Format, options: &InputOptions, layout_lacks_it: bool) -> Year {
    let is_log = matches!(format, Format::Syslog | Format::Lines | Format::Cef | Format::Leef);
    match options.year {
        Year::Required if layout_lacks_it || is_log => Year::Recent,
        given => given,
    }
}

/// Puts each value in the slots that its name leads to.
struct Slots<'s, 'a> {
    decoder: &'s mut Decoder,
    record: &'s mut Record<'a>,
    /// How many values the record has had.
    given: usize,
    times: &'s mut u32,
}

impl<'a> Fields<'a> for Slots<'_, 'a> {
    fn set(&mut self, name: &str, value: Raw<'a>) {
        self.record.set(self.decoder.find(self.given, name), value);
        self.given += 1;
    }

    fn set_alias(&mut self, name: &str, value: Raw<'a>) {
        self.set(name, value);
    }

    fn repeat(&mut self, times: u32) {
        *self.times = times;
    }
}
