//! The names and folders of settings files.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

/// The name of the settings file, in every layer.
pub const FILE_NAME: &str = "palisade.toml";

/// The folder of the system layer. In a sandbox it is mounted read-only and holds the resolved policy.
pub const SYSTEM_DIRECTORY: &str = "/etc/palisade";

/// In a sandbox: the program, and the guard's log and checkpoints.
#[doc(hidden)]
pub const SANDBOX_DIRECTORY: &str = "/run/palisade";

/// The program of a host's managed hooks.
#[doc(hidden)]
pub const MANAGED_DIRECTORY: &str = "/opt/palisade";

/// In the state home: where `palisade trust` keeps its pins.
#[doc(hidden)]
pub const PINS_FOLDER: &str = "trusted";

/// `$PALISADE_HOME`, else `~/.palisade`. An empty variable counts as unset.
pub fn state_home() -> Option<PathBuf> {
    state_home_by(|name| env::var_os(name))
}

/// The same, under another environment.
pub fn state_home_by(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let variable = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("PALISADE_HOME").or_else(|| Some(variable("HOME")?.join(".palisade")))?;
    path::absolute(home).ok()
}

/// A project may describe its image in this file too.
pub const AGENTFILE: &str = "agentfile.yaml";
