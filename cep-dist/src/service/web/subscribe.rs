//! The routes of subscriptions.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Refusal;
use crate::service::control::Control;
use crate::service::{Batch, Error, Start};

/// An empty line shows whether anyone still reads.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    text: Option<String>,
    after: Option<String>,
    name: Option<String>,
    since: Option<String>,
    #[serde(default)]
    bookmarks: bool,
}

fn as_lines(batch: Result<Batch, Error>, has_bookmark: bool) -> String {
    let lines = match batch {
        Ok(Batch { matches, gaps, bookmark }) => {
            let (gaps, matches) =
                (gaps.iter().map(|gap| json!({ "cep.gap": gap }).to_string()), matches.iter().map(ToString::to_string));
            let last = if has_bookmark { json!({ "cep.bookmark": bookmark }).to_string() } else { String::new() };
            let mut lines = Vec::from_iter(gaps.chain(matches));
            lines.extend((has_bookmark || lines.is_empty()).then_some(last));
            lines
        }
        Err(cause) => vec![json!({ "error": cause.to_string() }).to_string()],
    };
    lines.join("\n") + "\n"
}

fn as_events(batch: Result<Batch, Error>) -> String {
    match batch {
        Ok(Batch { matches, gaps, bookmark }) => {
            let gaps = gaps.iter().map(|gap| format!("event: gap\ndata: {}\n\n", json!(gap)));
            let matches = matches.iter().map(|found| format!("data: {found}\n\n"));
            gaps.chain(matches).chain([format!("id: {bookmark}\n\n")]).collect()
        }
        Err(cause) => format!("event: refusal\ndata: {}\n\n", json!(cause.to_string())),
    }
}

pub async fn follow(
    State(control): State<Control>,
    Query(Parameters { text, after, name, since, bookmarks }): Query<Parameters>,
    (method, headers): (Method, HeaderMap),
    body: String,
) -> Result<Response, Refusal> {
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

pub async fn list(State(control): State<Control>) -> Result<Json<Value>, Refusal> {
    let (subscribers, kept) = (control.desk.ask(|desk| desk.subscribers()).await?, control.bookmarks().await?);
    Ok(Json(json!({ "node": control.local.name, "subscribers": subscribers, "bookmarks": kept })))
}

pub async fn acknowledge(
    State(control): State<Control>,
    (method, Path(name)): (Method, Path<String>),
    bookmark: String,
) -> Result<Json<Value>, Refusal> {
    control.acknowledge(&name, (method == Method::PUT).then_some(&bookmark)).await?;
    Ok(Json(json!({})))
}
