//! Connecting to servers, for sources and sinks alike. A connection serves one attempt: a library's own
//! reconnecting would hide what may have been lost in between.

#[cfg(feature = "kafka")]
pub mod kafka;
pub mod mqtt;
pub mod nats;
pub mod tls;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::retry::{Problem, in_time};
use crate::settings::Server;

/// A connection that dies without a word is noticed after two or three of these.
const PING: Duration = Duration::from_secs(5);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Opens connections, with TLS or without.
struct Dialer(Option<TlsConnector>);

impl Dialer {
    fn new(is_tls: bool, ca: Option<&Path>, folder: &Path) -> io::Result<Dialer> {
        let config = is_tls.then(|| tls::client_config(ca, folder)).transpose()?;
        Ok(Dialer(config.map(|config| Arc::new(config).into())))
    }

    async fn dial(&self, server: &Server) -> Result<Box<dyn Stream>, Problem> {
        let host = server.host.trim_matches(['[', ']']);
        let plain = in_time(TcpStream::connect((host, server.port))).await??;
        plain.set_nodelay(true)?;
        Ok(match &self.0 {
            Some(tls) => Box::new(in_time(tls.connect(ServerName::try_from(host.to_owned())?, plain)).await??),
            None => Box::new(plain),
        })
    }
}
