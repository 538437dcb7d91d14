//! OTLP over HTTP, in Protocol Buffers or JSON: a record for each log record, span and data point.

use cep_io::Gatherer;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, LogsData};
use opentelemetry_proto::tonic::metrics::v1::{Metric, MetricsData, NumberDataPoint, metric, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Error, Protocol, Signal, add};

const SEVERITIES: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];
const SPAN_KINDS: [&str; 6] = ["", "internal", "server", "client", "producer", "consumer"];
const STATUSES: [&str; 3] = ["unset", "ok", "error"];
const TEMPORALITIES: [&str; 3] = ["", "delta", "cumulative"];
/// The flag of a data point which says that its series has ended.
const NO_VALUE: u32 = 1;

pub fn read(protocol: Protocol, body: &[u8], all: &mut Gatherer) -> Result<(), Error> {
    let Protocol::Otlp { signal, is_json } = protocol else { return Ok(()) };
    match signal {
        Signal::Logs => decode::<LogsData>(body, is_json)?.resource_logs.into_iter().try_for_each(|it| {
            it.scope_logs.into_iter().try_for_each(|scoped| {
                let shared = shared(&it.resource, &scoped.scope);
                scoped.log_records.iter().try_for_each(|record| add(all, log(record), &shared))
            })
        }),
        Signal::Traces => decode::<TracesData>(body, is_json)?.resource_spans.into_iter().try_for_each(|it| {
            it.scope_spans.into_iter().try_for_each(|scoped| {
                let shared = shared(&it.resource, &scoped.scope);
                scoped.spans.iter().try_for_each(|one| add(all, span(one), &shared))
            })
        }),
        Signal::Metrics => decode::<MetricsData>(body, is_json)?.resource_metrics.into_iter().try_for_each(|it| {
            it.scope_metrics.into_iter().try_for_each(|scoped| {
                let shared = shared(&it.resource, &scoped.scope);
                scoped.metrics.iter().try_for_each(|metric| points(metric, &mut |point| add(all, point, &shared)))
            })
        }),
    }
}

fn decode<T: prost::Message + Default + DeserializeOwned>(body: &[u8], is_json: bool) -> Result<T, Error> {
    let from_json = || serde_json::from_slice(body).map_err(|cause| cause.to_string());
    if is_json { from_json() } else { T::decode(body).map_err(|cause| cause.to_string()) }.map_err(Error::Unreadable)
}

fn shared(resource: &Option<Resource>, scope: &Option<InstrumentationScope>) -> String {
    let resource = object(resource.as_ref().map_or(&[], |it| &it.attributes));
    json!({ "service": resource["service.name"], "scope": scope.as_ref().map(|it| &it.name), "resource": resource })
        .to_string()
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
    json!({
        "type": "Log",
        "timestamp": time.unwrap_or(cep_io::now() as u64),
        "severity": severity.map_or_else(|| record.severity_text.to_uppercase(), String::from),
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
        None => Err(Error::Unreadable(format!("the metric `{}` has no data that can be read", metric.name))),
    }
}
