//! Small helps for talking to the user.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

pub use cep_io::words::{counted, moment};
use cep_lang::visible;
use indicatif::HumanCount;

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic if nobody listens.
pub fn tell(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Keeps line breaks and tabs, and spells out all else that a terminal would obey.
pub fn harmless(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Whether what is told may be coloured.
pub fn in_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// The first few names, each in backticks.
pub fn listed(names: &[&str]) -> String {
    const SHOWN: usize = 3;
    let shown = format!("`{}`", names[..names.len().min(SHOWN)].join("`, `"));
    if names.len() > SHOWN { format!("{shown} and {} more", HumanCount((names.len() - SHOWN) as u64)) } else { shown }
}
