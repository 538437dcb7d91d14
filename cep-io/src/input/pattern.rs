//! A path with wildcards, and its files as one input.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf, absolute};

use glob::MatchOptions;

use super::open::Opening;
use super::{Bodies, Body};
use crate::parse::Envelope;

/// As in a shell.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Such as `logs/*.log`.
#[derive(Clone, Debug)]
pub struct Pattern {
    folder: PathBuf,
    whole: glob::Pattern,
}

impl Pattern {
    /// Gives nothing for a path without `*` or `?`. It counts from `folder`.
    pub fn new(folder: &Path, path: &Path) -> io::Result<Option<Pattern>> {
        if !path.to_string_lossy().contains(['*', '?']) {
            return Ok(None);
        }
        let folder = absolute(folder.join("."))?;
        let whole =
            PathBuf::from_iter(Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(path).components());
        let unsound =
            |cause: glob::PatternError| io::Error::other(format!("{} is no pattern: {}", path.display(), cause.msg));
        Ok(Some(Pattern { folder, whole: glob::Pattern::new(&whole.to_string_lossy()).map_err(unsound)? }))
    }

    /// The files that fit now, in the order of their paths, and the folders that cannot be listed.
    pub fn files(&self) -> impl Iterator<Item = io::Result<PathBuf>> {
        let found = glob::glob_with(self.whole.as_str(), OPTIONS).into_iter().flatten();
        let unlisted = |cause: glob::GlobError| {
            io::Error::new(cause.error().kind(), format!("{}: {}", cause.path().display(), cause.error()))
        };
        found.map(move |path| path.map_err(unlisted)).filter(|path| path.as_ref().map_or(true, |path| path.is_file()))
    }

    /// Whether a whole path fits.
    pub fn fits(&self, path: &Path) -> bool {
        self.whole.matches_path_with(path, OPTIONS)
    }

    /// What one of its files is called: its path, which counts from the folder if the pattern does.
    pub fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.folder).unwrap_or(path).to_string_lossy().into()
    }

    /// The reverse.
    pub fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

/// The files that fit, one after another.
pub struct Files {
    opening: Opening,
    waiting: std::vec::IntoIter<(String, PathBuf)>,
    current: Option<(String, Box<dyn Bodies>)>,
}

impl Files {
    pub fn open(pattern: &Pattern, opening: Opening) -> io::Result<Files> {
        let named = pattern.files().map(|path| path.map(|path| (pattern.name_of(&path), path)));
        match named.collect::<io::Result<Vec<_>>>()? {
            none if none.is_empty() => Err(io::Error::other(format!("no file fits {}", pattern.whole))),
            files => Ok(Files { opening, waiting: files.into_iter(), current: None }),
        }
    }
}

impl Bodies for Files {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let broken =
            |name: &str, line, cause| Ok(Some(Body::Broken(line, io::Error::other(format!("{name}: {cause}")))));
        loop {
            let Some((name, mut bodies)) = self.current.take() else {
                let Some((name, path)) = self.waiting.next() else { return Ok(None) };
                match File::open(path).and_then(|file| self.opening.clone().file(file)) {
                    Ok(bodies) => self.current = Some((name, bodies)),
                    Err(cause) => return broken(&name, 1, cause),
                }
                continue;
            };
            let body = match bodies.next_body() {
                Ok(None) => continue,
                Err(cause) => return broken(&name, bodies.line(), cause),
                Ok(Some(body)) => body.within(Envelope::File(name.as_str().into())),
            };
            self.current = Some((name, bodies));
            return Ok(Some(body));
        }
    }

    fn line(&self) -> u64 {
        self.current.as_ref().map_or(1, |(_, bodies)| bodies.line())
    }
}
