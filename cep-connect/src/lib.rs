//! The sources and sinks of a service. Each is a task that runs until it is dropped, and that mends its
//! own troubles. What it must remember through a restart, its host stores for it.

#[cfg(feature = "connectors")]
pub mod archive;
#[cfg(feature = "connectors")]
mod client;
#[cfg(feature = "connectors")]
mod health;
#[cfg(feature = "connectors")]
mod host;
#[cfg(feature = "connectors")]
mod open;
#[cfg(feature = "connectors")]
mod retry;
mod settings;
#[cfg(feature = "connectors")]
mod sink;
#[cfg(feature = "connectors")]
mod source;
#[cfg(feature = "connectors")]
pub mod telemetry;

#[cfg(feature = "connectors")]
pub use health::Health;
#[cfg(feature = "connectors")]
pub use host::{InForce, Inlet, Outgoing, Outlet, Pace};
#[cfg(feature = "connectors")]
pub use open::{open_sink, open_source};
pub use settings::{Endpoint, Kafka, Mqtt, Nats, Secret, SinkKind, SourceKind, Syslog};

/// Makes ready the cryptography that TLS needs. It may be called any number of times.
#[cfg(feature = "connectors")]
#[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and minutes to every build")]
pub fn prepare_tls() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
