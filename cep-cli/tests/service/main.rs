//! `cep serve` and its networks, run as a user would run them. What needs other programs is ignored unless asked for.
//!
//! `CEP_LONG=1` gives the long forms: a hundred moves among faults, and a sink that is down for a minute.

mod browser;
mod cluster;
#[allow(dead_code, reason = "it also serves the tests of the other commands")]
#[path = "../cli/folder.rs"]
mod folder;
mod hook;
#[path = "../../../cep-core/tests/properties/net.rs"]
mod net;
mod process;
mod shop;
mod workload;

mod absences;
mod access;
mod budget;
mod changes;
mod console;
mod edits;
mod fallback;
#[cfg(all(feature = "kafka", feature = "otlp", feature = "remote-write"))]
mod guides;
mod intake;
mod live_time;
mod looking;
mod network;
mod network_changes;
mod network_faults;
mod packs;
mod recovery;
mod refusals;
mod released;
mod replacing;
mod senders;
mod silences;
mod subscribing;
mod tools;
