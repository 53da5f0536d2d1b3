//! Runs an image's entry point beside the sandbox's own first process, as `shell --detach` would.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result};
use palisade_sandbox::runtime::Shell;
use palisade_system::disk::write_if_changed;
use palisade_system::host::Host;
use serde_json::Value;

use super::applied::Applied;
use super::sandbox::ComposeSandbox;
use super::start::main_container;

/// Holds the time of the container's start in which it has been run.
const STARTED: &str = "entry-point-started";

impl ComposeSandbox {
    /// Once for each start of the container, whoever made that. A failure is a notice, since the sandbox is of use without it.
    pub(super) fn run_entry_point(&self, host: &Host, applied: &Applied, services: &[(String, Value)]) {
        let Some(container) = main_container(services).filter(|_| applied.runs_entry_point) else { return };
        let started = self.start_entry_point(host, applied, container);
        self.operator.notify_on_error(started.context("cannot run the image's entry point"));
    }

    fn start_entry_point(&self, host: &Host, applied: &Applied, container: &Value) -> Result<()> {
        let (mark, start) = (self.entry.folder.join(STARTED), container["State"]["StartedAt"].to_string());
        if fs::read_to_string(&mark).is_ok_and(|done| done == start) {
            return Ok(());
        }
        write_if_changed(&mark, &start)?;
        let image = self.engine.inspect("image", &applied.image_id)?.context("the image is gone")?;
        let words = |key: &str| image["Config"][key].as_array().into_iter().flatten().filter_map(Value::as_str);
        let command = Vec::from_iter(words("Entrypoint").chain(words("Cmd")));
        anyhow::ensure!(!command.is_empty(), "the image has no ENTRYPOINT or CMD");
        let folders = [&image, container].map(|it| it["Config"]["WorkingDir"].as_str().unwrap_or_default());
        let folder = folders.into_iter().find(|folder| !folder.is_empty()).unwrap_or("/");
        let script = r#"cd "$0" && "$@"; echo "palisade: the image's entry point ended with status $?""#;
        let command = Vec::from_iter(["sh", "-c", script, folder].into_iter().chain(command).map(OsString::from));
        let shell = Shell { command: &command, as_root: false, adjust_variables: &|_| Ok(()) };
        // After a failure, the next `start` tries again.
        self.start_detached(host, &shell).map(drop).inspect_err(|_| drop(fs::remove_file(&mark)))
    }
}
