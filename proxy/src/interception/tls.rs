//! TLS settings for both sides of an intercepted connection.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::NoServerSessionStorage;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::error::InterceptionError;
use super::hybrid::X25519MlKem768;
use super::provider::provider;

/// Toward origins. Nothing turns verification off.
pub(super) fn connector(roots: &str) -> Result<TlsConnector, InterceptionError> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    if store.is_empty() {
        return Err(InterceptionError::new("there is no root certificate to verify hosts with"));
    }
    let mut provider = provider();
    provider.kx_groups.insert(0, &X25519MlKem768);
    let versions = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Ok(Arc::new(versions.map_err(InterceptionError::new)?.with_root_certificates(store).with_no_client_auth()).into())
}

/// Toward the sandbox. This side carries no real value.
pub(super) fn server(
    certificate: CertificateDer<'static>,
    key: PrivatePkcs8KeyDer<'static>,
) -> Result<ServerConfig, InterceptionError> {
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key.into()))
        .map_err(InterceptionError::new)?;
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}
