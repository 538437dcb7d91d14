//! `cep serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use cep_dist::{Reload, Service};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "SIGHUP reloads the config, the rules and the tables. SIGTERM or Ctrl-C stops it.")]
pub struct Arguments {
    /// The config
    config: PathBuf,
    /// Which of its [nodes] this is
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// How to log on standard error [default: text on a terminal, and otherwise json]
    #[arg(long, value_name = "FORMAT", value_enum)]
    log: Option<Log>,
}

impl Arguments {
    pub fn of(config: PathBuf) -> Arguments {
        Arguments { config, node: None, log: Some(Log::Text) }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Log {
    Text,
    Json,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    // Only our own lines, since a library's might hold a URL with a secret in it.
    let (ours, lines) = (
        Targets::new().with_target("cep", Level::INFO),
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false),
    );
    let lines = match arguments.log.map_or(io::stderr().is_terminal(), |log| log == Log::Text) {
        true => lines.boxed(),
        false => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    // The usual soft limit of 1,024 open files is for programs that use `select`. Patterns and senders need more.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(serve(arguments));
    // A sink may be stuck in a write to a pipe.
    runtime.shutdown_background();
    outcome
}

async fn serve(Arguments { config, node, .. }: &Arguments) -> Result<bool, Failure> {
    let (mut hangups, mut ends, mut interrupts) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A limit on the size of files is then an error like a full disk.
    let _too_large = signal(SignalKind::from_raw(signal_hook::consts::SIGXFSZ))?;
    let service = match node {
        Some(node) => Service::start_node(config, node).await?,
        None => Service::start(config).await?,
    };
    let reloads = async {
        while hangups.recv().await.is_some() {
            match service.reload().await {
                Ok(Reload::Pending) => tracing::warn!("the change waits for a node that does not answer"),
                Ok(_) => tracing::info!("reloaded"),
                Err(cause) => tracing::error!(%cause, "nothing is changed"),
            }
        }
    };
    tokio::select! {
        () = reloads => {}
        cause = service.failure() => return Err(cause.into()),
        _ = ends.recv() => {}
        _ = interrupts.recv() => {}
    }
    tracing::info!("stopping");
    service.stop().await?;
    Ok(true)
}
