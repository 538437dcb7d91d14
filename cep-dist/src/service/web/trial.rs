//! Trying declarations on a node's live events. It is a machine of its own, which stores and delivers nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use cep_lang::editor::declarations;
use cep_node::format::frame::{File, Revision};
use cep_node::format::journal::{Entry, LogBatch};
use cep_node::machine::Machine;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Semaphore, mpsc};

use super::{Refusal, refusal};
use crate::service::Error;
use crate::service::control::Control;
use crate::service::setup::for_trial;

pub const AT_ONCE: usize = 4;
const BEHIND: &str = "{\"error\":\"the trial has fallen behind the events, and has ended\"}\n";
const MAX_STATE: u64 = 256 << 20;
/// An empty line shows whether anyone still reads.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The rules in force with these declarations, each in place of any of its name.
fn with(revision: &Revision, text: &str) -> Revision {
    let (mut revision, names): (_, Vec<_>) =
        (revision.clone(), declarations(text).into_iter().filter_map(|(name, _)| name).collect());
    for File { text: file, .. } in &mut revision.files {
        // Tests go too, since they may expect what is no longer emitted.
        for (_, range) in declarations(file)
            .into_iter()
            .rev()
            .filter(|(name, _)| name.as_ref().is_none_or(|name| names.contains(name)))
        {
            file.replace_range(range.clone(), &"\n".repeat(file[range].matches('\n').count()));
        }
    }
    revision.files.push(File { name: "typed".into(), text: text.into() });
    revision
}

pub async fn run(control: Control, text: String, trials: Arc<Semaphore>) -> Result<Response, Refusal> {
    let Ok(turn) = trials.try_acquire_owned() else {
        return Ok(refusal(StatusCode::TOO_MANY_REQUESTS, format!("{AT_ONCE} trials are running already")));
    };
    let (setup, mut batches) =
        (control.setup().await?, control.driver.batches.upgrade().ok_or_else(Error::stopped)?.subscribe());
    let tried: Vec<_> = declarations(&text).into_iter().filter_map(|(name, _)| name).collect();
    if setup.sources_at(&control.local.name).next().is_none() {
        return Err(Error::Invalid("this node has no source: connect to one that has".into()).into());
    }
    let start = move || {
        let deployment = for_trial(&control.local, with(&setup.deployment.revision, &text), MAX_STATE)?;
        let mut machine = Machine::new(Arc::new(deployment), None, "");
        machine.apply(&LogBatch::new(0, [Entry::Revise(Box::default())]))?;
        Ok::<_, Error>(machine)
    };
    let mut machine = tokio::task::spawn_blocking(start).await.map_err(|_| Error::stopped())??;
    let (lines, mut written) = mpsc::channel::<String>(16);
    tokio::spawn(async move {
        let _turn = turn;
        loop {
            let batch = tokio::select! {
                () = lines.closed() => return,
                batch = tokio::time::timeout(KEEP_ALIVE, batches.recv()) => batch,
            };
            let text = match batch {
                Ok(Ok(batch)) => {
                    let is_input = |entry: &&Entry| {
                        matches!(
                            entry,
                            Entry::Records(_) | Entry::Tick(_) | Entry::ShortenLateness(_) | Entry::Pulse(())
                        )
                    };
                    let entries = batch.entries.iter().flat_map(|slot| &slot.entry).filter(is_input).cloned();
                    let Ok(effects) = tokio::task::block_in_place(|| machine.apply(&LogBatch::new(batch.now, entries)))
                    else {
                        return;
                    };
                    effects
                        .matched
                        .iter()
                        .filter(|(found, _)| tried.iter().any(|name| name == found.rule()))
                        .map(|(_, line)| format!("{line}\n"))
                        .collect()
                }
                Ok(Err(RecvError::Lagged(_))) => return lines.send(BEHIND.into()).await.unwrap_or(()),
                Ok(Err(RecvError::Closed)) => return,
                Err(_) => "\n".to_owned(),
            };
            if !text.is_empty() && lines.send(text).await.is_err() {
                return;
            }
        }
    });
    let stream =
        futures::stream::poll_fn(move |context| written.poll_recv(context).map(|text| text.map(Ok::<_, Infallible>)));
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], Body::from_stream(stream)).into_response())
}
