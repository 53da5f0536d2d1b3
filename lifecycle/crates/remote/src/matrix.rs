//! The names and variables of the hosting matrix that both checks and providers use.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use palisade_system::variables;

use crate::UsageError;

/// Starts the name of each machine that a check creates.
pub(crate) const NAME_PREFIX: &str = "agro-mx-";

pub(crate) const SSH_ROW: &str = "R10-ssh-inbound";

pub(crate) const HTTPS_ROW: &str = "R11-https-port";

/// `MATRIX_TAG`, limited to the characters that are safe in commands, labels and queries.
pub(crate) fn tag() -> Result<String> {
    let tag = variables::text("MATRIX_TAG").unwrap_or_else(|| "agro-matrix".into());
    let is_plain = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(
        is_plain && tag.len() <= 63 && !tag.starts_with('-'),
        UsageError(
            "MATRIX_TAG has up to 63 letters, digits, dots, dashes and underscores, and does not start with a dash"
                .into()
        )
    );
    Ok(tag)
}

pub fn output_folder() -> Result<PathBuf> {
    Ok(std::path::absolute(variables::path("MATRIX_OUT").unwrap_or_else(|| "matrix-evidence".into()))?)
}
