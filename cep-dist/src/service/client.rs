//! Asking a running service by HTTP, for commands.

use std::time::Duration;

use reqwest::{Method, Response, Url};
use serde::de::DeserializeOwned;

use super::{Error, Local};

/// Longer than a change is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// The way to one node.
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
        rule: Option<&str>,
        body: String,
    ) -> Result<Response, Error> {
        let mut url = self.url.clone();
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().push("v1").extend(path));
        rule.inspect(|rule| _ = url.query_pairs_mut().append_pair("rule", rule));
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
        Err(Error::Invalid(
            answer["error"].as_str().map_or_else(|| format!("the service answered {code}"), String::from),
        ))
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
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], rule: Option<&str>) -> Result<T, Error> {
        self.read(self.request(Method::GET, path, rule, String::new()).await?).await
    }

    /// Likewise.
    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: String) -> Result<T, Error> {
        self.read(self.request(Method::POST, path, None, body).await?).await
    }

    /// Hands over a tar archive of the node's `state`, piece by piece.
    pub async fn backup(&self, mut write: impl FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), Error> {
        let mut response = self.request(Method::GET, &["backup"], None, String::new()).await?;
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.unreachable(&cause))? {
            write(&chunk).map_err(|cause| Error::State(format!("the backup cannot be written: {cause}")))?;
        }
        Ok(())
    }

    /// Has some declarations tried on live events. Once they compile, it gives the work of showing each line that comes.
    pub async fn trial<F: FnMut(&str) + Send>(
        &self,
        text: String,
        mut show: F,
    ) -> Result<impl Future<Output = ()> + Send + use<F>, Error> {
        let (mut response, mut pending) = (self.request(Method::POST, &["trials"], None, text).await?, Vec::new());
        Ok(async move {
            while let Ok(Some(chunk)) = response.chunk().await {
                pending.extend_from_slice(&chunk);
                let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
                String::from_utf8_lossy(pending.drain(..whole).as_slice())
                    .lines()
                    .filter(|line| !line.is_empty())
                    .for_each(&mut show);
            }
        })
    }
}
