//! What the reorder buffer releases.

use std::ops::Range;
use std::sync::Arc;

use crate::place::Place;
use crate::route::{Hit, Routed, Router};

/// Events that follow one another both in their input and in the order of all events.
#[derive(Clone)]
pub struct Slice {
    pub routed: Arc<Routed>,
    pub events: Range<usize>,
    pub input: usize,
    pub first_ordinal: u64,
}

impl Slice {
    #[inline]
    pub fn place(&self, event: usize) -> Place {
        let (time, record) = (self.routed.events[event].time, self.routed.events[event].record);
        match self.routed.origins.get(event) {
            None => Place::of_event(time, self.input, self.first_ordinal + u64::from(record)),
            Some(&(input, ordinal)) => Place::of_event(time, input as usize, ordinal),
        }
    }

    /// Those that have hits, each with its number in the batch. They must have been [routed](Slice::route).
    #[inline]
    pub fn events(&self) -> impl DoubleEndedIterator<Item = (usize, Place, &[Hit])> {
        let events = self.events.clone().zip(&self.routed.events[self.events.clone()]);
        events
            .filter(|(_, event)| !event.hits.is_empty())
            .map(|(at, event)| (at, self.place(at), self.routed.hits_of(event)))
    }

    /// Routes an unrouted slice, in parts that have few enough hits.
    pub fn route(&self, router: &Router) -> impl Iterator<Item = Slice> {
        self.events.clone().step_by(router.events_at_once()).filter_map(|start| {
            let events = start..self.events.end.min(start + router.events_at_once());
            let routed = router.route(&self.routed.unrouted.as_ref()?.slice(events));
            Some(Slice { events: 0..routed.events.len(), routed: Arc::new(routed), ..*self })
        })
    }
}
