//! What a one-off container supports, and how its engine and image are chosen.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Result, bail, ensure};
use palisade_agents::catalog::{Catalog, CatalogKind};
use palisade_agents::launch::CatalogAgent;
use palisade_broker::Absence;
use palisade_policies::settings::{Runtime, Settings};
use palisade_sandbox::runtime::{Launch, OneOffRuntime};
use palisade_sandbox::spec::{ImageRoot, Platform, Root, SandboxSpec};
use palisade_sandbox::support::{self, Feature, Support};
use palisade_sandbox::trust_stores::ImageTrust;
use palisade_sandbox::user::User;
use palisade_system::host::Host;

use super::container::Container;
use crate::engine::{Engine, EngineKind};
use crate::project_image::Recipe;

const LINUX_ONLY: &str =
    "a one-off container needs Linux; use: palisade sandbox install docker --checkout . --allow-no-journal";
const ENGINE_ELSEWHERE: &str = "a one-off container needs an engine on this machine. This Docker runs in a virtual \
    machine, as Docker Desktop does, or on another host.\nUse --runtime native or podman, or a Docker Engine on this \
    machine (see `docker context ls`). Or: palisade sandbox install docker --checkout . --allow-no-journal";

const SUPPORT: Support = Support {
    honoured: &[
        Feature::Guard,
        Feature::Credentials,
        Feature::AddressExemptions,
        Feature::TemporaryEntries,
        Feature::HostPaths,
        Feature::HostVariables,
        Feature::Ports,
        Feature::ResourceLimits,
        Feature::ProcessLimit,
        Feature::Image,
        Feature::ImageBuild,
        Feature::ImageBase,
        Feature::ImageContents,
        Feature::PullPolicy,
    ],
    not_applicable: &[
        Feature::Checkout,
        Feature::EntryPoint,
        Feature::ContainerName,
        Feature::ComposeOverrides,
        Feature::HomeFolder,
        Feature::HomeVolume,
        Feature::Cluster,
    ],
    refusal: support::refusal_of_run,
};

impl Container {
    /// Builds the image of the project at `root` if it is missing. `files` are the project's settings files.
    pub fn prepare(host: &Host, root: &Path, settings: &Settings, files: &[PathBuf]) -> Result<Self> {
        // The spec checks this too, but only after a build that may take minutes.
        SUPPORT.check(settings)?;
        let catalog = Catalog::load(CatalogKind::Harness, None)?;
        let recipe = Recipe::new(host, settings, &catalog, files, root)?;
        let agents = recipe.agents.iter().map(|item| CatalogAgent::of(item)).collect::<Result<_>>()?;
        let engine = engine(settings.runtime)?;
        ensure!(engine.shares_our_kernel(), ENGINE_ELSEWHERE);
        palisade_broker::why_unavailable().map(|absence| absence.permit(&settings.journal)).transpose()?;
        let records = host.state.project(root)?;
        let image = recipe.ensure(engine, &records, false)?;
        let trust = crate::trust::of_projects_image(engine, &image.id, &records)?;
        let mut limits = settings.limits.clone();
        limits.cpus = limits.cpus.or("1".parse().ok());
        limits.memory = limits.memory.or("2G".parse().ok());
        let user = engine.user_inside(User::current());
        Ok(Self { engine, image, agents, user, trust, limits })
    }
}

impl OneOffRuntime for Container {
    fn platform(&self) -> Platform {
        let root = Root::Image(ImageRoot {
            search_path: self.image.search_path.clone(),
            account: Some(self.user),
            trust: ImageTrust::Found(self.trust.clone()),
        });
        Platform { runtime: self.engine.kind.runtime(), support: &SUPPORT, root, proxy_name: None }
    }

    fn image_agents(&self) -> Option<Vec<CatalogAgent>> {
        Some(self.agents.clone())
    }

    fn why_no_broker(&self) -> Option<Absence> {
        palisade_broker::why_unavailable()
    }

    #[cfg(target_os = "linux")]
    fn launch(&self, spec: &SandboxSpec, launch: &Launch) -> Result<ExitStatus> {
        self.supervise(spec, launch)
    }

    #[cfg(not(target_os = "linux"))]
    fn launch(&self, _: &SandboxSpec, _: &Launch) -> Result<ExitStatus> {
        bail!(LINUX_ONLY)
    }
}

/// The one that `runtime` names. Without one: rootless Podman, else Docker.
pub fn engine(runtime: Option<Runtime>) -> Result<Engine> {
    if !cfg!(target_os = "linux") {
        bail!(LINUX_ONLY);
    }
    match runtime {
        None | Some(Runtime::Native) => {}
        Some(Runtime::Docker | Runtime::Podman) => return Engine::connect(EngineKind::of(runtime)?),
        Some(_) => bail!("the runtime in the settings is for long-lived sandboxes only; choose another with --runtime"),
    }
    let rootless = Some(Engine { kind: EngineKind::Podman }).filter(|podman| podman.is_rootless_podman());
    match rootless.map(|podman| Engine::connect(podman.kind)) {
        Some(Ok(podman)) => Ok(podman),
        _ => Engine::connect(EngineKind::Docker).map_err(|error| error.context("there is no rootless Podman to use")),
    }
}
