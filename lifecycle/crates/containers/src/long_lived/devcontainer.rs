//! The `devcontainer.json` that lets an editor open a sandbox with every overlay applied.

use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_system::disk::write_if_changed;
use palisade_system::sandbox_paths::USER_NAME;
use palisade_system::state::StateHome;
use serde_json::json;

use super::applied::Applied;
use super::sandbox::ComposeSandbox;
use crate::compose::services::SANDBOX;

pub(super) fn write(sandbox: &ComposeSandbox, applied: &Applied, workspace: &Path, state: &StateHome) -> Result<()> {
    let folder = sandbox.entry.folder.join(".devcontainer");
    // A file of its own, because Compose 1.29 refuses the key.
    let name = folder.join("name.json");
    write_if_changed(&name, &format!("{:#}\n", json!({"name": sandbox.project()})))?;
    let files: Vec<PathBuf> = sandbox.selection(&applied.overrides).files.into_iter().chain([name]).collect();
    let home = format!("PALISADE_HOME={}", state.path().display());
    let description = json!({
        "name": sandbox.entry.name.as_str(),
        // So that the editor finds the sandbox running, with its checks done and its masks up to date.
        "initializeCommand": ["env", home, state.installed_binary()?, "start", sandbox.entry.name.as_str()],
        "dockerComposeFile": files,
        "service": SANDBOX,
        "workspaceFolder": workspace,
        "remoteUser": USER_NAME,
        "updateRemoteUserUID": false,
        "shutdownAction": "none",
    });
    write_if_changed(&folder.join("devcontainer.json"), &format!("{description:#}\n"))
}
