//! Whole networks, in the simulator.

mod forces;
#[allow(dead_code, reason = "the engine's own tests use the rest")]
#[path = "../../../cep-core/tests/properties/generate/mod.rs"]
mod generate;
mod live;
mod machine;
#[path = "../../../cep-core/tests/properties/net.rs"]
mod net;
mod optimum;
mod parts;
mod promise;
mod settling;
