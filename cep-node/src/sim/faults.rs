//! What may go wrong in a simulation. The seed decides how often each thing does.

use fastrand::Rng;

/// Faults happen until the last event, and are then healed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Nodes crash and start again, most often in the midst of a hand-over.
    pub crashes: bool,
    /// Messages are lost, doubled and delayed.
    pub messages: bool,
    /// Links are cut for a while.
    pub partitions: bool,
    /// Nodes join late, give away their units, and leave.
    pub churn: bool,
    /// Shards are sent or copied to any node, whatever the forces say.
    pub moves: bool,
    /// The rules are reloaded, from any node.
    pub reloads: bool,
    /// A node without sources loses its disk, or gets an old copy of it, and is replaced. It needs [`Sender`](super::Sender)s.
    pub replacements: bool,
    /// Changes go on without sites that are cut off, down or only slow.
    pub absences: bool,
}

/// The chance of each fault: for each input or message, or for each heartbeat of each node.
#[derive(Default)]
pub struct Chances {
    pub crash: f64,
    pub crash_in_hand_over: f64,
    pub loss: f64,
    pub double: f64,
    pub delay: f64,
    pub partition: f64,
    pub late_join: f64,
    pub close: f64,
    pub relocation: f64,
    /// For all nodes together, like the next.
    pub reload: f64,
    pub replacement: f64,
    /// For each child that a roll call waits for.
    pub excuse: f64,
}

impl Chances {
    pub fn draw(faults: Faults, rng: &mut Rng) -> Chances {
        let mut up_to = |is_on: bool, most: f64| if is_on { most * (0.1 + 0.9 * rng.f64()) } else { 0.0 };
        Chances {
            crash: up_to(faults.crashes, 0.005),
            crash_in_hand_over: up_to(faults.crashes, 0.15),
            loss: up_to(faults.messages, 0.2),
            double: up_to(faults.messages, 0.2),
            delay: up_to(faults.messages, 0.2),
            partition: up_to(faults.partitions, 0.02),
            late_join: up_to(faults.churn, 0.4),
            close: up_to(faults.churn, 0.02),
            relocation: up_to(faults.moves, 0.6),
            reload: up_to(faults.reloads, 0.08),
            replacement: up_to(faults.replacements, 0.1),
            excuse: up_to(faults.absences, 0.9),
        }
    }
}
