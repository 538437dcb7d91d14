//! Reading Sigma rules from files and folders.

use std::io;
use std::path::{Path, PathBuf};

use cep_lang::SourceFile;
use cep_sigma::{Pack, Style};

use super::{Mistake, read_text};

/// The YAML files in a folder, at any depth and in the order of their paths; or else the file itself.
fn files_in(path: &Path) -> Result<Vec<PathBuf>, Mistake> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let failed = |cause: &dyn std::fmt::Display| Mistake(format!("cannot read {}: {cause}", path.display()));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let pattern = Path::new(&glob::Pattern::escape(&path.to_string_lossy())).join("**/*");
    let all = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|cause| failed(&cause))?;
    let mut files = all.collect::<Result<Vec<_>, _>>().map_err(|cause| failed(&cause))?;
    files.retain(|file| {
        file.extension().is_some_and(|it| it.eq_ignore_ascii_case("yml") || it.eq_ignore_ascii_case("yaml"))
    });
    Ok(files)
}

/// The rules in some files and folders, with all the files that were read. A file that is not text stops no other.
pub fn read_sigma(paths: &[PathBuf], style: Style) -> Result<(Pack, Vec<PathBuf>), Mistake> {
    let paths = indexmap::IndexSet::<_>::from_iter(
        paths.iter().map(|it| files_in(it)).collect::<Result<Vec<_>, _>>()?.concat(),
    );
    let (mut files, mut unread) = (Vec::new(), Vec::new());
    for path in &paths {
        let name = path.to_string_lossy().into_owned();
        match read_text(path) {
            Ok(text) => files.push(SourceFile { name, text }),
            Err(cep_io::Error::Input { cause, .. }) if cause.kind() == io::ErrorKind::InvalidData => {
                unread.push(cep_sigma::LeftOut { file: name, title: String::new(), reason: "it is not UTF-8".into() })
            }
            Err(cause) => return Err(Mistake(cause.to_string())),
        }
    }
    let mut pack = Pack::translate(&files, style).map_err(|cause| Mistake(cause.to_string()))?;
    pack.left_out.extend(unread);
    Ok((pack, paths.into_iter().collect()))
}
