//! Asking a running service by HTTP, for commands.

use std::time::Duration;

use reqwest::{Method, Response, Url};
use serde::de::DeserializeOwned;

use super::{Error, Local, Start};

/// Longer than a change is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// The way to one node.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Option<String>,
}

impl Client {
    /// To the service at a URL, or at `HOST:PORT`.
    pub fn at(url: &str, token: Option<String>) -> Result<Client, Error> {
        Client::trusting(&if url.contains("://") { url.into() } else { format!("http://{url}") }, token, Vec::new())
    }

    /// To a node as its config describes it.
    pub fn of(local: &Local) -> Result<Client, Error> {
        let address = match local.http.rsplit_once(':') {
            Some((_, "0")) => local.noted_address("http").map(|address| address.to_string()),
            _ => Some(local.http.clone()),
        };
        let address = address.ok_or_else(|| {
            Error::Unavailable(format!("`{}` has not run on this machine, and has no `http`", local.name))
        })?;
        let address = address.replacen("0.0.0.0:", "127.0.0.1:", 1).replacen("[::]:", "[::1]:", 1);
        // Its own certificate may well be signed by itself.
        let own = local.tls.iter().filter_map(|(certificate, _)| {
            reqwest::Certificate::from_pem_bundle(&std::fs::read(certificate).ok()?).ok()
        });
        Client::trusting(
            &format!("{}://{address}", if local.tls.is_some() { "https" } else { "http" }),
            local.token_for_commands()?,
            own.flatten().collect(),
        )
    }

    fn trusting(url: &str, token: Option<String>, roots: Vec<reqwest::Certificate>) -> Result<Client, Error> {
        cep_connect::prepare_tls();
        let url = Url::parse(url)
            .ok()
            .filter(|url| !url.cannot_be_a_base())
            .ok_or_else(|| Error::config("give a URL such as http://127.0.0.1:7400"))?;
        let builder = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(3));
        let builder = if url.scheme() == "https" { builder.tls_certs_merge(roots) } else { builder.tls_certs_only([]) };
        Ok(Client { http: builder.build().map_err(Error::config)?, url, token })
    }

    async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, Option<&str>)],
        body: String,
    ) -> Result<Response, Error> {
        let mut url = self.url.clone();
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().push("v1").extend(path));
        for (key, value) in query {
            value.inspect(|value| _ = url.query_pairs_mut().append_pair(key, value));
        }
        let request = self
            .token
            .iter()
            .fold(self.http.request(method, url).body(body), |request, token| request.bearer_auth(token));
        let response = tokio::time::timeout(PATIENCE, request.send())
            .await
            .map_err(|cause| self.unreachable(&cause))?
            .map_err(|cause| self.unreachable(&cause))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (code, answer) = (response.status(), self.read::<serde_json::Value>(response).await.unwrap_or_default());
        let reason = answer["error"].as_str().map_or_else(|| format!("the service answered {code}"), String::from);
        Err(if code.is_server_error() { Error::Unavailable(reason) } else { Error::Invalid(reason) })
    }

    fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
        Error::Unavailable(format!("no answer from {}: {root}", self.url.origin().ascii_serialization()))
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Error> {
        serde_json::from_slice(&response.bytes().await.map_err(|cause| self.unreachable(&cause))?)
            .map_err(|cause| self.unreachable(&cause))
    }

    /// `path` is what follows `/v1`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, Option<&str>)]) -> Result<T, Error> {
        self.read(self.request(Method::GET, path, query, String::new()).await?).await
    }

    /// Likewise.
    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: String) -> Result<T, Error> {
        self.read(self.request(Method::POST, path, &[], body).await?).await
    }

    /// Hands over a tar archive of the node's `state`, piece by piece.
    pub async fn backup(&self, mut write: impl FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), Error> {
        let mut response = self.request(Method::GET, &["backup"], &[], String::new()).await?;
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.unreachable(&cause))? {
            write(&chunk).map_err(|cause| Error::State(format!("the backup cannot be written: {cause}")))?;
        }
        Ok(())
    }

    /// Subscribes, as [`Service::subscribe`](super::Service::subscribe) does.
    pub async fn subscribe(&self, text: &str, Start { after, name, since }: &Start) -> Result<Feed, Error> {
        let query = [("after", after), ("name", name), ("since", since), ("bookmarks", &Some("true".into()))];
        let query = query.map(|(key, value)| (key, value.as_deref()));
        let response = self.request(Method::POST, &["subscribe"], &query, text.into()).await?;
        Ok(Feed { response, pending: Default::default(), searched: 0 })
    }

    /// Gives a named subscription a bookmark, or without one has it forgotten.
    pub async fn acknowledge(&self, name: &str, bookmark: Option<&str>) -> Result<(), Error> {
        let method = if bookmark.is_some() { Method::PUT } else { Method::DELETE };
        self.request(method, &["subscriptions", name], &[], bookmark.unwrap_or("").into()).await.map(drop)
    }
}

/// A subscription as it comes by HTTP.
pub struct Feed {
    response: Response,
    pending: bytes::BytesMut,
    /// So much of that has no line's end.
    searched: usize,
}

/// A [`Batch`](super::Batch), with its matches as JSON.
#[derive(Default)]
#[allow(missing_docs, reason = "they are those of a batch")]
pub struct Lines {
    pub matches: Vec<String>,
    pub gaps: Vec<String>,
    pub waits_for: Option<Vec<String>>,
    pub bookmark: String,
}

#[derive(serde::Deserialize)]
enum Notice {
    #[serde(rename = "cep.gap")]
    Gap(String),
    #[serde(rename = "cep.waits_for")]
    WaitsFor(Vec<String>),
    #[serde(rename = "cep.bookmark")]
    Bookmark(String),
    #[serde(rename = "error")]
    Refusal(String),
}

impl Feed {
    /// After [`Error::Unavailable`], subscribe again from the last bookmark.
    pub async fn next(&mut self) -> Result<Lines, Error> {
        let mut lines = Lines::default();
        loop {
            let Some(end) = self.pending[self.searched..].iter().position(|byte| *byte == b'\n') else {
                let chunk = tokio::time::timeout(PATIENCE, self.response.chunk()).await.ok().and_then(|it| it.ok()?);
                self.searched = self.pending.len();
                self.pending
                    .extend_from_slice(&chunk.ok_or_else(|| Error::Unavailable("the connection is lost".into()))?);
                continue;
            };
            let line = self.pending.split_to(std::mem::take(&mut self.searched) + end + 1);
            let line = String::from_utf8_lossy(&line);
            match serde_json::from_str(&line) {
                Ok(Notice::Gap(gap)) => lines.gaps.push(gap),
                Ok(Notice::WaitsFor(sources)) => lines.waits_for = Some(sources),
                Ok(Notice::Bookmark(bookmark)) => return Ok(Lines { bookmark, ..lines }),
                Ok(Notice::Refusal(reason)) => return Err(Error::Invalid(reason)),
                Err(_) => lines.matches.extend(Some(line.trim_end().to_owned()).filter(|line| !line.is_empty())),
            }
        }
    }
}
