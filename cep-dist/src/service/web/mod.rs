//! The HTTP server: its `connections`, and behind a `guard` the `routes` and the `console`. The routes are listed in an `api`,
//! which also describes them. Those with more to do are `upload`s, `metrics`, `backup`s and ways to `subscribe`.

mod api;
mod backup;
mod connections;
mod console;
mod guard;
mod metrics;
mod routes;
mod subscribe;
mod upload;

use std::net::SocketAddr;
use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
pub use guard::Guard;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Error;
use super::control::Control;

/// How long the requests in hand have to finish.
const LAST_CALL: Duration = Duration::from_secs(2);

pub struct Server {
    pub address: SocketAddr,
    stops: watch::Sender<bool>,
    task: JoinSet<()>,
}

impl Server {
    pub fn start(control: &Control, mut guard: Guard) -> Result<Server, Error> {
        let failed = |cause| Error::Config(format!("cannot listen at {}: {cause}", control.local.http));
        let listener = listen(guard.address).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        if guard.address.port() == 0
            && let Err(cause) = control.local.note_address("http", address)
        {
            tracing::warn!(%cause, "commands will find this service only by its URL");
        }
        let (stops, tls, mut task) = (watch::Sender::new(false), guard.tls.take(), JoinSet::new());
        tracing::info!(
            node = control.local.name,
            "serving {}://{address}",
            if tls.is_some() { "https" } else { "http" }
        );
        let routes = routes::all()
            .merge(console::pages())
            .with_state(control.clone())
            .layer(axum::middleware::from_fn_with_state(std::sync::Arc::new(guard), guard::check));
        task.spawn(connections::serve(listener, tls, routes, stops.subscribe()));
        Ok(Server { address, stops, task })
    }

    pub async fn stop(&mut self) {
        self.stops.send_replace(true);
        _ = tokio::time::timeout(LAST_CALL, self.task.join_next()).await;
        self.task.shutdown().await;
    }
}

/// With room for a fleet of senders that all come back at once.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn refusal(code: StatusCode, message: impl ToString) -> Response {
    let may_pass = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&code);
    (code, may_pass.then_some([(header::RETRY_AFTER, "1")]), Json(serde_json::json!({ "error": message.to_string() })))
        .into_response()
}

/// An [`Error`] as an answer. That itself promises nothing about axum.
pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(cause: Error) -> Refusal {
        Refusal(cause)
    }
}

fn code_of(cause: &Error) -> StatusCode {
    match cause {
        Error::Config(_) | Error::Invalid(_) => StatusCode::BAD_REQUEST,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        Error::State(_) | Error::Broker(_) | Error::Unavailable(_) | Error::Missed(_) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refusal(code_of(&self.0), self.0)
    }
}
