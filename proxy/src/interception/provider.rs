//! The cryptography behind TLS.

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

#[expect(deprecated, reason = "ring lacks a post-quantum key exchange, which `connector` adds")]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}
