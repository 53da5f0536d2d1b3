//! The read-only files that put the guard in force in a sandbox of any runtime.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_policies::guard::GuardSettings;
use palisade_policies::settings::{FILE_NAME, SYSTEM_DIRECTORY, Settings};

use crate::agents::Agent;

/// Where every sandbox finds this program.
pub(crate) const PROGRAM: &str = "/run/palisade/bin/palisade";

/// The policy, and each agent's managed settings: the host's own, with our hook and unattended mode added.
pub(crate) fn files(guard: &GuardSettings, workspace: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut policy = Settings::default();
    policy.guard = guard.clone();
    let mut files = vec![(Path::new(SYSTEM_DIRECTORY).join(FILE_NAME), toml::to_string(&policy)?)];
    for agent in Agent::ALL {
        files.extend(agent.managed_files(Path::new(PROGRAM), workspace)?);
    }
    Ok(files)
}
