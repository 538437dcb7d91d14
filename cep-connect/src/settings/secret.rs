//! Secrets, which a config only points to.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::written::TextOr;

/// Where a secret is found. A config never holds one itself.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<SecretLocation>")]
pub enum Secret {
    /// In this environment variable.
    Env(String),
    /// In this file.
    File(PathBuf),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretLocation {
    env: Option<String>,
    file: Option<PathBuf>,
}

impl TryFrom<TextOr<SecretLocation>> for Secret {
    type Error = &'static str;

    fn try_from(written: TextOr<SecretLocation>) -> Result<Secret, Self::Error> {
        match written {
            TextOr::Table(SecretLocation { env: Some(name), file: None }) => Ok(Secret::Env(name)),
            TextOr::Table(SecretLocation { env: None, file: Some(path) }) => Ok(Secret::File(path)),
            _ => Err(r#"a config holds no secret itself: give it as { env = "NAME" } or { file = "PATH" }"#),
        }
    }
}

impl Secret {
    /// Paths count from `folder`.
    pub fn read(&self, folder: &Path) -> io::Result<String> {
        let (text, place) = match self {
            Secret::Env(name) => {
                (std::env::var(name).map_err(|_| io::Error::other("it is not set")), format!("${name}"))
            }
            Secret::File(path) => (std::fs::read_to_string(folder.join(path)), folder.join(path).display().to_string()),
        };
        let filled = |text: String| {
            Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| io::Error::other("it is empty"))
        };
        text.and_then(filled)
            .map_err(|cause| io::Error::new(cause.kind(), format!("cannot read the secret in {place}: {cause}")))
    }
}

/// Changes when any of these does.
pub fn digest<'s>(secrets: impl IntoIterator<Item = Option<&'s Secret>>, folder: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    secrets.into_iter().flatten().for_each(|secret| secret.read(folder).ok().hash(&mut hasher));
    hasher.finish()
}

pub fn check_login(
    user: &Option<String>,
    password: &Option<Secret>,
    others: &[&Option<Secret>],
) -> Result<(), &'static str> {
    if password.is_some() && user.is_none() {
        Err("`password` needs a `user`")
    } else if user.iter().count() + others.iter().copied().flatten().count() > 1 {
        Err("give only one way to log in")
    } else {
        Ok(())
    }
}
