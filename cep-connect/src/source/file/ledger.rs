//! What the followers of a pattern share. A file may come to fit under a second name, by rotation or by a link. So one
//! follower at a time holds it, and goes on after whatever is stored of it.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::rotation::{Wanted, live_names};
use super::{Position, Positions};

/// Two files that begin with so many equal bytes may be one.
const BEGINNING: u64 = 4096;

/// A device and an inode.
pub type Identity = (u64, u64);
/// A file is held for as long as one of these lasts. Records carry one until they are stored.
pub type Hold = Arc<()>;

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
pub struct Entries {
    pub stored: Positions,
    /// The files that fitted at the last look.
    pub listed: HashSet<Identity>,
    pub followers: usize,
    held: HashMap<Identity, Weak<()>>,
}

pub fn identity(about: &Metadata) -> Identity {
    (about.dev(), about.ino())
}

impl Ledger {
    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The name of which a file may be a copy, whole or in the making, as `app.1.log` of `app.log`.
    pub fn original_of(&self, name: &str, path: &Path, wanted: Wanted) -> io::Result<Option<String>> {
        let stored = |live: String| Some((self.entries().stored.by_name.get(&live)?.file, live));
        let Some((mark, live)) = live_names(name).find_map(stored) else { return Ok(None) };
        let beginning = |path: &Path| {
            let mut bytes = Vec::new();
            File::open(path)?.take(BEGINNING).read_to_end(&mut bytes).map(|_| bytes)
        };
        // In this order: once the log is cut back, its copy is whole.
        let theirs =
            beginning(&path.with_file_name(Path::new(&live).file_name().unwrap_or_default())).unwrap_or_default();
        let is_copy = theirs.starts_with(&beginning(path)?)
            || mark.map_or(Ok(false), |mark| mark.fits(&File::open(path)?, wanted))?;
        Ok(is_copy.then_some(live))
    }

    /// Gives nothing if another holds the file. Otherwise it also gives the position in it, if one is stored that is
    /// further on than the `records` that the caller knows of. A follower may claim `again` what it holds.
    pub fn claim(
        &self,
        file: &File,
        records: u64,
        again: &Hold,
        wanted: Wanted,
    ) -> io::Result<Option<(Hold, Option<Position>)>> {
        let (own, hold, mut entries) = (identity(&file.metadata()?), Hold::default(), self.entries());
        match entries.held.get(&own).and_then(Weak::upgrade) {
            Some(held) => return Ok(Arc::ptr_eq(&held, again).then_some((held, None))),
            None => entries.held.insert(own, Arc::downgrade(&hold)),
        };
        let all = entries.stored.by_name.values().chain(&entries.stored.renamed);
        let mut known = Vec::from_iter(all.filter(|it| it.records > records && it.inode() == Some(own.1)).cloned());
        drop(entries);
        known.sort_by_key(|position| position.records);
        while let Some(position) = known.pop() {
            if position.file.map_or(Ok(false), |mark| mark.fits(file, wanted))? {
                return Ok(Some((hold, Some(position))));
            }
        }
        Ok(Some((hold, None)))
    }
}

impl Position {
    fn inode(&self) -> Option<u64> {
        self.file.map(|mark| mark.inode)
    }
}

impl Entries {
    pub fn is_held(&self, file: Identity) -> bool {
        self.held.get(&file).is_some_and(|hold| hold.strong_count() > 0)
    }

    /// Notes how far a name is stored, or that it is forgotten.
    pub fn advance(&mut self, name: String, position: Option<Position>) {
        let inode = position.as_ref().and_then(Position::inode);
        let before = match position {
            Some(position) => self.stored.by_name.insert(name, position),
            None => self.stored.by_name.remove(&name),
        };
        self.stored.renamed.extend(before.filter(|before| before.inode() != inode));
    }

    /// Forgets the files that have not fitted twice. One look may miss a file that is just being renamed.
    pub fn list(&mut self, listed: HashSet<Identity>) {
        let inodes: HashSet<_> = listed.iter().chain(&self.listed).map(|(_, inode)| Some(*inode)).collect();
        self.stored.renamed.retain(|position| inodes.contains(&position.inode()));
        self.held.retain(|_, hold| hold.strong_count() > 0);
        self.listed = listed;
    }
}
