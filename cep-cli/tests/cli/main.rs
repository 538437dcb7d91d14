//! The `cep` command, run as a user would run it.

mod bad_input;
mod commands;
mod csv;
mod docs;
mod folder;
mod follow;
mod formats;
mod order;
mod output;
