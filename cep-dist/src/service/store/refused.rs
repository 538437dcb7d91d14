//! The matches that a sink could not deliver as things were. They are kept beside its queue, under their numbers there,
//! until somebody has them sent again or gives them up.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cep_node::format::queue::Delivery;
use cep_node::format::{decode, encode};
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use xxhash_rust::xxh3::xxh3_64;

use super::disk::{NUMBERS, Outcome};

/// By queue and number: the reason, and the item.
pub const REFUSED: TableDefinition<(&str, u64), (&str, &[u8])> = TableDefinition::new("refused");
/// By queue: [`Tally::given_up`].
pub const GIVEN_UP: TableDefinition<&str, Vec<(u64, u64)>> = TableDefinition::new("given up");
const RUNS_KEPT: usize = 1000;

#[derive(Clone)]
pub struct Refusal {
    pub reason: String,
    pub item: Bytes,
}

/// What is stored together with a queue's cursor.
#[derive(Clone, Default)]
pub struct Tally {
    /// How many items have ever been refused, and how many of those were given up.
    pub refused: u64,
    pub discarded: u64,
    /// The latest runs of those, each as its first number and its last.
    pub given_up: Vec<(u64, u64)>,
    /// What is not stored yet, each with the cursor's version. Nothing stands for one that is kept no longer.
    pub changes: BTreeMap<u64, (u64, Option<Refusal>)>,
}

impl Tally {
    pub fn give_up(&mut self, number: u64) {
        self.discarded += 1;
        match self.given_up.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => self.given_up.push((number, number)),
        }
        self.given_up.drain(..self.given_up.len().saturating_sub(RUNS_KEPT));
    }
}

/// What is known of them without the disk.
#[derive(Default)]
pub struct Kept {
    /// With their sizes, and their episodes' rules and keys.
    pub refused: BTreeMap<u64, (u64, Option<Episode>)>,
    pub bytes: u64,
    pub last_reason: String,
    /// For those rules and keys: how many are refused, and the latest match that was delivered. That is kept too, with no
    /// reason, and is sent again after them. Otherwise an old beginning would fire for ever, or an old end resolve a new one.
    pub episodes: BTreeMap<Episode, (usize, Option<u64>)>,
    /// Where an older match has been delivered after the latest.
    pub overtaken: BTreeSet<Episode>,
    /// Those that are to be handed out again, and those that have been and are not done.
    pub due: BTreeSet<u64>,
    pub on_their_way: BTreeSet<u64>,
}

pub type Episode = (u64, Vec<String>);

pub fn episode_of(item: &[u8]) -> Option<Episode> {
    let Delivery { json, key_values, .. } =
        decode::<Delivery>(&Bytes::copy_from_slice(item)).filter(|it| it.clears.is_some())?;
    let found: serde_json::Value = serde_json::from_str(&json).ok()?;
    Some((xxh3_64(found["rule"].as_str()?.as_bytes()), key_values))
}

/// A latest match once more, under an id of its own. A receiver may drop an id that it has had.
pub fn repeated(item: &Bytes) -> Option<Bytes> {
    let mut delivery = decode::<Delivery>(item)?;
    delivery.id = format!("{}+{}", delivery.id.split('+').next()?, cep_io::now());
    Some(encode(&delivery).into())
}

impl Kept {
    /// Once all that was sent again is done, the latest matches follow.
    pub fn follow_up(&mut self) {
        if self.due.is_empty() && self.on_their_way.is_empty() {
            let overtaken = std::mem::take(&mut self.overtaken);
            self.due.extend(overtaken.iter().filter_map(|episode| self.episodes.get(episode)?.1));
        }
    }

    /// The episodes whose latest match must be sent again even if all that is refused is given up.
    pub fn unsettled(&self) -> BTreeSet<Episode> {
        let sent = self.on_their_way.iter().filter_map(|number| self.refused.get(number)?.1.as_ref());
        let is_pending =
            |(count, latest): &(usize, Option<u64>)| *count == 0 || latest.is_some_and(|it| self.due.contains(&it));
        let pending = self.episodes.iter().filter(|(_, state)| is_pending(state)).map(|(episode, _)| episode);
        sent.chain(pending).chain(&self.overtaken).cloned().collect()
    }

    /// Keeps an item, or keeps it no longer. Says whether it was kept as refused before.
    pub fn set(&mut self, number: u64, refusal: Option<(&str, &[u8])>) -> bool {
        let before = self.refused.remove(&number);
        if let Some((size, episode)) = &before {
            self.bytes -= size;
            episode.iter().for_each(|episode| _ = self.episodes.get_mut(episode).map(|(count, _)| *count -= 1));
        }
        if let Some((reason, item)) = refusal {
            let episode = episode_of(item);
            if let Some((count, latest)) = episode.clone().map(|episode| self.episodes.entry(episode).or_default()) {
                *count += usize::from(!reason.is_empty());
                *latest = if reason.is_empty() { Some(number) } else { latest.filter(|latest| *latest != number) };
            }
            if !reason.is_empty() {
                self.refused.insert(number, (item.len() as u64, episode));
                (self.bytes, self.last_reason) = (self.bytes + item.len() as u64, reason.into());
            }
        }
        before.is_some()
    }
}

pub fn read(reading: &ReadTransaction, queue: &str) -> Outcome<(Tally, Kept)> {
    let (numbers, mut kept) = (reading.open_table(NUMBERS)?, Kept::default());
    for row in reading.open_table(REFUSED)?.range((queue, 0)..(queue, u64::MAX))? {
        let (key, value) = row?;
        kept.set(key.value().1, Some((value.value().0, value.value().1)));
    }
    kept.due.extend(kept.episodes.values().filter_map(|(count, latest)| latest.filter(|_| *count == 0)));
    let count = |what| numbers.get(&*format!("{what} of {queue}")).map(|found| found.map_or(0, |it| it.value()));
    let given_up = reading.open_table(GIVEN_UP)?.get(queue)?.map(|it| it.value()).unwrap_or_default();
    Ok((Tally { refused: count("refused")?, discarded: count("discarded")?, given_up, ..Tally::default() }, kept))
}

pub fn write(writing: &WriteTransaction, queue: &str, tally: &Tally) -> Outcome<()> {
    if tally.changes.is_empty() {
        return Ok(());
    }
    let (mut numbers, mut table) = (writing.open_table(NUMBERS)?, writing.open_table(REFUSED)?);
    numbers.insert(&*format!("refused of {queue}"), tally.refused)?;
    numbers.insert(&*format!("discarded of {queue}"), tally.discarded)?;
    writing.open_table(GIVEN_UP)?.insert(queue, &tally.given_up)?;
    for (&number, (_, refusal)) in &tally.changes {
        match refusal {
            Some(Refusal { reason, item }) => table.insert((queue, number), (reason.as_str(), &item[..]))?,
            None => table.remove((queue, number))?,
        };
    }
    Ok(())
}

pub fn get(reading: &ReadTransaction, queue: &str, number: u64) -> Outcome<Option<Refusal>> {
    let table = reading.open_table(REFUSED)?;
    let row = table.get((queue, number))?;
    Ok(row.map(|row| Refusal { reason: row.value().0.into(), item: Bytes::copy_from_slice(row.value().1) }))
}
