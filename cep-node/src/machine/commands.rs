//! What a user can ask at any node. It reaches all in time, and of two commands about one subject the later counts.

use cep_core::order::LEAST_LATENESS;
use cep_lang::{Nanos, SECOND};

use super::processor::Processor;
use crate::format::frame::{Command, Message, Verb};
use crate::graph::{Network, Work};

/// How long a unit that was moved without a pin stays, before the forces have their way again.
const STAY: Nanos = 60 * SECOND;

impl Command {
    /// One that has yet to be given.
    pub fn new(verb: Verb, subject: String, is_on: bool) -> Command {
        Command { verb: verb.into(), subject, is_on, ..Command::default() }
    }

    /// Whether it lasts, and is about something that there is.
    fn outlives(&self, network: &Network) -> bool {
        let has_node = |name: &str| network.tree.find(name).is_some();
        match self.verb() {
            Verb::PauseRule => network.graph.program.plan.rules.iter().any(|known| known.name == self.subject),
            Verb::CloseNode => has_node(&self.subject),
            Verb::KeepBookmark | Verb::Silence => true,
            Verb::MoveUnit => {
                self.is_on && has_node(&self.to) && network.graph.units.iter().any(|known| known.name == self.subject)
            }
        }
    }
}

impl Processor {
    fn find_command(&self, verb: Verb, subject: &str) -> Result<usize, usize> {
        self.state.commands.binary_search_by(|known| (known.verb(), known.subject.as_str()).cmp(&(verb, subject)))
    }

    pub(super) fn command(&self, verb: Verb, subject: &str) -> Option<&Command> {
        Some(&self.state.commands[self.find_command(verb, subject).ok()?])
    }

    /// Whether a rule's matches are withheld.
    pub fn is_paused(&self, rule: &str) -> bool {
        self.command(Verb::PauseRule, rule).is_some_and(|command| command.is_on)
    }

    /// Whether a match that ends at this time was withheld in the rule's last pause, before this node was replaced.
    pub(super) fn was_paused(&self, rule: &str, end: Nanos) -> bool {
        let resumed = self.command(Verb::PauseRule, rule).filter(|it| Some(it.given) < self.state.taken_back);
        let pause = resumed.and_then(|it| Some(it.was_on_since?..it.given));
        pause.is_some_and(|pause| pause.contains(&end.saturating_add(LEAST_LATENESS)))
    }

    /// Where each named subscription has come to.
    pub fn bookmarks(&self) -> impl Iterator<Item = &Command> {
        self.state.commands.iter().filter(|command| command.verb() == Verb::KeepBookmark)
    }

    /// Whether it gives away its units.
    pub fn is_closed(&self) -> bool {
        self.command(Verb::CloseNode, &self.state.name).is_some_and(|command| command.is_on)
    }

    pub(super) fn give(&mut self, command: Command) {
        // The clock of the node that gave the last one may be ahead.
        let last = self.command(command.verb(), &command.subject);
        let after = last.map_or(Nanos::MIN, |last| last.given + 1);
        let was_on_since = last.filter(|last| last.is_on && !command.is_on).map(|last| last.given);
        self.obey(Command { given: self.state.now.max(after), was_on_since, ..command }, None);
    }

    pub(super) fn obey(&mut self, command: Command, from: Option<&str>) {
        match self.find_command(command.verb(), &command.subject) {
            Ok(at) if self.state.commands[at].given >= command.given => return,
            Ok(at) => self.state.commands[at] = command.clone(),
            Err(at) => self.state.commands.insert(at, command.clone()),
        }
        for peer in self.peers().iter().filter(|peer| Some(peer.as_str()) != from) {
            self.say(peer, Message::Command(command.clone()));
        }
        self.carry_out(&command);
        // Names come and go without number.
        if command.verb() == Verb::KeepBookmark && !command.is_on {
            self.state.commands.retain(|known| *known != command);
        }
    }

    /// A new node knows of no command. One that has just joined learns them from the root.
    pub(super) fn renew_commands(&mut self, network: &Network, of_root: &[Command]) {
        for command in of_root {
            _ = self
                .find_command(command.verb(), &command.subject)
                .inspect_err(|&at| self.state.commands.insert(at, command.clone()));
        }
        self.state.commands.retain(|command| command.outlives(network));
        self.state.commands.clone().iter().for_each(|command| self.carry_out(command));
    }

    fn carry_out(&mut self, command: &Command) {
        let Some((node, network)) = self.node_mut() else { return };
        match command.verb() {
            Verb::CloseNode if network.tree.find(&command.subject) == Some(node.id) => node.is_closed = command.is_on,
            Verb::MoveUnit if let Some(to) = network.tree.find(&command.to) => {
                let beats = if command.is_on { u64::MAX } else { (STAY / network.terms.heartbeat).max(10) as u64 };
                for (number, known) in network.graph.units.iter().enumerate() {
                    if known.name == command.subject && !matches!(known.work, Work::Sink(_)) {
                        node.keep(network, number, to, beats);
                    }
                }
            }
            _ => {}
        }
    }
}
