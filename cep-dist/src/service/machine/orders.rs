//! What a user can order at any node. It reaches all in time, and of two orders about one thing the later counts.

use std::collections::BTreeMap;

use cep_lang::{Nanos, SECOND};
use serde::{Deserialize, Serialize};

use super::Machine;
use super::member::Word;
use crate::graph::Work;
use crate::node::Input;
use crate::service::setup::Setup;

/// How long a unit that was moved without a pin stays, before the forces have their way again.
const STAY: Nanos = 60 * SECOND;

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Pause { rule: String, is_paused: bool },
    Close { node: String, is_closed: bool },
    Move { unit: String, to: String, pins: bool },
}

/// By subject, each with when it was given.
pub type Orders = BTreeMap<String, (Nanos, Order)>;

impl Order {
    fn subject(&self) -> String {
        match self {
            Order::Pause { rule, .. } => format!("rule {rule}"),
            Order::Close { node, .. } => format!("node {node}"),
            Order::Move { unit, .. } => format!("unit {unit}"),
        }
    }

    /// Whether it lasts, and is about something that there is.
    fn outlives(&self, setup: &Setup) -> bool {
        let has_node = |name: &String| setup.config.file.nodes.contains_key(name);
        match self {
            Order::Pause { rule, .. } => setup.program.plan.rules.iter().any(|known| known.name == rule),
            Order::Close { node, .. } => has_node(node),
            Order::Move { unit, to, pins } => {
                *pins
                    && has_node(to)
                    && setup.network.iter().flat_map(|network| &network.graph.units).any(|known| known.name == *unit)
            }
        }
    }
}

impl Machine {
    pub fn is_paused(&self, rule: &str) -> bool {
        !self.kept.orders.is_empty()
            && matches!(self.kept.orders.get(&format!("rule {rule}")), Some((_, Order::Pause { is_paused: true, .. })))
    }

    pub fn is_closed(&self, node: &str) -> bool {
        matches!(self.kept.orders.get(&format!("node {node}")), Some((_, Order::Close { is_closed: true, .. })))
    }

    pub(super) fn give(&mut self, order: &Order) {
        // The clock of the node that gave the last one may be ahead.
        let after = self.kept.orders.get(&order.subject()).map_or(Nanos::MIN, |(given, _)| given + 1);
        self.obey(self.kept.now.max(after), order.clone(), None);
    }

    pub(super) fn obey(&mut self, given: Nanos, order: Order, from: Option<&str>) {
        if self.kept.orders.get(&order.subject()).is_some_and(|(known, _)| *known >= given) {
            return;
        }
        for (peer, _) in self.kept.links.iter().filter(|(peer, link)| !link.has_left && Some(peer.as_str()) != from) {
            self.words.entry(peer.clone()).or_default().push(Word::Order(given, order.clone()));
        }
        self.carry_out(&order);
        self.kept.orders.insert(order.subject(), (given, order));
    }

    /// A new node knows of no order.
    pub(super) fn renew_orders(&mut self, setup: &Setup) {
        self.kept.orders.retain(|_, (_, order)| order.outlives(setup));
        self.kept.orders.clone().values().for_each(|(_, order)| self.carry_out(order));
    }

    fn carry_out(&mut self, order: &Order) {
        self.with_member(|member, network| match order {
            Order::Close { node, is_closed } if network.tree.find(node) == Some(member.id) => {
                member.node.handle(network, &Input::Close(*is_closed))
            }
            Order::Move { unit, to, pins } if let Some(to) = network.tree.find(to) => {
                let beats = if *pins { u64::MAX } else { (STAY / network.terms.heartbeat).max(10) as u64 };
                for (number, known) in network.graph.units.iter().enumerate() {
                    if known.name == *unit && !matches!(known.work, Work::Sink(_)) {
                        member.node.keep(network, number, to, beats);
                    }
                }
            }
            _ => {}
        });
    }
}
