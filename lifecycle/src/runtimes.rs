//! The list of runtimes. No other file chooses between them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use palisade_containers::long_lived::{DOCKER, PODMAN};
use palisade_containers::one_off::Container;
use palisade_containers::project_image;
use palisade_kubernetes::Kubernetes;
use palisade_openshell::OpenShell;
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_project::Project;
use palisade_sandbox::runtime::OneOffRuntime;
use palisade_sandbox::runtimes::Runtimes;
use palisade_system::host::Host;

use crate::terminal::OPERATOR;

/// Those of long-lived sandboxes. Docker and Podman come last, since an entry that names no runtime is Docker's.
pub(crate) const RUNTIMES: Runtimes = Runtimes { all: &[&OpenShell, &Kubernetes, DOCKER, PODMAN], operator: OPERATOR };

const NEEDS_LINUX: &str = "`palisade run` needs Linux\n\
    On this machine, use a container. Start Docker Desktop or another Docker engine, then run: \
    palisade sandbox install docker --checkout . --allow-no-journal && palisade shell\n\
    It has no journal, so undo has only what the agent's hook saves, and new git hooks reach this machine";

/// The runtime of `palisade run`: the one that is named, else a container if an image is, else the native one.
/// `files` are the project's settings files.
pub(crate) fn for_run(
    host: &Host,
    project: &Project,
    settings: &Settings,
    files: &[PathBuf],
) -> Result<Box<dyn OneOffRuntime>> {
    let is_native = settings.runtime.map_or(!project_image::is_named(&settings.image), |id| id == RuntimeId::Native);
    if is_native { native() } else { Ok(Box::new(Container::prepare(host, &project.root, settings, files)?)) }
}

/// Both runtimes of `palisade run` need this machine's own kernel to be Linux.
pub(crate) fn require_linux() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), NEEDS_LINUX);
    Ok(())
}

#[cfg(target_os = "linux")]
pub(crate) fn native() -> Result<Box<dyn OneOffRuntime>> {
    Ok(Box::new(palisade_native::Native))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn native() -> Result<Box<dyn OneOffRuntime>> {
    anyhow::bail!(NEEDS_LINUX)
}
