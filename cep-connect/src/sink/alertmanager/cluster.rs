//! Alertmanagers share their notifications, but not their alerts. So each is sent all, at its own pace.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::sink::http::{Poster, Taken};

/// For so long a member is offered what another has taken, and so many requests may wait for it.
const OFFERED: Duration = Duration::from_secs(60);
const WAITING: usize = 10_000;
const LAST_CALL: Duration = Duration::from_secs(1);

/// A body, when it was first sent, and where its outcome goes.
type Request = (Bytes, Instant, mpsc::Sender<Result<Taken, String>>);

pub struct Cluster {
    queues: Vec<mpsc::Sender<Request>>,
    members: JoinSet<()>,
}

impl Cluster {
    pub fn new(posters: Vec<Poster>) -> Cluster {
        let (mut members, is_alone) = (JoinSet::new(), posters.len() == 1);
        let start = |poster| {
            let (queue, requests) = mpsc::channel(WAITING);
            members.spawn(serve(poster, requests, is_alone));
            queue
        };
        Cluster { queues: posters.into_iter().map(start).collect(), members }
    }

    /// Returns once some member has taken the alerts, or all have refused them.
    pub async fn post(&self, alerts: Value) -> Result<(), String> {
        let (body, (outcome, mut outcomes)) = (Bytes::from(alerts.to_string()), mpsc::channel(self.queues.len()));
        self.queues.iter().for_each(|queue| _ = queue.try_send((body.clone(), Instant::now(), outcome.clone())));
        drop(outcome);
        let mut refusal = String::new();
        while let Some(outcome) = outcomes.recv().await {
            let Err(reason) = outcome else { return Ok(()) };
            refusal = reason;
        }
        Err(refusal)
    }

    /// Gives the slower members a moment.
    pub async fn finish(self) {
        drop(self.queues);
        _ = timeout(LAST_CALL, self.members.join_all()).await;
    }
}

async fn serve(mut poster: Poster, mut requests: mpsc::Receiver<Request>, is_alone: bool) {
    let base = poster.url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts").to_owned();
    poster.url.set_path(&format!("{base}/api/v2/alerts"));
    while let Some((body, sent, outcomes)) = requests.recv().await {
        tokio::select! {
            biased;
            _ = futures::future::join(outcomes.closed(), sleep_until(sent + OFFERED)) => {}
            outcome = poster.post(body, None) => {
                // If another member takes it, nothing else would show this.
                outcome.as_ref().err().filter(|_| !is_alone).inspect(|reason| poster.report(reason));
                _ = outcomes.try_send(outcome);
            }
        }
    }
}
