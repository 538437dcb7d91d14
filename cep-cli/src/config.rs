//! A config among the files of a command that reads its sources' files itself.

use std::path::{Path, PathBuf};

use cep_dist::config::{Config, read_text};

use crate::failure::Failure;
use crate::words::tell;

fn is_config(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

/// The config that `files` name, if they do.
pub fn among(files: &[PathBuf]) -> Result<Option<Config>, Failure> {
    match files {
        [path] if is_config(path) => Ok(Some(Config::parse(path, &read_text(path)?)?)),
        _ if files.iter().any(|path| is_config(path)) => {
            Err(Failure::usage("a config names its own rules and inputs, so it stands alone"))
        }
        _ => Ok(None),
    }
}

/// Likewise, with only those sources that are files.
pub fn of_files_among(files: &[PathBuf]) -> Result<Option<Config>, Failure> {
    let mut config = among(files)?;
    for name in config.as_mut().map(Config::keep_files).transpose()?.into_iter().flatten() {
        tell(format_args!("note: the source `{name}` is left out, since it is no file"));
    }
    Ok(config)
}
