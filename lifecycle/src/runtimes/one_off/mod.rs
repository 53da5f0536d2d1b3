//! `palisade run` in a container that lasts as long as its command.
//!
//! The container has no network. As for a native sandbox, the proxy runs in this process, and is reached through a unix
//! socket. This program is the container's first process too, and ends it when the host's side goes away.

#[cfg(target_os = "linux")]
mod create;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
mod supervisor;

use anyhow::{Result, bail};
use palisade_policies::settings::{LimitSettings, Runtime};

#[cfg(target_os = "linux")]
pub(crate) use self::init::init;
use crate::containers::image::Image;
use crate::containers::{Engine, EngineKind, User};

pub(crate) const INIT_VERB: &str = "__one-off";
const LINUX_ONLY: &str = "a one-off container needs Linux; use: palisade sandbox install docker --linux-binary PATH";

pub(crate) struct Container {
    pub(crate) engine: Engine,
    pub(crate) image: Image,
    /// The operator, so that what is made in the project is theirs.
    pub(crate) user: User,
    limits: LimitSettings,
}

impl Container {
    pub(crate) fn new(engine: Engine, image: Image, mut limits: LimitSettings) -> Self {
        limits.cpus = limits.cpus.or("1".parse().ok());
        limits.memory = limits.memory.or("2G".parse().ok());
        let user = User { id: nix::unistd::geteuid().as_raw(), group: nix::unistd::getegid().as_raw() };
        Self { engine, image, user, limits }
    }

    pub(crate) fn for_plan(&self) -> crate::plan::ContainerFacts<'_> {
        let (runtime, account_files) = (self.engine.kind.to_string(), self.user.account_files());
        crate::plan::ContainerFacts { runtime, search_path: &self.image.search_path, account_files }
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn launch(
        &self,
        _: crate::plan::Plan,
        _: &palisade_proxy::Proxy,
        _: &std::path::Path,
        _: palisade_journal::records::GuardRecords,
    ) -> Result<std::process::ExitStatus> {
        bail!(LINUX_ONLY)
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn init() -> Result<std::process::ExitCode> {
    bail!(LINUX_ONLY)
}

/// The one that `runtime` names. Without one: rootless Podman, else Docker.
pub(crate) fn engine(runtime: Option<Runtime>) -> Result<Engine> {
    if !cfg!(target_os = "linux") {
        bail!(LINUX_ONLY);
    }
    match runtime {
        None | Some(Runtime::Native) => {}
        Some(Runtime::Docker | Runtime::Podman) => return Engine::connect(EngineKind::of(runtime)?),
        Some(_) => bail!("the settings' runtime is for long-lived sandboxes only; choose another with --runtime"),
    }
    let rootless = Some(Engine { kind: EngineKind::Podman }).filter(|podman| podman.is_rootless());
    match rootless.map(|podman| Engine::connect(podman.kind)) {
        Some(Ok(podman)) => Ok(podman),
        _ => Engine::connect(EngineKind::Docker).map_err(|error| error.context("there is no rootless Podman to use")),
    }
}
