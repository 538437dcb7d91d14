//! What no real sender in the service's tests sends.

use cep_connect::telemetry::{Error, Protocol, Signal};
use serde_json::{Value, json};

fn records(signal: Signal, body: Value) -> Result<Value, Error> {
    let blocks = Protocol::Otlp { signal, is_json: true }.records(body.to_string().into())?;
    Ok(blocks.iter().flat_map(|block| (0..block.count()).map(|at| block.text(at).parse::<Value>().unwrap())).collect())
}

#[test]
fn json_may_write_its_integers_as_texts_or_as_numbers() {
    for number in [|number: u64| json!(number), |number: u64| json!(number.to_string())] {
        let attributes = json!([{ "key": "n", "value": { "intValue": number(3) } }]);
        let point = |mut more: Value| {
            (more["timeUnixNano"], more["attributes"]) = (number(9), attributes.clone());
            json!({ "dataPoints": [more], "aggregationTemporality": 2 })
        };
        let metrics = json!([
            { "name": "a", "sum": point(json!({ "asInt": number(5) })) },
            { "name": "b", "gauge": point(json!({ "asDouble": 5 })) },
            { "name": "c", "histogram": point(json!({ "count": number(2), "sum": 3, "bucketCounts": [number(2)] })) },
            { "name": "d", "exponentialHistogram": point(json!({ "count": number(2), "zeroCount": number(0), "positive": { "bucketCounts": [number(2)] } })) },
            { "name": "e", "summary": point(json!({ "count": number(2), "quantileValues": [{ "value": 1 }] })) },
            { "name": "ended", "gauge": point(json!({ "flags": 1 })) },
        ]);
        let found =
            records(Signal::Metrics, json!({ "resourceMetrics": [{ "scopeMetrics": [{ "metrics": metrics }] }] }))
                .unwrap();
        let figures =
            |it: &Value| json!([it["name"], it["timestamp"], it["attributes"]["n"], it["value"], it["count"]]);
        let expected = json!([
            ["a", 9, 3, 5, null],
            ["b", 9, 3, 5.0, null],
            ["c", 9, 3, null, 2],
            ["d", 9, 3, null, 2],
            ["e", 9, 3, null, 2]
        ]);
        assert_eq!(Value::from_iter(found.as_array().unwrap().iter().map(figures)), expected);

        let log = json!({ "timeUnixNano": number(9), "severityNumber": 13, "body": { "stringValue": "a" }, "traceId": "0A0b" });
        let found =
            records(Signal::Logs, json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [log] }] }] })).unwrap();
        assert_eq!(["severity", "message", "trace_id"].map(|name| &found[0][name]), ["WARN", "a", "0a0b"]);
    }
}

#[test]
fn a_body_of_another_kind_is_an_error_and_not_an_empty_batch() {
    assert!(records(Signal::Logs, json!({ "resourceSpans": [] })).is_err());
    let metrics = json!([{ "name": "a", "gauge": { "dataPoints": 7 } }]);
    assert!(
        records(Signal::Metrics, json!({ "resourceMetrics": [{ "scopeMetrics": [{ "metrics": metrics }] }] })).is_err()
    );
    assert!(Protocol::RemoteWrite.records("{\"ts\": 1}".into()).is_err());
}

#[test]
fn records_that_repeat_a_large_resource_are_bounded() {
    let resource = json!({ "attributes": [{ "key": "k", "value": { "stringValue": "x".repeat(500_000) } }] });
    let logs =
        json!({ "resourceLogs": [{ "resource": resource, "scopeLogs": [{ "logRecords": vec![json!({}); 200] }] }] });
    assert!(matches!(records(Signal::Logs, logs), Err(Error::TooLarge)));
}

#[test]
fn json_may_leave_out_what_is_empty_and_write_floats_as_texts() {
    assert_eq!(records(Signal::Logs, json!({})).unwrap(), json!([]));
    let values = [
        json!({ "arrayValue": {} }),
        json!({ "kvlistValue": {} }),
        json!({ "doubleValue": "NaN" }),
        json!({ "doubleValue": "3.5" }),
    ];
    let attributes = Value::from_iter(
        ["a", "b", "c", "d"].iter().zip(values).map(|(key, value)| json!({ "key": key, "value": value })),
    );
    let span = json!({ "parentSpanId": null, "status": { "code": 2, "message": null }, "attributes": attributes });
    let found = records(
        Signal::Traces,
        json!({ "resourceSpans": [{ "resource": null, "scopeSpans": [{ "spans": [span] }] }] }),
    )
    .unwrap();
    assert_eq!(
        [&found[0]["status"], &found[0]["attributes"]],
        [&json!("error"), &json!({ "a": [], "b": {}, "c": null, "d": 3.5 })]
    );
    let metrics = json!([{ "name": "unused" }, { "name": "a", "gauge": { "dataPoints": [{ "asDouble": "3.5" }] } }]);
    let found =
        records(Signal::Metrics, json!({ "resourceMetrics": [{ "scopeMetrics": [{ "metrics": metrics }] }] })).unwrap();
    assert_eq!(Vec::from_iter(found.as_array().unwrap().iter().map(|it| &it["value"])), [3.5]);
}
