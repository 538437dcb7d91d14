//! Random rules and events, run by the engine and by a plain interpreter of the language.
//!
//! `CEP_SEEDS=100000` runs that many seeds, and `CEP_SEEDS=17..18` just those.

mod compare;
mod conformance;
mod coverage;
mod drive;
mod generate;
mod growth;
mod interpreter;
mod net;
mod properties;
mod repair;
mod seeds;
mod tracing;
