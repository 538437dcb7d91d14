//! What a process takes from its own copy of the config, once, when it starts.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cep_connect::Secret;

use crate::config::file::Right;
use crate::config::{Config, read_text};
use crate::service::error::Error;

/// The file of the store, in a node's `state`.
pub const STORE: &str = "store.redb";
/// Beside it, the config in force, from which its broker learns of a change that was made at another node.
const IN_FORCE: &str = "in-force.toml";

/// A node's own settings.
pub struct Local {
    /// Its name.
    pub name: String,
    pub(crate) config: Config,
    /// Where the config's paths count from.
    pub(crate) folder: PathBuf,
    /// The folder of all that it stores.
    pub state: PathBuf,
    /// Its parent's name.
    pub parent: Option<String>,
    /// Whether it runs inside another node, in place of a dead relay.
    pub(crate) is_stand_in: bool,
    pub(crate) http: String,
    /// The files of its certificate and key.
    pub(crate) tls: Option<(PathBuf, PathBuf)>,
    /// Those that its server has read.
    pub(crate) accepted_tokens: OnceLock<Vec<(Option<Right>, String)>>,
}

impl Local {
    /// Those of one node. Without `[nodes]` it needs no name.
    pub fn read(path: &Path, node: Option<&str>) -> Result<Local, Error> {
        Local::of(Config::parse(path, &read_text(path).map_err(Error::config)?)?, node)
    }

    pub(crate) fn of(config: Config, node: Option<&str>) -> Result<Local, Error> {
        let (tree, file) = (config.tree()?, &config.file);
        let id = match node {
            Some(name) => config.node("--node", name)?,
            None if file.nodes.is_empty() => 0,
            None => {
                return Err(config
                    .mistake("it has [nodes]: name one with --node, or start them all with `cep up`")
                    .into());
            }
        };
        let name = tree.sites[id].name.clone();
        check_name(&config, &name)?;
        let (http, state, tls) = match file.nodes.get(&name) {
            Some(_) if file.http.is_some() || file.state.is_some() => {
                return Err(config.mistake("with [nodes], `http` and `state` belong to each node").into());
            }
            Some(node) => (
                node.http.as_deref().unwrap_or("127.0.0.1:0"),
                node.state.clone().unwrap_or(Path::new("state").join(&name)),
                node.tls.as_ref().or(file.tls.as_ref()),
            ),
            None => (
                file.http.as_deref().unwrap_or("127.0.0.1:7400"),
                file.state.clone().unwrap_or("state".into()),
                file.tls.as_ref(),
            ),
        };
        Ok(Local {
            folder: config.beside(Path::new("")),
            state: config.beside(&state),
            parent: tree.sites[id].parent.map(|parent| tree.sites[parent].name.clone()),
            is_stand_in: false,
            http: http.into(),
            tls: tls.map(|tls| (config.beside(&tls.cert), config.beside(&tls.key))),
            accepted_tokens: OnceLock::new(),
            name,
            config,
        })
    }

    /// Those of every node, each after its parent.
    pub fn read_all(path: &Path) -> Result<Vec<Local>, Error> {
        let tree = Config::parse(path, &read_text(path).map_err(Error::config)?)?.tree()?;
        tree.downwards().iter().map(|&node| Local::read(path, Some(&tree.sites[node].name))).collect()
    }

    /// The keys that a later version of its settings has otherwise, and that only a new process takes up.
    pub(crate) fn outdated_keys(&self, now: &Local) -> Vec<String> {
        let [was, is] = [self, now].map(|local| &local.config.file);
        let are_tokens_kept = self.accepted_tokens.get().is_none_or(|read| now.tokens().is_ok_and(|it| it == *read));
        let mut keys = vec![
            ("http", self.http == now.http),
            ("state", self.state == now.state),
            (if was.tokens.is_empty() && is.tokens.is_empty() { "token" } else { "tokens" }, are_tokens_kept),
            ("tls", self.tls == now.tls),
            ("network_secret", was.network_secret == is.network_secret),
        ];
        if let Some((was, is)) = was.nodes.get(&self.name).zip(is.nodes.get(&self.name)) {
            keys.extend([
                ("broker", was.broker == is.broker),
                ("listen", was.listen == is.listen),
                ("uplink", was.uplink == is.uplink),
                ("fallback", was.fallback == is.fallback),
                ("monitor", was.monitor == is.monitor),
            ]);
        }
        keys.into_iter().filter(|(_, is_same)| !is_same).map(|(key, _)| key.into()).collect()
    }

    /// Whether it is a node of a network.
    pub fn has_broker(&self) -> bool {
        !self.config.file.nodes.is_empty()
    }

    /// Each with its right, unless it has all.
    pub(crate) fn tokens(&self) -> Result<Vec<(Option<Right>, String)>, Error> {
        let limited = self.config.file.tokens.iter().map(|(right, secret)| (Some(*right), secret));
        let read = |(right, secret): (Option<Right>, &Secret)| {
            let key = right.map_or("token".into(), |right| format!("tokens.{}", right.name()));
            Ok((right, secret.read(&self.folder).map_err(|cause| self.config.mistake(format!("{key}: {cause}")))?))
        };
        self.config.file.token.iter().map(|secret| (None, secret)).chain(limited).map(read).collect()
    }

    /// The first of those that can be read, since whoever runs a command need not have all.
    pub(crate) fn token_for_commands(&self) -> Result<Option<String>, Error> {
        let file = &self.config.file;
        let readable = file.token.iter().chain(file.tokens.values()).find_map(|secret| secret.read(&self.folder).ok());
        if readable.is_some() { Ok(readable) } else { self.tokens().map(|_| None) }
    }

    /// Its children, by its own config.
    pub(crate) fn children(&self) -> Vec<String> {
        let own = self.config.file.nodes.iter().filter(|(_, node)| node.parent.as_ref() == Some(&self.name));
        own.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn note_config_in_force(&self, text: &str) {
        _ = write_private(&self.state.join(IN_FORCE), text).inspect_err(|cause| tracing::warn!("{cause}"));
    }

    pub(crate) fn config_in_force(&self) -> Option<Config> {
        Config::parse(self.config.path(), &read_text(&self.state.join(IN_FORCE)).ok()?).ok()
    }

    /// Leaves word of a port that was picked, for other processes on this machine.
    pub(crate) fn note_address(&self, what: &str, address: SocketAddr) -> Result<(), Error> {
        // A full disk must not keep a service from starting again.
        if self.noted_address(what) == Some(address) {
            return Ok(());
        }
        write_private(&self.state.join(format!("{what}.address")), &format!("{address}\n"))
    }

    pub(crate) fn noted_address(&self, what: &str) -> Option<SocketAddr> {
        std::fs::read_to_string(self.state.join(format!("{what}.address"))).ok()?.trim().parse().ok()
    }
}

/// A node's name is also that of a folder and a part of subjects.
pub fn check_name(config: &Config, name: &str) -> Result<(), Error> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(config.mistake(format!("the node {name:?} needs a name of letters, digits, `-` and `_`")).into());
    }
    Ok(())
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        let folder = path.with_file_name(".");
        std::fs::create_dir_all(folder.components().as_path())?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|cause| Error::State(format!("cannot write {}: {cause}", path.display())))
}
