//! What an agent takes from the host: its folder, its keys and its login.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_policies::text;
use palisade_system::host::Host;

use super::login::LoginFile;

pub(super) const SETTINGS_LIMIT: u64 = 64 * 1024 * 1024;

/// What one agent takes from the host.
pub(super) struct Profile {
    /// The name of its program, and with a dot in front, of its folder in the home.
    pub(super) name: &'static str,
    /// Moves that folder elsewhere.
    pub(super) folder_variable: &'static str,
    pub(super) keys: Vec<KeyLocation>,
    /// Its model's address, where the operator has chosen one.
    pub(super) base_url: Option<String>,
    /// Instructions and extensions in its folder, which are shown read-only.
    pub(super) instruction_files: &'static [&'static str],
    pub(super) login: LoginFile,
}

/// One place where a key may be.
pub(super) struct KeyLocation {
    pub(super) name: String,
    pub(super) in_file: Option<(&'static str, String)>,
    /// Where the agent sends it.
    pub(super) url: String,
}

pub(super) fn folder(host: &Host, name: &str, variable: &str) -> PathBuf {
    host.variable(variable).map_or_else(|| host.home.join(format!(".{name}")), PathBuf::from)
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<String>> {
    match text::read(path, SETTINGS_LIMIT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
