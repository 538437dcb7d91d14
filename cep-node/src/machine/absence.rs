//! Changes that go on without a silent site, and taking that back.
//!
//! Its parent *excuses* it from the roll call, and tells the root which streams cross their link. After the commit the site
//! runs on as it was, and the parent translates. Its next answer to a roll call shows that it is back, and has had all
//! that waited on the link. The root then commits the deployment in force once more, for it to catch up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::intake::Intake;
use super::processor::Processor;
use crate::deployment::{Deployment, Refusal};
use crate::format::frame::{Absence, Barrier, BarrierAck, Behind, Commit, Former};
use crate::graph::{Network, Succession};
use crate::node::Node;

/// By generation.
pub type Formers = BTreeMap<u64, Arc<Deployment>>;

impl Processor {
    /// The children that a roll call waits for, and may go on without.
    pub(super) fn excusable(&self) -> Vec<String> {
        let (agreement, state) = (&self.state.agreement, &self.state);
        let is_needed = |child: &String| {
            agreement.barrier.needed.contains_key(child) || state.peers.get(child).is_none_or(|peer| peer.is_mending)
        };
        agreement.awaited.iter().filter(|child| !agreement.barrier.freezes && !is_needed(child)).cloned().collect()
    }

    pub(super) fn excuse(&mut self, child: String, intake: &mut Intake) -> Result<(), Refusal> {
        if !self.excusable().contains(&child) {
            return Ok(());
        }
        self.state.agreement.awaited.retain(|awaited| *awaited != child);
        self.state.agreement.excused.push(child);
        self.acknowledge(intake)
    }

    /// The generation that a neighbour runs.
    pub(super) fn generation_of(&self, peer: &str) -> u64 {
        self.state.absences.get(peer).map_or(self.state.change.generation, |absence| absence.generation)
    }

    /// One that is behind only catches up, so nothing in it leaves or ends.
    pub(super) fn barrier_for(&self, child: &str, barrier: &Barrier) -> Barrier {
        let (leaving, ending, resolving) = Default::default();
        match self.state.absences.contains_key(child) {
            true => Barrier { leaving, ending, resolving, ..barrier.clone() },
            false => barrier.clone(),
        }
    }

    /// A child's answer as a part of this node's. What it says of shards stays in its own terms.
    pub(super) fn answer_of(&self, child: &str, mut ack: BarrierAck) -> BarrierAck {
        let generation = self.generation_of(child);
        let (Some(former), Some((_, network))) = (self.formers.get(&generation), self.node()) else { return ack };
        let node = |(node, time): (&u32, &_)| {
            Some((network.tree.find(&former.network.tree.sites.get(*node as usize)?.name)? as u32, *time))
        };
        let mut own = BarrierAck {
            is_busy: ack.is_busy,
            replaced: ack.replaced.iter().filter_map(node).collect(),
            marks: std::mem::take(&mut ack.marks),
            absences: std::mem::take(&mut ack.absences),
            behind: std::mem::take(&mut ack.behind),
            formers: std::mem::take(&mut ack.formers),
            ..BarrierAck::default()
        };
        own.formers
            .extend(self.state.formers.get(&generation).filter(|_| !ack.is_busy).map(|it| (generation, it.clone())));
        own.behind.push(Behind { generation, ack });
        own
    }

    /// Those of its excused children.
    fn absences(&self) -> Vec<Absence> {
        let absence = |child: &String| {
            let (node, network) = self.node()?;
            let anew = || Some(node.absence(network, network.link_to(node.id, child)?, self.state.change.generation));
            self.state.absences.get(child).cloned().or_else(anew)
        };
        self.state.agreement.excused.iter().filter_map(absence).collect()
    }

    fn former(&self, generation: u64) -> Option<Former> {
        let of = |it: &Deployment| Former { revision: it.revision.clone(), cuts: it.network.graph.cuts.clone() };
        self.state.formers.get(&generation).cloned().or_else(|| self.deployment.as_deref().map(of))
    }

    /// What it adds to its answer when it is at rest. The root has the deployment in force, but not that of a site.
    pub(super) fn note_absences(&self, ack: &mut BarrierAck) {
        for absence in self.absences() {
            let is_known = absence.generation == self.state.change.generation;
            ack.formers
                .extend((!is_known).then(|| Some((absence.generation, self.former(absence.generation)?))).flatten());
            ack.absences.push(absence);
        }
    }

    pub(super) fn load_formers(&self, formers: &BTreeMap<u64, Former>) -> Result<Formers, Refusal> {
        let load = |(&generation, Former { revision, cuts }): (&u64, &Former)| match self.formers.get(&generation) {
            Some(known) => Ok((generation, Arc::clone(known))),
            None => Ok((generation, Arc::new(Deployment::restore(&*self.loader, revision.clone(), cuts)?))),
        };
        formers.iter().map(load).collect()
    }

    /// Must come while it still has its old deployment. The node of the next gets an interpreter for each absent child.
    pub(super) fn keep_absences(&mut self, commit: &Commit, network: &Network, next: Option<&mut Node>) {
        let is_absent =
            |it: &Absence| network.tree.find(&it.node).is_some_and(|top| commit.absent.contains_key(&(top as u32)));
        let absences =
            BTreeMap::from_iter(self.absences().into_iter().filter(is_absent).map(|it| (it.node.clone(), it)));
        let formers = absences.values().filter_map(|it| Some((it.generation, self.former(it.generation)?))).collect();
        self.formers.extend(self.deployment.clone().map(|old| (self.state.change.generation, old)));
        (self.state.absences, self.state.formers) = (absences, formers);
        self.formers.retain(|generation, _| self.state.formers.contains_key(generation));
        next.into_iter().for_each(|next| interpret(next, network, &self.state.absences, &self.formers));
    }

    pub(super) fn restore_interpreters(&mut self) -> Result<(), Refusal> {
        self.formers = self.load_formers(&self.state.formers)?;
        if let Some((node, deployment)) = self.node.as_mut().zip(self.deployment.as_ref()) {
            interpret(node, &deployment.network, &self.state.absences, &self.formers);
        }
        Ok(())
    }
}

fn interpret(node: &mut Node, network: &Network, absences: &BTreeMap<String, Absence>, formers: &Formers) {
    for (generation, former) in formers {
        let succession = Succession::between(&former.network, network);
        absences.values().filter(|it| it.generation == *generation).for_each(|it| node.interpret(&succession, it));
    }
}
