//! Settles everything about a change that can be settled before the sandbox is touched.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use palisade_access::egress::CheckoutAdditions;
use palisade_agents::catalog::{Catalog, CatalogKind};
use palisade_policies::settings::Settings;
use palisade_sandbox::image_reference::is_built;
use palisade_sandbox::long_lived::{SettingsLayers, Status, egress};
use palisade_sandbox::runtime::{Change, Edit};
use palisade_sandbox::spec::Network;
use palisade_system::host::Host;
use serde_json::Value;

use super::applied::Applied;
use super::sandbox::{ComposeSandbox, status_of};
use super::support::SUPPORT;
use super::{preflight, start};
use crate::compose::services::Placement;
use crate::files::Files;
use crate::image::{self, Freshness, Image};
use crate::project_image::Recipe;
use crate::{proxy_image, ssh};

pub(super) struct StartRequest<'a> {
    pub(super) edit: Edit<'a>,
    /// What guard and proxy become. `None` keeps the sandbox's own.
    pub(super) binary: Option<PathBuf>,
    pub(super) freshness: Freshness,
    pub(super) restarts: bool,
    pub(super) may_end_programs: bool,
    /// An agent can bring that about, so the lock files that it has written open no registry.
    pub(super) is_recovery: bool,
}

impl<'a> StartRequest<'a> {
    /// Starts the sandbox as its settings say.
    pub(super) fn start() -> Self {
        Self {
            edit: &|_| Ok(()),
            binary: None,
            freshness: Freshness::Present,
            restarts: false,
            may_end_programs: true,
            is_recovery: false,
        }
    }

    pub(super) fn of(change: Change<'a>, freshness: Freshness) -> Result<Self> {
        let binary = change.binary.map_or_else(std::env::current_exe, Ok)?;
        Ok(Self {
            edit: change.edit,
            binary: Some(binary),
            freshness,
            restarts: false,
            may_end_programs: change.may_end_programs,
            is_recovery: false,
        })
    }
}

pub(super) struct PreparedChange {
    pub(super) layers: SettingsLayers,
    pub(super) settings: Settings,
    pub(super) current: CurrentState,
    pub(super) paths: HostPaths,
    pub(super) placement: Placement,
    pub(super) software: Software,
    /// Its credentials are still to be resolved, since that stores their placeholders.
    pub(super) network: Network,
    pub(super) additions: CheckoutAdditions,
}

/// The sandbox before the change.
pub(super) struct CurrentState {
    pub(super) applied: Option<Applied>,
    /// Its containers, by service.
    pub(super) services: Vec<(String, Value)>,
}

pub(super) struct HostPaths {
    pub(super) overrides: Vec<PathBuf>,
    /// Where the settings' paths lead.
    pub(super) places: BTreeMap<PathBuf, PathBuf>,
}

pub(super) struct Software {
    pub(super) image: Image,
    /// The guard and the proxy.
    pub(super) binary: PathBuf,
}

impl PreparedChange {
    pub(super) fn check(
        sandbox: &ComposeSandbox,
        host: &Host,
        layers: SettingsLayers,
        settings: Settings,
        request: &StartRequest,
    ) -> Result<Self> {
        let (entry, access, checkout) = (&sandbox.entry, &settings.access, layers.checkout.as_deref());
        SUPPORT.check(&settings)?;
        let current = CurrentState::of(sandbox)?;
        let places = preflight::places(entry, &settings, checkout, host, current.applied.as_ref())?;
        checkout.map_or(Ok(()), |checkout| preflight::require_checkout(checkout, host))?;
        let absence = checkout.and_then(|_| crate::sidecar::why_unavailable(sandbox.engine));
        absence.map(|absence| absence.permit(&settings.journal)).transpose()?;
        let container = preflight::container_name(entry, &settings)?;
        preflight::require_free_name(sandbox, &container)?;
        let ports = preflight::ports(access, &current.held_ports(sandbox), host)?;
        preflight::require_possible_when_rootless(sandbox.engine, access, &ports)?;
        let home = preflight::home(sandbox, &settings, checkout, host)?;
        let placement =
            Placement { container, home, engine_socket: preflight::engine_socket(sandbox.engine, access, host)? };
        let is_open = preflight::is_open(access)?;
        ssh::files(access, &BTreeMap::new())?;
        let paths = HostPaths { overrides: preflight::overrides(entry, &settings)?, places };
        let software = Software::fetch(sandbox, host, &layers, &settings, request, current.applied.as_ref())?;

        let mut additions = CheckoutAdditions::new(checkout, &layers.load_operators()?.access, access);
        if let Some(earlier) = current.applied.as_ref().filter(|_| request.is_recovery) {
            additions.lock_files.clone_from(&earlier.additions.lock_files);
        }
        let apt = || image::apt_mirrors(sandbox.engine, &software.image.id);
        let resolve =
            || egress::resolve(access, Some(&apt), additions.lock_files.clone(), checkout, &host.state, host.operator);
        let network = Network { egress: (!is_open).then(resolve).transpose()?, credentials: None, ports };
        Ok(Self { layers, settings, current, paths, placement, software, network, additions })
    }

    /// Whether the running sandbox can take on all of it.
    pub(super) fn needs_no_restart(&self, sandbox: &ComposeSandbox) -> Result<bool> {
        let Some(earlier) = self.current.applied.as_ref().filter(|it| it.has_helpers) else { return Ok(false) };
        let needs_scopes = self.network.egress.as_ref().is_some_and(|egress| egress.limits_requests());
        let changes = earlier.changes_in(&self.layers.load_trusted()?)?;
        Ok(!earlier.predates_journal()
            && (earlier.keeps_logins_outside || earlier.proxy.is_none())
            && (!needs_scopes || sandbox.entry.proxy_dirs().intercepted().serves_scopes())
            && !sandbox.has_lost_broker(earlier)
            && earlier.image_id == self.software.image.id
            && changes.iter().all(|field| earlier.can_take_on(field, &self.layers))
            && !earlier.has_drifted(&sandbox.entry, &self.current.services)?
            && fs::read(Files::program_in(&sandbox.entry.generated()))? == fs::read(&self.software.binary)?)
    }
}

impl CurrentState {
    fn of(sandbox: &ComposeSandbox) -> Result<Self> {
        let applied = Applied::read(&sandbox.entry)?;
        if let Some(kind) = applied.as_ref().map(|it| it.engine).filter(|kind| *kind != sandbox.engine.kind) {
            bail!("{} runs on {kind}, which also holds its home; choose another name with --name", sandbox.entry.name);
        }
        Ok(Self { applied, services: sandbox.services()? })
    }

    pub(super) fn is_running(&self) -> bool {
        start::is_running(&self.services)
    }

    /// The ports of the host that it listens on now.
    fn held_ports(&self, sandbox: &ComposeSandbox) -> Vec<u16> {
        let any_runs = self.services.iter().any(|(_, container)| status_of(Some(container)) == Status::Ready);
        self.applied
            .iter()
            .filter(|_| any_runs || sandbox.is_supervised())
            .flat_map(|applied| applied.published.clone())
            .collect()
    }
}

impl Software {
    /// Pulls or builds the image, if that is needed.
    fn fetch(
        sandbox: &ComposeSandbox,
        host: &Host,
        layers: &SettingsLayers,
        settings: &Settings,
        request: &StartRequest,
        earlier: Option<&Applied>,
    ) -> Result<Self> {
        let ComposeSandbox { entry, engine, operator } = sandbox;
        // An earlier release's program lacks verbs that this one gives it.
        let own = Some(Files::program_in(&entry.generated()))
            .filter(|program| earlier.is_some_and(|earlier| earlier.has_helpers) && program.exists());
        let binary = request.binary.clone().or(own).map_or_else(std::env::current_exe, Ok)?;
        proxy_image::require_runnable(*engine, &binary)?;
        if let Some(checkout) = layers.checkout.as_deref().filter(|_| is_built(&settings.image))
            && (image::has_additions(&settings.image) || settings.image.base != layers.load_operators()?.image.base)
        {
            let catalog = Catalog::load(CatalogKind::Harness, None)?;
            let mut recipe = Recipe::new(host, settings, &catalog, &layers.project_files(), checkout)?;
            recipe.may_build = request.freshness != Freshness::Unbuilt;
            let image =
                recipe.ensure(*engine, &host.state.project(checkout)?, request.freshness == Freshness::Rebuilt)?;
            return Ok(Self { image, binary });
        }
        let earlier = earlier.map(|earlier| earlier.image.as_str());
        let image =
            image::ensure(*engine, &settings.image, request.freshness, entry.name.as_str(), earlier, *operator)?;
        Ok(Self { image, binary })
    }
}
