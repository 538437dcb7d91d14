//! From format 1 to today's. It is one transaction, so a store is never half migrated.

use std::ops::Bound;

use cep_node::deployment::{Loader, Refusal};
use cep_node::format1;
use redb::{ReadableTable, TableDefinition};

use super::disk::{CHECKPOINT, Disk, FORMAT, ITEMS, JOURNAL, NUMBERS, Outcome, join_pieces, put_batch, put_pieces};

const ROUNDS: TableDefinition<u64, &[u8]> = TableDefinition::new("journal");

/// The inner error is that of rules which no longer compile.
pub fn from_format_1(disk: &Disk, loader: &dyn Loader) -> Outcome<Result<(), Refusal>> {
    let readable = |what: &str, bytes: Option<Vec<u8>>| {
        bytes.ok_or_else(|| redb::Error::Corrupted(format!("{what} cannot be read")))
    };
    let old = disk.read(|reading| join_pieces(reading.open_table(CHECKPOINT)?.iter()?))?;
    let checkpoint = match format1::checkpoint(loader, &old) {
        _ if old.is_empty() => old,
        Ok(checkpoint) => readable("its checkpoint", checkpoint)?,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let migrate = |writing: &redb::WriteTransaction| {
        writing.delete_table(CHECKPOINT)?;
        put_pieces(writing, CHECKPOINT, 0, &checkpoint)?;
        let (rounds, mut journal) = (writing.open_table(ROUNDS)?, writing.open_table(JOURNAL)?);
        for row in rounds.iter()? {
            let (number, round) = row?;
            put_batch(&mut journal, number.value(), &readable("its journal", format1::batch(round.value()))?)?;
        }
        writing.delete_table(rounds)?;
        let (mut items, mut last) = (writing.open_table(ITEMS)?, (String::new(), 0));
        loop {
            let row =
                items.range((Bound::Excluded((last.0.as_str(), last.1)), Bound::Unbounded))?.next().transpose()?;
            let row = row.map(|(key, item)| {
                ((key.value().0.to_owned(), key.value().1), format1::item(key.value().0, item.value()))
            });
            let Some((key, item)) = row else { break };
            items.insert((key.0.as_str(), key.1), &readable("a queue", item)?[..])?;
            last = key;
        }
        writing.open_table(NUMBERS)?.insert("format", FORMAT)?;
        Ok(())
    };
    disk.write(migrate).map(Ok)
}
