//! The columns of a file of records, written and read.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, TimestampNanosecondType};
use arrow_array::{Array, RecordBatch, StringArray};
use cep_core::decode::{DecimalMark, Schema};

use crate::input::{Span, Text};
use crate::parse::{Envelope, Header};

const ARRIVED: &str = "arrived";
const RECORD: &str = "record";
/// The record as it was, where that is not UTF-8.
const BYTES: &str = "bytes";
const TOO_LONG: &str = "too_long";
const HEADER: &str = "header";
const DELIMITER: &str = "delimiter";
const DECIMAL_MARK: &str = "decimal_mark";
const MARKS: [(&str, DecimalMark); 2] = [(".", DecimalMark::Point), (",", DecimalMark::Comma)];

/// A row for each record, with its arrival.
pub fn batches<'r>(
    items: impl Iterator<Item = (cep_lang::Nanos, &'r crate::Records)>,
) -> impl Iterator<Item = RecordBatch> {
    use arrow_array::{ArrayRef, BinaryArray, BooleanArray, TimestampNanosecondArray, builder};
    const BATCH_ROWS: usize = 4096;

    let mut rows = items.flat_map(|(arrival, records)| records.spans.iter().map(move |span| (arrival, records, span)));
    std::iter::from_fn(move || {
        let rows = Some(rows.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()).filter(|rows| !rows.is_empty())?;
        let arrivals = TimestampNanosecondArray::from_iter_values(rows.iter().map(|(arrival, ..)| *arrival));
        let written = rows.iter().map(|(_, records, span)| &records.bytes[span.bytes.clone()]);
        let texts = StringArray::from_iter_values(written.clone().map(String::from_utf8_lossy));
        let bytes: BinaryArray = written.map(|bytes| str::from_utf8(bytes).is_err().then_some(bytes)).collect();
        let too_long: BooleanArray = rows.iter().map(|(.., span)| Some(span.too_long)).collect();
        let csv = rows.iter().map(|(_, records, _)| records.header.as_ref());
        // A header may be far longer than its rows.
        let mut headers = builder::StringDictionaryBuilder::<Int32Type>::new();
        headers.extend(csv.clone().map(|csv| Some(String::from_utf8_lossy(&csv?.0))));
        let delimiters: StringArray = csv.clone().map(|csv| Some(char::from(csv?.1).to_string())).collect();
        let sign = |mark| MARKS.iter().find(|(_, known)| *known == mark).map(|(sign, _)| *sign);
        let marks: StringArray = csv.map(|csv| sign(csv?.2)).collect();
        let columns: [(_, ArrayRef, _); _] = [
            (ARRIVED, Arc::new(arrivals.with_timezone("UTC")), false),
            (RECORD, Arc::new(texts), false),
            (BYTES, Arc::new(bytes), true),
            (TOO_LONG, Arc::new(too_long), false),
            (HEADER, Arc::new(headers.finish()), true),
            (DELIMITER, Arc::new(delimiters), true),
            (DECIMAL_MARK, Arc::new(marks), true),
        ];
        let enveloped = Envelope::NAMES.map(|name| {
            let parts = rows.iter().map(|(_, records, span)| span.envelope_in(&records.envelopes).map(Envelope::parts));
            let texts: StringArray = parts.map(|parts| parts.filter(|it| it.0 == name).map(|it| it.1)).collect();
            (name, Arc::new(texts) as ArrayRef, true)
        });
        let columns = columns.into_iter().chain(enveloped);
        Some(RecordBatch::try_from_iter_with_nullable(columns).expect("the columns are equally long"))
    })
}

/// A text for each run of rows that arrived together, or nothing if these are not our columns. Records are numbered
/// from `first_line`.
pub fn texts(batch: &RecordBatch, first_line: u64, schema: &Schema) -> Option<Vec<Text>> {
    let strings = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
    let (records, delimiters, marks) = (strings(RECORD)?, strings(DELIMITER)?, strings(DECIMAL_MARK)?);
    let arrivals = batch.column_by_name(ARRIVED)?.as_primitive_opt::<TimestampNanosecondType>()?;
    let bytes = batch.column_by_name(BYTES)?.as_binary_opt::<i32>()?;
    let too_long = batch.column_by_name(TOO_LONG)?.as_boolean_opt()?;
    let headers = batch.column_by_name(HEADER)?.as_dictionary_opt::<Int32Type>()?.downcast_dict::<StringArray>()?;
    let enveloped = Vec::from_iter(Envelope::NAMES.iter().filter_map(|name| Some((name, strings(name)?))));

    let (mut texts, mut last) = (Vec::<Text>::new(), None);
    for (row, ((header, delimiter), sign)) in headers.into_iter().zip(delimiters).zip(marks).enumerate() {
        let shared = (arrivals.value(row), header, delimiter, sign);
        if last.replace(shared) != Some(shared) {
            let mark = MARKS.iter().find(|(known, _)| Some(*known) == sign).map(|(_, mark)| *mark).unwrap_or_default();
            let delimiter = delimiter.and_then(|text| text.bytes().next()).filter(u8::is_ascii).unwrap_or(b',');
            let (header, format) = Header::restore(header.map(|row| (row.into(), delimiter, mark)).as_ref(), schema);
            texts.push(Text {
                header: header.map(Arc::new),
                format,
                arrival: Some(arrivals.value(row)),
                ..Text::default()
            });
        }
        let text = texts.last_mut()?;
        let start = text.bytes.len();
        text.bytes.extend(if bytes.is_valid(row) { bytes.value(row) } else { records.value(row).as_bytes() });
        let (line, too_long) = (first_line + row as u64, too_long.value(row));
        let envelope = enveloped.iter().find(|(_, texts)| texts.is_valid(row));
        let envelope = envelope.and_then(|(name, texts)| Envelope::of_parts(name, texts.value(row)));
        let envelope = Envelope::number_in(envelope.as_ref(), &mut text.envelopes);
        text.records.push(Span { line, bytes: start..text.bytes.len(), too_long, envelope });
    }
    Some(texts)
}
