//! Where the console's token comes from: the environment, else the file that AGRO keeps too.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use palisade_policies::text;
use palisade_system::{disk, display, variables};
use serde::{Deserialize, Serialize};

use super::Console;

pub const TOKEN_VARIABLE: &str = "AGRO_CONSOLE_TOKEN";
pub(super) const URL_VARIABLE: &str = "AGRO_CONSOLE_URL";
const NOT_LOGGED_IN: &str = "not logged in to agro-console: run palisade auth login";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Environment,
    File,
}

pub struct Credentials {
    pub source: Source,
    pub token: String,
    url: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredLogin {
    pub(super) url: String,
    pub(super) token: String,
    pub(super) token_id: String,
    pub(super) token_prefix: String,
    pub(super) login: String,
}

impl Credentials {
    /// Token and URL always come from the same place, so no variable can send a stored token elsewhere.
    pub fn find() -> Result<Self> {
        if let Some(token) = variables::text(TOKEN_VARIABLE) {
            return Ok(Self { source: Source::Environment, token, url: variables::text(URL_VARIABLE) });
        }
        let path = file()?;
        let unusable =
            |why: &dyn std::fmt::Display| anyhow!("{NOT_LOGGED_IN}\n{} is unusable: {why}", display::path(&path));
        let content = match text::read(&path, 64 * 1024) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(NOT_LOGGED_IN),
            read => read.map_err(|error| unusable(&error))?,
        };
        let stored: StoredLogin = serde_json::from_str(&content)
            .map_err(|_| unusable(&"the file needs the strings url, token, tokenId, tokenPrefix and login"))?;
        let filled = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        Ok(Self {
            source: Source::File,
            token: filled(&stored.token).context(NOT_LOGGED_IN)?,
            url: filled(&stored.url),
        })
    }

    pub fn console(&self) -> Result<Console> {
        Console::new(self.url.as_deref(), Some(self.token.clone()))
    }
}

fn file() -> Result<PathBuf> {
    Ok(folder()?.join("console.json"))
}

/// A relative `XDG_CONFIG_HOME` is invalid by its specification, and would put a token in the project.
fn folder() -> Result<PathBuf> {
    let configured = variables::path("XDG_CONFIG_HOME").filter(|folder| folder.is_absolute());
    Ok(configured.map_or_else(|| variables::home().map(|home| home.join(".config")), Ok)?.join("agro"))
}

/// Called before a token is issued, so that none is issued that cannot be kept.
pub(super) fn require_writable_folder() -> Result<()> {
    let folder = disk::private_directory(folder()?)?;
    tempfile::tempfile_in(&folder).map(drop).with_context(|| format!("cannot write to {}", folder.display()))
}

pub(super) fn save(stored: &StoredLogin) -> Result<()> {
    disk::write(&file()?, (serde_json::to_string_pretty(stored)? + "\n").as_bytes(), 0o600)
}

pub fn forget() -> Result<()> {
    Ok(fs_err::remove_file(file()?)?)
}
