//! Finding a running service, and asking it.

use std::path::{Path, PathBuf};

use cep_dist::Error;
use cep_dist::service::status::Status;
use cep_dist::service::{Client, Local};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Target {
    /// The service's config, or its URL, whose token is then in $CEP_TOKEN
    #[arg(value_name = "CONFIG")]
    service: PathBuf,
    /// The node to ask [default: the first that answers, of those on this machine if there are any]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub struct Remote {
    pub client: Client,
    pub runtime: Runtime,
    /// The name of the node that has answered.
    pub node: String,
}

impl Target {
    pub fn connect(&self) -> Result<Remote, Failure> {
        Remote::connect(&self.service, self.node.as_deref())
    }
}

impl Remote {
    /// `service` is a config or a URL.
    pub fn connect(service: &Path, node: Option<&str>) -> Result<Remote, Failure> {
        let runtime = Runtime::new()?;
        let clients = match service.to_str().filter(|url| url.contains(':') && !service.exists()) {
            Some(url) => vec![Client::at(url, std::env::var("CEP_TOKEN").ok())],
            None => {
                let mut locals =
                    if node.is_some() { vec![Local::read(service, node)?] } else { Local::read_all(service)? };
                locals.sort_by_key(|local| !local.state.exists());
                locals.iter().map(Client::of).collect()
            }
        };
        let mut first_failure = None;
        for client in clients {
            match client
                .and_then(|client| Ok((runtime.block_on(client.get::<Value>(&["subscriptions"], &[]))?, client)))
            {
                // Nodes on different machines may all have the same loopback address.
                Ok((answer, _)) if let Some(node) = node.filter(|node| answer["node"] != *node) => {
                    return Err(Failure::usage(format!(
                        "the node at that address is {}: ask `{node}` on its own machine",
                        answer["node"]
                    )));
                }
                Ok((answer, client)) => {
                    return Ok(Remote { client, runtime, node: answer["node"].as_str().unwrap_or_default().into() });
                }
                Err(cause) => _ = first_failure.get_or_insert(cause),
            }
        }
        Err(first_failure.map_or_else(|| Failure::usage("there is no node"), Failure::from))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, Option<&str>)]) -> Result<T, Error> {
        self.runtime.block_on(self.client.get(path, query))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &str) -> Result<T, Error> {
        self.runtime.block_on(self.client.post(path, body.into()))
    }

    /// For what has no answer but that it is done.
    pub fn order(&self, path: &[&str], body: &str) -> Result<(), Error> {
        self.post::<serde::de::IgnoredAny>(path, body).map(drop)
    }

    pub fn status(&self, rule: Option<&str>) -> Result<Status, Error> {
        self.get(&["status"], &[("rule", rule)])
    }
}
