//! Bringing a whole network to rest, so that its rules or its nodes can change.
//!
//! The root sends *waves* down the tree, and each comes back as one *echo*. The first only calls the roll, so a
//! site that is cut off holds up the change and nothing else. The next ones freeze each node. Links keep their
//! order, so once no node has said anything between two of its echoes, nothing is under way anywhere.

use std::collections::BTreeSet;

use bytes::Bytes;
use cep_lang::{Nanos, SECOND};
use serde::{Deserialize, Serialize};

use super::change::Mark;
use super::member::Word;
use super::{Engine, Machine, Member};
use crate::graph::ShardId;
use crate::node::Input;
use crate::service::Error;
use crate::service::setup::{Revision, Setup};
use crate::{Network, NodeId};

/// How long a frozen network waits for an echo before it thaws, and calls the roll again.
const PATIENCE: Nanos = 10 * SECOND;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Wave {
    number: u64,
    freezes: bool,
    /// The nodes that are not waited for.
    retired: BTreeSet<String>,
    /// The nodes and the sources that the change takes away.
    leaving: Vec<NodeId>,
    ending: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Echo {
    is_busy: bool,
    pub held: Vec<(ShardId, NodeId)>,
    pub marks: Vec<Mark>,
    pub estate: Vec<(ShardId, Bytes)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Agreement {
    /// At the root, what is to come.
    proposal: Option<Revision>,
    wave: Wave,
    began: Nanos,
    /// The children whose echoes are missing, and what the others have said.
    pub awaited: BTreeSet<String>,
    gathered: Echo,
    /// The node's activity at its last echo.
    activity: Option<u64>,
    /// The children that have been retired.
    pub gone: BTreeSet<String>,
}

impl Agreement {
    /// That of the next generation. Its waves go on counting, so that no old echo passes for a new one.
    pub(super) fn next(&self) -> Agreement {
        Agreement { wave: Wave { number: self.wave.number, ..Wave::default() }, ..Agreement::default() }
    }
}

impl Member {
    /// Returns the children to which the wave goes on.
    fn meet(&mut self, network: &Network, wave: &Wave, now: Nanos) -> BTreeSet<String> {
        self.node.freeze(wave.freezes);
        let Agreement { awaited, gone, .. } = &mut self.agreement;
        awaited.clear();
        for (link, child) in network
            .tree
            .neighbours(self.id)
            .iter()
            .map(|&peer| &network.tree.sites[peer])
            .enumerate()
            .filter(|(_, site)| site.parent == Some(self.id))
        {
            if wave.retired.contains(&child.name) || gone.contains(&child.name) {
                self.node.abandon(link);
                gone.insert(child.name.clone());
            } else {
                awaited.insert(child.name.clone());
            }
        }
        for &source in wave.ending.iter().filter(|_| wave.freezes) {
            self.sequencers.entry(source).and_modify(|sequencer| sequencer.hurry());
            self.release(network, source);
        }
        let agreement = &mut self.agreement;
        agreement.activity.take_if(|_| !wave.freezes);
        (agreement.wave, agreement.began, agreement.gathered) = (wave.clone(), now, Echo::default());
        agreement.awaited.clone()
    }

    fn echo(&mut self, network: &Network, marks: Vec<Mark>) -> Echo {
        let Agreement { wave, gathered, activity, .. } = &mut self.agreement;
        let mut echo = std::mem::take(gathered);
        if wave.freezes {
            self.node.handle(network, &Input::Pulse);
            echo.is_busy |= activity.replace(self.node.activity()) != Some(self.node.activity());
            echo.held.extend(self.node.shards().map(|(shard, _)| (shard, self.id)));
            echo.marks.extend(marks);
            if wave.leaving.contains(&self.id) && !echo.is_busy {
                echo.estate.extend(self.node.estate());
            }
        }
        echo
    }
}

impl Machine {
    fn agreement(&mut self) -> Option<&mut Agreement> {
        if let Engine::Member(member) = &mut self.engine { Some(&mut member.agreement) } else { None }
    }

    fn parent(&mut self) -> Option<String> {
        self.with_member(|member, network| {
            Some(network.tree.sites[network.tree.sites[member.id].parent?].name.clone())
        })?
    }

    /// The nodes that the change in hand does not wait for.
    pub(super) fn retired(&mut self) -> BTreeSet<String> {
        self.agreement().map(|agreement| agreement.wave.retired.clone()).unwrap_or_default()
    }

    /// A change that has waited for these nodes comes with it.
    pub(super) fn retire(&mut self, nodes: BTreeSet<String>) -> Result<(), Error> {
        if let Some(parent) = self.parent() {
            self.say(&parent, Word::Retire(nodes));
            return Ok(());
        }
        let pending = self.agreement().and_then(|agreement| agreement.proposal.clone());
        let revision = pending.or_else(|| Some(self.setup.as_ref()?.revision.clone()));
        revision.map_or(Ok(()), |revision| self.propose(Revision { retired: nodes, ..revision }))
    }

    /// Of several proposals that wait, the last counts.
    pub(super) fn propose(&mut self, mut revision: Revision) -> Result<(), Error> {
        if let Some(parent) = self.parent() {
            self.say(&parent, Word::Propose(revision.into()));
            return Ok(());
        }
        revision.retired.extend(self.retired());
        // A setup forgets those that its config no longer has, but they must not be waited for either.
        let mut retired = revision.retired.clone();
        let next = match Setup::after(self.setup.as_deref(), &self.path, revision) {
            Ok(next) => next,
            // It was good at the node that took it, which had not heard of the last change.
            Err(cause) => {
                self.effects.warnings.push(format!("a change is refused: {cause}"));
                return Ok(());
            }
        };
        let (Some(setup), Some(agreement)) = (self.setup.clone(), self.agreement()) else {
            return self.commit(next, Echo { marks: self.marks(), ..Echo::default() });
        };
        let leaving =
            setup.config.file.nodes.keys().enumerate().filter(|(_, name)| !next.config.file.nodes.contains_key(*name));
        let stays = |source: usize| {
            next.source(&setup.sources[source].name)
                .is_some_and(|heir| next.sources[heir].node == setup.sources[source].node)
        };
        retired.extend(next.revision.retired.clone());
        let wave = Wave {
            number: agreement.wave.number + 1,
            freezes: false,
            retired,
            leaving: leaving.map(|(node, _)| node).collect(),
            ending: (0..setup.sources.len()).filter(|&source| !stays(source)).collect(),
        };
        agreement.proposal = Some(next.revision).filter(|revision| *revision != setup.revision);
        self.spread(wave)
    }

    pub(super) fn spread(&mut self, wave: Wave) -> Result<(), Error> {
        let now = self.kept.now;
        for child in self.with_member(|member, network| member.meet(network, &wave, now)).unwrap_or_default() {
            self.say(&child, Word::Wave(wave.clone()));
        }
        self.answer()
    }

    pub(super) fn gather(&mut self, child: &str, number: u64, echo: Echo) -> Result<(), Error> {
        let Some(agreement) = self.agreement().filter(|agreement| agreement.wave.number == number) else {
            return Ok(());
        };
        agreement.awaited.remove(child);
        agreement.gathered.is_busy |= echo.is_busy;
        agreement.gathered.held.extend(echo.held);
        agreement.gathered.marks.extend(echo.marks);
        agreement.gathered.estate.extend(echo.estate);
        self.answer()
    }

    /// Once its children have answered a wave, it does. For the root that is to send the next, or to commit.
    fn answer(&mut self) -> Result<(), Error> {
        let Some(wave) =
            self.agreement().filter(|agreement| agreement.awaited.is_empty()).map(|agreement| agreement.wave.clone())
        else {
            return Ok(());
        };
        let marks = self.marks();
        let echo = self.with_member(|member, network| member.echo(network, marks)).unwrap_or_default();
        match (self.parent(), self.agreement().and_then(|agreement| agreement.proposal.as_ref())) {
            (Some(parent), _) => self.say(&parent, Word::Echo(wave.number, echo)),
            (None, None) => {}
            (None, Some(_)) if echo.is_busy || !wave.freezes => {
                self.spread(Wave { number: wave.number + 1, freezes: true, ..wave })?
            }
            (None, Some(revision)) => {
                let revision = revision.clone();
                self.commit(Setup::after(self.setup.as_deref(), &self.path, revision)?, echo)?;
            }
        }
        Ok(())
    }

    pub(super) fn thaw_if_stuck(&mut self) -> Result<(), Error> {
        let now = self.kept.now;
        match self.agreement().filter(|agreement| {
            agreement.proposal.is_some() && agreement.wave.freezes && now > agreement.began + PATIENCE
        }) {
            Some(Agreement { wave, .. }) => {
                let wave = Wave { number: wave.number + 1, freezes: false, ..wave.clone() };
                self.spread(wave)
            }
            None => Ok(()),
        }
    }
}
