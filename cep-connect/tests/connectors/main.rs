//! The sources and sinks against a host in memory. Tests that need other programs are ignored unless asked for.

mod file_pattern;
mod file_sink;
mod file_source;
mod host;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod mqtt;
mod nats;
mod programs;
mod settings;
mod syslog;
#[cfg(all(feature = "otlp", feature = "remote-write"))]
mod telemetry;
mod wording;
