//! Matches as lines on standard output.

use std::io::{self, Write};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::lines;
use crate::retry::Retry;
use crate::{Health, Outgoing, Outlet};

pub fn open(mut outlet: impl Outlet<Outgoing>, health: Arc<Health>) -> io::Result<impl Future<Output = ()>> {
    let (writer, mut requests) = mpsc::channel::<(Vec<u8>, oneshot::Sender<io::Result<()>>)>(1);
    // A reader that has stalled would keep the runtime from stopping if this were one of its threads.
    thread::Builder::new().name("stdout".into()).spawn(move || {
        while let Some((lines, answer)) = requests.blocking_recv() {
            let mut stdout = io::stdout().lock();
            _ = answer.send(stdout.write_all(&lines).and_then(|()| stdout.flush()));
        }
    })?;
    let mut retry = Retry::new(health);
    Ok(async move {
        while let Some((_, matches)) = outlet.next().await {
            loop {
                let (answer, answered) = oneshot::channel();
                _ = writer.send((lines(&matches), answer)).await;
                let Err(cause) = answered.await.map_err(io::Error::other).flatten() else { break };
                tokio::time::sleep(retry.fail("standard output", &cause.into())).await;
            }
            retry.succeed();
            outlet.done(matches.len(), Bytes::new());
        }
    })
}
