//! TLS settings, from the files that a URL names.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::url::TlsFiles;
use crate::Error;

pub(super) fn connector(files: &TlsFiles) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &files.ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    // Left to choose, rustls panics in a program that links two providers and has installed neither.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no tool beyond a C compiler"
    )]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(CryptoProvider::get_default().cloned().unwrap_or_else(ring))
            .with_safe_default_protocol_versions()
            .map_err(Error::config)?
            .with_root_certificates(roots);
    let config = match (&files.cert, &files.key) {
        (Some(cert), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, cause))?;
            builder
                .with_client_auth_cert(certificates(cert)?, secret)
                .map_err(|cause| unusable(key, cause))?
        }
        _ => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no PEM certificate")) } else { Ok(found) }
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::config(format!("cannot use {} for TLS to Redis: {cause}", path.display()))
}
