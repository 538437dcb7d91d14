//! Going round a dead relay.
//!
//! Its children's brokers go to their fallbacks' by themselves. A fallback then *stands in* for the relay: it runs a node of
//! that name with an empty store, which replaces the relay as a new machine would. That gets back what was lost in it. The
//! stand-in then has itself left out of the network, and its units go to the node above.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cep_node::format::frame::Revision;
use cep_node::format::journal::{Entry, Neighbours};

use super::Error;
use super::control::Control;
use super::driver::{Driver, Handle, Pending, Reply};
use super::net::Broker;
use super::setup::{Local, Setup};
use super::status::Focus;
use crate::config::Config;

/// For so many heartbeats a relay must be the only node that does not answer.
const SILENT_BEATS: u32 = 30;
const LOOKS: Duration = Duration::from_secs(2);
/// After so many of those, a stand-in should have learnt the deployment.
const BRIEFED_WITHIN: u32 = 15;
/// In a node's `state`, the folder with that of each stand-in.
const STAND_INS: &str = "stand-ins";

/// Ends a driver, also if the task that has it is dropped.
struct Running(Handle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.tell(|driver| driver.is_over = true);
    }
}

impl Control {
    /// Stands in for each relay whose first child has this node as its fallback, once that is dead.
    pub async fn stand_by(self) {
        let mut silent = None::<(String, Instant)>;
        loop {
            tokio::time::sleep(LOOKS).await;
            let Ok(setup) = self.setup().await else { continue };
            let dead = self.dead_relay(&setup).await;
            silent = silent.filter(|(name, _)| dead.as_ref() == Some(name)).or(dead.map(|it| (it, Instant::now())));
            let patience = Duration::from_nanos(setup.network.terms.heartbeat.unsigned_abs()) * SILENT_BEATS;
            // One that a crash has interrupted must be finished.
            let mut begun = std::fs::read_dir(self.local.state.join(STAND_INS)).into_iter().flatten().flatten();
            let due = silent.take_if(|(_, since)| since.elapsed() >= patience).map(|(name, _)| name);
            if let Some(relay) = begun.find_map(|it| it.file_name().into_string().ok()).or(due) {
                tracing::warn!(relay, "standing in for a relay that has not answered");
                _ = self
                    .stand_in(&setup, &relay)
                    .await
                    .inspect_err(|cause| tracing::error!(relay, %cause, "cannot stand in"));
            }
        }
    }

    /// Like any replacement, a stand-in needs all other nodes. They are asked only while some link is silent.
    async fn dead_relay(&self, setup: &Setup) -> Option<String> {
        let nodes = setup.config.file.nodes.values().rev();
        let mut relays = BTreeMap::from_iter(nodes.filter_map(|it| it.parent.as_ref().zip(it.fallback.as_ref())));
        relays.retain(|_, fallback| **fallback == self.local.name);
        (!relays.is_empty() && self.driver.worker.gauges().keeps_history).then_some(())?;
        let all = self.survey(&Focus::BRIEF).await.ok()?;
        match &Vec::from_iter(all.into_iter().filter(|node| !node.reachable))[..] {
            [only] if relays.contains_key(&only.name) => Some(only.name.clone()),
            _ => None,
        }
    }

    async fn stand_in(&self, setup: &Setup, relay: &str) -> Result<(), Error> {
        let (config, state) = (
            Config::parse(self.local.config.path(), &setup.deployment.revision.config)?,
            self.local.state.join(STAND_INS).join(relay),
        );
        let forget = || std::fs::remove_dir_all(&state).map_err(Error::config);
        let Ok(local) = Local::of(config, Some(relay)) else { return forget() };
        let (local, broker) =
            (Arc::new(Local { state: state.clone(), is_stand_in: true, ..local }), Broker::new(&self.local).await?);
        let (driver, mut outcome) = Driver::spawn(&local, || Ok(None), Some(Arc::clone(&broker)), None).await?;
        let (driver, tree) = (Running(driver), &setup.network.tree);
        let submit = |entry| driver.0.submit(Pending::new(entry, Reply::None));
        if let Some(node) = tree.find(relay).filter(|_| driver.0.worker.gauges().peers.is_empty()) {
            let mut names = tree.neighbours(node).iter().map(|&it| tree.sites[it].name.clone());
            submit(Entry::Replace(Neighbours { parent: names.next(), children: names.collect() }));
        }
        for looks in 0.. {
            tokio::time::sleep(LOOKS).await;
            let (own, gauges) = (driver.0.setup.borrow().clone(), driver.0.worker.gauges());
            let (links, is_proposed) = (
                driver.0.clone().report(Focus::BRIEF).await?.links,
                driver.0.worker.ask(|it| it.processor.state().agreement.barrier.proposed).await?.is_some(),
            );
            // The relay's own machine may be replaced meanwhile, and then the neighbours listen to that.
            let is_known = gauges.generation > 0 || looks > BRIEFED_WITHIN;
            if is_known
                && (gauges.is_deployed || own.is_none())
                && broker.greet(relay).await.is_some_and(|it| it.generation > gauges.generation)
            {
                break;
            }
            match own.map(|it| it.deployment.revision.clone()).filter(|_| gauges.replaced.is_none()) {
                Some(mut revision) if gauges.is_deployed && !is_proposed => {
                    revision.bypassed.push(relay.into());
                    submit(Entry::Revise(Revision { builds_on: vec![revision.digest()], ..revision }.into()));
                }
                // Its children hear of their new parents only from it.
                Some(_) if !gauges.is_deployed && links.iter().all(|link| link.waiting_bytes == 0) => break,
                _ => {}
            }
        }
        drop(driver);
        _ = outcome.changed().await;
        tracing::info!(relay, "the stand-in has ended");
        forget()
    }

    /// A bypassed relay joins again with the first reload after it has started with an empty store.
    pub(super) async fn still_bypassed(&self) -> Result<Vec<String>, Error> {
        let mut bypassed = self.setup().await?.deployment.revision.bypassed.clone();
        if let Some(broker) = self.broker.as_ref().filter(|_| !bypassed.is_empty()) {
            let answers = futures::future::join_all(bypassed.iter().map(|name| broker.greet(name))).await;
            bypassed.retain(|name| !answers.iter().flatten().any(|node| node.name == *name && node.generation == 0));
        }
        Ok(bypassed)
    }
}
