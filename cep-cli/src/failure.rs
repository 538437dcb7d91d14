//! Why a command could not do its work.

use std::io;
use std::process::ExitCode;

use cep_lang::CompileError;

use crate::words::{in_colour, tell};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("stopped before the end of the input")]
    Interrupted,
    #[error(transparent)]
    Rules(#[from] CompileError),
    #[error(transparent)]
    Config(#[from] cep_dist::config::Mistake),
    #[cfg(feature = "serve")]
    #[error(transparent)]
    Service(#[from] cep_dist::Error),
    #[error(transparent)]
    Simulation(#[from] cep_node::sim::Error),
    #[error(transparent)]
    Io(#[from] cep_io::Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Failure::Io(cause.into())
    }
}

impl Failure {
    pub fn usage(message: impl ToString) -> Failure {
        Failure::Usage(message.to_string())
    }

    pub fn announce(self) -> ExitCode {
        match self {
            // Whoever reads our output, such as `head`, has had enough.
            Failure::Io(cep_io::Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Failure::Rules(mistakes) if in_colour() => tell(mistakes.colored()),
            Failure::Rules(mistakes) => tell(mistakes),
            // A service passes on mistakes in rules as text, which says so itself.
            other => tell(format_args!("error: {}", other.to_string().trim_start_matches("error: "))),
        }
        ExitCode::from(2)
    }
}
