//! Reading inputs through a sort on disk, and handing their events to the engine in order.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cep_core::exec::Runtime;
use cep_core::order::Unsorted;
use cep_core::program::Routed;

use super::intake::Intake;
use super::pass::TICK;
use super::{Observer, Ordering, Run};
use crate::Error;
use crate::feed::{Chunk, first_ready};
use crate::sort::{SORT_BYTES, Sorted, Sorter};

/// How many files are being parsed at once. One that is small keeps only one thread busy.
const FILES_AHEAD: usize = 4;
/// The engine gets sorted events in batches of about so many bytes.
const BATCH_BYTES: usize = 128 << 10;

/// Sorts the events of some inputs into one stream. Gives nothing if the observer has had enough before their end.
pub fn sort(
    run: &Run,
    inputs: Range<usize>,
    intake: &mut Intake,
    runtime: &mut Runtime,
    observer: &mut dyn Observer,
) -> Result<Option<Sorted>, Error> {
    let (mut sorter, mut feeds, mut unopened) = (Sorter::new(SORT_BYTES), VecDeque::new(), inputs.clone());
    for at in inputs {
        for next in unopened.by_ref().take(FILES_AHEAD - feeds.len()) {
            feeds.push_back(run.feeder.open(&run.inputs[next], 2)?);
        }
        let (Some(mut feed), Ordering::Sorted(lateness)) = (feeds.pop_front(), run.orderings[at]) else { continue };
        let (mut unsorted, bytes_before) = (Unsorted::new(at, lateness), intake.report.bytes);
        loop {
            if first_ready([&feed], TICK).is_some() {
                let Some(Chunk { block, decoded, routed, .. }) = feed.next().transpose()? else { break };
                intake.see(at, &block, &decoded);
                let notices = runtime.push_unsorted(&mut unsorted, routed, &mut |key, event| sorter.push(key, event));
                sorter.check().map_err(Error::Scratch)?;
                intake.tell(at, &block, decoded, &notices, observer);
                intake.report.bytes = bytes_before + feed.gauge.bytes.load(Relaxed);
            }
            if observer.caught_up(&intake.report)?.is_break() {
                // All that a silent pipe has said can still be run.
                if run.inputs[at].is_finite() || !feed.is_starved() || !feeds.is_empty() {
                    return Ok(None);
                }
                intake.is_stop_heeded = true;
                break;
            }
        }
        runtime.end_unsorted(unsorted, &mut |key, event| sorter.push(key, event));
    }
    sorter.finish().map(Some).map_err(Error::Scratch)
}

/// Nothing, at the end.
pub fn next_batch(sorted: &mut Sorted) -> io::Result<Option<Routed>> {
    let (mut routed, mut bytes) = (Routed::default(), 0);
    while bytes < BATCH_BYTES
        && let Some((key, event)) = sorted.next_item()?
    {
        routed.unpack(key, event).ok_or_else(|| io::Error::other("a temporary file was damaged"))?;
        bytes += event.len();
    }
    Ok((bytes > 0).then_some(routed))
}
