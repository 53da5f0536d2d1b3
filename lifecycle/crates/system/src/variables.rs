//! Settings that come from this process's environment. A blank variable counts as unset.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

const LONGEST_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn path(name: &str) -> Option<PathBuf> {
    text(name).and(std::env::var_os(name)).map(PathBuf::from)
}

pub fn home() -> Result<PathBuf> {
    path("HOME").context("HOME is not set; set it")
}

pub fn switch(name: &str) -> Result<bool> {
    match text(name).as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(other) => bail!("{name} is `{other}`; set it to 0 or 1"),
    }
}

pub fn seconds(name: &str) -> Result<Option<Duration>> {
    let Some(value) = text(name) else { return Ok(None) };
    let span = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = span.filter(|span| !span.is_zero() && *span <= LONGEST_WAIT);
    span.with_context(|| format!("{name} is `{value}`; set it to a number of seconds, above 0 and up to 30 days"))
        .map(Some)
}
