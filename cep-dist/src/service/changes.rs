//! Asking for a change of the deployment: reloads, and retiring or replacing a node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use cep_lang::Nanos;
use cep_node::format::frame::{Mark, Names, Revision};
use cep_node::format::journal::{Entry, Neighbours};
use futures::TryFutureExt;

use super::control::{Control, PATIENCE, blocking, find_node};
use super::driver::{Driver, HAS_LEFT, Worker};
use super::error::Error;
use super::setup::{Inventory, Local, Setup, read_revision};
use super::status::{Change, Difference, Focus, Outcome, Reloaded, SourceStatus};
use crate::config::file::Node;
use crate::config::{Config, read_text};

impl Control {
    pub async fn last_change(&self) -> Result<Change, Error> {
        self.driver.worker.ask(|worker| worker.processor.state().change.clone()).await
    }

    /// Reads the config, the rules and the tables again. If it `is_forced`, they may undo what was changed elsewhere.
    pub async fn reload(&self, is_forced: bool) -> Result<Reloaded, Error> {
        self.reload_with(self.read_files(is_forced).await, is_forced).await
    }

    /// Takes what has been read, with the keys that need a new process. A failure is a problem until a reload succeeds.
    pub async fn reload_with(
        &self,
        read: Result<(Revision, Vec<String>), Error>,
        is_forced: bool,
    ) -> Result<Reloaded, Error> {
        let reloaded =
            async { read }.and_then(|(revision, needs_restart)| self.revise(revision, needs_restart, is_forced)).await;
        let failure = reloaded.as_ref().err().filter(|cause| !matches!(cause, Error::Invalid(_))).map(Error::to_string);
        self.driver.tell(|driver| driver.note_reload(failure));
        reloaded
    }

    /// With the keys that only a new process takes up.
    async fn read_files(&self, is_forced: bool) -> Result<(Revision, Vec<String>), Error> {
        let local = Some(Arc::clone(&self.local)).filter(|_| self.has_files);
        let local = local
            .ok_or_else(|| Error::Invalid("this service is configured in code, and has no files to read".into()))?;
        let setup = self.setup().await?;
        let may_be_stale = local.has_broker() && !is_forced && !self.has_given(&setup.deployment.revision).await?;
        blocking(move || {
            let (revision, now) = (
                read_revision(local.config.path())?,
                Local::read(local.config.path(), local.has_broker().then_some(&local.name)),
            );
            may_be_stale.then(|| local.check_builds_on(&setup.deployment.revision, &revision)).transpose()?;
            if local.has_broker() && revision.digest() == setup.deployment.revision.digest() {
                local.note_base(&revision);
            }
            Ok((revision, now.map(|now| local.outdated_keys(&now)).unwrap_or_default()))
        })
        .await
    }

    /// What a reload would do just now.
    pub async fn plan_reload(&self, is_forced: bool) -> Result<Reloaded, Error> {
        let ((revision, needs_restart), setup) = (self.read_files(is_forced).await?, self.setup().await?);
        let revision = Revision { bypassed: self.still_bypassed().await?, ..revision };
        let Some((next, difference)) = self.judge(revision).await? else {
            return Ok(Reloaded { outcome: Outcome::Unchanged, needs_restart, difference: Difference::default() });
        };
        let (status, now) = (self.status(&Focus::BRIEF).await?, cep_io::now());
        let before = |time: Nanos, seconds: f64| time.saturating_sub((seconds * 1e9) as Nanos);
        let mark = |source: &SourceStatus| {
            let watermark = before(now, source.lag_seconds? + source.lateness_seconds);
            let whole_from = source.history_seconds.map_or(Nanos::MIN, |seconds| before(watermark, seconds));
            let latest = (source.records > 0).then_some(watermark);
            Some(Mark { source: source.name.clone(), watermark, whole_from, latest, ..Mark::default() })
        };
        let mut marks: Vec<_> = status.nodes.iter().flat_map(|node| &node.sources).filter_map(mark).collect();
        next.deployment.cut_histories(&setup.deployment, &mut marks);
        let change = blocking(move || Ok(next.network.change_from(&setup.network, &marks))).await?;
        let absent = status.nodes.into_iter().filter(|node| !node.reachable).map(|node| node.name).collect();
        Ok(Reloaded {
            outcome: Outcome::Changed(Change { generation: status.last_change.generation + 1, absent, ..change }),
            needs_restart,
            difference,
        })
    }

    async fn revise(&self, revision: Revision, needs_restart: Vec<String>, is_forced: bool) -> Result<Reloaded, Error> {
        let revision = Revision { bypassed: self.still_bypassed().await?, ..revision };
        let (difference, digest) = (self.judge(revision.clone()).await?.map(|(_, it)| it), revision.digest());
        let bypassed = revision.bypassed.clone();
        let has_come = |it: &Revision| it.digest() == digest && it.bypassed.iter().all(|it| bypassed.contains(it));
        let known =
            |worker: &Worker| (worker.processor.state().read, worker.processor.state().agreement.barrier.proposed);
        let (read, pending) = self.driver.worker.ask(known).await?;
        let builds_on = Vec::from_iter(read.into_iter().chain([digest]).filter(|_| !is_forced));
        if pending.is_some_and(|pending| !is_forced && !builds_on.contains(&pending)) {
            return Err(Error::Config(
                "a change from another node is pending, and these files would take its place. Wait for it, or reload with --force".into(),
            ));
        }
        // Even the same is proposed, in place of its own change that is pending.
        self.submit(Entry::Revise(Revision { builds_on, ..revision }.into())).await?;
        self.driver.ask(Driver::follow_connectors).await?;
        if !needs_restart.is_empty() {
            tracing::warn!(keys = needs_restart.join(", "), "these will change only when the process starts again");
        }
        let outcome = if difference.is_none() {
            Outcome::Unchanged
        } else {
            self.await_change(|setup| has_come(&setup.deployment.revision), &[]).await?
        };
        Ok(Reloaded { outcome, needs_restart, difference: difference.unwrap_or_default() })
    }

    /// Fails if it cannot follow the setup in force, and otherwise gives the next, unless it is that one.
    async fn judge(&self, revision: Revision) -> Result<Option<(Setup, Difference)>, Error> {
        let (setup, local) = (self.setup().await?, Arc::clone(&self.local));
        if !self.driver.worker.gauges().is_deployed {
            return Err(Error::Unavailable(HAS_LEFT.into()));
        }
        blocking(move || {
            let next = Setup::after(Some(&setup.deployment), &local, revision)?;
            check_uplinks(&setup.config, &next.config)?;
            let difference = (next.deployment.revision != setup.deployment.revision).then(|| difference(&setup, &next));
            Ok(Some(next).zip(difference))
        })
        .await
    }

    async fn await_change(&self, has_come: impl Fn(&Setup) -> bool, retired: &[String]) -> Result<Outcome, Error> {
        let mut setups = self.driver.setup.clone();
        let change = setups.wait_for(|setup| setup.as_deref().is_some_and(&has_come));
        if tokio::time::timeout(PATIENCE, change).await.is_ok() {
            return self.last_change().await.map(Outcome::Changed);
        }
        let nodes = self.status(&Focus::BRIEF).await?.nodes;
        let silent = nodes.iter().filter(|node| !node.reachable && !retired.contains(&node.name));
        let obstacles = nodes.iter().flat_map(|node| node.change_obstacles.clone()).collect();
        Ok(Outcome::Pending { waits_for: silent.map(|node| node.name.clone()).collect(), obstacles })
    }

    /// Goes on for good without a node and those below it.
    pub async fn retire(&self, name: &str) -> Result<Outcome, Error> {
        let setup = self.setup().await?;
        let (network, node) = find_node(&setup, name)?;
        let below = network.tree.sites.iter().enumerate().filter(|(other, _)| network.tree.is_under(*other, node));
        let retired: Vec<_> = below.map(|(_, site)| site.name.clone()).collect();
        let status = self.status(&Focus::BRIEF).await?;
        let is_heard = status
            .nodes
            .iter()
            .filter(|above| !retired.contains(&above.name))
            .flat_map(|above| &above.links)
            .any(|link| link.peer == name && link.problem.is_none());
        if node == network.tree.root || retired.contains(&self.local.name) {
            return Err(Error::Invalid("the root cannot be retired, nor a node from itself or below".into()));
        } else if is_heard && status.nodes.iter().any(|known| known.name == name && known.reachable) {
            return Err(Error::Invalid(format!(
                "`{name}` is running: take it out of the config and reload, which loses nothing"
            )));
        }
        self.judge(Revision { retired: retired.clone(), ..setup.deployment.revision.clone() }).await?;
        self.submit(Entry::Retire(Names { all: retired.clone() })).await?;
        self.await_change(|setup| !setup.config.file.nodes.contains_key(name), &retired).await
    }

    /// Has the network take this node back, whose store is new or an old copy.
    pub async fn replace(&self, name: &str) -> Result<Outcome, Error> {
        let (parent, children) = (self.local.parent.clone(), self.local.children());
        if parent.is_none() && children.is_empty() {
            return Err(Error::Invalid(
                "this service has no neighbours, and goes on from whatever store it has".into(),
            ));
        } else if name != self.local.name {
            return Err(Error::Invalid(format!("this is `{}`: ask `{name}` on its own machine", self.local.name)));
        }
        // Just after a start, its neighbours have yet to answer.
        let began = Instant::now();
        while !self.driver.ask(|driver| driver.needs_replacing()).await? {
            if began.elapsed() > PATIENCE / 3 {
                return Err(Error::Invalid(format!(
                    "no neighbour that `{name}` can reach knows of more than its store"
                )));
            }
            tokio::time::sleep(PATIENCE / 100).await;
        }
        self.submit(Entry::Replace(Neighbours { parent, children })).await?;
        self.await_change(|_| self.driver.worker.gauges().replaced.is_none(), &[]).await
    }

    /// Whether the version in force is the one that this node was last given.
    async fn has_given(&self, in_force: &Revision) -> Result<bool, Error> {
        Ok(self.driver.worker.ask(|worker| worker.processor.state().read).await? == Some(in_force.digest()))
    }

    /// Notes each version in force that this node's files are, or that they were when it was given them.
    pub async fn follow_files(self) -> Result<(), Error> {
        let mut setups = self.driver.setup.clone();
        loop {
            let (setup, local) = (setups.borrow_and_update().clone(), Arc::clone(&self.local));
            let in_force = setup.map(|setup| setup.deployment.revision.clone());
            let has_given = if let Some(in_force) = &in_force { self.has_given(in_force).await? } else { false };
            let note = move || {
                in_force.iter().for_each(|it| local.note_config_in_force(&it.config));
                // A node need not have any file but the config.
                let config = || read_text(local.config.path()).map(|config| Revision { config, ..Revision::default() });
                let files = || read_revision(local.config.path()).ok().or_else(|| config().ok());
                let own = in_force.clone().filter(|_| has_given).or_else(files);
                let is_base =
                    |own: &Revision| in_force.is_some_and(|it| it.digest() == own.digest()) || !local.has_base();
                own.filter(is_base).inspect(|own| local.note_base(own));
                Ok(())
            };
            blocking(note).await?;
            setups.changed().await.map_err(|_| Error::stopped())?;
        }
    }
}

/// A broker that could find its parent's must still be able to.
fn check_uplinks(was: &Config, is: &Config) -> Result<(), Error> {
    match is.file.nodes.iter().find(|(name, _)| was.uplink(name).is_some() && is.uplink(name).is_none()) {
        Some((_, Node { parent: Some(parent), .. })) => {
            Err(is.mistake(format!("nodes.{parent}: it has children, and so needs `listen = \"HOST:PORT\"`")).into())
        }
        _ => Ok(()),
    }
}

/// Rules are left out, since a change tells of those itself.
fn difference(setup: &Setup, next: &Setup) -> Difference {
    let rules = [setup, next].into_iter().flat_map(|it| &it.program.plan.rules);
    let (rules, [was, is]) = (
        HashSet::<_>::from_iter(rules.map(|rule| rule.name.as_str())),
        [setup, next].map(|it| Inventory::of(&it.deployment.revision)),
    );
    was.difference(&is, |name| !rules.contains(name))
}
