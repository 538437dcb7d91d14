//! A web service that watches its own requests, and keeps what it has seen through a restart.
//!
//! ```text
//! cargo run -p monitor -- examples/monitor/rules.cep monitor.state 3000
//! curl -N localhost:3000/alerts
//! curl -d wrong localhost:3000/login/ann    # three times
//! ```

mod monitor;
mod web;

use std::error::Error;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use cep_core::{Match, Rules};
use futures::StreamExt;
use tokio::net::TcpListener;
use tokio::sync::{Notify, broadcast};
use tokio::{task, time};

use monitor::Monitor;

/// A crash loses the requests of at most this long.
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// How many matches a client of `/alerts` may fall behind.
const BACKLOG: usize = 1024;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), Box<dyn Error>> {
    let [_, rules, state, port] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: monitor RULES STATE PORT".into());
    };
    let (rules, state) = (Rules::compile(&fs::read_to_string(rules)?)?, Path::new(state));
    let monitor = Arc::new(Monitor::open(&rules, state)?);

    let stop = Arc::new(Notify::new());
    let on_signal = Arc::clone(&stop);
    ctrlc::set_handler(move || on_signal.notify_one())?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?)).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    let alerts = broadcast::Sender::new(BACKLOG);
    let server = axum::serve(listener, web::routes(Arc::clone(&monitor), alerts.downgrade()));
    let mut server =
        task::spawn(server.with_graceful_shutdown(watch(Arc::clone(&monitor), alerts, stop)).into_future());

    // One save at a time, and the last once no request is left.
    loop {
        let ended = time::timeout(SAVE_EVERY, &mut server).await;
        match (task::block_in_place(|| monitor.save(state)), ended) {
            (saved, Ok(served)) => return Ok(saved.and(served?)?),
            (Err(error), _) => eprintln!("cannot save {}: {error}", state.display()),
            _ => {}
        }
    }
}

/// Moves the clock and reports matches, until the service is told to stop.
async fn watch(monitor: Arc<Monitor>, alerts: broadcast::Sender<Match>, stop: Arc<Notify>) {
    let report = monitor.matches().for_each(async |found| {
        println!("{found}");
        // It fails only if nobody listens.
        _ = alerts.send(found);
    });
    tokio::select! {
        () = report => {}
        () = monitor.keep_time() => {}
        () = stop.notified() => {}
    }
}
