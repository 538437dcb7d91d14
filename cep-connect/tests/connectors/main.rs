//! The sources and sinks against a host in memory. Tests that need other programs are ignored unless asked for.

mod file_sink;
mod file_source;
mod host;
mod http;
mod mqtt;
mod nats;
mod programs;
mod settings;
mod syslog;
