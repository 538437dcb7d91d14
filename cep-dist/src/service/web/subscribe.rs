//! The routes of subscriptions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Refusal;
use super::routes::Nothing;
use crate::service::control::Control;
use crate::service::{Batch, Error, Start};

/// An empty line shows whether anyone still reads.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    /// A filter, the name of a rule, or rules of your own. Without it, the body is that.
    text: Option<String>,
    /// A bookmark.
    after: Option<String>,
    /// Makes it durable.
    name: Option<String>,
    /// A time, or how long ago.
    since: Option<String>,
    #[serde(default)]
    bookmarks: bool,
}

/// What a batch has beside matches and a bookmark, each with its name.
fn notices(batch: &Batch) -> impl Iterator<Item = (&str, Value)> {
    let waits_for = batch.waits_for.iter().map(|sources| ("waits_for", json!(sources)));
    batch.gaps.iter().map(|gap| ("gap", json!(gap))).chain(waits_for)
}

fn as_lines(batch: Result<Batch, Error>, has_bookmark: bool) -> String {
    let batch = match batch {
        Ok(batch) => batch,
        Err(cause) => return format!("{}\n", json!({ "error": cause.to_string() })),
    };
    let line = |(name, value): (&str, Value)| format!("{{\"cep.{name}\":{value}}}\n");
    let (matches, last) = (batch.matches.iter().map(|found| format!("{found}\n")), ("bookmark", json!(batch.bookmark)));
    let lines = String::from_iter(notices(&batch).map(line).chain(matches).chain(has_bookmark.then(|| line(last))));
    if lines.is_empty() { "\n".into() } else { lines }
}

fn as_events(batch: Result<Batch, Error>) -> String {
    let event = |(name, value): (&str, Value)| format!("event: {name}\ndata: {value}\n\n");
    match batch {
        Ok(batch) => {
            let matches = batch.matches.iter().map(|found| format!("data: {found}\n\n"));
            notices(&batch).map(event).chain(matches).chain([format!("id: {}\n\n", batch.bookmark)]).collect()
        }
        Err(cause) => event(("refusal", json!(cause.to_string()))),
    }
}

pub async fn follow(
    State(control): State<Control>,
    parameters: Result<Query<Parameters>, QueryRejection>,
    (method, headers): (Method, HeaderMap),
    body: String,
) -> Result<Response, Refusal> {
    let Parameters { text, after, name, since, bookmarks } = parameters.map_err(|it| Error::Invalid(it.body_text()))?.0;
    // Any page can make a browser send a GET.
    if name.is_some() && method != Method::POST {
        return Err(Error::Invalid("a subscription with a `name` is made by POST".into()).into());
    }
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let (are_events, has_bookmarks) =
        (header("accept").is_some_and(|it| it.contains(EVENT_STREAM)), bookmarks || name.is_some());
    let start = Start { after: header("last-event-id").map(String::from).or(after), name, since };
    let batches = Box::pin(control.subscribe(text.unwrap_or(body), start).await?);
    let texts = futures::stream::unfold(batches, move |mut batches| async move {
        let text = match tokio::time::timeout(KEEP_ALIVE, batches.next()).await {
            Ok(batch) if are_events => as_events(batch?),
            Ok(batch) => as_lines(batch?, has_bookmarks),
            Err(_) => "\n".into(),
        };
        Some((Ok::<_, Infallible>(text), batches))
    });
    let kind = if are_events { EVENT_STREAM } else { "application/jsonl" };
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")], Body::from_stream(texts)).into_response())
}

#[derive(Serialize, JsonSchema)]
pub struct Subscriptions {
    node: String,
    subscribers: usize,
    /// By name.
    bookmarks: BTreeMap<String, String>,
}

pub async fn list(control: Control, _: Nothing) -> Result<Subscriptions, Error> {
    let (subscribers, bookmarks) = (control.desk.ask(|desk| desk.subscribers()).await?, control.bookmarks().await?);
    Ok(Subscriptions { node: control.local.name.clone(), subscribers, bookmarks })
}

pub async fn acknowledge(
    State(control): State<Control>,
    (method, Path(name)): (Method, Path<String>),
    bookmark: String,
) -> Result<Json<Value>, Refusal> {
    control.acknowledge(&name, (method == Method::PUT).then_some(&bookmark)).await?;
    Ok(Json(json!({})))
}
