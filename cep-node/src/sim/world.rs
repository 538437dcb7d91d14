//! The simulation's clock, with the hosts and wires that it drives.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use cep_core::Match;
use cep_lang::{Nanos, SECOND};
use fastrand::Rng;
use indexmap::IndexSet;

use super::faults::{Chances, Faults};
use super::host::Host;
use super::ledger::{Ledger, Outcome};
use super::log::{Log, read_until};
use super::scenario::{Deployments, Error, Scenario};
use crate::deployment::Loader;
use crate::format::feed::Letter;
use crate::format::frame::{self, Command, Message, Numbers, Verb};
use crate::format::journal::{CpuTime, Entry, LogBatch, Neighbours, Relocate};
use crate::graph::{Network, Terms, Work};
use crate::link::Packet;
use crate::node::News;
use crate::tree::NodeId;

/// How many heartbeats before the first event the nodes start.
const LEAD: Nanos = 3;
/// After so many heartbeats without faults in which nothing arrives, the network is stuck.
const STUCK: Nanos = 2000;
/// How many heartbeats a fault lasts at most.
const LONGEST_FAULT: Nanos = 12;

/// As in a service: so many times a heartbeat at most, a node sends what it has, and a source's clock moves on.
const PULSES: Nanos = 50;
const TICKS: Nanos = 10;
/// The chance at each heartbeat that a subscriber leaves its node, and that one which has none comes to a node.
const LEAVING: f64 = 0.04;
const COMING: f64 = 0.1;

enum Event {
    Beat(NodeId),
    Pulse(NodeId),
    /// On the node's link of this number.
    Arrive(NodeId, usize, Vec<u8>),
    Letter(NodeId, Letter),
    Restart(NodeId),
    Reopen(NodeId),
    Replace(NodeId),
}

/// One direction of a link.
#[derive(Default)]
struct Wire {
    peer: NodeId,
    /// The number of the link at its far end.
    far_link: usize,
    busy_until: Nanos,
    cut_until: Nanos,
    /// The bytes of rows that have been counted, and not yet put on it.
    rows_due: u64,
}

/// When a node last did each thing between heartbeats, and when it next will.
#[derive(Clone, Copy)]
struct Pace {
    pulsed: Nanos,
    ticked: Nanos,
    next: Nanos,
}

pub struct World<'w> {
    network: &'w Arc<Network>,
    now: Nanos,
    /// The last event, after which nothing goes wrong any more.
    last: Nanos,
    last_progress: Nanos,
    /// What will happen, by time and then in the order in which it was foreseen.
    agenda: BinaryHeap<Reverse<(Nanos, u64)>>,
    events: BTreeMap<u64, Event>,
    foreseen: u64,
    hosts: Vec<Host>,
    /// By node and link. After those of the network's tree come any that only a variant has.
    wires: Vec<Vec<Wire>>,
    /// By node, its sources that have not ended.
    logs: Vec<Vec<(usize, Peekable<Log<'w>>)>>,
    /// By node, what its sources have yet to be sent.
    senders: Vec<Vec<VecDeque<(Nanos, Entry)>>>,
    paces: Vec<Pace>,
    cpu_shares: Vec<f32>,
    /// Those that a reload may put in force.
    deployments: Range<usize>,
    rng: Rng,
    chances: Chances,
    ledger: Ledger<'w>,
}

impl<'w> World<'w> {
    pub fn new(
        network: &'w Arc<Network>,
        scenario: Scenario<'w>,
        found: &'w mut dyn FnMut(Match),
    ) -> Result<World<'w>, Error> {
        let (tree, mut rng, deployments) =
            (&network.tree, Rng::with_seed(scenario.seed), Deployments::new(network, &scenario));
        let mut ledger = Ledger::new(network, scenario.span.clone(), scenario.measured, found);
        ledger.outcome.start = deployments.0[0].placement()?;
        let (nodes, loader): (_, Arc<dyn Loader>) = (|| 0..tree.sites.len(), Arc::new(deployments));
        let peers = |node: NodeId| {
            let trees = [network].into_iter().chain(&scenario.variants).map(|it| &it.tree);
            IndexSet::<_>::from_iter(trees.flat_map(|tree| tree.neighbours(node)).copied())
        };
        let peers = Vec::from_iter(nodes().map(peers));
        let wires = |node: NodeId| {
            let wire = |&peer: &NodeId| Wire {
                peer,
                far_link: peers[peer].get_index_of(&node).unwrap_or(0),
                busy_until: Nanos::MIN,
                cut_until: Nanos::MIN,
                rows_due: 0,
            };
            peers[node].iter().map(wire).collect()
        };
        let host = |node: NodeId| {
            let (Faults { crashes, churn, replacements, .. }, name) =
                (scenario.faults, |&it: &NodeId| tree.sites[it].name.clone());
            Host::new(&loader, &name(&node), peers[node].iter().map(name).collect(), crashes || churn || replacements)
        };
        let mut logs: Vec<Vec<_>> = nodes().map(|_| Vec::new()).collect();
        for (source, log) in scenario.logs.into_iter().enumerate() {
            logs[network.sources[source].node].push((source, log.peekable()));
        }
        let mut senders = vec![Vec::new(); tree.sites.len()];
        ledger.outcome.sinks.resize(if scenario.senders.is_empty() { 0 } else { network.sinks.len() }, Vec::new());
        ledger.outcome.subscribers = scenario.subscribers;
        network.sources.iter().zip(scenario.senders).for_each(|(source, it)| senders[source.node].push(it.entries));
        Ok(World {
            network,
            now: scenario.span.start.saturating_sub(LEAD * network.terms.heartbeat),
            last: scenario.span.end,
            last_progress: scenario.span.end,
            agenda: BinaryHeap::new(),
            events: BTreeMap::new(),
            foreseen: 0,
            hosts: nodes().map(host).collect(),
            wires: nodes().map(wires).collect(),
            logs,
            senders,
            paces: vec![Pace { pulsed: Nanos::MIN, ticked: Nanos::MIN, next: Nanos::MAX }; tree.sites.len()],
            cpu_shares: scenario.cpu_shares,
            deployments: usize::from(scenario.keeps_variant)..1 + scenario.variants.len(),
            chances: Chances::draw(scenario.faults, &mut rng),
            rng,
            ledger,
        })
    }

    pub fn run(mut self) -> Result<Outcome, Error> {
        let heartbeat = self.network.terms.heartbeat;
        for node in 0..self.hosts.len() {
            let phase = self.rng.i64(0..heartbeat);
            self.foresee(phase, Event::Beat(node));
            if self.happens(self.chances.late_join) {
                self.crash(node, 3);
            }
        }
        // A hand-over may cross each link several times before anything arrives.
        let delays = self.network.tree.sites.iter().map(|site| site.link_delay).fold(0, Nanos::saturating_add);
        let patience = (STUCK * heartbeat).saturating_add(delays.saturating_mul(8));
        while !self.ledger.is_complete() || !self.ledger.outcome.subscribers.iter().all(|it| it.has_reached(self.last))
        {
            let Some(Reverse((time, number))) = self.agenda.pop() else { break };
            self.now = time;
            if time.saturating_sub(self.last_progress) > patience {
                return Err(Error::Broken(
                    "the sinks wait for something that never comes; is a `link_bandwidth` too low for the heartbeats?",
                ));
            }
            match self.events.remove(&number) {
                Some(Event::Beat(node)) => self.beat(node)?,
                Some(Event::Pulse(node)) if self.paces[node].next == time => self.pulse(node, Entry::Pulse(()))?,
                Some(Event::Arrive(node, link, packet)) => self.arrive(node, link, &packet)?,
                Some(Event::Letter(node, letter)) => {
                    self.hosts[node].exchange.iter_mut().for_each(|(exchange, _)| exchange.receive(letter.clone()));
                    self.serve(node, false)?;
                }
                Some(Event::Restart(node)) => {
                    for (network, news) in self.hosts[node].restart()? {
                        self.ledger.note(self.now, node, &network, news.into_iter().filter(is_for_sink))?;
                    }
                }
                Some(Event::Replace(node)) => self.replace(node)?,
                Some(Event::Reopen(node)) => self.close(node, false)?,
                Some(Event::Pulse(_)) | None => {}
            }
        }
        let root = self.hosts[self.network.tree.root].machine.as_ref();
        self.ledger.outcome.reloads = root.map_or(0, |root| root.processor.state().change.generation.saturating_sub(1));
        Ok(self.ledger.outcome)
    }

    fn foresee(&mut self, after: Nanos, event: Event) {
        self.foreseen += 1;
        self.agenda.push(Reverse((self.now.saturating_add(after), self.foreseen)));
        self.events.insert(self.foreseen, event);
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.now < self.last && self.rng.f64() < chance
    }

    /// How long a fault lasts.
    fn a_while(&mut self) -> Nanos {
        let beats = self.rng.i64(1..=LONGEST_FAULT);
        self.rng.i64(0..beats * self.network.terms.heartbeat)
    }

    fn crash(&mut self, node: NodeId, whiles: Nanos) {
        self.hosts[node].crash();
        self.ledger.outcome.crashes += 1;
        let downtime = whiles * self.a_while();
        self.foresee(downtime, Event::Restart(node));
    }

    /// Takes what the node's sources have for it, and ends that batch with a pulse or a heartbeat.
    fn pulse(&mut self, node: NodeId, last: Entry) -> Result<(), Error> {
        let (heartbeat, pace, mut entries) = (self.network.terms.heartbeat, &mut self.paces[node], Vec::new());
        (pace.pulsed, pace.next) = (self.now, Nanos::MAX);
        let Some(machine) = &self.hosts[node].machine else { return Ok(()) };
        let is_beat = last == Entry::Heartbeat(());
        match machine.processor.node() {
            None if node == self.network.tree.root => entries.push(Entry::Revise(Deployments::revision(0, 0).into())),
            Some((own, _))
                if !own.is_frozen && (is_beat || self.now >= pace.ticked.saturating_add(heartbeat / TICKS)) =>
            {
                pace.ticked = self.now;
                self.logs[node].retain_mut(|(source, log)| {
                    let events = read_until(self.network, *source, log, self.now);
                    let goes_on = !events.has_ended;
                    entries.push(Entry::Events(events));
                    goes_on
                });
                // No history outlasts the end of all sources, which a real network never sees.
                let until = if self.is_mending() { self.now.min(self.last - 1) } else { self.now };
                for sender in &mut self.senders[node] {
                    entries.extend(std::iter::from_fn(|| Some(sender.pop_front_if(|(due, _)| *due <= until)?.1)));
                }
            }
            _ => {}
        }
        if let Some(((own, network), &share)) =
            machine.processor.node().zip(self.cpu_shares.get(node)).filter(|_| is_beat)
        {
            let rules =
                own.shards().filter(|(shard, _)| matches!(network.graph.unit_of(*shard).work, Work::Rule { .. }));
            let shards = BTreeMap::from_iter(rules.map(|(shard, _)| (shard, share)));
            entries.push(Entry::CpuTime(CpuTime { busy: shards.values().sum(), shards }));
        }
        entries.push(last);
        self.apply(node, entries)?;
        // Its sources' clocks move on when they have an event, or something waits for them.
        let own = self.hosts[node].machine.as_ref().and_then(|machine| machine.processor.node());
        if let Some(((own, network), grain)) = own.filter(|(own, _)| !own.is_frozen).zip(self.network.terms.grain) {
            let due = self.logs[node]
                .first()
                .and_then(|_| own.next_due(network))
                .filter(|due| *due >= self.paces[node].ticked.saturating_sub(grain));
            let next = self.logs[node].iter_mut().filter_map(|(_, log)| Some(log.peek()?.time())).chain(due).min();
            next.inspect(|next| {
                self.pulse_at(
                    node,
                    self.paces[node].ticked.saturating_add(heartbeat / TICKS).max(next.saturating_add(grain)),
                )
            });
        }
        Ok(())
    }

    fn pulse_at(&mut self, node: NodeId, time: Nanos) {
        let (Terms { heartbeat, grain, .. }, pace) = (&self.network.terms, &mut self.paces[node]);
        let time = time.max(pace.pulsed.saturating_add(heartbeat / PULSES)).max(self.now);
        if grain.is_some() && time < pace.next.min(self.now.saturating_add(*heartbeat)) {
            pace.next = time;
            self.foresee(time - self.now, Event::Pulse(node));
        }
    }

    fn beat(&mut self, node: NodeId) -> Result<(), Error> {
        let (tree, heartbeat) = (&self.network.tree, self.network.terms.heartbeat);
        self.foresee(heartbeat, Event::Beat(node));
        if self.hosts[node].machine.is_none() {
            return Ok(());
        }
        self.pulse(node, Entry::Heartbeat(()))?;
        for link in self.hosts[node].busy_links() {
            let round_trip = 2 * tree.sites[tree.lower_of(node, self.wires[node][link].peer)].link_delay;
            if self.hosts[node]
                .link(link, self.now)
                .and_then(|end| end.probe(self.now, 2 * heartbeat + round_trip))
                .is_some()
            {
                self.send(node, link);
            }
        }
        self.serve(node, true)?;
        self.disturb(node)
    }

    /// Lets a node do what its subscribers, and those of others, need of it.
    fn serve(&mut self, node: NodeId, is_beat: bool) -> Result<(), Error> {
        let (tree, leaving) = (&self.network.tree, if self.now < self.last { LEAVING } else { 0.0 });
        let moves = |is_here| is_beat && self.rng.f64() < if is_here { leaving } else { COMING };
        for (peer, letter) in self.hosts[node].serve((self.now, node), &mut self.ledger.outcome.subscribers, moves)? {
            let Some(link) = self.network.link_to(node, &peer).filter(|&it| self.now >= self.wires[node][it].cut_until)
            else {
                continue;
            };
            let peer = tree.neighbours(node)[link];
            self.carry(tree.sites[tree.lower_of(node, peer)].link_delay, || Event::Letter(peer, letter.clone()));
        }
        Ok(())
    }

    fn arrive(&mut self, node: NodeId, link: usize, packet: &[u8]) -> Result<(), Error> {
        let packet = Packet::decode(packet).map_err(|_| Error::Broken("a node cannot read its neighbour's packet"))?;
        let frame = Vec::from_iter(self.hosts[node].receive(link, self.now, packet));
        if !frame.is_empty() && self.crashes_at(&frame) {
            // Before the frame is on disk, so it will have to come again.
            self.crash(node, 1);
        } else if !frame.is_empty() {
            self.apply(node, frame)?;
            self.hosts[node].note_stored(link);
            self.pulse_at(node, self.now);
        }
        self.send(node, link);
        Ok(())
    }

    fn crashes_at(&mut self, entries: &[Entry]) -> bool {
        let is_delicate = |message: Message| {
            message.reconfigures() || matches!(message, Message::Offer(_) | Message::Reply(_) | Message::Transfer(_))
        };
        let is_in_hand_over = self.chances.crash > 0.0
            && matches!(entries, [Entry::Frame(it)] if frame::decode(&it.bytes).into_iter().flatten().filter_map(|it| it.message).any(is_delicate));
        self.happens(if is_in_hand_over { self.chances.crash_in_hand_over } else { self.chances.crash })
    }

    fn apply(&mut self, node: NodeId, entries: Vec<Entry>) -> Result<(), Error> {
        if self.hosts[node].machine.is_none() {
            return Ok(());
        }
        // If it does, that is after the batch is on disk, and before anything has come of it.
        let crashes = self.crashes_at(&entries);
        let own = self.hosts[node].machine.as_ref().and_then(|machine| machine.processor.node());
        let keeps_history = own.is_some_and(|(own, _)| own.keeps_history());
        let (links, told) = self.hosts[node].apply(&LogBatch { keeps_history, ..LogBatch::new(self.now, entries) })?;
        for (network, news) in told {
            let sent = self.ledger.note(
                self.now,
                node,
                &network,
                news.into_iter().filter(|news| !crashes || !is_for_sink(news)),
            )?;
            for (peer, bytes) in sent {
                self.wires[node].iter_mut().filter(|wire| wire.peer == peer).for_each(|wire| wire.rows_due += bytes);
            }
        }
        self.hosts[node].machine.iter().for_each(|machine| self.ledger.note_change(&machine.processor));
        if crashes {
            self.crash(node, 1);
        }
        links.into_iter().for_each(|link| self.send(node, link));
        if self.rng.u32(..40) == 0 {
            self.hosts[node].checkpoint();
        }
        Ok(())
    }

    fn send(&mut self, node: NodeId, link: usize) {
        while let Some(packet) = self.hosts[node].link(link, self.now).and_then(|end| end.poll_packet(0)) {
            self.transmit(node, link, packet);
        }
    }

    fn transmit(&mut self, node: NodeId, link: usize, packet: Packet) {
        let (tree, wire) = (&self.network.tree, &mut self.wires[node][link]);
        let (peer, far_link) = (wire.peer, wire.far_link);
        if self.now < wire.cut_until {
            return;
        }
        let (lower, rows) = (tree.lower_of(node, peer), wire.rows_due.min(packet.payload() as u64));
        wire.rows_due -= rows;
        let (payload, packet) = (packet.payload(), packet.encode());
        self.ledger.count_control(self.now, lower, packet.len() as u64 - rows);
        let sending = |rate: u64| (packet.len() as i128 * i128::from(SECOND) / i128::from(rate.max(1))) as Nanos;
        wire.busy_until =
            wire.busy_until.max(self.now).saturating_add(tree.sites[lower].link_bandwidth.map_or(0, sending));
        let arrival = (wire.busy_until - self.now).saturating_add(tree.sites[lower].link_delay);
        if rows > 0 || payload > 100 {
            self.last_progress = self.last_progress.max(self.now.saturating_add(arrival));
        }
        self.carry(arrival, || Event::Arrive(peer, far_link, packet.clone()));
    }

    /// Has a message arrive after so long, unless it is lost, doubled or delayed.
    fn carry(&mut self, arrival: Nanos, message: impl Fn() -> Event) {
        for _ in 0..usize::from(!self.happens(self.chances.loss)) + usize::from(self.happens(self.chances.double)) {
            let detour = if self.happens(self.chances.delay) { self.a_while() / 4 } else { 0 };
            self.foresee(arrival.saturating_add(detour), message());
        }
    }

    fn is_mending(&self) -> bool {
        let is_back = |host: &Host| host.machine.as_ref().is_some_and(|it| it.processor.state().replaced.is_none());
        let is_settled = |host: &Host| {
            let state = host.machine.as_ref().map(|it| it.processor.state());
            state.is_some_and(|it| it.absences.is_empty() && it.agreement.excused.is_empty())
        };
        let mut peers =
            self.hosts.iter().flat_map(|host| &host.machine).flat_map(|it| it.processor.state().peers.values());
        self.ledger
            .outcome
            .replacements
            .last()
            .is_some_and(|&node| !is_back(&self.hosts[node]) || peers.any(|it| it.is_mending))
            || self.chances.excuse > 0.0 && !self.hosts.iter().all(is_settled)
    }

    /// One at a time, since the root may have been the only one to know the deployment.
    fn lose_disk(&mut self, node: NodeId) {
        let is_well = |host: &Host| {
            host.machine
                .as_ref()
                .is_some_and(|it| it.processor.node().is_some() && it.processor.state().replaced.is_none())
        };
        let has_sources = self.network.sources.iter().any(|source| source.node == node);
        // A machine's clock begins at 1970, and a replacement is known by its later time.
        if self.now > 0 && !has_sources && self.hosts.len() > 1 && self.hosts.iter().all(is_well) {
            self.hosts[node].lose_disk(&self.network.tree.sites[node].name);
            self.ledger.replace(node, self.chances.excuse > 0.0);
            let downtime = 2 * self.a_while();
            self.foresee(downtime, Event::Replace(node));
        }
    }

    fn replace(&mut self, node: NodeId) -> Result<(), Error> {
        let (tree, mut entries) = (&self.network.tree, Vec::new());
        self.hosts[node].restart()?;
        let is_blank = self.hosts[node].machine.as_ref().is_some_and(|it| it.processor.node().is_none());
        entries.extend((is_blank && node == tree.root).then(|| Entry::Revise(Deployments::revision(0, 0).into())));
        let mut names = tree.neighbours(node).iter().map(|&peer| tree.sites[peer].name.clone());
        let parent = (node != tree.root).then(|| names.next()).flatten();
        entries.push(Entry::Replace(Neighbours { parent, children: names.collect() }));
        self.apply(node, entries)
    }

    fn close(&mut self, node: NodeId, is_closed: bool) -> Result<(), Error> {
        let name = self.network.tree.sites[node].name.clone();
        self.apply(node, vec![Entry::Command(Command::new(Verb::CloseNode, name, is_closed))])
    }

    /// The faults that befall a node at its heartbeat.
    fn disturb(&mut self, node: NodeId) -> Result<(), Error> {
        let tree = &self.network.tree;
        if let Some(parent) = tree.sites[node].parent.filter(|_| self.happens(self.chances.partition)) {
            let (until, far_link) = (self.now + 2 * self.a_while(), self.wires[node][0].far_link);
            (self.wires[node][0].cut_until, self.wires[parent][far_link].cut_until) = (until, until);
        }
        if self.hosts[node].machine.as_ref().and_then(|machine| machine.processor.node()).is_none() {
            return Ok(());
        } else if self.happens(self.chances.close) {
            let closed = 4 * self.a_while();
            self.foresee(closed, Event::Reopen(node));
            self.close(node, true)?;
        }
        if self.happens(self.chances.replacement) {
            self.hosts[node].back_up();
        } else if self.happens(self.chances.replacement / tree.sites.len() as f64) {
            self.lose_disk(node);
        }
        let excusable = self.hosts[node].machine.as_ref().filter(|_| self.chances.excuse > 0.0);
        for child in excusable.map(|it| it.processor.gauges().excusable).unwrap_or_default() {
            if self.happens(self.chances.excuse) {
                self.apply(node, vec![Entry::Excuse(child)])?;
            }
        }
        if self.happens(self.chances.reload / tree.sites.len() as f64) {
            let revision = Deployments::revision(self.rng.usize(self.deployments.clone()), self.foreseen);
            self.apply(node, vec![Entry::Revise(revision.into())])?;
        }
        let (relocates, host) = (self.happens(self.chances.relocation), &self.hosts[node]);
        let Some((own, _)) = host.machine.as_ref().and_then(|machine| machine.processor.node()) else { return Ok(()) };
        // A reload would wait for a node that is gone, and so would a rule that is offered to it and may not run meanwhile.
        let is_missed = || {
            self.chances.reload + self.chances.replacement > 0.0
                || !self.ledger.outcome.subscribers.is_empty()
                || self.network.graph.units.iter().any(|unit| !unit.needs.is_empty())
        };
        let may_leave = tree.neighbours(node).len() == 1 && node != tree.root;
        let has_sources = || self.network.sources.iter().any(|source| source.node == node);
        if may_leave && own.is_dispensable() && host.is_heard_out() && !has_sources() && !is_missed() {
            self.hosts[node].crash();
            self.ledger.outcome.departures += 1;
        } else if relocates {
            let (rng, share) = (&mut self.rng, [1, 2, 5]);
            let one_in = share[rng.usize(..share.len())];
            let chosen: Vec<_> = own.shards().filter(|_| rng.u32(..one_in) == 0).collect();
            let outputs = rng.bool().then(|| Numbers {
                all: chosen.iter().flat_map(|(_, outputs)| *outputs).copied().filter(|_| rng.bool()).collect(),
            });
            let (shards, to) = (chosen.iter().map(|(shard, _)| *shard).collect(), rng.usize(..tree.sites.len()) as u32);
            self.apply(node, vec![Entry::Relocate(Relocate { shards, outputs, to })])?;
        }
        Ok(())
    }
}

fn is_for_sink(news: &News) -> bool {
    matches!(news, News::Matched { .. } | News::Delivered { .. })
}
