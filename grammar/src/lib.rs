//! The grammar of the `cep` rule language, and the parser that pest derives from it.
//!
//! This crate serves `cep-lang` and promises nothing to other users; embed `cep-core` instead.
#![allow(missing_docs, reason = "the derived `Rule` enum mirrors cep.pest")]

#[derive(pest_derive::Parser)]
#[grammar = "cep.pest"]
pub struct Grammar;
