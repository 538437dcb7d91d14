//! The outlet of a sink with `events = true`, which has the events of its matches found before it hands them out.

use bytes::Bytes;
use cep_connect::{Outgoing, Outlet};
use tokio::sync::{mpsc, oneshot};

use crate::service::store::Reader;

/// Some matches, and where to send them once they have their events.
pub type Errand = (Vec<Outgoing>, oneshot::Sender<Vec<Outgoing>>);

pub struct WithEvents {
    reader: Reader,
    /// Absent if it hands them out as they are.
    finder: Option<mpsc::UnboundedSender<Errand>>,
    /// The items that it has read, with the number of the first, and what they are to become.
    in_hand: Option<(u64, Vec<Outgoing>, oneshot::Receiver<Vec<Outgoing>>)>,
}

impl WithEvents {
    pub fn new(reader: Reader, finder: Option<mpsc::UnboundedSender<Errand>>) -> WithEvents {
        WithEvents { reader, finder, in_hand: None }
    }
}

impl Outlet<Outgoing> for WithEvents {
    async fn next(&mut self) -> Option<(u64, Vec<Outgoing>)> {
        let Some(finder) = &self.finder else { return self.reader.next().await };
        if self.in_hand.is_none() {
            let ((first, items), (answer, answered)) = (self.reader.next().await?, oneshot::channel());
            _ = finder.send((Vec::clone(&items), answer));
            self.in_hand = Some((first, items, answered));
        }
        let found = (&mut self.in_hand.as_mut()?.2).await;
        self.in_hand.take().map(|(first, items, _)| (first, found.unwrap_or(items)))
    }

    fn done(&mut self, count: usize, memo: Bytes) {
        self.reader.finish(count, memo);
    }

    fn refuse(&mut self, item: usize, reason: String) {
        Outlet::<Outgoing>::refuse(&mut self.reader, item, reason);
    }

    async fn flush(&mut self) {
        Outlet::<Outgoing>::flush(&mut self.reader).await;
    }

    fn memo(&self) -> Bytes {
        Outlet::<Outgoing>::memo(&self.reader)
    }
}
