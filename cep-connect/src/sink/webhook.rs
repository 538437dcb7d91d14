//! Each match as one request.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::http::Poster;
use super::strand;
use super::wording::Wording;
use crate::{Endpoint, Health, Outgoing, Outlet};

/// An endpoint that takes this long, so many times in a row, gets several requests at once.
const SLOW: (Duration, usize) = (Duration::from_millis(40), 3);
const AT_ONCE: usize = 16;
/// How far a match may go ahead of the oldest that is not done.
const WINDOW: usize = 1024;

pub struct Webhook {
    poster: Poster,
    wording: Wording,
    is_strict: bool,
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
        Ok(Webhook { poster, wording: Wording::new(keys, folder)?, is_strict: keys.is_strict })
    }

    async fn deliver(&self, number: usize, outgoing: Outgoing) -> (usize, Result<Duration, String>) {
        let posting = async { self.poster.post(self.wording.body(&outgoing)?.into(), Some(&outgoing.id)).await };
        (number, posting.await)
    }

    pub async fn run(self, mut outlet: impl Outlet<Outgoing>) {
        let (mut waiting, mut posts) = (VecDeque::<Waiting>::new(), FuturesUnordered::new());
        let (mut done, mut slow_answers, mut is_open) = (0, 0, true);
        loop {
            let is_slow = slow_answers >= SLOW.1 && !self.is_strict && self.poster.health.problem().is_none();
            let (most, mut busy) = (if is_slow { AT_ONCE } else { 1 }, HashSet::new());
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
                        Ok(took) => slow_answers = if took > SLOW.0 { slow_answers + 1 } else { 0 },
                        Err(reason) => outlet.refuse(number - done, reason),
                    }
                    waiting[number - done].is_done = true;
                    while waiting.pop_front_if(|oldest| oldest.is_done).is_some() {
                        outlet.done(1, Bytes::new());
                        done += 1;
                    }
                }
                next = outlet.next(), if is_open && waiting.len() < WINDOW => {
                    is_open = next.is_some();
                    let new = |outgoing| Waiting { strand: strand(&outgoing), outgoing: Some(outgoing), is_done: false };
                    waiting.extend(next.into_iter().flat_map(|(_, matches)| matches).map(new));
                }
                else => return,
            }
        }
    }
}
