//! The config of a node's `nats-server`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::keys::Keys;
use crate::config::Config;
use crate::service::Error;
use crate::service::setup::{Local, write_private};

pub const USER: &str = "cep";
/// A piece of a frame, with room to spare.
pub const LEAST_PAYLOAD: usize = 2 * cep_node::link::PIECE_BYTES;
const OLDEST: [u64; 3] = [2, 10, 27];
const USUAL_PORT: u16 = 4222;

/// Addresses for a broker whose node gives none.
#[derive(Clone, Copy, Default)]
pub struct Ports {
    /// Where its node reaches it.
    pub client: Option<SocketAddr>,
    /// Where its children's brokers do.
    pub listen: Option<SocketAddr>,
    /// Where its parent's broker listens.
    pub uplink: Option<SocketAddr>,
}

/// Refuses a server that is too old. Messages call it `server`.
pub fn check_version(version: &str, server: &str) -> Result<(), Error> {
    let numbers: Vec<u64> =
        version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).take(3).collect();
    if numbers[..] < OLDEST[..] {
        let oldest = OLDEST.map(|number| number.to_string()).join(".");
        return Err(Error::Broker(format!(
            "{server} is version {version}, which is too old: links need {oldest} or later"
        )));
    }
    Ok(())
}

pub fn client_address(local: &Local) -> SocketAddr {
    let given = local.config.file.nodes.get(&local.name).and_then(|node| node.broker);
    given.or_else(|| local.noted_address("broker")).unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into())
}

/// Writes it into the node's `state`, with its certificates, and returns its path.
pub fn write_config(local: &Local, ports: Ports) -> Result<PathBuf, Error> {
    let (nodes, name) = (&local.config.file.nodes, &local.name);
    let mistake = |node: &str, what: &str| Error::from(local.config.mistake(format!("nodes.{node}: {what}")));
    let node = nodes.get(name).ok_or_else(|| local.config.mistake("it has no [nodes], and so needs no broker"))?;
    let client = node.broker.or(ports.client).unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
    if !client.ip().is_loopback() {
        return Err(mistake(name, "its `broker` runs beside it, and must have a loopback address"));
    }
    if node.monitor.is_some_and(|monitor| !monitor.ip().is_loopback()) {
        return Err(mistake(name, "its `monitor` has no login, and must have a loopback address"));
    }
    let (keys, folder) = (
        Keys::read(local, local.parent.is_none())?,
        std::path::absolute(local.state.join("broker")).map_err(Error::config)?,
    );
    let in_force = local.config_in_force();
    let known = || nodes.iter().chain(in_force.iter().flat_map(|it| &it.file.nodes));
    let listen = known().filter(|it| it.0 == name).find_map(|(_, it)| it.listen.clone());
    let listen = listen.or(ports.listen.map(|address| address.to_string()));
    let children = || known().map(|(_, it)| it).filter(|child| child.parent.as_ref() == Some(name));
    if listen.is_none() && children().next().is_some() {
        return Err(mistake(name, "it has children, and so needs `listen = \"HOST:PORT\"`"));
    }
    let reached = listen.iter().chain(children().flat_map(|child| &child.uplink));
    let hosts =
        reached.map(|address| host(address).ok_or_else(|| mistake(name, &format!("{address:?} is no HOST:PORT"))));
    let hosts =
        hosts.chain(["localhost", "127.0.0.1"].map(Ok)).map(|host| host.map(String::from)).collect::<Result<_, _>>()?;
    let certificates = keys
        .certificates(name, hosts)
        .map_err(|cause| mistake(name, &format!("cannot make its certificate: {cause}")))?;
    let file = |name: &str, text: &str| {
        write_private(&folder.join(name), text).map(|()| quoted(&folder.join(name).to_string_lossy()))
    };
    let tls = format!(
        "cert_file: {}, key_file: {}, ca_file: {}, timeout: 10",
        file("cert.pem", &certificates.own)?,
        file("key.pem", &certificates.key)?,
        file("ca.pem", &certificates.authority)?
    );
    let (password, mut leaves) = (keys.password("link"), String::new());
    if let Some(listen) = &listen {
        let login = format!("user: {USER}, password: \"{password}\", timeout: 10");
        // A child's broker also tries the address that it is told, whatever `no_advertise` says, and so would go
        // around its `uplink`. It skips one that is no URL.
        let told = if children().any(|child| child.uplink.is_some()) { "only your uplink:1" } else { listen };
        leaves += &format!(
            "  listen: {}\n  advertise: {}\n  compression: s2_fast\n  authorization {{ {login} }}\n  tls {{ {tls}, verify: true }}\n",
            quoted(listen),
            quoted(told)
        );
    }
    if let Some(parent) = &local.parent {
        let is_moved = |it: &&Config| it.file.nodes.get(name).is_some_and(|it| it.parent != local.parent);
        let uplink = in_force.as_ref().filter(is_moved).unwrap_or(&local.config).uplink(name).cloned();
        let uplink = uplink.or(ports.uplink.map(|address| address.to_string()));
        let uplink = uplink.ok_or_else(|| mistake(parent, "it has children, and so needs `listen = \"HOST:PORT\"`"))?;
        if host(&uplink).is_none_or(|host| ["0.0.0.0", "::"].contains(&host)) {
            return Err(mistake(name, "it needs `uplink = \"HOST:PORT\"` to find its parent"));
        }
        let fallback = local.config.fallback_uplink(name);
        let url = |address| quoted(&format!("tls://{USER}:{password}@{address}"));
        let urls = Vec::from_iter([&uplink].into_iter().chain(fallback).map(url)).join(", ");
        leaves += &format!(
            "  reconnect: \"1s\"\n  remotes: [{{ urls: [{urls}], no_randomize: true, compression: s2_fast, tls {{ {tls} }} }}]\n"
        );
    }
    let monitor = node.monitor.map(|address| format!("http: \"{address}\"\n")).unwrap_or_default();
    let text = format!(
        "# Written by cep, which writes it anew. It holds passwords.\n\
         server_name: \"{name}\"\nlisten: \"{client}\"\n{monitor}\
         authorization {{ user: {USER}, password: \"{}\" }}\n\
         # The status of a node with many rules is large.\nmax_payload: 8MB\n\
         # The default would take minutes to notice a dead link.\nping_interval: \"3s\"\nping_max: 3\n\
         leafnodes {{\n{leaves}}}\n",
        keys.password("client"),
    );
    write_private(&folder.join("nats.conf"), &text)?;
    local.note_address("broker", client)?;
    Ok(folder.join("nats.conf"))
}

fn host(address: &str) -> Option<&str> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    (port.parse::<u16>().is_ok()
        && !host.is_empty()
        && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c)))
    .then_some(host)
}

/// The server's strings are escaped as JSON's are.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Local {
    /// Waits for so long at most until its broker listens.
    pub fn await_broker(&self, patience: std::time::Duration) {
        let (began, address) = (std::time::Instant::now(), client_address(self));
        while std::net::TcpStream::connect(address).is_err() && began.elapsed() < patience {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_by_their_numbers() {
        let is_fit = |version| super::check_version(version, "it").is_ok();
        assert_eq!(
            ["2.9.10", "2.10.9", "2.10.27", "v2.11.0-beta", "3.0.0", ""].map(is_fit),
            [false, false, true, true, true, false]
        );
    }
}
