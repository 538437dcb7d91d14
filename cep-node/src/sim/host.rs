//! A machine with its disk and its ends of links.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use cep_lang::Nanos;

use super::scenario::Error;
use crate::deployment::Loader;
use crate::format;
use crate::format::checkpoint::Peer;
use crate::format::frame::{self, Message};
use crate::format::journal::{Entry, Frame, LogBatch, Relink};
use crate::graph::Network;
use crate::link::{Link, Mismatch, Packet};
use crate::machine::Machine;
use crate::node::News;
use crate::pubsub::Exchange;

/// News, with the network that it is about.
pub type Told = Vec<(Arc<Network>, Vec<News>)>;

pub struct Host {
    loader: Arc<dyn Loader>,
    /// Absent while it is down.
    pub machine: Option<Machine>,
    /// With the generation that it knows. It is lost in a crash.
    pub exchange: Option<(Exchange, u64)>,
    /// Absent if it will never crash.
    disk: Option<Disk>,
    /// In the order of its wires.
    ends: Vec<End>,
    /// An old checkpoint.
    backup: Option<Bytes>,
}

#[derive(Clone, Default)]
struct Disk {
    checkpoint: Bytes,
    /// By queue, how many frames it had made by then.
    made: HashMap<String, u64>,
    journal: Vec<Bytes>,
}

#[derive(Default)]
struct End {
    peer: String,
    queue: String,
    /// It is lost in a crash, with the count of the frames that it has been handed.
    link: Option<Link>,
    handed: usize,
    made: u64,
    /// The frames from this number on, which the peer has not stored.
    first: u64,
    frames: VecDeque<Bytes>,
}

impl Host {
    pub fn new(loader: &Arc<dyn Loader>, name: &str, peers: Vec<String>, may_crash: bool) -> Host {
        let mut machine = Machine::new(Arc::clone(loader), None, name);
        machine.processor.is_observed = true;
        let ends = peers.into_iter().map(|peer| End { peer, ..End::default() }).collect();
        let disk = may_crash.then(Disk::default);
        let mut host =
            Host { loader: Arc::clone(loader), machine: Some(machine), exchange: None, disk, ends, backup: None };
        host.checkpoint();
        host
    }

    /// Stores a batch and applies it. Returns the links that have new frames, and the news.
    pub fn apply(&mut self, batch: &LogBatch) -> Result<(Vec<usize>, Told), Error> {
        self.disk.iter_mut().for_each(|disk| disk.journal.push(format::encode(batch).into()));
        self.run(batch, false)
    }

    fn run(&mut self, batch: &LogBatch, is_replay: bool) -> Result<(Vec<usize>, Told), Error> {
        let Some(machine) = &mut self.machine else { return Ok(Default::default()) };
        let (effects, mut links) = (machine.apply(batch)?, Vec::new());
        if !effects.set_aside.is_empty() || !effects.warnings.is_empty() {
            return Err(Error::Broken("a node could not read or apply its input"));
        }
        // In a replay, the frames of a link that has ended since are made again.
        for end in self.ends.iter_mut().filter(|_| !is_replay) {
            if let Some(peer) = machine.processor.state().peers.get(&end.peer).filter(|peer| peer.queue != end.queue) {
                let (first, queue) = (end.queue.is_empty() && peer.queue == Peer::UPLINK, peer.queue.clone());
                *end = End { peer: end.peer.clone(), queue, link: end.link.take().filter(|_| first), ..End::default() };
            }
        }
        for (queue, frames) in effects.queued {
            let Some(link) = self.ends.iter().position(|end| end.queue == queue) else { continue };
            let end = &mut self.ends[*links.push_mut(link)];
            // In a replay, some have been stored by the peer already.
            let stored = end.first.saturating_sub(end.made) as usize;
            end.made += frames.len() as u64;
            end.frames.extend(frames.into_iter().skip(stored));
        }
        Ok((links, effects.news))
    }

    /// Must come after the news of all batches so far has been dealt with.
    pub fn checkpoint(&mut self) {
        if let (Some(machine), Some(disk)) = (&self.machine, &mut self.disk) {
            let made = self.ends.iter().map(|end| (end.queue.clone(), end.made)).collect();
            *disk = Disk { checkpoint: format::encode(&machine.save()).into(), made, journal: Vec::new() };
        }
    }

    pub fn crash(&mut self) {
        (self.machine, self.exchange) = (None, None);
        self.ends.iter_mut().for_each(|end| (end.link, end.handed) = (None, 0));
    }

    /// Keeps a copy of its last checkpoint.
    pub fn back_up(&mut self) {
        self.backup = self.disk.as_ref().map(|disk| disk.checkpoint.clone());
    }

    /// Goes down, and will start with that copy if it has one, or else with nothing.
    pub fn lose_disk(&mut self, name: &str) {
        let backup = self.backup.take();
        *self = Host::new(&self.loader, name, self.ends.iter().map(|end| end.peer.clone()).collect(), true);
        self.disk.iter_mut().zip(backup).for_each(|(disk, backup)| disk.checkpoint = backup);
        self.crash();
    }

    /// Returns the news of all the batches since the checkpoint, much of which has been told before.
    pub fn restart(&mut self) -> Result<Told, Error> {
        let (None, Some(disk)) = (&self.machine, &self.disk) else { return Ok(Vec::new()) };
        let unreadable = || Error::Broken("a node cannot read what it wrote");
        let checkpoint = format::decode(&disk.checkpoint).ok_or_else(unreadable)?;
        self.machine.insert(Machine::restore(Arc::clone(&self.loader), None, checkpoint)?).processor.is_observed = true;
        let (made, mut told): (Vec<_>, _) = (self.ends.iter().map(|end| end.made).collect(), Vec::new());
        for end in &mut self.ends {
            let made = disk.made.get(&end.queue).copied().unwrap_or(0);
            end.frames.truncate(made.saturating_sub(end.first) as usize);
            end.made = made;
        }
        for batch in disk.journal.clone() {
            told.extend(self.run(&format::decode(&batch).ok_or_else(unreadable)?, true)?.1);
        }
        match self.ends.iter().map(|end| end.made).eq(made) {
            true => Ok(told),
            false => Err(Error::Broken("a node did something else when it had the same inputs again")),
        }
    }

    /// Its end of a link, with all the frames that this has room for.
    pub fn link(&mut self, link: usize, now: Nanos) -> Option<&mut Link> {
        let (End { peer, link, handed, first, frames, .. }, machine) = (&mut self.ends[link], self.machine.as_ref()?);
        let known = machine.processor.state().peers.get(peer);
        // Like a service, it listens only to its neighbours, and to any until it has joined.
        (known.is_some() || machine.processor.deployment().is_none() || machine.processor.state().peers.is_empty())
            .then_some(())?;
        let link = link.get_or_insert_with(|| {
            let epoch = known.map(|it| it.epoch);
            let mut link = Link::new(epoch, *first, known.map_or(0, |it| it.frames_received), now as u32);
            link.is_anew = epoch.is_some() && epoch == machine.processor.state().replaced;
            link
        });
        while let Some(frame) = frames.get(*handed).filter(|_| link.has_room()) {
            link.push(now, frame.clone());
            *handed += 1;
        }
        Some(link)
    }

    /// The links that it has frames for.
    pub fn busy_links(&self) -> Vec<usize> {
        (0..self.ends.len()).filter(|&link| !self.ends[link].frames.is_empty()).collect()
    }

    /// The frame that a packet completes, or that its sender has been replaced.
    pub fn receive(&mut self, link: usize, now: Nanos, packet: Packet) -> Option<Entry> {
        let made = self.ends[link].made;
        let (arrival, end) = match (self.link(link, now)?.receive(now, packet, made), &mut self.ends[link]) {
            (Err(Mismatch::Replaced(epoch)), end) => {
                return Some(Entry::Relink(Relink { peer: end.peer.clone(), epoch }));
            }
            (arrival, end) => (arrival.ok()?, end),
        };
        end.frames.drain(..arrival.acknowledged);
        (end.first, end.handed) = (end.first + arrival.acknowledged as u64, end.handed - arrival.acknowledged);
        arrival.frame.map(|(epoch, bytes)| Entry::Frame(Frame { peer: end.peer.clone(), epoch, bytes }))
    }

    /// Tells a link that its frame is in the journal.
    pub fn note_stored(&mut self, link: usize) {
        let end = &mut self.ends[link];
        let known = self.machine.as_ref().and_then(|machine| machine.processor.state().peers.get(&end.peer));
        end.link.as_mut().zip(known).into_iter().for_each(|(link, known)| link.stored(known.frames_received));
    }

    /// Whether its neighbours have had all that it said, beside the time.
    pub fn is_heard_out(&self) -> bool {
        let mut open = self.ends.iter().flat_map(|end| &end.frames).filter_map(|frame| frame::decode(frame)).flatten();
        open.all(|it| matches!(it.message, Some(Message::Watermarks(_) | Message::Await(_))))
    }
}
