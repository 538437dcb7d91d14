//! A copy of a store that is in use, as a tar archive of its folder.

use std::io::{self, Write};
use std::path::Path;

use cep_lang::Nanos;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::Store;
use super::counters::COUNTERS;
use super::disk::{CHECKPOINT, CURSORS, Disk, ENDS, ITEMS, JOURNAL, NUMBERS, Outcome};
use super::log::{BLOCKS, SUMMARIES};
use super::refused::{GIVEN_UP, REFUSED};
use crate::service::setup::STORE;

/// In the node's `state`, while a backup is made.
const STAGE: &str = "backup.tmp";
/// In a backup, when it was made. The first start from it logs that, and removes this.
const MADE: &str = "backup.time";

fn copy<K: redb::Key, V: redb::Value>(
    table: TableDefinition<K, V>,
    from: &ReadTransaction,
    to: &WriteTransaction,
) -> Outcome<()> {
    let mut copy = to.open_table(table)?;
    for row in from.open_table(table)?.iter()? {
        let (key, value) = row?;
        copy.insert(key.value(), value.value())?;
    }
    Ok(())
}

/// Packs never change, so a link is a copy. One that is removed meanwhile is no longer needed.
fn link_packs(from: &Path, to: &Path) -> io::Result<()> {
    for name in std::fs::read_dir(from)?.map(|entry| entry.map(|entry| entry.file_name())) {
        let name = name?;
        match name.to_string_lossy().parse::<u64>().map(|_| std::fs::hard_link(from.join(&name), to.join(&name))) {
            Ok(Err(cause)) if ![io::ErrorKind::NotFound, io::ErrorKind::AlreadyExists].contains(&cause.kind()) => {
                Err(cause)?
            }
            _ => {}
        }
    }
    Ok(())
}

impl Store {
    /// If it is a backup that has yet to be started from, when that was made.
    pub fn backup_time(&self) -> Option<Nanos> {
        std::fs::read_to_string(self.disk.path.with_file_name(MADE)).ok()?.parse().ok()
    }

    pub fn forget_backup_time(&self) {
        _ = std::fs::remove_file(self.disk.path.with_file_name(MADE));
    }

    /// It is the store of one moment, as a crash would leave it. Only one may be made at a time.
    pub fn back_up(&self, out: impl Write) -> Outcome<()> {
        let (stage, history) = (self.disk.path.with_file_name(STAGE), self.disk.path.with_file_name("history"));
        _ = std::fs::remove_dir_all(&stage);
        let make = || {
            std::fs::create_dir_all(stage.join("history"))?;
            std::fs::write(stage.join(MADE), cep_io::now().to_string())?;
            let target = Disk::at(stage.join(STORE));
            target.create()?;
            // Before and after that moment, since a checkpoint may add packs or remove them in between.
            link_packs(&history, &stage.join("history"))?;
            self.disk.read(|from| {
                link_packs(&history, &stage.join("history"))?;
                target.write(|to| {
                    copy(NUMBERS, from, to).and(copy(CHECKPOINT, from, to)).and(copy(JOURNAL, from, to))?;
                    copy(ITEMS, from, to).and(copy(ENDS, from, to)).and(copy(CURSORS, from, to))?;
                    copy(COUNTERS, from, to).and(copy(REFUSED, from, to)).and(copy(GIVEN_UP, from, to))?;
                    copy(SUMMARIES, from, to).and(copy(BLOCKS, from, to))
                })
            })?;
            drop(target);
            let mut archive = tar::Builder::new(out);
            archive.append_dir_all(".", &stage)?;
            Ok(archive.into_inner()?.flush()?)
        };
        let made = make();
        _ = std::fs::remove_dir_all(&stage);
        made
    }
}
