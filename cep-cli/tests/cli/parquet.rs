//! What other programs put in Parquet files.

use std::sync::Arc;

use arrow_array::builder::{MapBuilder, StringBuilder};
use arrow_array::{Date32Array, Int64Array, RecordBatch, Time64MicrosecondArray};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use crate::folder::Folder;
use crate::formats::parquet;

#[test]
fn int96_is_utc_and_does_not_wrap_and_a_uuid_keeps_its_dashes() {
    let schema = "message m { required int96 ts; required int96 until; required fixed_len_byte_array(16) id (UUID); }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    // The Julian days of 2025-01-31 and 9999-12-31.
    for (nanos, day) in [(123, 2_460_707), (0, 5_373_484)] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![nanos, 0, day])], None, None).unwrap();
        column.close().unwrap();
    }
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<FixedLenByteArrayType>().write_batch(&[Vec::from_iter(0..16).into()], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    let (time, id) = ("2025-01-31T00:00:00.000000123Z", "00010203-0405-0607-0809-0a0b0c0d0e0f");

    let ran =
        Folder::echoing("ts: time, until: string, id: string").file("part-0", &bytes).run("part-0 --tz Asia/Tokyo");
    assert_eq!(ran.clean_rows(), json!([[time, "9999-12-31T00:00:00Z", id]]));
    let ran = Folder::echoing("ts: time, until: time").file("a.parquet", &bytes).run("a.parquet");
    assert_eq!(ran.rows(), json!([[time, null]]));
    assert_eq!(
        ran.told("a."),
        ["a.parquet:1: bad value: `until`: \"9999-12-31T00:00:00Z\" is outside the years 1678 to 2261"]
    );
}

#[test]
fn members_of_maps_are_read_and_a_date_joins_a_time_of_day() {
    let mut labels = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    labels.keys().append_value("app.name");
    labels.values().append_value("shop");
    labels.append(true).unwrap();
    let folder = Folder::with_rules(
        "event E { ts: time = day + clock, labels.app.name: string, labels.other: int }
         rule R { match E as e  emit { e.ts, e.labels.app.name, e.labels.other } }",
    );
    let columns = parquet(vec![
        ("day", Arc::new(Date32Array::from(vec![1]))),
        ("clock", Arc::new(Time64MicrosecondArray::from(vec![1_500_000]))),
        ("labels", Arc::new(labels.finish())),
    ]);
    assert_eq!(
        folder.file("a.parquet", columns).run("a.parquet").clean_rows(),
        json!([["1970-01-02T00:00:01.5Z", "shop", null]])
    );
}

#[test]
fn a_damaged_row_group_costs_no_other() {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..6)) as _)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new(&mut bytes, batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    let (start, length) = writer.close().unwrap().row_group(1).column(0).byte_range();
    bytes[start as usize..][..length as usize].fill(0xff);
    let ran = Folder::echoing("n: int").file("a.parquet", bytes).run("a.parquet");
    assert_eq!((ran.code, ran.rows()), (1, json!([[0], [1], [4], [5]])));
    assert!(ran.err.starts_with("a.parquet:3: rejected: the rows up to 4 cannot be read: "), "{}", ran.err);
}
