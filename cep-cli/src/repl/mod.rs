//! `cep repl`.
//!
//! The user's `work` is declarations, files of events and `at` lines. Every change is made to a
//! copy of it, which is compiled and replayed before it counts, so a mistake or Ctrl-C changes nothing.

// From keys to pieces of work.
mod commands;
mod entries;
mod pieces;
mod prompt;

// The work, and what comes of it.
mod files;
mod replay;
mod session;
mod work;

// What the user is shown.
mod changes;
mod questions;
mod screen;
mod spelling;
mod trouble;

// From the work to a rule file.
mod recording;
mod save;

// The same prompt, for a running service.
#[cfg(feature = "serve")]
mod remote;

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustyline::error::ReadlineError;

use crate::failure::Failure;
use entries::Entries;
use files::Load;
use prompt::Prompt;
use screen::say;
use session::Session;

#[derive(clap::Args)]
#[command(
    override_usage = "cep repl [OPTIONS] [RULES...] [[TYPE=]INPUT...]",
    after_help = "Takes declarations, a test's `at` lines and commands; `:help` lists those. With piped input, exits \
                  with 1 if some entry was a mistake or a test failed."
)]
pub struct Arguments {
    #[command(flatten)]
    load: Load,
    /// Look into a running service, given its config or its URL, and try rules on its events
    #[cfg(feature = "serve")]
    #[arg(long, value_name = "CONFIG", conflicts_with = "files", num_args = 0..=1, default_missing_value = "127.0.0.1:7400")]
    connect: Option<std::path::PathBuf>,
    /// The node to connect to
    #[cfg(feature = "serve")]
    #[arg(long, value_name = "NAME", requires = "connect")]
    node: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    #[cfg(feature = "serve")]
    if let Some(service) = &arguments.connect {
        return remote::run(service, arguments.node.as_deref());
    }
    let is_typed = io::stdin().is_terminal();
    let mut session = Session::new(is_typed)?;
    if is_typed {
        // At the prompt Ctrl-C is a key. The signal comes only while there is work in hand.
        signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::clone(&session.stop))?;
        say("Type declarations, or events such as `at 1s Login { user: \"ann\" }`. `:help` lists commands.")?;
    }
    if !arguments.load.is_empty() {
        let loaded = session.load(&arguments.load);
        if !session.settle(loaded)? && !is_typed {
            return Err(Failure::usage("nothing was loaded, so standard input is not read"));
        }
    }
    if is_typed { converse(&mut session).map(|()| true) } else { obey(&mut session).map(|()| session.all_went_well) }
}

fn converse(session: &mut Session) -> Result<(), Failure> {
    let failed = |cause| Failure::usage(format!("cannot use the terminal: {cause}"));
    let mut prompt = Prompt::new().map_err(failed)?;
    while !session.has_ended {
        match prompt.read(session.known(), &std::mem::take(&mut session.to_edit)) {
            // Of a pasted text, what follows a mistake may well rest on it.
            Ok(text) => {
                for entry in entries::split(&text).0 {
                    if session.has_ended || !session.enter(&entries::Entry { line: 1, ..entry })? {
                        break;
                    }
                }
            }
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => session.quit()?,
            Err(cause) => return Err(failed(cause)),
        }
    }
    Ok(())
}

fn obey(session: &mut Session) -> Result<(), Failure> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin());
    let mut entries = Entries::default();
    for line in io::BufReader::new(text).lines() {
        let line = line.map_err(|cause| cep_io::Error::Input { name: "stdin".into(), cause })?;
        for entry in entries.take(&line) {
            session.enter(&entry)?;
            if session.has_ended {
                return Ok(());
            }
        }
    }
    entries.finish().map(|entry| session.enter(&entry)).transpose()?;
    Ok(())
}
