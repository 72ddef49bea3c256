//! Certificates and keys, checked when they are read so that an error can name the file.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::config::{ConfigError, External};

pub fn certificates_pem(file: &External) -> Result<Vec<u8>, ConfigError> {
    let pem = file.read()?.into_bytes();
    CertificateDer::from_pem_slice(&pem).map_err(|_| file.error("holds no PEM certificate"))?;
    Ok(pem)
}

pub fn key_pem(file: &External) -> Result<Vec<u8>, ConfigError> {
    let pem = file.read()?.into_bytes();
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| file.error("holds no PEM private key"))?;
    Ok(pem)
}

/// Trusts the authorities in `ca`, or else the system's.
pub fn roots(ca: Option<&External>) -> Result<RootCertStore, ConfigError> {
    let certificates = match ca {
        Some(ca) => CertificateDer::pem_slice_iter(&certificates_pem(ca)?).flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

pub fn client_config(roots: RootCertStore) -> ClientConfig {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with cc alone")]
    let provider = rustls::crypto::ring::default_provider();
    ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
