//! A network's passwords and its certificate authority, all of which follow from one secret.

use std::io;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use cep_connect::Secret;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use ring::hmac;

use crate::service::Error;
use crate::service::setup::{Local, write_private};

/// Beside the config, unless that says where the secret is.
const FILE: &str = "network.secret";
const SHORTEST: usize = 24;
/// RFC 8410: what stands before the 32 bytes of an Ed25519 key in PKCS #8.
const PKCS8_HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub struct Keys(hmac::Key);

/// In PEM.
pub struct Certificates {
    pub authority: String,
    pub own: String,
    pub key: String,
}

impl Keys {
    /// If it `may_make` a secret, the usual file need not be there yet.
    pub fn read(local: &Local, may_make: bool) -> Result<Keys, Error> {
        let (usual, path) = (Secret::File(PathBuf::from(FILE)), local.folder.join(FILE));
        let secret = local.config.file.network_secret.as_ref().unwrap_or(&usual);
        if may_make && *secret == usual && !path.exists() {
            let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new())
                .map_err(|_| Error::config("the system has no random numbers"))?;
            write_private(&path, &(BASE64.encode(random.expose()) + "\n"))?;
        }
        let text = secret.read(&local.folder).map_err(|cause| {
            let cure = if cause.kind() == io::ErrorKind::NotFound {
                "; `cep broker` makes it at the root, and every node needs a copy"
            } else {
                ""
            };
            Error::Config(format!("{cause}{cure}"))
        })?;
        if text.len() < SHORTEST {
            return Err(Error::Config(format!("the network's secret must have {SHORTEST} characters or more")));
        }
        Ok(Keys(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    pub fn password(&self, purpose: &str) -> String {
        BASE64.encode(hmac::sign(&self.0, format!("password for {purpose}").as_bytes()))
    }

    /// Those of a broker that is reached under these names.
    pub fn certificates(&self, node: &str, hosts: Vec<String>) -> Result<Certificates, rcgen::Error> {
        let seed = [&PKCS8_HEAD[..], hmac::sign(&self.0, b"certificate authority").as_ref()].concat();
        let (mut authority, mut own, key) =
            (CertificateParams::default(), CertificateParams::new(hosts)?, KeyPair::generate()?);
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "cep network");
        own.distinguished_name.push(DnType::CommonName, format!("cep node {node}"));
        let authority = CertifiedIssuer::self_signed(
            authority,
            KeyPair::from_pkcs8_der_and_sign_algo(&seed.into(), &PKCS_ED25519)?,
        )?;
        Ok(Certificates {
            own: own.signed_by(&key, &authority)?.pem(),
            authority: authority.pem(),
            key: key.serialize_pem(),
        })
    }
}
