//! Accepting connections. They may take only some of the process's open files, so the idle ones make room for new ones.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const CONNECTIONS: u64 = 4096;
/// How long a connection may wait with its next request's head. Clients that pool theirs mostly give them up sooner.
const IDLE: Duration = Duration::from_secs(120);
const COMPLAINTS: Duration = Duration::from_secs(60);
/// How long a connection is safe from being closed for a new one: when it is idle, and with a request in hand.
const SAFE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(15)];

/// When a connection was last used. Each request in hand has a weak reference to it.
#[derive(Clone)]
struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    fn last(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn safe_until(&self) -> Instant {
        *self.last() + SAFE[usize::from(Arc::weak_count(&self.0) > 0)]
    }
}

/// Serves until it is told to stop, and then until the requests in hand are answered.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router, mut stops: watch::Receiver<bool>) {
    let most = getrlimit(Resource::Nofile).current.map_or(CONNECTIONS, |files| CONNECTIONS.min(files / 2)) as usize;
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<_, (AbortHandle, Activity)>::new());
    let mut complained = None::<Instant>;
    let mut complain = |problem: String| {
        if complained.is_none_or(|last| last.elapsed() > COMPLAINTS) {
            complained = Some(Instant::now());
            tracing::warn!("{problem}");
        }
    };
    loop {
        if open.len() > most {
            let oldest = open.values().min_by_key(|(_, activity)| activity.safe_until());
            oldest.filter(|(_, activity)| activity.safe_until() < Instant::now()).inspect(|(task, _)| task.abort());
        }
        let stream = tokio::select! {
            biased;
            () = stops.wait_for(|stops| *stops).map(drop) => break,
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|cause| cause.id(), |(id, ())| id));
                continue;
            }
            () = sleep(Duration::from_millis(20)), if open.len() > most => continue,
            stream = listener.accept(), if open.len() <= most => stream,
        };
        let Ok((stream, _)) = stream.inspect_err(|cause| complain(format!("cannot accept a connection: {cause}")))
        else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if open.len() == most {
            complain(format!("{most} connections are open, so each new one closes the one that is idle longest"));
        }
        let activity = Activity(Arc::new(Instant::now().into()));
        let connection = Connection { routes: routes.clone(), activity: activity.clone(), stops: stops.clone() };
        let task = tasks.spawn(connection.open(stream, tls.clone()));
        open.insert(task.id(), (task, activity));
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

struct Connection {
    routes: Router,
    activity: Activity,
    stops: watch::Receiver<bool>,
}

impl Connection {
    async fn open(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve(stream).await };
        if let Ok(Ok(stream)) = timeout(IDLE, tls.accept(stream)).await {
            self.serve(stream).await;
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let Connection { routes, activity, mut stops } = self;
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |request| {
            *activity.last() = Instant::now();
            let busy = Arc::downgrade(&activity.0);
            // An answer may go on for as long as it is read.
            let holding = move |frame| {
                let _busy = &busy;
                frame
            };
            routes.call(request).map(|answer| Ok::<_, Infallible>(answer?.map(|body| body.map_frame(holding))))
        });
        let mut builder = http1::Builder::new();
        let connection =
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE).serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            _ = &mut connection => return,
            () = stops.wait_for(|stops| *stops).map(drop) => connection.as_mut().graceful_shutdown(),
        }
        _ = connection.await;
    }
}
