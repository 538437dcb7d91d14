//! Following files. A `follower` reads one name through its `rotation`, on a thread of its own, and a task stores what
//! that has read. A `pattern` has a follower for each name that fits, and a `ledger` so that no file is read twice.

mod follower;
mod ledger;
pub mod pattern;
mod rotation;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cep_io::StoredHeader;
use cep_lang::Nanos;
use follower::Follower;
use rotation::Mark;
use serde::{Deserialize, Serialize};

use super::lanes::Lanes;
use super::{encode, stored_position};
use crate::{Health, Inlet, Pace};

const BLOCKS_AHEAD: usize = 8;

/// How far one name has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    file: Option<Mark>,
    /// How many of its records are stored. An offset would not do for packed files, UTF-16 or Parquet.
    records: u64,
    /// For a CSV file that begins again without one.
    header: Option<StoredHeader>,
    /// When the file had last been written; or, before it has had a record, since when its name is followed.
    written: Option<Nanos>,
}

/// A source's position. An edit may turn a path into a pattern, or back.
#[derive(Default, Serialize, Deserialize)]
struct Positions {
    of_path: Position,
    by_name: BTreeMap<String, Position>,
    /// Those of files that have lost their names, and may fit the pattern under others.
    renamed: Vec<Position>,
    /// When it last looked for new names.
    looked: Option<Nanos>,
}

/// Follows one path. `name` is how the config has it.
pub async fn run(path: PathBuf, name: String, inlet: impl Inlet, health: Arc<Health>) {
    let (mut stored, mut lanes) = (stored_position::<Positions>(&inlet), Lanes::new());
    let position = stored.by_name.remove(&name).unwrap_or(stored.of_path);
    Follower::start(path, position, lanes.add((), BLOCKS_AHEAD), None, inlet.clone(), &health);
    loop {
        let mut round = lanes.take(&inlet);
        if let Some(((), (position, _), records)) = round.reached.pop() {
            let of_path = Position { records, ..position };
            inlet.store(round.blocks, encode(&Positions { of_path, ..Positions::default() })).await;
        }
        inlet.set_pace(lanes.pace_of(&()).unwrap_or(Pace::Behind));
        if !round.is_full {
            lanes.changed().await;
        }
    }
}
