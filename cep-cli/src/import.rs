//! `cep import`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::failure::Failure;
use crate::rule_files;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print Sigma rules in our language; exits with 1 if some rule is left out
    Sigma {
        /// Rules and pipelines, as files or folders
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

pub fn run(Command::Sigma { paths }: &Command) -> Result<bool, Failure> {
    let pack = rule_files::translated(paths, true)?;
    write!(io::stdout(), "{}", Vec::from_iter(pack.files.iter().map(|file| file.text.as_str())).join("\n"))?;
    Ok(pack.left_out.is_empty())
}
