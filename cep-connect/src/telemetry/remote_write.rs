//! Prometheus Remote-Write 1.0. The messages have only the fields that are read.

use bytes::Bytes;
use cep_io::Gatherer;
use prost::Message;
use serde_json::{Map, json};

use super::{Error, add};

/// The value by which a sender says that a series has ended.
const STALE: u64 = 0x7ff0_0000_0000_0002;

#[derive(Message)]
struct WriteRequest {
    /// Each is a [`Series`], which takes far more room once it is decoded.
    #[prost(bytes = "bytes", repeated, tag = 1)]
    series: Vec<Bytes>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    histograms: Vec<Histogram>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = 1)]
    value: f64,
    #[prost(int64, tag = 2)]
    milliseconds: i64,
}

#[derive(Message)]
struct Histogram {
    #[prost(uint64, tag = 1)]
    whole_count: u64,
    #[prost(double, optional, tag = 2)]
    count: Option<f64>,
    #[prost(double, tag = 3)]
    sum: f64,
    #[prost(int64, tag = 15)]
    milliseconds: i64,
}

pub fn read(body: Bytes, all: &mut Gatherer) -> Result<(), Error> {
    let unreadable = |cause: prost::DecodeError| Error::Unreadable(cause.to_string());
    for series in WriteRequest::decode(body).map_err(unreadable)?.series {
        let series = Series::decode(series).map_err(unreadable)?;
        let mut labels = Map::from_iter(series.labels.into_iter().map(|label| (label.name, label.value.into())));
        let name = labels.shift_remove("__name__").ok_or_else(|| Error::Unreadable("a series has no name".into()))?;
        let shared = json!({ "name": name, "labels": labels }).to_string();
        for Sample { value, milliseconds } in series.samples.into_iter().filter(|it| it.value.to_bits() != STALE) {
            add(all, json!({ "type": "Metric", "timestamp": milliseconds, "value": value }), &shared)?;
        }
        for it in series.histograms.into_iter().filter(|it| it.sum.to_bits() != STALE) {
            let count = it.count.unwrap_or(it.whole_count as f64);
            add(
                all,
                json!({ "type": "Metric", "timestamp": it.milliseconds, "count": count, "sum": it.sum }),
                &shared,
            )?;
        }
    }
    Ok(())
}
