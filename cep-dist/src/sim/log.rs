//! A source's events, in order.

use std::collections::VecDeque;
use std::io;

use cep_core::internal::{Batch, Entry, Sequencer};
use cep_io::sort::{SORT_BYTES, Sorter};
use cep_lang::Nanos;

use crate::Network;

/// What a source has to say next.
pub enum Logged {
    /// An event.
    Event(Entry),
    /// That this was the latest time of any of its events, wanted or not.
    End(Nanos),
}

impl Logged {
    /// When it is said.
    pub fn time(&self) -> Nanos {
        match self {
            Logged::Event(entry) => entry.place.time,
            Logged::End(time) => *time,
        }
    }
}

/// Events in the order of their places, and then their end.
pub type Log<'s> = Box<dyn Iterator<Item = Logged> + 's>;

/// The log of a source that has these batches. They are read as they are needed.
pub fn log_of<'s>(
    network: &Network,
    source: usize,
    lateness: Nanos,
    mut batches: impl Iterator<Item = Batch> + 's,
) -> Log<'s> {
    let (mut sequencer, mut ready) =
        (Some(Sequencer::new(source, Some(lateness), network.graph.wanted_of(source))), VecDeque::new());
    let mut end = None;
    Box::new(std::iter::from_fn(move || {
        while let Some(open) = sequencer.as_mut().filter(|_| ready.is_empty()) {
            let Some(batch) = batches.next() else {
                open.end();
                (end, sequencer) = (Some(open.release(&mut ready)), None);
                break;
            };
            open.push(&batch);
            open.release(&mut ready);
        }
        ready.pop_front().map(Logged::Event).or_else(|| end.take().map(Logged::End))
    }))
}

/// The log of a source whose batches may be in any order. They are sorted on disk first. The log ends early if that
/// cannot be read again.
pub fn sorted_log_of(
    network: &Network,
    source: usize,
    batches: impl Iterator<Item = Batch>,
) -> io::Result<Log<'static>> {
    let (mut sequencer, mut sorter) =
        (Sequencer::new(source, None, network.graph.wanted_of(source)), Sorter::new(SORT_BYTES));
    let (mut entries, mut numbers, mut end) = (Vec::new(), 0.., Nanos::MIN);
    for batch in batches {
        sequencer.push(&batch);
        end = sequencer.flush(&mut entries);
        for (entry, number) in entries.drain(..).zip(&mut numbers) {
            sorter.push((entry.place.time, 0, number), &crate::item::encode(&entry));
        }
        sorter.check()?;
    }
    let mut sorted = sorter.finish()?;
    let events = std::iter::from_fn(move || postcard::from_bytes(sorted.next_item().ok()??.1).ok());
    Ok(Box::new(events.map(Logged::Event).chain([Logged::End(end)])))
}
