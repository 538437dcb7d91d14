//! What each route does.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use cep_connect::telemetry::{Protocol, Signal};
use cep_node::format::journal::Block;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::upload::{self, Refused, Share, WAITING_BYTES};
use super::{Refusal, backup, metrics, page, refusal, subscribe};
use crate::service::Error;
use crate::service::control::Control;
use crate::service::driver::Driver;
use crate::service::status::{Outcome, Reloaded, Status};

type Answer<T> = Result<T, Refusal>;

#[derive(Deserialize)]
struct Focus {
    rule: Option<String>,
    /// For the page: do not reload.
    still: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    unit: String,
    node: String,
    #[serde(default)]
    pin: bool,
}

#[derive(Deserialize)]
struct Intake {
    name: String,
    signal: Option<Signal>,
}

pub fn all(control: Control) -> Router {
    let (room, backups) = (Arc::new(Semaphore::new(WAITING_BYTES)), Arc::new(Semaphore::new(1)));
    let take = post(move |control, place, headers, body| take(control, place, headers, body, room));
    Router::new()
        .route("/", get(show))
        .route("/healthz", get(health))
        .route("/metrics", get(measure))
        .route("/v1/sources/{name}", take.clone())
        .route("/v1/sources/{name}/v1/{signal}", take)
        .route("/v1/sinks/{name}/refused", get(refused))
        .route("/v1/sinks/{name}/{action}", post(act_on_sink))
        .route("/v1/status", get(status))
        .route("/v1/matches", get(matches))
        .route("/v1/rejects", get(rejects))
        .route("/v1/reload", post(reload))
        .route("/v1/reload/plan", post(plan_reload))
        .route("/v1/rules/{name}/{action}", post(act_on_rule))
        .route("/v1/nodes/{name}/{action}", post(act_on_node))
        .route("/v1/backup", get(move |State(control): State<Control>| backup::run(control, backups)))
        .route("/v1/moves", post(send_unit))
        .route("/v1/subscribe", get(subscribe::follow).post(subscribe::follow))
        .route("/v1/trials", post(subscribe::follow))
        .route("/v1/subscriptions", get(subscribe::list))
        .route("/v1/subscriptions/{name}", put(subscribe::acknowledge).delete(subscribe::acknowledge))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such route; events go to /v1/sources/NAME"))
        .with_state(control)
}

async fn take(
    State(control): State<Control>,
    Path(Intake { name, signal }): Path<Intake>,
    headers: HeaderMap,
    body: Body,
    room: Arc<Semaphore>,
) -> Answer<Response> {
    let refuse = |(code, reason): Refused| {
        (code == StatusCode::TOO_MANY_REQUESTS).then(|| control.driver.tell(Driver::doubt_sources));
        // Prometheus and some exporters try again only after a 5xx.
        let may_pass = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&code);
        let is_telemetry = upload::protocol(&headers, signal).is_ok_and(|it| it.is_some());
        Ok(refusal(if may_pass && is_telemetry { StatusCode::SERVICE_UNAVAILABLE } else { code }, reason))
    };
    let reading = async {
        let (protocol, mut share) = (upload::protocol(&headers, signal)?, Share::of(&room)?);
        share.read(&headers, protocol, body).await.map(|whole| (protocol, share, whole))
    };
    let (protocol, mut share, whole) = match reading.await {
        Ok(read) => read,
        Err(refused) => return refuse(refused),
    };
    let records = control.cut(&name, whole, protocol).await?;
    // Those senders give no key. But each of their records has a time, so the same records are the same batch.
    let digest = |seed, block: &Block| xxh3_128_with_seed(&block.bytes, seed as u64);
    let own_key = protocol.map(|_| records.iter().fold(0, digest).to_le_bytes());
    if let Err(refused) = share.grow_to(records.iter().map(Block::weight).sum()) {
        return refuse(refused);
    }
    let key = headers.get("idempotency-key").map(|key| key.as_bytes()).filter(|key| !key.is_empty());
    let receipt = control.store(&name, records, key.or(own_key.as_ref().map(|key| &key[..]))).await?;
    Ok(match protocol {
        Some(Protocol::Otlp { is_json: true, .. }) => Json(json!({})).into_response(),
        Some(Protocol::Otlp { .. }) => [(header::CONTENT_TYPE, "application/x-protobuf")].into_response(),
        Some(Protocol::RemoteWrite) => StatusCode::NO_CONTENT.into_response(),
        None => Json(receipt).into_response(),
    })
}

async fn refused(State(control): State<Control>, Path(sink): Path<String>) -> Answer<Json<Value>> {
    let shown = |(reason, json): (String, String)| json!({ "reason": reason, "match": json.parse::<Value>().ok() });
    Ok(Json(json!({ "refused": Value::from_iter(control.refused(sink).await?.into_iter().map(shown)) })))
}

async fn act_on_sink(
    State(control): State<Control>,
    Path((sink, action)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    match action.as_str() {
        "resend" | "discard" => Ok(Json(json!({ "matches": control.settle_refused(sink, action == "resend").await? }))),
        _ => Err(Error::NotFound("a sink can be told to `resend` or to `discard`".into()).into()),
    }
}

async fn health(State(control): State<Control>) -> Answer<&'static str> {
    control
        .driver
        .ask(|driver| driver.problem())
        .await?
        .map_or(Ok("ok\n"), |problem| Err(Error::Unavailable(problem).into()))
}

async fn measure(State(control): State<Control>) -> Answer<Response> {
    let own = control.driver.clone().report(None).await?;
    let text = match control.local.has_broker() && control.local.parent.is_none() {
        true => metrics::exposition(&control.survey(own, None).await, true),
        false => metrics::exposition(&[own], false),
    };
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

async fn status(State(control): State<Control>, Query(focus): Query<Focus>) -> Answer<Json<Status>> {
    Ok(Json(control.status(focus.rule.as_deref()).await?))
}

async fn latest_matches(control: &Control, rule: Option<&str>) -> Result<Vec<Value>, Error> {
    let lines = control.driver.worker.ask(|worker| worker.processor.state().matches.clone()).await?;
    let matches = lines.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(matches.filter(|found| rule.is_none_or(|rule| found["rule"] == rule)).collect())
}

async fn matches(State(control): State<Control>, Query(focus): Query<Focus>) -> Answer<Json<Value>> {
    if let Some(rule) = &focus.rule {
        control.setup().await?.rule(rule)?;
    }
    Ok(Json(json!({ "node": control.local.name, "matches": latest_matches(&control, focus.rule.as_deref()).await? })))
}

async fn rejects(State(control): State<Control>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "node": control.local.name, "rejects": control.driver.ask(|driver| driver.rejects()).await? })))
}

async fn show(State(control): State<Control>, Query(Focus { rule, still }): Query<Focus>) -> Answer<Html<String>> {
    let (status, matches) = (control.status(rule.as_deref()).await?, latest_matches(&control, rule.as_deref()).await?);
    let rejects = control.driver.ask(|driver| driver.rejects()).await?;
    Ok(Html(
        page::Page {
            status: &status,
            matches: &matches,
            rejects: &rejects,
            rule: rule.as_deref(),
            is_live: still.is_none(),
        }
        .render()
        .0,
    ))
}

fn code_of(outcome: &Outcome) -> StatusCode {
    if matches!(outcome, Outcome::Pending { .. }) { StatusCode::ACCEPTED } else { StatusCode::OK }
}

/// Whether the files are to be taken even if they undo later changes.
#[derive(Deserialize)]
struct Force {
    #[serde(default)]
    force: bool,
}

fn is_forced(body: &[u8]) -> bool {
    serde_json::from_slice(body).is_ok_and(|Force { force }| force)
}

async fn reload(State(control): State<Control>, body: bytes::Bytes) -> Answer<Response> {
    let reloaded = control.reload(is_forced(&body)).await?;
    Ok((code_of(&reloaded.outcome), Json(reloaded)).into_response())
}

async fn plan_reload(State(control): State<Control>, body: bytes::Bytes) -> Answer<Json<Reloaded>> {
    Ok(Json(control.plan_reload(is_forced(&body)).await?))
}

async fn act_on_rule(
    State(control): State<Control>,
    Path((rule, action)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    match action.as_str() {
        "pause" | "resume" => control.pause(rule, action == "pause").await?,
        _ => Err(Error::NotFound("a rule can be told to `pause` or to `resume`".into()))?,
    }
    Ok(Json(json!({})))
}

async fn act_on_node(State(control): State<Control>, Path((node, action)): Path<(String, String)>) -> Answer<Response> {
    match action.as_str() {
        "retire" | "replace" => {
            let outcome = if action == "retire" { control.retire(&node).await } else { control.replace(&node).await }?;
            return Ok((code_of(&outcome), Json(outcome)).into_response());
        }
        "empty" | "reopen" => control.close(node, action == "empty").await?,
        _ => Err(Error::NotFound("a node can be told to `empty`, to `reopen`, to `retire` or to `replace`".into()))?,
    }
    Ok(Json(json!({})).into_response())
}

async fn send_unit(State(control): State<Control>, body: String) -> Answer<Json<Value>> {
    let Move { unit, node, pin } = serde_json::from_str(&body).map_err(|cause| Error::Invalid(cause.to_string()))?;
    control.send_unit(unit, node, pin).await?;
    Ok(Json(json!({})))
}
