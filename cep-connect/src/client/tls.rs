//! Whom a client trusts.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};

/// It trusts the certificates in `ca`, or else the system's.
pub fn client_config(ca: Option<&Path>, folder: &Path) -> io::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(ca) = ca {
        let path = folder.join(ca);
        let unread = |cause| io::Error::other(format!("cannot read the certificates in {}: {cause}", path.display()));
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_file_iter(&path).and_then(Iterator::collect);
        roots.add_parsable_certificates(certificates.map_err(|cause| unread(cause.to_string()))?);
        if roots.is_empty() {
            return Err(unread("it holds none in PEM form".into()));
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    crate::prepare_tls();
    let provider = CryptoProvider::get_default().ok_or_else(|| io::Error::other("TLS is not available"))?;
    let builder = ClientConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions();
    Ok(builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth())
}
