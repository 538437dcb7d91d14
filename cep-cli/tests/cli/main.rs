//! The `cep` command, run as a user would run it.

#[cfg(feature = "serve")]
mod archive;
mod bad_input;
mod commands;
mod csv;
mod docs;
mod fmt;
mod folder;
mod follow;
mod formats;
mod infer;
mod lsp;
mod order;
mod output;
mod repl;
mod sim;
mod sql;
mod why;
