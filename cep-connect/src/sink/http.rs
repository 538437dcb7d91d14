//! Posting a body until it is taken.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url, redirect};

use crate::Health;
use crate::client::tls;
use crate::retry::{PATIENCE, Problem, Retry};
use crate::settings::{EndpointKeys, WebAddress};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Answers that fault the body itself.
const REFUSALS: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

pub struct Poster {
    pub url: Url,
    pub health: Arc<Health>,
    /// Which of a cluster's members it is.
    part: String,
    client: Client,
    headers: HeaderMap,
}

impl Poster {
    /// One for each URL.
    pub fn all(keys: &EndpointKeys, folder: &Path, health: &Arc<Health>) -> io::Result<Vec<Poster>> {
        (0..keys.url.len()).map(|member| Poster::new(keys, member, folder, Arc::clone(health))).collect()
    }

    fn new(keys: &EndpointKeys, member: usize, folder: &Path, health: Arc<Health>) -> io::Result<Poster> {
        let url = match &keys.url[member] {
            WebAddress::Written(url) => url.clone(),
            WebAddress::Secret(secret) => secret.read(folder)?,
        };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| io::Error::other("`url` is not a valid http:// or https:// URL"))?;
        if keys.ca.is_some() && url.scheme() == "http" {
            return Err(io::Error::other("`ca` needs a URL that begins with https://"));
        }
        let client = Client::builder()
            .tls_backend_preconfigured(tls::client_config(keys.ca.as_deref(), folder)?)
            .redirect(redirect::Policy::none())
            .timeout(PATIENCE)
            .user_agent(concat!("cep/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(io::Error::other)?;
        let mut sample =
            client.post(url).header(CONTENT_TYPE, keys.content_type.as_deref().unwrap_or("application/json"));
        if let Some(token) = &keys.token {
            sample = sample.bearer_auth(token.read(folder)?);
        }
        if let Some(user) = &keys.user {
            sample = sample.basic_auth(user, keys.password.as_ref().map(|secret| secret.read(folder)).transpose()?);
        }
        let sample = sample
            .build()
            .map_err(|_| io::Error::other("`token` or `content_type` holds a character that a header cannot"))?;
        let part = if member == 0 { String::new() } else { member.to_string() };
        Ok(Poster { url: sample.url().clone(), headers: sample.headers().clone(), health, part, client })
    }

    /// Gives how long the answer took. Fails, with the reason, only if the body itself is refused.
    pub async fn post(&self, body: Bytes, idempotency_key: Option<&str>) -> Result<Duration, String> {
        let mut retry = Retry::in_part(Arc::clone(&self.health), self.part.clone());
        loop {
            let began = Instant::now();
            let mut request = self.client.post(self.url.clone()).headers(self.headers.clone()).body(body.clone());
            if let Some(key) = idempotency_key {
                request = request.header("Idempotency-Key", key);
            }
            let (problem, asked_for): (Problem, _) = match request.send().await {
                Ok(response) if response.status().is_success() || REFUSALS.contains(&response.status()) => {
                    retry.succeed();
                    let status = response.status();
                    drain(response).await;
                    return if status.is_success() { Ok(began.elapsed()) } else { Err(format!("it answers {status}")) };
                }
                Ok(response) => (format!("it answers {}", response.status()).into(), retry_after(response.headers())),
                Err(cause) => (cause.without_url().into(), None),
            };
            let pause = retry.fail(self.url.origin().ascii_serialization(), &problem);
            tokio::time::sleep(pause.max(asked_for.unwrap_or_default().min(LONGEST_RETRY_AFTER))).await;
        }
    }
}

/// A connection is used again only if the answer was read to its end.
async fn drain(mut response: Response) {
    while let Ok(Some(_)) = response.chunk().await {}
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(Timestamp::now()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
