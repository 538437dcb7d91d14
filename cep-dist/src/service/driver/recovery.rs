//! From what is stored to a machine as it was.

use std::sync::Arc;

use cep_node::format::{self, journal::LogBatch};
use cep_node::machine::Machine;

use super::checkpoints::Journal;
use super::worker::log_set_aside;
use crate::service::error::Error;
use crate::service::setup::{ConfigLoader, Local};
use crate::service::store::Store;

/// Restores the checkpoint, and applies the journal again. What was delivered before is not delivered again.
pub fn recover(local: &Local) -> Result<(Store, Machine, Journal), Error> {
    let loader = Arc::new(ConfigLoader::of(local));
    let (store, saved, first) = Store::open(local, &*loader)?;
    let shelf = || Some(Arc::clone(&store.history) as _);
    let (mut journal, mut machine) =
        (Journal::new(first, saved.len() as u64), Machine::new(Arc::clone(&loader) as _, shelf(), &local.name));
    if saved.is_empty() {
        let (_, written) = store.checkpoint(|| format::encode(&machine.save()), first);
        written.map_err(|cause| store.fault(format!("cannot be written: {cause}")))?;
    } else {
        let checkpoint = format::decode(&saved).ok_or_else(|| store.damaged("its checkpoint cannot be read"))?;
        drop(saved);
        machine = Machine::restore(loader, shelf(), checkpoint)?;
        store.log.append(machine.processor.take_unlogged());
    }
    while let Some(bytes) = store.batch(journal.batches)? {
        journal.count(&bytes);
        let unreadable = || LogBatch { entries: vec![Default::default()], ..LogBatch::default() };
        let effects = machine.apply(&format::decode(&bytes).unwrap_or_else(unreadable))?;
        effects.set_aside.iter().for_each(|what| log_set_aside(what));
        store.take(effects.queued, effects.logged);
    }
    let (name, is_process) =
        (&machine.processor.state().name, machine.intake.deployment().is_some_and(|it| it.network.terms.is_process));
    match () {
        // A process becomes the root.
        _ if *name == local.name || is_process && local.parent.is_none() => Ok((store, machine, journal)),
        _ if is_process => Err(store.fault("is that of one process, which can become only the root of a network")),
        _ => Err(store.fault(format!("is that of the node `{name}`: give `{}` a `state` of its own", local.name))),
    }
}
