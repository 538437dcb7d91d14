//! A stand-in for your routes, the middleware that watches them, and the matches as server-sent events.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use cep_core::Match;
use futures::stream;
use tokio::sync::broadcast::WeakSender;

use crate::monitor::Monitor;

pub fn routes(monitor: Arc<Monitor>, alerts: WeakSender<Match>) -> Router {
    Router::new()
        .route("/login/{user}", post(login))
        .route("/orders/{order}", post(StatusCode::CREATED))
        .route("/orders/{order}/payment", post(StatusCode::OK))
        .route_layer(from_fn_with_state(monitor, observe))
        .route("/alerts", get(listen).with_state(alerts))
}

async fn login(password: String) -> StatusCode {
    if password == "open sesame" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}

/// The `Request` of the rules.
#[derive(serde::Serialize)]
struct Served<'s> {
    route: &'s str,
    status: u16,
    #[serde(flatten)]
    parameters: HashMap<String, String>,
}

async fn observe(
    State(monitor): State<Arc<Monitor>>,
    route: MatchedPath,
    Path(parameters): Path<HashMap<String, String>>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    let served = Served { route: route.as_str(), status: response.status().as_u16(), parameters };
    // A fault in monitoring is no reason to fail the request.
    if let Err(error) = monitor.push("Request", &served) {
        eprintln!("cannot monitor a request: {error}");
    }
    response
}

/// The matches from now on. The stream ends when the service stops, or if the client falls far behind.
async fn listen(State(alerts): State<WeakSender<Match>>) -> Result<impl IntoResponse, StatusCode> {
    let receiver = alerts.upgrade().ok_or(StatusCode::SERVICE_UNAVAILABLE)?.subscribe();
    let events = stream::unfold(receiver, |mut receiver| async move {
        let found = receiver.recv().await.ok()?;
        Some((Event::default().id(found.id()).json_data(&found), receiver))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}
