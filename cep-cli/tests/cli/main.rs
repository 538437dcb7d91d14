//! The `cep` command, run as a user would run it.

#[cfg(feature = "serve")]
mod archive;
mod bad_input;
mod cases;
mod commands;
mod csv;
mod docs;
mod finding;
mod fmt;
mod folder;
mod follow;
mod formats;
mod infer;
mod json;
mod logs;
mod lsp;
mod modules;
mod order;
mod output;
mod packs;
mod parquet;
mod repl;
mod savings;
mod sigma;
mod sim;
mod sql;
mod times;
mod why;
mod windows;
