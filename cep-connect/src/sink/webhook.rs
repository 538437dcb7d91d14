//! Each match as one request.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cep_lang::Nanos;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::http::{Poster, Taken};
use super::strand;
use super::wording::{Match, Wording};
use crate::settings::Target;
use crate::{Endpoint, Health, Outgoing, Outlet};

/// An endpoint that takes this long, so many times in a row, gets several requests at once.
const SLOW: (Duration, usize) = (Duration::from_millis(40), 3);
const AT_ONCE: usize = 16;
/// After a 429 it gets one at a time for so long.
const THROTTLED: Duration = Duration::from_secs(600);
/// How far a match may go ahead of the oldest that is not done.
const WINDOW: usize = 1024;

pub struct Webhook {
    poster: Poster,
    wording: Wording,
    is_strict: bool,
    /// Whether its target has one incident for each rule and key.
    has_incidents: bool,
}

/// By strand, when the episode began for which an incident is open.
type Incidents = BTreeMap<u64, Nanos>;

/// Whether a match resolves an episode that a late event has brought, and would close the incident of a later one.
fn is_outdated(outgoing: &Outgoing, strand: u64, open: &mut Incidents) -> bool {
    let Some(found) = outgoing.clears.and_then(|_| Match::of(outgoing).ok()) else { return false };
    let time = found.end.parse().map_or(Nanos::MAX, |end: jiff::Timestamp| end.as_nanosecond() as Nanos);
    let began = open.remove(&strand);
    let is_outdated = found.resolved && began > Some(time);
    open.extend((!found.resolved || is_outdated).then(|| (strand, began.unwrap_or(time).max(time))));
    is_outdated
}

struct Waiting {
    /// Until it is on its way.
    outgoing: Option<Outgoing>,
    strand: u64,
    is_done: bool,
}

impl Webhook {
    pub fn new(Endpoint(keys): &Endpoint, folder: &Path, health: Arc<Health>) -> io::Result<Webhook> {
        let Ok([poster]) = <[Poster; 1]>::try_from(Poster::all(keys, folder, &health)?) else {
            return Err(io::Error::other("a webhook has one `url`; for another, add a sink"));
        };
        // A chat takes about a message a second, and shows them in the order of their arrival.
        let is_strict = keys.is_strict || matches!(keys.template, Some(Target::Slack | Target::Teams));
        let has_incidents = keys.template == Some(Target::PagerDuty);
        Ok(Webhook { poster, wording: Wording::new(keys, folder, health)?, is_strict, has_incidents })
    }

    async fn deliver(&self, number: usize, outgoing: Outgoing) -> (usize, Result<Taken, String>) {
        let posting = async { self.poster.post(self.wording.body(&outgoing)?.into(), Some(&outgoing.id)).await };
        (number, posting.await)
    }

    pub async fn run(self, mut outlet: impl Outlet<Outgoing>) {
        let (mut waiting, mut posts) = (VecDeque::<Waiting>::new(), FuturesUnordered::new());
        let (mut done, mut slow_answers, mut throttled_at, mut is_open) = (0, 0, None::<Instant>, true);
        let (mut memo, mut incidents) = (outlet.memo(), Incidents::new());
        incidents.extend(postcard::from_bytes::<Incidents>(&memo).into_iter().flatten().filter(|_| self.has_incidents));
        loop {
            while waiting.pop_front_if(|oldest| oldest.is_done).is_some() {
                outlet.done(1, memo.clone());
                done += 1;
            }
            let is_eager =
                !self.is_strict && !self.poster.is_retrying() && throttled_at.is_none_or(|at| at.elapsed() > THROTTLED);
            let (most, mut busy) = (if is_eager && slow_answers >= SLOW.1 { AT_ONCE } else { 1 }, HashSet::new());
            for (one, number) in waiting.iter_mut().zip(done..).take(WINDOW).filter(|(one, _)| !one.is_done) {
                if posts.len() >= most {
                    break;
                } else if busy.insert(one.strand) {
                    posts.extend(one.outgoing.take().map(|outgoing| self.deliver(number, outgoing)));
                }
            }
            tokio::select! {
                Some((number, outcome)) = posts.next() => {
                    match outcome {
                        Ok(Taken { took, was_throttled }) => {
                            slow_answers = if took > SLOW.0 { slow_answers + 1 } else { 0 };
                            throttled_at = was_throttled.then(Instant::now).or(throttled_at);
                        }
                        Err(reason) => outlet.refuse(number - done, reason),
                    }
                    waiting[number - done].is_done = true;
                }
                next = outlet.next(), if is_open && waiting.len() < WINDOW => {
                    is_open = next.is_some();
                    for outgoing in next.into_iter().flat_map(|(_, matches)| matches) {
                        let strand = strand(&outgoing);
                        let is_done = self.has_incidents && is_outdated(&outgoing, strand, &mut incidents);
                        waiting.push_back(Waiting { strand, outgoing: Some(outgoing), is_done });
                    }
                    memo = Bytes::from(postcard::to_stdvec(&incidents).unwrap_or_default());
                }
                else => return,
            }
        }
    }
}
