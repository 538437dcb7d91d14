//! Who may ask.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::refusal;
use crate::config::file::Right;
use crate::service::{Error, Local};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

pub struct Guard {
    pub address: SocketAddr,
    pub tls: Option<TlsAcceptor>,
    /// Each with its right, unless it has all.
    tokens: Vec<(Option<Right>, String)>,
}

impl Guard {
    pub async fn new(local: &Local) -> Result<Guard, Error> {
        let mistake = |what: String| Error::from(local.config.mistake(what));
        let found = tokio::net::lookup_host(&local.http).await.ok().and_then(|mut addresses| addresses.next());
        let (address, tokens) =
            (found.ok_or_else(|| mistake(format!("http: {:?} is no HOST:PORT", local.http)))?, local.tokens()?);
        _ = local.accepted_tokens.set(tokens.clone());
        if tokens.is_empty() && !address.ip().is_loopback() {
            return Err(mistake(format!(
                "others can reach {address}, so it needs a token: add token = {{ env = \"CEP_TOKEN\" }}"
            )));
        }
        let tls = local.tls.as_ref().map(|(certificate, key)| acceptor(certificate, key));
        let tls = tls.transpose().map_err(|cause| mistake(format!("tls: {cause}")))?;
        Ok(Guard { address, tls, tokens })
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    let provider = CryptoProvider::get_default().ok_or("it is not available")?;
    let config = ServerConfig::builder_with_provider(Arc::clone(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Arc::new(config).into())
}

/// A bearer's token, or the password that a browser has asked for.
fn offered(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, rest) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        return BASE64_STANDARD.decode(rest.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| rest.trim().into())
}

/// A subscriber only reads, and so does a trial. A backup has all that the service has.
pub fn needed(method: &Method, path: &str) -> Right {
    match Vec::from_iter(path.split('/').skip(1))[..] {
        ["v1", "sources", _, ..] => Right::Send,
        ["v1", "backup"] => Right::Steer,
        ["v1", "trials" | "subscribe" | "subscriptions", ..]
        | ["v1", "rules", _, "check" | "trial"]
        | ["rules", _, "edit"] => Right::Read,
        _ if method.is_safe() => Right::Read,
        _ => Right::Steer,
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let host = text(header::HOST).and_then(|host| host.parse().ok()).or(request.uri().authority().cloned());
    let is_this_machine =
        |host: &Authority| host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_own =
        |origin: &str| origin.split_once("://").map(|(_, origin)| origin) == host.as_ref().map(Authority::as_str);
    let (offered, needed) = (
        text(header::AUTHORIZATION).and_then(offered).unwrap_or_default(),
        needed(request.method(), request.uri().path()),
    );
    let known = guard.tokens.iter().filter(|(_, token)| offered.ct_eq(token.as_bytes()).into());
    let rights = Vec::from_iter(known.map(|(right, _)| *right));
    let suffices =
        |right: &Option<Right>| right.is_none_or(|it| it == needed || (it, needed) == (Right::Steer, Right::Read));
    // A link from elsewhere may be followed, but not in a frame. An image or a script sends no `Origin`.
    let fetch = |name| text(HeaderName::from_static(name));
    let is_embedded = matches!(fetch("sec-fetch-site"), Some("cross-site" | "same-site"))
        && fetch("sec-fetch-dest") != Some("document");
    match &guard.tokens[..] {
        _ if request.uri().path() == "/healthz" => {}
        // A page from elsewhere must not use its visitor's way in, whether by a form or by a name that it controls.
        _ if is_embedded || text(header::ORIGIN).is_some_and(|origin| !is_own(origin)) => {
            return refusal(StatusCode::FORBIDDEN, "requests from other sites are refused");
        }
        [] if host.as_ref().is_some_and(|host| !is_this_machine(host)) => {
            return refusal(
                StatusCode::FORBIDDEN,
                "without a `token`, the service answers only to `localhost` and to its address",
            );
        }
        [_, ..] if rights.is_empty() => {
            let hint = "give the token as `Authorization: Bearer TOKEN`, as a password, or to a command in $CEP_TOKEN";
            let refused =
                refusal(StatusCode::UNAUTHORIZED, if offered.is_empty() { hint } else { "the token is wrong" });
            return ([(header::WWW_AUTHENTICATE, "Basic realm=\"cep\"")], refused).into_response();
        }
        [_, ..] if !rights.iter().any(suffices) => {
            return refusal(StatusCode::FORBIDDEN, format!("this takes a token that may `{}`", needed.name()));
        }
        _ => {}
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::REFERRER_POLICY, HeaderValue::from_static("same-origin")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}
