//! Posting a body until it is taken.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url, redirect};

use crate::Health;
use crate::client::tls;
use crate::retry::{PATIENCE, Problem, Retry};
use crate::settings::{EndpointKeys, WebAddress};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// So much of a refusal is kept, for its cause.
const ANSWER_CHARACTERS: usize = 200;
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
    /// What an answer must not bring into a status.
    secrets: Vec<String>,
    /// Each request that has failed and is tried again holds this too.
    retrying: Arc<()>,
}

/// How a request was taken.
pub struct Taken {
    pub took: Duration,
    /// Whether it was told to slow down first.
    pub was_throttled: bool,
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
        let (url, headers) = (sample.url().clone(), sample.headers().clone());
        let in_url = [url.path(), url.query().unwrap_or_default()]
            .into_iter()
            .flat_map(|it| it.split(['/', '?', '&', '=']))
            .filter(|part| part.len() > 3);
        let in_header = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split(' ').next_back());
        let given = keys.secrets().flatten().filter_map(|secret| secret.read(folder).ok());
        let secrets = given.chain(in_url.chain(in_header).map(String::from)).collect();
        Ok(Poster { url, headers, health, part, client, secrets, retrying: Arc::default() })
    }

    pub fn is_retrying(&self) -> bool {
        Arc::strong_count(&self.retrying) > 1
    }

    /// Makes a refusal a problem, until the next answer.
    pub fn report(&self, reason: &str) {
        self.health.fail_in(&self.part, format!("{}: {reason}", self.url.origin().ascii_serialization()));
    }

    fn reason(&self, status: StatusCode, answer: &[u8]) -> String {
        let answer = self
            .secrets
            .iter()
            .fold(String::from_utf8_lossy(answer).into_owned(), |text, secret| text.replace(secret, "…"));
        let cause: String =
            Vec::from_iter(answer.split_whitespace()).join(" ").chars().take(ANSWER_CHARACTERS).collect();
        if cause.is_empty() { format!("it answers {status}") } else { format!("it answers {status}: {cause}") }
    }

    /// Fails, with the reason, only if the body itself is refused.
    pub async fn post(&self, body: Bytes, idempotency_key: Option<&str>) -> Result<Taken, String> {
        let mut retry = Retry::in_part(Arc::clone(&self.health), self.part.clone());
        let (mut retrying, mut was_throttled) = (None, false);
        loop {
            let began = Instant::now();
            let mut request = self.client.post(self.url.clone()).headers(self.headers.clone()).body(body.clone());
            if let Some(key) = idempotency_key {
                request = request.header("Idempotency-Key", key);
            }
            let (problem, asked_for): (Problem, _) = match request.send().await {
                Ok(response) if response.status().is_success() || REFUSALS.contains(&response.status()) => {
                    drop(retrying);
                    (!self.is_retrying()).then(|| retry.succeed());
                    let (status, answer) = (response.status(), beginning(response).await);
                    let taken = Taken { took: began.elapsed(), was_throttled };
                    return if status.is_success() { Ok(taken) } else { Err(self.reason(status, &answer)) };
                }
                Ok(response) => {
                    was_throttled |= response.status() == StatusCode::TOO_MANY_REQUESTS;
                    (format!("it answers {}", response.status()).into(), retry_after(response.headers()))
                }
                Err(cause) => (cause.without_url().into(), None),
            };
            retrying.get_or_insert_with(|| Arc::clone(&self.retrying));
            let pause = retry.fail(self.url.origin().ascii_serialization(), &problem);
            tokio::time::sleep(pause.max(asked_for.unwrap_or_default().min(LONGEST_RETRY_AFTER))).await;
        }
    }
}

/// A connection is used again only if the answer was read to its end.
async fn beginning(mut response: Response) -> Vec<u8> {
    let mut answer = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        answer.extend(if answer.len() < 64 << 10 { &chunk[..] } else { &[] });
    }
    answer
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(Timestamp::now()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
