//! Subscriptions as clients see them. The `compiler` makes queries of their texts, and the `desk` runs those.

mod compiler;
mod desk;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cep_core::Match;
use cep_node::format::feed::Bookmark;
use cep_node::format::frame::{Command, Verb};
use cep_node::format::journal::Entry;
use cep_node::format::{decode, encode};
use cep_node::pubsub;
pub use compiler::{MAX_STATE, Queries};
pub use desk::DeskHandle;
use futures::{Stream, StreamExt};

use super::Error;
use super::control::Control;
use super::status::Time;

pub const TEXT_BYTES: usize = 64 << 10;
const BOOKMARK_BYTES: usize = 64 << 10;
const NAME_BYTES: usize = 100;
const MOST_NAMES: usize = 1000;

/// Where a subscription begins: at the first of these that there is, or else now.
#[derive(Clone, Debug, Default)]
pub struct Start {
    /// After the batch that had this bookmark.
    pub after: Option<String>,
    /// After the last bookmark that was acknowledged under this name, at any node. A new name is kept from now on.
    pub name: Option<String>,
    /// With the matches that end at this time, such as `2025-01-31T12:00:00Z`, or so long ago, such as `10m`.
    pub since: Option<String>,
}

/// What a subscriber is told at one time. One comes every few seconds even without matches.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Matches and withdrawals.
    pub matches: Vec<Match>,
    /// In words, what it will never be told.
    pub gaps: Vec<String>,
    /// The sources that hold it up, if those are others than in the last batch.
    pub waits_for: Option<Vec<String>>,
    /// Where it stands after those.
    pub bookmark: String,
}

fn bookmark(text: &str) -> Result<Bookmark, Error> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).ok().filter(|it| (1..=BOOKMARK_BYTES).contains(&it.len()));
    bytes
        .and_then(|bytes| decode(&bytes.into()))
        .ok_or_else(|| Error::Invalid("that is no bookmark of a subscription".into()))
}

impl Control {
    /// Unless it goes on from a bookmark, it has begun by the time this returns.
    pub async fn subscribe(
        &self,
        text: String,
        Start { after, name, since }: Start,
    ) -> Result<impl Stream<Item = Result<Batch, Error>> + Send + use<>, Error> {
        if text.len() > TEXT_BYTES {
            return Err(Error::TooLarge(format!("a subscription may have {} KiB of text", TEXT_BYTES >> 10)));
        }
        self.setup().await?;
        let kept = if let Some(name) = &name { self.kept_bookmark(name).await? } else { None };
        let (is_new, since) = (kept.is_none(), since.map(|it| Time::ago("since", &it)).transpose()?.map(|it| it.0));
        let from = after.or(kept);
        let start = match &from {
            Some(text) => pubsub::Start::After(bookmark(text)?),
            None => since.map_or(pubsub::Start::Now, pubsub::Start::Since),
        };
        let mut batches = self.desk.ask(move |desk| desk.subscribe(&text, start)).await??;
        let shown = |pubsub::Batch { matches, gaps, waits_for, bookmark }| Batch {
            matches,
            gaps,
            waits_for,
            bookmark: BASE64_URL_SAFE_NO_PAD.encode(encode(&bookmark)),
        };
        let mut batches = futures::stream::poll_fn(move |cx| batches.poll_recv(cx)).map(move |it| it.map(shown));
        // The first has no matches yet.
        let first = if from.is_none() { batches.next().await.transpose()? } else { None };
        if let Some(name) = name.filter(|_| is_new) {
            let begin = from.or(first.as_ref().map(|it| it.bookmark.clone())).ok_or_else(Error::stopped)?;
            self.submit(Entry::Command(Command { to: begin, ..Command::new(Verb::KeepBookmark, name, true) })).await?;
        }
        Ok(futures::stream::iter(first.map(Ok)).chain(batches))
    }

    /// Fails unless the name is known or can be added.
    async fn kept_bookmark(&self, name: &str) -> Result<Option<String>, Error> {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) {
            return Err(Error::Invalid(format!("a name has up to {NAME_BYTES} letters, digits, `-` and `_`")));
        }
        let name = name.to_owned();
        let find =
            move |worker: &super::driver::Worker| match worker.processor.bookmarks().find(|it| it.subject == name) {
                None if worker.processor.bookmarks().count() >= MOST_NAMES => {
                    Err(Error::Invalid(format!("there are {MOST_NAMES} named subscriptions already")))
                }
                found => Ok(found.map(|it| it.to.clone())),
            };
        self.driver.worker.ask(find).await?
    }

    /// Those of named subscriptions, by their names.
    pub async fn bookmarks(&self) -> Result<BTreeMap<String, String>, Error> {
        let named = |kept: &Command| (kept.subject.clone(), kept.to.clone());
        self.driver.worker.ask(move |worker| worker.processor.bookmarks().map(named).collect()).await
    }

    /// Has a named subscription go on after this bookmark the next time, or without one forgets it.
    pub async fn acknowledge(&self, name: &str, reached: Option<&str>) -> Result<(), Error> {
        reached.map(bookmark).transpose()?;
        if self.kept_bookmark(name).await?.is_none() {
            return Err(Error::not_found("subscription", name, self.bookmarks().await?.keys().map(|it| &**it)));
        }
        let command = Command::new(Verb::KeepBookmark, name.into(), reached.is_some());
        self.submit(Entry::Command(Command { to: reached.unwrap_or("").trim().into(), ..command })).await.map(drop)
    }
}
