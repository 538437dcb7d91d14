//! What a connector asks of its host.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cep_core::decode::Schema;
use cep_lang::Nanos;
use jiff::tz::TimeZone;

use cep_io::{RecordReader, Records, Syntax};

/// Takes a source's records.
pub trait Inlet: Clone + Send + Sync + 'static {
    /// How its bytes become records.
    fn syntax(&self) -> Syntax;
    /// The declarations in force, by which a format and a CSV header are found.
    fn schema(&self) -> Arc<Schema>;
    /// The name of the type that all its records have.
    fn bound_type(&self) -> Option<&str> {
        None
    }
    /// Reads its records as the host will, so that they can be merged by their times.
    fn record_reader(&self) -> RecordReader;
    /// If its events are live, the zone of the times that name none.
    fn live_zone(&self) -> Option<TimeZone>;
    /// The `position` that had last been stored when the source was started. It is empty if there is none.
    fn position(&self) -> Bytes;
    /// Returns once the records and the source's position after them are on disk, both or neither. It waits
    /// for as long as the host has no room. An empty position leaves the last one in force.
    fn store(&self, records: Vec<Records>, position: Bytes) -> impl Future<Output = ()> + Send;
    /// Says how far the source is from having stored all there is. It begins as [`Pace::Behind`].
    fn set_pace(&self, pace: Pace);
}

/// Whether a source's silence means that nothing has happened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// No: it is cut off, or has more to read.
    Behind,
    /// All that was there at this time, by the wall clock, is stored.
    ReadUntil(Nanos),
    /// It is listening, and cannot see what others may have kept for it. The host gives them time to send that.
    Listening,
}

/// A queue on disk. Its items have the same numbers and contents after any restart.
pub trait Outlet<T>: Send + 'static {
    /// Waits for some items after those handed out so far, and gives them with the number of the first. When the
    /// service stops and there are no more, it gives nothing. It loses no item if it is cancelled.
    fn next(&mut self) -> impl Future<Output = Option<(u64, Vec<T>)>> + Send;
    /// So many of the oldest items are dealt with. That is stored soon, together with the `memo`. After a restart
    /// the items come again that follow the last such call that was stored.
    fn done(&mut self, count: usize, memo: Bytes);
    /// One of the items cannot be delivered as things are; 0 is the oldest that is not done. Once it is done, the host
    /// keeps it aside, and hands it out again when it is told to.
    fn refuse(&mut self, item: usize, reason: String);
    /// Returns once the last call of `done` is stored.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;
    /// The memo that goes with the first item that is not done. It is empty if there is none.
    fn memo(&self) -> Bytes;
}

/// A match on its way to a sink.
#[derive(Clone, Debug, Default)]
pub struct Outgoing {
    /// The line that `cep run` prints for it, without the line break.
    pub json: String,
    /// Its id, with `.REVISION` after the first.
    pub id: String,
    /// The names and values of its rule's `by`.
    pub key: Vec<(String, String)>,
    /// Present if its rule has `clear when`, so that its field `resolved` tells whether an episode begins or ends.
    /// It is the rule's number in [`InForce`].
    pub clears: Option<u64>,
    /// Whether a repair has shown it to be false. Only Alertmanager is told so in this way.
    pub is_undone: bool,
    /// The wall clock when it was found.
    pub found_at: Option<Nanos>,
    /// So many bytes at the end of its JSON may be others when it is handed out again.
    pub unsteady: usize,
}

/// The rules that run, each with a number that changes when it begins anew and so forgets its episodes.
pub type InForce = BTreeMap<String, u64>;
