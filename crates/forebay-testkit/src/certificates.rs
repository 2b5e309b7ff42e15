//! Certificates for servers that speak TLS.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::process::Process;

/// PEM files of a new authority, and of a certificate that it signed. They are removed with the handle.
#[derive(Debug)]
pub struct Certificates(
    /// Runs nothing: its directory is removed even if the test process is killed.
    Process,
);

impl Certificates {
    /// A certificate for `localhost` and `127.0.0.1`.
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    /// A certificate for other names, which a client on loopback must refuse.
    pub fn for_names(names: &[&str]) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Forebay test authority");
        let authority = CertifiedIssuer::self_signed(params, new_key()).expect("sign the authority");

        let key = new_key();
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        let certificate = CertificateParams::new(names)
            .and_then(|params| params.signed_by(&key, &authority))
            .expect("sign the certificate");

        let files = Self(Process::new());
        fs::write(files.ca(), authority.pem()).expect("write the authority");
        fs::write(files.certificate(), certificate.pem()).expect("write the certificate");
        fs::write(files.key(), key.serialize_pem()).expect("write the key");
        files
    }

    /// The authority's certificate, for a client to trust.
    pub fn ca(&self) -> PathBuf {
        self.0.directory().join("ca.pem")
    }

    /// The server's certificate.
    pub fn certificate(&self) -> PathBuf {
        self.0.directory().join("certificate.pem")
    }

    /// The server's private key.
    pub fn key(&self) -> PathBuf {
        self.0.directory().join("key.pem")
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}
