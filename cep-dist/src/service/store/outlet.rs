//! A queue as sinks and the archive read it.

use bytes::Bytes;
use cep_connect::archive::Archived;
use cep_connect::{Outgoing, Outlet};
use cep_core::snapshot::decode_all;
use cep_io::Format;
use cep_io::archive::Origin;
use cep_node::format::decode;
use cep_node::format::queue::{self as stored, Archivable, ArchivedMatch, ArchivedRecords, Delivery};

use super::reader::Reader;

pub trait Item: Sized {
    fn read(bytes: &Bytes) -> Option<Self>;
}

impl Item for Outgoing {
    fn read(bytes: &Bytes) -> Option<Outgoing> {
        let Delivery { json, id, key_names, key_values, clears, is_undone, found_at } = decode(bytes)?;
        Some(Outgoing {
            json,
            id,
            key: key_names.into_iter().zip(key_values).collect(),
            clears,
            is_undone,
            found_at,
            unsteady: 0,
        })
    }
}

impl Item for Archived {
    fn read(bytes: &Bytes) -> Option<Archived> {
        let stored::Archived { arrival, item } = decode(bytes)?;
        Some(match item? {
            Archivable::Records(ArchivedRecords { source: name, format, event_type, zone, year, block }) => {
                let source = Origin {
                    name,
                    format: Format::named(&format)?,
                    event_type,
                    zone,
                    year: year.map(|year| year as i16),
                };
                Archived::Records { source, arrival, records: (&block).into() }
            }
            Archivable::Match(ArchivedMatch { rule, id, start, end, field_names, field_values }) => {
                let fields = field_names.into_iter().zip(decode_all(&field_values)?).collect();
                Archived::Match { rule, id, arrival, start, end, fields }
            }
        })
    }
}

impl<T: Item> Outlet<T> for Reader {
    async fn next(&mut self) -> Option<(u64, Vec<T>)> {
        let (first, items) = self.next_bytes().await?;
        let items: Option<_> = items.iter().map(T::read).collect();
        items.is_none().then(|| tracing::error!(queue = self.queue.name, "a stored item is damaged"));
        Some((first, items?))
    }

    fn done(&mut self, count: usize, memo: Bytes) {
        self.finish(count, memo);
    }

    fn refuse(&mut self, item: usize, reason: String) {
        self.set_refused(item, reason);
    }

    async fn flush(&mut self) {
        self.await_stored().await;
    }

    fn memo(&self) -> Bytes {
        self.queue.cursor().memo
    }
}
