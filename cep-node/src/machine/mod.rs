//! All that a node knows, as a state machine. It is a function of the batches in its journal, so storing those first
//! is enough to come back from any crash.
//!
//! A batch passes two stages, which a host may run on two threads. The `intake` decodes records and puts each `source`'s
//! events in order, and keeps their `history`, of which others get `excerpt`s, and their `rejects`. The `processor` runs the node: matches go out by `delivery`, which
//! follows `episodes`, and frames to its `peers`. A `change`
//! of the deployment comes after a `barrier` has brought the nodes to rest, if need be in the `absence` of some; `commands` need none. `replacing` takes back a node
//! that has lost its store.

mod absence;
mod barrier;
mod change;
mod commands;
mod delivery;
mod episodes;
mod excerpt;
mod history;
mod intake;
mod peers;
mod processor;
mod rejects;
mod replacing;
mod source;

use std::sync::Arc;

use cep_core::exec::repair::Shelf;
pub use episodes::{parts_of, subject};
pub(crate) use excerpt::read_again;
pub use excerpt::{Excerpt, Past};
pub use intake::{Intake, Prepared};
pub use processor::{Effects, Gauges, Processor};
pub use rejects::{IGNORED, REPAIRED};
pub use source::{Receipt, SourceState};
pub(crate) use source::{Release, release};

use crate::deployment::{Deployment, Loader, Refusal};
use crate::format::checkpoint::{Checkpoint, DurableState};
use crate::format::journal::LogBatch;

/// Both stages.
pub struct Machine {
    /// The first.
    pub intake: Intake,
    /// The second.
    pub processor: Processor,
}

impl Machine {
    /// A node of this name that has no deployment yet. Without a shelf, its histories are in memory.
    pub fn new(loader: Arc<dyn Loader>, shelf: Option<Arc<dyn Shelf>>, name: &str) -> Machine {
        let state = DurableState { name: name.into(), ..DurableState::default() };
        Machine {
            intake: Intake::restore(None, 0, Default::default(), shelf.clone()),
            processor: Processor::new(loader, shelf, state, None, None),
        }
    }

    /// Fails if its rules no longer compile.
    pub fn restore(
        loader: Arc<dyn Loader>,
        shelf: Option<Arc<dyn Shelf>>,
        stored: Checkpoint,
    ) -> Result<Machine, Refusal> {
        let Checkpoint { state, revision, cuts, sources, node } = stored;
        let deployment =
            revision.map(|revision| Deployment::restore(&*loader, revision, &cuts).map(Arc::new)).transpose()?;
        let intake = Intake::restore(deployment.clone(), state.now, sources, shelf.clone());
        let mut processor = Processor::new(loader, shelf, state, deployment, node);
        processor.restore_interpreters()?;
        Ok(Machine { intake, processor })
    }

    /// All that it holds.
    pub fn save(&self) -> Checkpoint {
        self.processor.save(self.intake.snapshot()())
    }

    /// Runs a batch through both stages. It fails only if rules that were found good elsewhere do not compile here.
    pub fn apply(&mut self, batch: &LogBatch) -> Result<Effects, Refusal> {
        let (prepared, _) = self.intake.prepare(batch);
        self.processor.process(prepared, Some(&mut self.intake))
    }
}
