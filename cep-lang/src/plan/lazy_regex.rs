//! A regex that is checked at once and compiled when it is first used, which most of a large rule pack's never are.

use std::ops::Deref;
use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::limits;

/// More bytes than a letter, or one range of a class, takes when compiled.
const BYTES_OF_A_PIECE: usize = 1024;

/// It stands for its [`Regex`].
#[derive(Debug)]
pub struct LazyRegex {
    source: String,
    /// What it means.
    pub syntax: Hir,
    compiled: OnceLock<Regex>,
}

impl LazyRegex {
    pub(crate) fn new(source: &str) -> Result<LazyRegex, regex::Error> {
        let syntax = regex_syntax::parse(source).map_err(|error| regex::Error::Syntax(error.to_string()))?;
        let compiled = match pieces(&syntax) > limits::REGEX_BYTES / BYTES_OF_A_PIECE {
            true => RegexBuilder::new(source).size_limit(limits::REGEX_BYTES).build()?.into(),
            false => OnceLock::new(),
        };
        Ok(LazyRegex { source: source.into(), syntax, compiled })
    }
}

fn pieces(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len(),
        HirKind::Class(Class::Bytes(class)) => 1 + class.ranges().len(),
        HirKind::Repetition(it) => pieces(&it.sub).saturating_mul(1 + it.max.unwrap_or(it.min) as usize),
        other => other.subs().iter().map(pieces).fold(1, usize::saturating_add),
    }
}

impl Deref for LazyRegex {
    type Target = Regex;

    #[inline]
    fn deref(&self) -> &Regex {
        let build = || RegexBuilder::new(&self.source).size_limit(usize::MAX).build();
        self.compiled.get_or_init(|| build().expect("it has been parsed, and has no limit to pass"))
    }
}
