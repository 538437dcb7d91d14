//! OTLP over HTTP, in Protocol Buffers or JSON: a record for each log record, span and data point.

use std::collections::BTreeMap;

use bytes::Bytes;
use cep_io::Gatherer;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::metrics::v1::{Metric, NumberDataPoint, metric, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Error, Protocol, Signal, add};

const SEVERITIES: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];
const SPAN_KINDS: [&str; 6] = ["", "internal", "server", "client", "producer", "consumer"];
const STATUSES: [&str; 3] = ["unset", "ok", "error"];
const TEMPORALITIES: [&str; 3] = ["", "delta", "cumulative"];
/// The flag of a data point which says that its series has ended.
const NO_VALUE: u32 = 1;
/// The members of JSON that hold a float, which may be written as a text.
const FLOATS: [&str; 6] = ["doubleValue", "asDouble", "sum", "min", "max", "zeroThreshold"];
const KINDS: [&str; 5] = ["gauge", "sum", "histogram", "exponentialHistogram", "summary"];

/// A request, a resource with its scopes, or a scope with its items: the same for all signals, but for the names in JSON.
/// Its parts are decoded one at a time, since a whole request could take a hundred times its size.
#[derive(Message)]
struct Group {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    first: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    second: Vec<Bytes>,
}

#[derive(Clone, Copy)]
struct Decoder {
    is_json: bool,
}

fn unreadable(cause: impl ToString) -> Error {
    Error::Unreadable(cause.to_string())
}

impl Decoder {
    /// `names` are those of its two members in JSON. The first may be one object.
    fn group(self, bytes: &Bytes, names: [&str; 2]) -> Result<Group, Error> {
        if !self.is_json {
            return Group::decode(bytes.clone()).map_err(unreadable);
        }
        let members: BTreeMap<String, Option<&RawValue>> = serde_json::from_slice(bytes).map_err(unreadable)?;
        if let Some(other) = members.keys().find(|_| names[1].is_empty() && !members.contains_key(names[0])) {
            return Err(unreadable(format!("it has `{other}`, and no `{}`", names[0])));
        }
        let [first, second] = names.map(|name| {
            let Some(Some(member)) = members.get(name) else { return Ok(Vec::new()) };
            let items = if member.get().starts_with('{') {
                vec![*member]
            } else {
                serde_json::from_str(member.get()).map_err(unreadable)?
            };
            Ok(items.into_iter().map(|item: &RawValue| bytes.slice_ref(item.get().as_bytes())).collect())
        });
        Ok(Group { first: first?, second: second? })
    }

    fn item<T: Message + Default + DeserializeOwned>(self, bytes: Option<&Bytes>) -> Result<T, Error> {
        match bytes {
            None => Ok(T::default()),
            Some(bytes) if self.is_json => {
                let mut value = serde_json::from_slice(bytes).map_err(unreadable)?;
                respell(&mut value);
                serde_json::from_value(value).map_err(unreadable)
            }
            Some(bytes) => T::decode(bytes.clone()).map_err(unreadable),
        }
    }

    /// The library takes a metric whose data it cannot read for one that has none.
    fn metric(self, bytes: &Bytes) -> Result<Metric, Error> {
        let metric: Metric = self.item(Some(bytes))?;
        if self.is_json && metric.data.is_none() {
            let written: Value = serde_json::from_slice(bytes).map_err(unreadable)?;
            if KINDS.iter().any(|kind| !written[kind].is_null()) {
                return Err(unreadable(format!("the data of the metric `{}` is malformed", metric.name)));
            }
        }
        Ok(metric)
    }
}

/// Gives JSON the one spelling that the library reads, of the several that the protocol allows.
fn respell(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(respell),
        Value::Object(members) => members.retain(|name, value| {
            respell(value);
            match (name.as_str(), &mut *value) {
                ("arrayValue" | "kvlistValue", Value::Object(list)) => _ = list.entry("values").or_insert(json!([])),
                (_, Value::String(text)) if FLOATS.contains(&name.as_str()) => *value = json!(text.parse::<f64>().ok()),
                _ => {}
            }
            !value.is_null()
        }),
        _ => {}
    }
}

pub fn read(protocol: Protocol, body: Bytes, all: &mut Gatherer) -> Result<(), Error> {
    let Protocol::Otlp { signal, is_json } = protocol else { return Ok(()) };
    let (decoder, [resources, scopes, items]) = (
        Decoder { is_json },
        match signal {
            Signal::Logs => ["resourceLogs", "scopeLogs", "logRecords"],
            Signal::Metrics => ["resourceMetrics", "scopeMetrics", "metrics"],
            Signal::Traces => ["resourceSpans", "scopeSpans", "spans"],
        },
    );
    for of_resource in decoder.group(&body, [resources, ""])?.first {
        let of_resource = decoder.group(&of_resource, ["resource", scopes])?;
        let resource = object(&decoder.item::<Resource>(of_resource.first.last())?.attributes);
        for of_scope in of_resource.second {
            let of_scope = decoder.group(&of_scope, ["scope", items])?;
            let (scope, mut shared) = (decoder.item::<InstrumentationScope>(of_scope.first.last())?.name, None);
            let write =
                || json!({ "service": resource["service.name"], "scope": scope, "resource": resource }).to_string();
            let mut add = |record| add(all, record, shared.get_or_insert_with(write));
            for item in &of_scope.second {
                match signal {
                    Signal::Logs => add(log(&decoder.item(Some(item))?))?,
                    Signal::Traces => add(span(&decoder.item(Some(item))?))?,
                    Signal::Metrics => points(&decoder.metric(item)?, &mut add)?,
                }
            }
        }
    }
    Ok(())
}

fn object(pairs: &[KeyValue]) -> Value {
    Value::Object(pairs.iter().map(|pair| (pair.key.clone(), value(pair.value.as_ref()))).collect())
}

fn value(any: Option<&AnyValue>) -> Value {
    match any.and_then(|any| any.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::BoolValue(truth)) => json!(truth),
        Some(any_value::Value::IntValue(number)) => json!(number),
        Some(any_value::Value::DoubleValue(number)) => json!(number),
        Some(any_value::Value::ArrayValue(list)) => list.values.iter().map(|item| value(Some(item))).collect(),
        Some(any_value::Value::KvlistValue(list)) => object(&list.values),
        Some(any_value::Value::BytesValue(bytes)) => hex(bytes).into(),
        Some(any_value::Value::StringValueStrindex(_)) | None => Value::Null,
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

fn named(names: &[&'static str], number: i32) -> Option<&'static str> {
    names.get(usize::try_from(number).ok()?).copied()
}

fn log(record: &LogRecord) -> Value {
    let time = [record.time_unix_nano, record.observed_time_unix_nano].into_iter().find(|time| *time > 0);
    let severity = named(&SEVERITIES, record.severity_number.saturating_sub(1).div_euclid(4));
    let text = record.severity_text.to_uppercase();
    let severity = severity.unwrap_or(match text.as_str() {
        "WARNING" => "WARN",
        "CRITICAL" => "FATAL",
        other => other,
    });
    json!({
        "type": "Log",
        "timestamp": time.unwrap_or(cep_io::now() as u64),
        "severity": severity,
        "severity_number": record.severity_number,
        "message": value(record.body.as_ref()),
        "name": record.event_name,
        "trace_id": hex(&record.trace_id),
        "span_id": hex(&record.span_id),
        "attributes": object(&record.attributes),
    })
}

/// Its time is its end, since that is when it is sent.
fn span(span: &Span) -> Value {
    let events = span
        .events
        .iter()
        .map(|it| json!({ "name": it.name, "timestamp": it.time_unix_nano, "attributes": object(&it.attributes) }));
    json!({
        "type": "Span",
        "timestamp": span.end_time_unix_nano,
        "start": span.start_time_unix_nano,
        "duration": span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano) as f64 / 1e9,
        "name": span.name,
        "kind": named(&SPAN_KINDS, span.kind),
        "status": named(&STATUSES, span.status.as_ref().map_or(0, |status| status.code)),
        "message": span.status.as_ref().map(|status| &status.message),
        "trace_id": hex(&span.trace_id),
        "span_id": hex(&span.span_id),
        "parent_span_id": hex(&span.parent_span_id),
        "attributes": object(&span.attributes),
        "events": Value::from_iter(events),
    })
}

fn points(metric: &Metric, add: &mut dyn FnMut(Value) -> Result<(), Error>) -> Result<(), Error> {
    let mut point =
        |(kind, temporality): (&str, i32), (time, flags): (u64, u32), attributes: &[KeyValue], figures: Value| {
            let mut point = json!({
                "type": "Metric",
                "timestamp": time,
                "name": metric.name,
                "unit": metric.unit,
                "kind": kind,
                "temporality": named(&TEMPORALITIES, temporality),
                "attributes": object(attributes),
            });
            figures.as_object().into_iter().flatten().for_each(|(name, figure)| point[name] = figure.clone());
            if flags & NO_VALUE == 0 { add(point) } else { Ok(()) }
        };
    let mut numbers = |kind, all: &[NumberDataPoint]| {
        all.iter().try_for_each(|it| {
            let value = match it.value {
                Some(number_data_point::Value::AsDouble(number)) => json!(number),
                Some(number_data_point::Value::AsInt(number)) => json!(number),
                None => Value::Null,
            };
            point(kind, (it.time_unix_nano, it.flags), &it.attributes, json!({ "value": value }))
        })
    };
    match &metric.data {
        Some(metric::Data::Gauge(gauge)) => numbers(("gauge", 0), &gauge.data_points),
        Some(metric::Data::Sum(sum)) => numbers(("sum", sum.aggregation_temporality), &sum.data_points),
        Some(metric::Data::Histogram(all)) => all.data_points.iter().try_for_each(|it| {
            let figures = json!({ "count": it.count, "sum": it.sum, "min": it.min, "max": it.max, "bounds": it.explicit_bounds, "buckets": it.bucket_counts });
            point(("histogram", all.aggregation_temporality), (it.time_unix_nano, it.flags), &it.attributes, figures)
        }),
        Some(metric::Data::ExponentialHistogram(all)) => all.data_points.iter().try_for_each(|it| {
            let figures = json!({ "count": it.count, "sum": it.sum, "min": it.min, "max": it.max });
            point(("histogram", all.aggregation_temporality), (it.time_unix_nano, it.flags), &it.attributes, figures)
        }),
        Some(metric::Data::Summary(all)) => all.data_points.iter().try_for_each(|it| {
            let quantiles = Value::from_iter(it.quantile_values.iter().map(|it| json!({ "quantile": it.quantile, "value": it.value })));
            let figures = json!({ "count": it.count, "sum": it.sum, "quantiles": quantiles });
            point(("summary", 0), (it.time_unix_nano, it.flags), &it.attributes, figures)
        }),
        None => Ok(()),
    }
}
