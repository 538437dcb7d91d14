//! Subscriptions: rules that clients give at any node, and that last for as long as they are read.
//!
//! They run beside the machine and only read its sources, so they change no deployment, wait for no node, and cannot
//! hold up a rule of the config. A `query`'s filters run at the sources, in their `publisher`s, and each event crosses a link
//! once for all who want it. The rest of it runs in its `subscription`, at the subscriber's node. Nothing here is stored:
//! what an `input` has missed, it reads from its source's history.

mod input;
mod publisher;
mod query;
mod subscription;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use cep_core::events::Events;
use cep_lang::{Nanos, SECOND};
use input::Answers;
use publisher::{Publisher, WINDOW};
use query::Sieve;
pub use query::{Compiler, Query};
use subscription::Subscription;
pub use subscription::{Batch, Start};

use crate::deployment::Refusal;
use crate::format::feed::{Content, Letter, Parcel, Read, Recipient, Renew};
use crate::graph::Network;
use crate::machine::Excerpt;

/// A node serves so many subscribers, with so many different sets of declarations other than rules, in so much memory.
pub const MOST_SUBSCRIBERS: usize = 1000;
const MOST_FAMILIES: usize = 16;
const MOST_BYTES: usize = 512 << 20;
/// How often the nodes of sources hear that there still are subscribers, and which.
const RENEWALS: Nanos = 2 * SECOND;
const LISTS: Nanos = 60 * SECOND;

/// Reads a source's history: see [`Intake::read_history`](crate::machine::Intake::read_history).
pub type History<'h> = dyn FnMut(&Read) -> Option<Excerpt> + 'h;

/// What has come of [`Exchange::poll`].
#[derive(Default)]
pub struct Polled {
    /// Each for a neighbour.
    pub letters: Vec<(String, Letter)>,
    /// Each for a subscriber. After a refusal, its subscription is no more.
    pub batches: Vec<(u64, Result<Batch, Refusal>)>,
}

/// All that one node does for subscribers, its own and those of others.
pub struct Exchange {
    name: String,
    network: Arc<Network>,
    compiler: Arc<dyn Compiler>,
    publisher: Publisher,
    /// By their numbers, which grow with the clock, so that no later process has the same.
    subscriptions: BTreeMap<u64, Subscription>,
    next_number: u64,
    /// Theirs by family. It is made when it is needed.
    sieves: Option<BTreeMap<u64, Sieve>>,
    /// By the node of a source: how many bytes it has sent, and how many it has been told of.
    received: BTreeMap<String, [u64; 2]>,
    /// By source.
    answers: BTreeMap<String, Answers>,
    /// When those nodes last heard from this one, and when they last had the list as it is.
    renewed: Nanos,
    listed: Option<Nanos>,
    /// The letters for this node, or through it.
    inbox: VecDeque<Letter>,
    out: Polled,
}

impl Exchange {
    /// That of the node of this name.
    pub fn new(now: Nanos, name: &str, network: Arc<Network>, compiler: Arc<dyn Compiler>) -> Exchange {
        let (publisher, subscriptions, sieves, received, answers, listed, inbox, out) = Default::default();
        let (name, next_number, renewed) = (name.into(), (now / 1000).abs_diff(Nanos::MIN / 1000), now);
        Exchange {
            name,
            network,
            compiler,
            publisher,
            subscriptions,
            next_number,
            sieves,
            received,
            answers,
            renewed,
            listed,
            inbox,
            out,
        }
    }

    /// Another deployment is in force. A subscription that means something else under it goes on from its bookmark.
    pub fn deploy(&mut self, network: Arc<Network>, compiler: Arc<dyn Compiler>) {
        (self.network, self.compiler, self.sieves) = (network, compiler, None);
        self.publisher.forget_all();
        self.answers.clear();
        self.subscriptions.retain(|&number, own| match self.compiler.compile(&own.query.text) {
            Ok(query) if query.digest == own.query.digest => true,
            Ok(query) => (*own = own.recompiled(query), true).1,
            Err(cause) => (self.out.batches.push((number, Err(Refusal(format!("after a reload: {cause}"))))), false).1,
        });
    }

    /// Gives the number of the new subscription.
    pub fn subscribe(&mut self, text: &str, start: Start) -> Result<u64, Refusal> {
        let query = self.compiler.compile(text)?;
        let families = self.subscriptions.values().map(|it| it.query.family).chain([query.family]);
        if self.subscriptions.len() >= MOST_SUBSCRIBERS {
            return Err(Refusal(format!("this node has {MOST_SUBSCRIBERS} subscribers already")));
        } else if BTreeSet::from_iter(families).len() > MOST_FAMILIES {
            return Err(Refusal(format!(
                "this node's subscribers declare {MOST_FAMILIES} sets of types and constants already"
            )));
        }
        (self.next_number, self.sieves) = (self.next_number + 1, None);
        self.subscriptions.insert(self.next_number, Subscription::new(query, start));
        Ok(self.next_number)
    }

    /// Its subscriber has gone.
    pub fn unsubscribe(&mut self, number: u64) {
        self.subscriptions.remove(&number);
        (self.sieves, self.listed) = (None, None);
    }

    /// Whether it has nothing to do until someone subscribes, here or elsewhere.
    pub fn is_idle(&self) -> bool {
        self.subscriptions.is_empty() && self.received.is_empty() && !self.has_readers() && !self.is_busy()
    }

    /// Says whether a subscriber has yet to take its last batches.
    pub fn hold(&mut self, number: u64, is_held: bool) {
        self.subscriptions.entry(number).and_modify(|it| it.is_held = is_held);
    }

    /// Whether anyone wants the new records of its sources.
    pub fn has_readers(&self) -> bool {
        self.publisher.has_readers()
    }

    /// Takes those, as [`Intake::tap`](crate::machine::Intake::tap) gives them.
    pub fn publish(&mut self, excerpt: &Excerpt) {
        self.publisher.publish(excerpt).into_iter().for_each(|(to, content)| self.write(to, content));
    }

    /// Takes a letter from a neighbour.
    pub fn receive(&mut self, letter: Letter) {
        self.inbox.push_back(letter);
    }

    fn write(&mut self, to: Vec<Recipient>, content: Content) {
        self.inbox.push_back(Letter { from: self.name.clone(), to, content: Some(content) });
    }

    /// Does what there is to do. If it has written to itself, there is more: see [`Exchange::is_busy`].
    pub fn poll(&mut self, now: Nanos, history: &mut History) -> Polled {
        for letter in std::mem::take(&mut self.inbox) {
            self.route(now, letter, history);
        }
        self.publisher.expire(now);
        let mut reads = Vec::new();
        for (&number, subscription) in &mut self.subscriptions {
            self.out.batches.extend(subscription.poll(now).map(|batch| (number, Ok(batch))));
            reads.extend(subscription.reads(now, number, &mut self.answers));
        }
        for read in reads {
            self.answers.entry(read.source.clone()).or_default();
            let node = self.network.source(&read.source).map(|it| self.network.sources[it].node);
            let to =
                node.map(|node| Recipient { node: self.network.tree.sites[node].name.clone(), ..Recipient::default() });
            self.write(Vec::from_iter(to), Content::Read(read));
        }
        self.keep_to_budget();
        self.renew(now);
        std::mem::take(&mut self.out)
    }

    /// Whether it should be polled again at once.
    pub fn is_busy(&self) -> bool {
        !self.inbox.is_empty() || self.subscriptions.values().any(Subscription::is_busy)
    }

    fn keep_to_budget(&mut self) {
        if self.subscriptions.values().map(|it| it.bytes).sum::<usize>() > MOST_BYTES
            && let Some((&largest, _)) = self.subscriptions.iter().max_by_key(|(_, it)| it.bytes)
        {
            self.unsubscribe(largest);
            let fault = format!("this node's subscriptions take over {} MiB, and this one the most", MOST_BYTES >> 20);
            self.out.batches.push((largest, Err(Refusal(fault))));
        }
    }

    fn renew(&mut self, now: Nanos) {
        let lists = self.listed.is_none_or(|listed| now.abs_diff(listed) >= LISTS as u64);
        let since = now.abs_diff(self.renewed) as Nanos;
        let is_due = since >= RENEWALS || lists && since >= RENEWALS / 10;
        let (below, standing) = match is_due && lists {
            true => (self.next_number + 1, Vec::from_iter(self.subscriptions.keys().copied())),
            false => Default::default(),
        };
        for (node, [seen, told]) in
            self.received.iter_mut().filter(|(_, it)| is_due || it[0].abs_diff(it[1]) > WINDOW / 4)
        {
            let (to, renew) = (
                Recipient { node: node.clone(), ..Recipient::default() },
                Renew { received: *seen, below, standing: standing.clone() },
            );
            self.inbox.push_back(Letter {
                from: self.name.clone(),
                to: vec![to],
                content: Some(Content::Renew(renew)),
            });
            *told = *seen;
        }
        if is_due {
            (self.renewed, self.listed) = (now, if lists { Some(now) } else { self.listed });
            self.received.retain(|_, _| !self.subscriptions.is_empty());
        }
    }

    /// Sends each neighbour the part of a letter that is for its side, and opens this node's own.
    fn route(&mut self, now: Nanos, Letter { from, to, content }: Letter, history: &mut History) {
        let (network, mut by_link) = (Arc::clone(&self.network), BTreeMap::<_, Vec<_>>::new());
        let Some((here, content)) = network.tree.find(&self.name).zip(content) else { return };
        for (node, recipient) in to.into_iter().filter_map(|it| Some((network.tree.find(&it.node)?, it))) {
            by_link.entry(network.tree.link_towards(here, node)).or_default().push(recipient);
        }
        // While nodes differ on the tree, it might otherwise go round for ever.
        let back = network.tree.find(&from).and_then(|from| network.tree.link_towards(here, from));
        for (link, to) in by_link.into_iter().filter(|(link, _)| link.is_none() || *link != back) {
            let mut content = content.clone();
            if let Content::Parcel(parcel) = &mut content {
                parcel.lots.retain(|lot| to.iter().any(|it| lot.recipients.contains(&it.number)));
            }
            match link {
                Some(link) => self.out.letters.push((
                    network.peer(here, link).clone(),
                    Letter { from: from.clone(), to, content: Some(content) },
                )),
                None => self.open(now, &from, &to[0], content, history),
            }
        }
    }

    fn open(&mut self, now: Nanos, from: &str, to: &Recipient, content: Content, history: &mut History) {
        match content {
            Content::Renew(renew) => self.publisher.renew(now, from, &renew),
            // If the digests differ, one of the two nodes has yet to hear of a change.
            Content::Read(read) => {
                let Some(query) = self.compiler.compile(&read.text).ok().filter(|it| it.digest == read.digest) else {
                    return;
                };
                self.publisher.enrol(now, from, &read, &query);
                let answer = history(&read).map(|excerpt| self.publisher.answer(from, read.ticket, query, &excerpt));
                answer.into_iter().for_each(|(to, content)| self.write(to, content));
            }
            Content::Parcel(parcel) => {
                self.received.entry(from.into()).or_default()[0] = to.sent;
                self.deliver(now, to.epoch, &parcel);
            }
        }
    }

    fn deliver(&mut self, now: Nanos, epoch: Nanos, parcel: &Parcel) {
        if let Some((ticket, answers)) = parcel.ticket.zip(self.answers.get_mut(&parcel.extent.source)) {
            answers.note(now, ticket.asked);
        }
        let is_for = |number: &u64, it: &Subscription| {
            it.query.family == parcel.family && parcel.ticket.is_none_or(|ticket| ticket.subscription == *number)
        };
        let (mut blocks, mut wanted) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        if !parcel.lots.is_empty() {
            let all = self.subscriptions.iter().map(|(&number, it)| (number, Arc::clone(&it.query)));
            let Some(sieve) = self.sieves.get_or_insert_with(|| Sieve::by_family(all)).get(&parcel.family) else {
                return;
            };
            blocks.extend(parcel.lots.iter().filter_map(|lot| Events::restore(sieve.plan(), &lot.events)));
            for events in &blocks {
                for (number, rows) in sieve.sift(events) {
                    wanted.entry(number).or_default().push((events, Vec::from_iter(rows)));
                }
            }
        }
        for (number, subscription) in self.subscriptions.iter_mut().filter(|(number, it)| is_for(number, it)) {
            subscription.take(now, epoch, parcel, wanted.get(number).map_or(&[], |rows| rows));
        }
    }
}
