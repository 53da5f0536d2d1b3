//! Digests and random keys.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

pub(crate) fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    File::open("/dev/urandom")
        .and_then(|mut source| source.read_exact(&mut key))
        .context("cannot read /dev/urandom")?;
    Ok(key)
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `length` random hex digits, up to 64.
pub(crate) fn random_id(length: usize) -> Result<String> {
    Ok(digest(&random_key()?).chars().take(length).collect())
}
