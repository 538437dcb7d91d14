//! A node's sources, as subscribers' nodes read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use cep_lang::{Nanos, SECOND};

use super::query::{Query, Sieve};
use crate::format::feed::{Content, Lot, Parcel, Read, Recipient, Renew, Ticket};
use crate::machine::Excerpt;

/// A node that has not been heard from for so long has no subscribers any more.
const LEASE: Nanos = 10 * SECOND;
/// So many bytes of new events may be on their way to a node. It reads those that it misses from the history.
pub const WINDOW: u64 = 4 << 20;

/// A node with subscribers.
struct Reader {
    epoch: Nanos,
    /// By the number of their subscription.
    queries: BTreeMap<u64, Arc<Query>>,
    heard: Nanos,
    sent: u64,
    received: u64,
}

#[derive(Default)]
pub struct Publisher {
    readers: BTreeMap<String, Reader>,
    last_epoch: Option<Nanos>,
    /// By family, with the readers numbered in their order. It is made when it is needed.
    sieves: Option<BTreeMap<u64, Sieve>>,
}

impl Publisher {
    pub fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Forgets the readers that have been silent since before this time.
    pub fn expire(&mut self, now: Nanos) {
        let before = self.readers.len();
        self.readers.retain(|_, reader| now.saturating_sub(reader.heard) < LEASE && !reader.queries.is_empty());
        self.sieves.take_if(|_| self.readers.len() < before);
    }

    /// Their queries were compiled under an earlier deployment. They will see that, and ask again.
    pub fn forget_all(&mut self) {
        (self.readers, self.sieves) = Default::default();
    }

    pub fn renew(&mut self, now: Nanos, node: &str, Renew { received, below, standing }: &Renew) {
        let Some(reader) = self.readers.get_mut(node) else { return };
        let before = reader.queries.len();
        (reader.heard, reader.received) = (now, *received.min(&reader.sent));
        reader.queries.retain(|number, _| number >= below || standing.binary_search(number).is_ok());
        self.sieves.take_if(|_| reader.queries.len() < before);
    }

    /// From now on the node gets the new events that this query wants.
    pub fn enrol(&mut self, now: Nanos, node: &str, Read { ticket, .. }: &Read, query: &Arc<Query>) {
        let reader = self.readers.entry(node.into()).or_insert_with(|| {
            let epoch = *self.last_epoch.insert(self.last_epoch.map_or(now, |last| now.max(last + 1)));
            Reader { epoch, queries: BTreeMap::new(), heard: now, sent: 0, received: 0 }
        });
        reader.heard = now;
        let known = reader.queries.insert(ticket.subscription, Arc::clone(query));
        self.sieves.take_if(|_| known.is_none_or(|known| known.digest != query.digest));
    }

    /// What a query of a node that is enrolled wants of the history.
    pub fn answer(
        &self,
        node: &str,
        ticket: Ticket,
        query: Arc<Query>,
        excerpt: &Excerpt,
    ) -> (Vec<Recipient>, Content) {
        let (family, mut sieve) = (query.family, Sieve::new(vec![(0, query)]));
        let recipients = self.readers.get(node).map(|reader| reader.recipient(node, 0));
        let (extent, lots) = (excerpt.extent.clone(), lots(&mut sieve, excerpt, |_| true));
        (Vec::from_iter(recipients), Content::Parcel(Parcel { extent, family, ticket: Some(ticket), lots }))
    }

    /// New records, as one parcel for each family.
    pub fn publish(&mut self, excerpt: &Excerpt) -> Vec<(Vec<Recipient>, Content)> {
        let sieves = self.sieves.get_or_insert_with(|| {
            let all = (0..).zip(self.readers.values());
            Sieve::by_family(all.flat_map(|(at, it)| it.queries.values().map(move |query| (at, Arc::clone(query)))))
        });
        let parcel = |(&family, sieve): (&u64, &mut Sieve)| {
            let takes =
                |it: &Reader| it.sent - it.received < WINDOW && it.queries.values().any(|it| it.family == family);
            let mut takers = BTreeMap::from_iter((0..).zip(&mut self.readers).filter(|(_, (_, it))| takes(it)));
            let lots = takers.first_key_value().map(|_| lots(sieve, excerpt, |number| takers.contains_key(number)))?;
            for (number, Lot { events, .. }) in
                lots.iter().flat_map(|it| it.recipients.iter().zip(std::iter::repeat(it)))
            {
                takers.entry(*number).and_modify(|(_, reader)| reader.sent += events.rows.len() as u64);
            }
            let recipients = takers.into_iter().map(|(number, (node, it))| it.recipient(node, number)).collect();
            Some((recipients, Content::Parcel(Parcel { extent: excerpt.extent.clone(), family, ticket: None, lots })))
        };
        sieves.iter_mut().filter_map(parcel).collect()
    }
}

impl Reader {
    fn recipient(&self, node: &str, number: u32) -> Recipient {
        Recipient { node: node.into(), number, epoch: self.epoch, sent: self.sent }
    }
}

/// Each event that any recipient wants is in one of them, however many filters it passes.
fn lots(sieve: &mut Sieve, excerpt: &Excerpt, is_recipient: impl Fn(&u32) -> bool) -> Vec<Lot> {
    let mut all = Vec::new();
    for events in sieve.decode(excerpt) {
        let (mut by_row, mut by_recipients) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (owner, rows) in sieve.sift(&events).into_iter().filter(|(owner, _)| is_recipient(&(*owner as u32))) {
            rows.into_iter().for_each(|row| by_row.entry(row).or_default().push(owner as u32));
        }
        by_row.into_iter().for_each(|(row, owners)| by_recipients.entry(owners).or_default().push(usize::from(row)));
        let lot =
            |(recipients, rows): (_, Vec<_>)| Lot { recipients, events: events.save(sieve.plan(), rows.into_iter()) };
        all.extend(by_recipients.into_iter().map(lot));
    }
    all
}
