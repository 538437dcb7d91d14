//! The settings of webhooks and Alertmanager.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::secret::{Secret, check_login};
use super::written::{OneOrMore, TextOr, WebAddress};

/// An HTTP server, and what it is told of a match.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "OneOrMore<TextOr<EndpointKeys>>")]
pub struct Endpoint(pub(crate) Box<EndpointKeys>);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EndpointKeys {
    pub url: OneOrMore<WebAddress>,
    pub token: Option<Secret>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ca: Option<PathBuf>,
    pub summary: Option<String>,
    pub severity: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub template: Option<Target>,
    pub body: Option<String>,
    pub content_type: Option<String>,
    pub routing_key: Option<Secret>,
    #[serde(skip)]
    pub is_strict: bool,
}

/// A service for which a body is ready.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Target {
    Slack,
    Teams,
    PagerDuty,
}

impl Endpoint {
    /// If it `is_strict`, it gets one request at a time however slow it is.
    pub fn with_order(mut self, is_strict: bool) -> Endpoint {
        self.0.is_strict = is_strict;
        self
    }

    /// Whether its bodies are the ready ones, which have no place for a withdrawal.
    pub fn has_ready_body(&self) -> bool {
        self.0.template.is_some() && self.0.body.is_none()
    }
}

impl EndpointKeys {
    pub fn secrets(&self) -> impl Iterator<Item = Option<&Secret>> {
        let urls = self.url.iter().map(|url| if let WebAddress::Secret(url) = url { Some(url) } else { None });
        urls.chain([&self.token, &self.password, &self.routing_key].map(Option::as_ref))
    }
}

impl TryFrom<OneOrMore<TextOr<EndpointKeys>>> for Endpoint {
    type Error = String;

    fn try_from(OneOrMore(written): OneOrMore<TextOr<EndpointKeys>>) -> Result<Endpoint, String> {
        let (mut keys, is_alone) = (EndpointKeys::default(), written.len() == 1);
        for one in written {
            match one {
                TextOr::Text(url) => keys.url.0.push(TextOr::Text(url).try_into()?),
                TextOr::Table(table) if is_alone => keys = table,
                TextOr::Table(_) => return Err("expected one table, whose `url` may be a list".into()),
            }
        }
        check_login(&keys.user, &keys.password, &[&keys.token])?;
        if keys.template == Some(Target::PagerDuty) && keys.routing_key.is_none() {
            Err("PagerDuty needs its integration key as `routing_key`".into())
        } else if keys.content_type.is_some() && keys.body.is_none() {
            Err("`content_type` needs a `body`".into())
        } else {
            Ok(Endpoint(keys.into()))
        }
    }
}
