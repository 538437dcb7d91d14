//! The frames that a node gets from its neighbours, and those that it makes for them.

use super::intake::Intake;
use super::processor::Processor;
use crate::deployment::Refusal;
use crate::format::checkpoint::Peer;
use crate::format::frame::{self, Message, PeerMessage};
use crate::format::journal::Frame;
use crate::format1;

impl Processor {
    /// Takes a frame, with its `messages` if it is in today's format.
    pub(super) fn hear(
        &mut self,
        frame: &Frame,
        messages: Option<Vec<PeerMessage>>,
        intake: &mut Intake,
    ) -> Result<(), Refusal> {
        let Frame { peer: name, epoch, bytes } = frame;
        if self.deployment.is_none() {
            self.state.peers.entry(name.clone()).or_insert(Peer {
                epoch: *epoch,
                queue: Peer::UPLINK.into(),
                ..Peer::default()
            });
        }
        let Some(peer) = self.state.peers.get_mut(name).filter(|peer| peer.epoch == *epoch) else { return Ok(()) };
        peer.frames_received += 1;
        peer.bytes_received += bytes.len() as u64;
        if peer.has_left || self.state.agreement.gone.contains(name) {
            return Ok(());
        } else if let Some(messages) = messages {
            return messages.into_iter().try_for_each(|message| self.take(name, message, intake));
        }
        // It may change the deployment, under which the rest of it must then be read.
        let mut words = format1::Words::of(bytes);
        while let Some(word) = words.next(&*self.loader, self.deployment.as_deref()) {
            self.effects.set_aside.extend(word.is_none().then(|| format!("a frame from `{name}`")));
            word.into_iter().flatten().try_for_each(|message| self.take(name, message, intake))?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        peer: &str,
        PeerMessage { generation, message }: PeerMessage,
        intake: &mut Intake,
    ) -> Result<(), Refusal> {
        match message {
            Some(Message::Command(command)) => self.obey(command, Some(peer)),
            Some(Message::Propose(revision)) => self.propose(*revision, intake)?,
            Some(Message::Retire(nodes)) => self.retire(nodes.all, intake)?,
            Some(Message::Barrier(barrier)) => self.pass_barrier(barrier, intake)?,
            Some(Message::BarrierAck(ack)) => self.gather(peer, *ack, intake)?,
            Some(Message::Commit(commit)) => self.adopt(&commit, intake)?,
            Some(Message::Replaced(())) => self.ask_for_roll_call(peer, intake)?,
            Some(Message::Briefing(briefing)) => self.be_briefed(peer, *briefing, intake)?,
            Some(Message::Delivered(time)) if let Some(Peer { delivered, .. }) = self.state.peers.get_mut(peer) => {
                *delivered = delivered.last().copied().into_iter().chain([time]).collect();
            }
            Some(_) if self.state.peers.get(peer).is_some_and(|peer| peer.is_mending) => {}
            // The node of an earlier deployment had only heartbeats left to say.
            Some(_) if generation != self.generation_of(peer) => {}
            Some(_)
                if self.state.agreement.barrier.freezes && self.state.agreement.excused.iter().any(|it| it == peer) =>
            {
                let bytes = frame::encode(&[PeerMessage { generation, message }]).into();
                self.state.agreement.held.push(Frame { peer: peer.into(), epoch: 0, bytes });
            }
            Some(message) => {
                if let Some((node, network)) = self.node_mut()
                    && let Some(link) = network.link_to(node.id, peer)
                {
                    node.receive(network, link, message);
                }
            }
            None => self.effects.set_aside.push(format!("a message from `{peer}`")),
        }
        Ok(())
    }

    /// Takes what excused children have said while it was frozen.
    pub(super) fn take_held(&mut self, held: Vec<Frame>, intake: &mut Intake) -> Result<(), Refusal> {
        for Frame { peer, bytes, .. } in held {
            frame::decode(&bytes).into_iter().flatten().try_for_each(|message| self.take(&peer, message, intake))?;
        }
        Ok(())
    }

    /// It follows all that the node has said.
    pub(super) fn say(&mut self, peer: &str, message: Message) {
        self.collect();
        self.outbox.entry(peer.into()).or_default().push(PeerMessage { generation: 0, message: Some(message) });
    }

    pub(super) fn send_frames(&mut self) {
        for (name, messages) in std::mem::take(&mut self.outbox) {
            let Some(peer) = self.state.peers.get_mut(&name) else { continue };
            let frame = frame::encode(&messages);
            peer.frames_sent += 1;
            peer.bytes_sent += frame.len() as u64;
            if messages.iter().flat_map(|it| &it.message).any(Message::reconfigures) {
                peer.urgent_frames = peer.frames_sent;
            }
            self.effects.queued.entry(peer.queue.clone()).or_default().push(frame.into());
        }
    }

    /// The neighbours that have not left.
    pub(super) fn peers(&self) -> Vec<String> {
        self.state.peers.iter().filter(|(_, peer)| !peer.has_left).map(|(name, _)| name.clone()).collect()
    }
}
