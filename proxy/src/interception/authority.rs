//! One sandbox's certificate authority, and the certificates that it issues for intercepted hosts.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;
use palisade_policies::hosts::Host;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType, date_time_ymd,
};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::error::InterceptionError;
use super::tls;
use crate::lock::lock;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;
const LEAF_DAYS: u32 = 30;
/// Under a wildcard, clients choose the hosts.
const MAX_LEAVES: usize = 256;

/// A certificate authority. Whoever trusts it can be shown any host, so only its own sandbox may.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    /// With the time of issue, by the wall clock, which goes on while a laptop sleeps.
    leaves: Mutex<HashMap<Host, (ServerConfig, SystemTime)>>,
}

impl Authority {
    /// A new one, with a new key.
    pub fn generate() -> Result<Self, InterceptionError> {
        let key = KeyPair::generate().map_err(InterceptionError::new)?;
        let certificate = own_parameters(&key).self_signed(&key).map_err(InterceptionError::new)?;
        Ok(Self::of(key, certificate.into()))
    }

    /// Reads what [`Self::to_secret_pem`] wrote.
    pub fn from_secret_pem(text: &str) -> Result<Self, InterceptionError> {
        let read = || {
            let key = KeyPair::try_from(&PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).ok()?).ok()?;
            let certificate = CertificateDer::from_pem_slice(text.as_bytes()).ok()?;
            let holds = |part: &[u8]| memmem::find(&certificate, part).is_some();
            (holds(key.public_key_raw()) && holds(name(&key).as_bytes())).then(|| Self::of(key, certificate))
        };
        read().ok_or_else(|| InterceptionError::new("the file is not a key and certificate that Palisade made"))
    }

    fn of(key: KeyPair, certificate: CertificateDer<'static>) -> Self {
        Self { issuer: Issuer::new(own_parameters(&key), key), certificate, leaves: Mutex::default() }
    }

    /// The key and the certificate.
    pub fn to_secret_pem(&self) -> String {
        pem("PRIVATE KEY", self.issuer.key().serialized_der()) + &self.certificate_pem()
    }

    /// What clients have to trust.
    pub fn certificate_pem(&self) -> String {
        pem("CERTIFICATE", &self.certificate)
    }

    /// Settings with which to answer as `host`.
    pub(crate) fn serving(&self, host: &Host) -> Result<ServerConfig, InterceptionError> {
        let mut leaves = lock(&self.leaves);
        if let Some((config, _)) = leaves.get(host).filter(|(_, issued)| issued.elapsed().is_ok_and(|age| age < DAY)) {
            return Ok(config.clone());
        }
        let (certificate, key) = self.issue(host).map_err(InterceptionError::new)?;
        let config = tls::server(certificate, key)?;
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        leaves.insert(host.clone(), (config.clone(), SystemTime::now()));
        Ok(config)
    }

    /// Each has a key of its own, from which rcgen derives a serial number of its own.
    fn issue(&self, host: &Host) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        let mut leaf = parameters("Palisade intercepted host", LEAF_DAYS);
        leaf.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Address(address) => SanType::IpAddress(*address),
        }];
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((leaf.signed_by(&key, &self.issuer)?.into(), key.serialize_der().into()))
    }
}

/// It follows from the key, so that reading an authority back needs no parser for certificates.
fn name(key: &KeyPair) -> String {
    let mark = hex::encode(Vec::from_iter(key.public_key_raw().iter().copied().skip(1).take(6)));
    format!("Palisade sandbox authority {mark}")
}

fn own_parameters(key: &KeyPair) -> CertificateParams {
    let mut own = parameters(&name(key), AUTHORITY_DAYS);
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    own
}

fn parameters(name: &str, days: u32) -> CertificateParams {
    let now = date_time_ymd(1970, 1, 1) + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let mut parameters = CertificateParams::default();
    // The clock of an engine's virtual machine can be behind the host's.
    (parameters.not_before, parameters.not_after) = (now - 2 * DAY, now + days * DAY);
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
