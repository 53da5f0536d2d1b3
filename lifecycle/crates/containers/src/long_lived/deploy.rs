//! Carries out a prepared change: resolves the spec, writes the sandbox's files and starts its containers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_access::egress::Egress;
use palisade_agents::login::Loans;
use palisade_project::Project;
use palisade_sandbox::long_lived::credentials::ProxyCredentials;
use palisade_sandbox::long_lived::{SandboxLock, digests, guard_records};
use palisade_sandbox::relay::Address;
use palisade_sandbox::spec::{
    ImageRoot, LentKeys, Network, OpenedPaths, Platform, Purpose, Root, SandboxSpec, SpecInputs,
};
use palisade_sandbox::trust_stores::ImageTrust;
use palisade_sandbox::user::User;
use palisade_system::crypto;
use palisade_system::disk::{self, write_if_changed};
use palisade_system::host::Host;
use serde_json::Value;

use super::applied::{self, Applied, CheckoutWrites, StartDigests};
use super::checkout::OpenCheckout;
use super::live::Bound;
use super::monitor::Sockets;
use super::ports::{PortPlan, SharedFolders};
use super::prepare::PreparedChange;
use super::sandbox::ComposeSandbox;
use super::start::{main_container, start};
use super::support::SUPPORT;
use super::{devcontainer, journal, keys, overrides, preflight};
use crate::compose::services::{self, HelperServices, Home, ProxyConfig, SandboxProject};
use crate::compose::{Compose, audit, model, subnets};
use crate::files::Files;
use crate::{EngineKind, image, limits, project_image, ssh};

const USUAL_DOCKERFILE: &str = ".devcontainer/Dockerfile";

pub(super) struct Started {
    pub(super) applied: Applied,
    /// `None` where egress is open.
    pub(super) egress: Option<Egress>,
}

pub(super) struct Deployment<'a> {
    pub(super) sandbox: &'a ComposeSandbox,
    pub(super) host: &'a Host,
    pub(super) lock: &'a SandboxLock,
    pub(super) compose: Compose,
}

impl Deployment<'_> {
    pub(super) fn run(self, change: PreparedChange, restarts: bool) -> Result<Started> {
        let (sandbox, entry) = (self.sandbox, &self.sandbox.entry);
        let owner = User::for_folder(change.layers.checkout.as_deref().or(home_folder(&change)));
        let user = sandbox.engine.user_inside(owner);
        let has_adopted = self.adopt_logins(&change, user)?;
        let (network, loans) = self.with_credentials(&change)?;
        let stops = restarts
            || has_adopted
            || change.current.applied.as_ref().is_some_and(|earlier| earlier.checkout.is_some());
        if stops {
            self.stop(&change)?;
        }
        home_folder(&change).map(|folder| disk::private_directory(folder.to_owned())).transpose()?;
        let (spec, checkout) = self.resolve_spec(&change, network, owner)?;
        let has_broker = checkout.as_ref().is_some_and(|it| matches!(it.writes, Some(CheckoutWrites::Brokered { .. })));
        let plan = || PortPlan::of(&spec.network.ports, ssh::port(&spec.settings.access));
        let ports = sandbox.engine.shares_our_kernel().then(plan);
        let helper_image = self.write_files(&change, &spec, &loans, user, has_broker, ports.as_ref())?;
        let mut applied = record(&change, &spec, sandbox, helper_image, user, checkout)?;
        applied.bound =
            spec.network.credentials.as_ref().map(|it| Bound::of(it, &loans, &change.layers)).transpose()?;
        applied.set_ports(&spec.network.ports, ports);

        let is_tampered =
            change.current.applied.as_ref().is_some_and(|it| it.was_tampered_with(&change.current.services));
        sandbox.operator.notify(format_args!("starting {}", entry.name));
        let services = start(sandbox, self.host, &self.compose, &mut applied, &spec.settings, is_tampered, self.lock)?;
        if applied.keeps_logins_outside {
            // What is in the way in its home can be removed only while it runs.
            let written =
                sandbox.write_stand_ins(&applied, &loans, spec.network.credentials.as_ref(), has_adopted, self.host);
            sandbox.operator.notify_on_error(written);
        }
        if !stops && change.current.is_running() {
            sandbox.signal_reload()?;
        }
        sandbox.run_entry_point(self.host, &applied, &services);
        devcontainer::write(sandbox, &applied, &spec.directory, &self.host.state)?;
        sandbox.operator.notify_each(self.notices_after_start(&change, &services));
        Ok(Started { applied, egress: spec.network.egress })
    }

    fn opened_paths(&self, change: &PreparedChange) -> Result<OpenedPaths> {
        let root = change.layers.checkout.as_deref().unwrap_or(&self.sandbox.entry.folder);
        OpenedPaths::resolve(&change.settings, self.host, &Project::at(root))
    }

    /// The folders of the host that the sandbox is to write.
    fn writable(&self, change: &PreparedChange) -> Result<Vec<PathBuf>> {
        let folders = change.layers.checkout.as_deref().into_iter().chain(home_folder(change)).map(Path::to_owned);
        Ok(folders.chain(self.opened_paths(change)?.writable).collect())
    }

    /// Returns whether it has looked for real logins in the home, for which it stops the sandbox: one that went on could
    /// spend the refresh token that was taken out.
    fn adopt_logins(&self, change: &PreparedChange, user: User) -> Result<bool> {
        let is_done = change.current.applied.as_ref().is_some_and(|earlier| earlier.keeps_logins_outside);
        if is_done || change.network.egress.is_none() {
            return Ok(false);
        }
        let Some(home) = self.sandbox.home_mount(&change.placement.home)? else { return Ok(false) };
        self.stop(change)?;
        let (binary, name) = (&change.software.binary, self.sandbox.entry.name.as_str());
        let helper_image =
            image::ensure_helper(self.sandbox.engine, binary, &crypto::digest(&fs::read(binary)?), name)?;
        self.sandbox.adopt_logins(&home, &helper_image, user, self.host).map(|()| true)
    }

    /// This comes before the stop, so that a missing secret ends nothing.
    fn with_credentials(&self, change: &PreparedChange) -> Result<(Network, Loans)> {
        let writable = self.writable(change)?;
        let credentials =
            ProxyCredentials::sandbox(&self.sandbox.entry, &self.host.state, self.host.operator, self.lock);
        let (loans, keys) = self.sandbox.loans(&change.settings.access, change.network.egress.as_ref(), self.host)?;
        let credentials = credentials.resolve_with_logins(
            &change.settings.access,
            change.layers.checkout.as_deref(),
            &writable,
            &loans,
            keys,
        )?;
        Ok((Network { credentials, ..change.network.clone() }, loans))
    }

    fn stop(&self, change: &PreparedChange) -> Result<()> {
        if change.current.is_running() {
            self.host.operator.notify(format_args!("stopping {}", self.sandbox.entry.name));
        }
        self.sandbox.stop_and_close(self.host, self.lock)
    }

    /// The opened paths are resolved again, now that the sandbox cannot swap one.
    fn resolve_spec(
        &self,
        change: &PreparedChange,
        network: Network,
        owner: User,
    ) -> Result<(SandboxSpec, Option<applied::CheckoutRecord>)> {
        let (host, entry, kind, settings) =
            (self.host, &self.sandbox.entry, self.sandbox.engine.kind, &change.settings);
        let opened = self.opened_paths(change)?;
        let open = |root| OpenCheckout::open(host, self.sandbox.engine, root, settings, &opened);
        let checkout = change.layers.checkout.as_deref().map(open).transpose()?;
        let read = |_| crate::trust::of_image(self.sandbox.engine, &change.software.image.id, &change.software.binary);
        let trust = ImageTrust::Writable(network.credentials.as_ref().map(read).transpose()?.unwrap_or_default());
        let root =
            Root::Image(ImageRoot { search_path: change.software.image.search_path.clone(), account: None, trust });
        let (writable, folder) = (self.writable(change)?, &keys::folder(entry));
        let (_, inside) =
            &keys::resolve(host, &settings.access, change.layers.checkout.as_deref(), &writable, Default::default());
        // Elsewhere the engine's host is a virtual machine, which no socket of ours reaches.
        let keys = self.sandbox.engine.shares_our_kernel().then_some(LentKeys { inside, folder });
        let hook_sockets = Sockets::prepare(self.sandbox)?.map(|sockets| sockets.of_hook);
        let spec = SandboxSpec::resolve(SpecInputs {
            host,
            settings,
            platform: Platform {
                runtime: kind.runtime(),
                support: &SUPPORT,
                root,
                proxy_name: services::proxy_name(kind),
            },
            purpose: Purpose::LongLived { name: entry.name.as_str(), keys, hook_sockets: hook_sockets.as_deref() },
            network,
            opened: &opened,
            checkout: checkout.as_ref().map(OpenCheckout::for_spec),
        })?;
        host.operator.notify_each(spec.notices.lines());
        if let Some(checkout) = &checkout {
            let expose = format!("palisade sandbox install {kind} --name {} --yes --expose", entry.name);
            host.operator.notify_each(checkout.notices(&spec.filesystem, owner, &host.directory, &expose)?);
        }
        let record = checkout.map(|checkout| checkout.into_record(&spec.filesystem));
        Ok((spec, record))
    }

    /// Writes the Compose file, audits the overrides against it, and then writes what it mounts. Returns the helpers' image.
    fn write_files(
        &self,
        change: &PreparedChange,
        spec: &SandboxSpec,
        loans: &Loans,
        user: User,
        has_broker: bool,
        ports: Option<&PortPlan>,
    ) -> Result<String> {
        let ComposeSandbox { entry, engine, operator } = self.sandbox;
        let (name, binary) = (entry.name.as_str(), &change.software.binary);
        let mut files = Files::of(spec, entry.generated(), guard_records(entry));
        for (target, content) in ssh::files(&spec.settings.access, &spec.text_environment())? {
            files.add(target, content);
        }
        if has_broker {
            files.mount(journal::sidecar_folder(entry).sandbox_mount());
        }
        if ports.is_some() {
            SharedFolders::of(entry).prepare(user)?.into_iter().for_each(|mount| files.mount(mount));
        }
        let digest = crypto::digest(&fs::read(binary)?);
        let helper_image = image::ensure_helper(*engine, binary, &digest, name)?;
        // A checkout's mounts have to be chosen anew for each start, which the engine would not do.
        let restarts = change.layers.checkout.is_none();
        let sockets = Sockets::prepare(self.sandbox)?.map(|sockets| sockets.of_proxy);
        let project = SandboxProject {
            spec,
            ports: ports.map_or(&spec.network.ports, |plan| &plan.fixed),
            placement: &change.placement,
            shares_our_kernel: engine.shares_our_kernel(),
            helpers: HelperServices { kind: engine.kind, owner: &entry.folder, image: &helper_image, user, restarts },
            name,
            image: &change.software.image.reference,
            mounts: files.mounts(),
            revision: files.revision(&digest),
            proxy: ProxyConfig::of(spec, engine.kind, entry.proxy_dirs(), &format!("--sandbox {name}"), *operator)?
                .map(|proxy| proxy.observed_from(sockets)),
            keeper: self.sandbox.keeper(loans, spec.network.egress.as_ref())?,
            temporary_folders: overrides::free_temporary_folders(&change.paths.overrides)?,
        };
        self.sandbox.write_compose_file(project.into_value()?)?;
        write_if_changed(&Files::empty_file_in(&entry.generated()), "")?;
        let (overrides, acknowledged) = (&change.paths.overrides, &spec.settings.acknowledge);
        let loosenings =
            overrides::audit(self.sandbox, &self.compose, overrides, &writable(change, spec), acknowledged)?;
        operator.notify_each(audit::notices(&loosenings).chain(spec.network.notices()));

        files.write(binary, user)?;
        spec.network.write_to(&entry.proxy_dirs())?;
        spec.proxy.map_or(Ok(()), |_| user.chown(&entry.proxy_dirs().log))?;
        Ok(helper_image)
    }

    fn notices_after_start(&self, change: &PreparedChange, services: &[(String, Value)]) -> Vec<String> {
        let (entry, before, mut notices) = (&self.sandbox.entry, main_container(&change.current.services), Vec::new());
        if let Some(new) = main_container(services).filter(|now| before.is_none_or(|before| before["Id"] != now["Id"]))
        {
            let replaced = format!(
                "{} has a new container: its home and /tmp are kept, and what root installed is gone",
                entry.name
            );
            notices.extend(before.map(|_| replaced));
            notices.extend(limits::ignored_notice(&change.settings.limits, new));
        }
        if change.current.applied.is_none() {
            notices.extend(self.unused_parts(change));
        }
        notices.extend(change.placement.engine_socket.as_ref().map(|_| preflight::engine_socket_warning(entry)));
        notices
    }

    /// What the image and the checkout offer that a sandbox does not use unasked.
    fn unused_parts(&self, change: &PreparedChange) -> impl Iterator<Item = String> {
        let (image, kind, name) = (&change.settings.image, self.sandbox.engine.kind, &self.sandbox.entry.name);
        let entry_point = (change.software.image.has_entry_point && image.entrypoint.is_none()).then(|| {
            format!("the image's entry point is not run; to run it: palisade sandbox install {kind} --name {name} --yes --entrypoint")
        });
        let has_dockerfile = change.layers.checkout.as_ref().is_some_and(|root| root.join(USUAL_DOCKERFILE).exists());
        let dockerfile = (has_dockerfile && !project_image::is_named(image)).then(|| {
            format!("{USUAL_DOCKERFILE} is not built; to use it, name it as image.dockerfile in the project's palisade.toml, and run: palisade trust")
        });
        entry_point.into_iter().chain(dockerfile)
    }
}

impl ComposeSandbox {
    /// Gives the networks of `project` their subnets.
    pub(super) fn write_compose_file(&self, mut project: Value) -> Result<()> {
        if self.engine.kind == EngineKind::Docker {
            let earlier = disk::read_json(&self.compose_file()).ok().flatten().unwrap_or_default();
            subnets::assign(self.engine, &self.project(), &mut project, &earlier)?;
        }
        write_if_changed(&self.compose_file(), &model::render(&project))
    }
}

fn home_folder(change: &PreparedChange) -> Option<&Path> {
    if let Home::Folder(folder) = &change.placement.home { Some(folder) } else { None }
}

/// The folders of the host that the sandbox writes.
fn writable(change: &PreparedChange, spec: &SandboxSpec) -> Vec<PathBuf> {
    spec.filesystem.writable.iter().cloned().chain(home_folder(change).map(Path::to_owned)).collect()
}

/// The record of the start, which is stored once that has gone well.
fn record(
    change: &PreparedChange,
    spec: &SandboxSpec,
    sandbox: &ComposeSandbox,
    helper_image: String,
    user: User,
    checkout: Option<applied::CheckoutRecord>,
) -> Result<Applied> {
    let (access, image, mut at_start) = (&spec.settings.access, &change.software.image, StartDigests::default());
    at_start.settings = digests::of_settings(&change.layers.load_trusted()?)?;
    Ok(Applied {
        version: 1,
        engine: sandbox.engine.kind,
        container: change.placement.container.clone(),
        image: image.reference.clone(),
        image_id: image.id.clone(),
        helper_image,
        user,
        proxy: spec.proxy.map(|(host, port)| Address::Named(host.into(), port)),
        published: Default::default(),
        remapped: Default::default(),
        ports: None,
        bound: None,
        ssh_port: ssh::port(access),
        takes_password: access.ssh_password_auth == Some(true),
        keeps_logins_outside: spec.proxy.is_some(),
        has_helpers: true,
        runs_entry_point: spec.settings.image.entrypoint == Some(true),
        passed_variables: access.env.clone(),
        overrides: change.paths.overrides.clone(),
        checkout,
        writable: writable(change, spec),
        places: change.paths.places.clone(),
        additions: change.additions.clone(),
        at_start,
    })
}
