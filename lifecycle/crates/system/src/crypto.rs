//! Digests and random keys.

use anyhow::{Result, anyhow};
use sha2::{Digest, Sha256};

pub fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(key)
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// `length` random hex digits, up to 64.
pub fn random_id(length: usize) -> Result<String> {
    Ok(digest(&random_key()?).chars().take(length).collect())
}
