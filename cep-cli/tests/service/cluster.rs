//! A network of real brokers, each of whose links goes through a proxy that can cut or blackhole it.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::folder::Folder;
use crate::process::{Process, Server, free_address, named, pause, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Whole,
    /// Connections are closed.
    Cut,
    /// They stay open, and what is sent vanishes.
    Blackholed,
}

/// Its threads end once the wire is dropped.
fn proxy(from: &str, to: String, wire: Weak<Mutex<Wire>>, carried: Arc<AtomicUsize>) {
    let listener = TcpListener::bind(from).unwrap();
    listener.set_nonblocking(true).unwrap();
    let state = move || wire.upgrade().map(|wire| *wire.lock().unwrap());
    thread::spawn(move || {
        while state().is_some() {
            let Some((near, far)) =
                listener.accept().ok().and_then(|(near, _)| Some((near, TcpStream::connect(&to).ok()?)))
            else {
                pause(20);
                continue;
            };
            for (mut source, mut target) in [(&near, &far), (&far, &near)]
                .map(|(one, other)| (one.try_clone().unwrap(), other.try_clone().unwrap()))
            {
                let (state, carried, mut buffer) = (state.clone(), Arc::clone(&carried), vec![0; 64 << 10]);
                source.set_read_timeout(Some(Duration::from_millis(50))).and(source.set_nodelay(true)).unwrap();
                thread::spawn(move || {
                    loop {
                        match (source.read(&mut buffer), state()) {
                            (_, None | Some(Wire::Cut)) => break,
                            (Err(cause), _) if cause.kind() == ErrorKind::WouldBlock => {}
                            (Ok(1..), Some(Wire::Blackholed)) => {}
                            (Ok(count @ 1..), _) if target.write_all(&buffer[..count]).is_ok() => {
                                _ = carried.fetch_add(count, Relaxed)
                            }
                            _ => break,
                        }
                    }
                    _ = (source.shutdown(Shutdown::Both), target.shutdown(Shutdown::Both));
                });
            }
        }
    });
}

pub struct Site {
    pub node: Option<Process>,
    pub broker: Option<Process>,
    pub server: Server,
    pub broker_address: String,
    pub listen: String,
    /// Its section of the config.
    written: String,
    wire: Arc<Mutex<Wire>>,
    /// The bytes that have crossed that.
    pub carried: Arc<AtomicUsize>,
}

pub struct Cluster {
    pub sites: BTreeMap<&'static str, Site>,
    pub folder: Folder,
    /// What the config has before its nodes, and after them.
    pub top: &'static str,
    pub rest: String,
}

impl Cluster {
    /// Starts these nodes, each with its parent, and waits until they have their rules.
    pub fn start(rules: &str, tree: &[(&'static str, &str)], rest: &str) -> Cluster {
        let mut cluster =
            Cluster { sites: BTreeMap::new(), folder: Folder::with_rules(rules), top: "", rest: rest.into() };
        tree.iter().for_each(|(name, parent)| cluster.add(name, parent));
        tree.iter().for_each(|(name, _)| cluster.revive(name));
        tree.iter().for_each(|(name, _)| cluster.await_health(name));
        cluster
    }

    pub fn add(&mut self, name: &'static str, parent: &str) {
        let ([http, broker, listen, uplink], wire) =
            ([(); 4].map(|()| free_address()), Arc::new(Mutex::new(Wire::Whole)));
        let mut written = format!("[nodes.{name}]\nhttp = \"{http}\"\nbroker = \"{broker}\"\nlisten = \"{listen}\"\n");
        let carried = Arc::default();
        if let Some(above) = self.sites.get(parent) {
            proxy(&uplink, above.listen.clone(), Arc::downgrade(&wire), Arc::clone(&carried));
            written += &format!("parent = \"{parent}\"\nuplink = \"{uplink}\"\n");
        }
        self.sites.insert(
            name,
            Site {
                node: None,
                broker: None,
                server: Server(http),
                broker_address: broker,
                listen,
                written,
                wire,
                carried,
            },
        );
        self.write_config();
    }

    /// Its broker takes that up at its next start.
    pub fn set_fallback(&mut self, name: &str, fallback: &str) {
        self.site(name).written += &format!("fallback = \"{fallback}\"\n");
        self.write_config();
    }

    /// Its link then has no proxy.
    pub fn set_parent(&mut self, name: &str, parent: &str) {
        let written = &mut self.site(name).written;
        written.replace_range(written.find("parent = ").unwrap().., &format!("parent = \"{parent}\"\n"));
        self.write_config();
    }

    pub fn write_config(&self) {
        let nodes: String = self.sites.values().map(|site| site.written.as_str()).collect();
        self.folder.file(
            "c.toml",
            format!(
                "rules = [\"rules.cep\"]\ncheckpoint = \"1s\"\n{}\n{nodes}[placement]\nheartbeat = \"200ms\"\n{}",
                self.top, self.rest
            ),
        );
    }

    /// Starts whichever of a node and its broker is not running.
    pub fn revive(&mut self, name: &str) {
        let (folder, site) = (&self.folder, self.sites.get_mut(name).unwrap());
        site.broker.get_or_insert_with(|| {
            let config = folder.cep(&format!("broker c.toml --node {name}"));
            assert_eq!(config.code, 0, "{}", config.err);
            Process::listening(
                folder,
                &format!("{name}-broker.log"),
                Command::new("nats-server").args(["-c", config.out.trim()]),
                &site.broker_address,
            )
        });
        site.node.get_or_insert_with(|| {
            Process::start(folder, &format!("{name}.log"), &mut folder.command(&format!("serve c.toml --node {name}")))
        });
    }

    pub fn await_health(&mut self, name: &str) {
        let site = self.sites.get_mut(name).unwrap();
        until(&format!("{name} is healthy"), || {
            assert!(
                site.node.as_mut().unwrap().0.try_wait().unwrap().is_none(),
                "{}",
                self.folder.text(&format!("{name}.log"))
            );
            site.server.ask("GET", "/healthz", &[], b"").filter(|(code, _)| *code == 200)
        });
    }

    pub fn site(&mut self, name: &str) -> &mut Site {
        self.sites.get_mut(name).unwrap()
    }

    pub fn at(&self, name: &str) -> &Server {
        &self.sites[name].server
    }

    /// The link above a node.
    pub fn set_wire(&self, name: &str, wire: Wire) {
        *self.sites[name].wire.lock().unwrap() = wire;
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn cep(&self, arguments: &str) -> String {
        let ran = self.folder.cep(arguments);
        assert_eq!(ran.code, 0, "{}{}", ran.out, ran.err);
        ran.out
    }

    /// What a node says of itself.
    pub fn status(&self, name: &str) -> Value {
        named(&self.at(name).get("/v1/status")["nodes"], name).clone()
    }

    /// The names of the units on a node.
    pub fn units(&self, name: &str) -> Vec<String> {
        self.status(name)["units"]
            .as_array()
            .unwrap()
            .iter()
            .map(|unit| unit["name"].as_str().unwrap().into())
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("{}", self.folder.cep("status c.toml").out);
            for name in self.sites.keys() {
                let log = self.folder.text(&format!("{name}.log"));
                log.lines().rev().take(8).collect::<Vec<_>>().iter().rev().for_each(|line| println!("{name}: {line}"));
            }
        }
    }
}

/// A source of events of the past, named for its node.
pub fn source(name: &str, more: &str) -> String {
    format!("[sources.{name}]\nnode = \"{name}\"\nhttp = true\nclock = \"event\"\n{more}\n")
}

pub fn sink(name: &str, more: &str) -> String {
    format!("[sinks.{name}]\nnode = \"{name}\"\nfile = \"{name}.jsonl\"\n{more}\n")
}
