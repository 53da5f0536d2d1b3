//! The formats of trust stores: PEM, Java's keystores, and the names of OpenSSL's hashed folder.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

/// In DER.
type Certificate = Vec<u8>;

const SEQUENCE: u8 = 0x30;
/// What every `cacerts` has, and no secret.
const KEYSTORE_PASSWORD: &str = "changeit";

pub fn certificates_in_pem(text: &str) -> Vec<Certificate> {
    let blocks = text.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|rest| rest.split("-----").next());
    blocks.filter_map(|block| BASE64_STANDARD.decode(String::from_iter(block.split_ascii_whitespace())).ok()).collect()
}

/// The content of the first element of DER, and what follows that element.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match *der {
        [_, 0x82, high, low, ref rest @ ..] => (u16::from_be_bytes([high, low]).into(), rest),
        [_, 0x81, length, ref rest @ ..] | [_, length @ ..=0x7f, ref rest @ ..] => (length.into(), rest),
        _ => return None,
    };
    rest.split_at_checked(length)
}

/// The length of the certificate that `der` starts with: two sequences and a signature, within a sequence.
fn certificate_length(der: &[u8]) -> Option<usize> {
    let (content, after) = element(der).filter(|_| der.starts_with(&[SEQUENCE, 0x82]))?;
    let is_tag = |&(part, tag): &(&[u8], u8)| part.first() == Some(&tag);
    let skip = |part, tag| Some(element(Some((part, tag)).filter(is_tag)?.0)?.1);
    [SEQUENCE, SEQUENCE, 0x03].into_iter().try_fold(content, skip)?.is_empty().then_some(der.len() - after.len())
}

/// Java's own is either JKS or PKCS #12 with no password. Both hold each certificate as it is.
pub fn certificates_in_keystore(mut bytes: &[u8]) -> Vec<Certificate> {
    let mut found = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte == SEQUENCE) {
        let length = certificate_length(&bytes[start..]);
        found.extend(length.map(|length| bytes[start..start + length].to_vec()));
        bytes = &bytes[start + length.unwrap_or(1)..];
    }
    found
}

/// In JKS, which every Java reads.
pub fn keystore(certificates: impl IntoIterator<Item = Certificate>) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const NO_DATE: [u8; 8] = [0; 8];
    let certificates = BTreeSet::from_iter(certificates);
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (alias, length) = (text(&format!("root-{number}")), (certificate.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &NO_DATE, &text("X.509"), &length, certificate].concat(),
        );
    }
    let password = Vec::from_iter(KEYSTORE_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    let seal = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    store.extend(seal.as_ref());
    store
}

/// As `openssl x509 -hash`, for an authority of ours: it signs itself, and its name is one short string.
pub(super) fn subject_hash(certificate: &[u8]) -> Option<u32> {
    let fields = element(element(certificate)?.0)?.0;
    // The version, the serial number and the algorithm come first.
    let issuer = element((0..3).try_fold(fields, |rest, _| Some(element(rest)?.1))?)?.0;
    let name = element(element(element(element(issuer)?.0)?.0)?.1)?.0;
    let canonical = [&issuer[..issuer.len() - name.len()], &name.to_ascii_lowercase()].concat();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &canonical).as_ref().first_chunk().copied().map(u32::from_le_bytes)
}
