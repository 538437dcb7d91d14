//! Whole networks, in the simulator.

#[allow(dead_code, reason = "the engine's own tests use the rest")]
#[path = "../../../cep-core/tests/properties/generate/mod.rs"]
mod generate;
mod live;
mod machine;
#[path = "../../../cep-core/tests/properties/net.rs"]
mod net;
mod optimum;
mod promise;
mod settling;
mod sub_patterns;
