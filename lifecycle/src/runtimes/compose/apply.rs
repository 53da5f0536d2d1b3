//! Brings a sandbox in line with its settings and starts it. Install, upgrade, start and restart all come here.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_access::credentials::Credentials;
use palisade_access::egress::{self, Egress};
use palisade_access::settings;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_project::masks::MaskedInode;
use palisade_system::disk::{self, write_if_changed};
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{self, HOME};
use palisade_system::terminal::say;
use palisade_system::{crypto, display};
use serde_json::Value;

use super::applied::StartDigests;
use super::journal::{self, Before, Journal};
use super::sandbox::status_of;
use super::start::{is_running, main_container, remark, start};
use super::{Applied, Sandbox, checkout, devcontainer, overrides, preflight};
use crate::containers::compose::services::{self, Description, Gate, Helpers, Home, Ports};
use crate::containers::compose::{Compose, audit};
use crate::containers::files::Files;
use crate::containers::image::{self, Freshness, Image};
use crate::containers::inside::Address;
use crate::containers::{Engine, EngineKind, User, proxy_image, ssh};
use crate::plan::OpenedPaths;
use crate::runtimes::take_turn;
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::{SandboxEntry, SandboxLock, SettingsLayers, Status, blueprint, reach, seal};

pub(crate) struct Change<'a> {
    /// For the entry's own settings. They are stored only after a good start.
    pub(crate) edit: &'a dyn Fn(&mut Settings) -> Result<()>,
    /// What guard and proxy become. `None` keeps the sandbox's own.
    pub(crate) binary: Option<PathBuf>,
    pub(crate) freshness: Freshness,
    pub(crate) restarts: bool,
}

impl Change<'_> {
    pub(crate) fn none() -> Self {
        Self { edit: &|_| Ok(()), binary: None, freshness: Freshness::Present, restarts: false }
    }
}

pub(crate) struct Started {
    pub(crate) applied: Applied,
    /// `None` where egress is open.
    pub(crate) egress: Option<Egress>,
}

/// Everything that is settled before a sandbox is touched.
struct Work<'a> {
    sandbox: &'a Sandbox,
    host: &'a Host,
    lock: &'a SandboxLock,
    layers: SettingsLayers,
    settings: Settings,
    earlier: Option<Applied>,
    services: Vec<(String, Value)>,
    container: String,
    home: Home,
    ports: Ports,
    engine_socket: Option<(PathBuf, u32)>,
    overrides: Vec<PathBuf>,
    image: Image,
    binary: PathBuf,
    egress: Option<Egress>,
    places: BTreeMap<PathBuf, PathBuf>,
    additions: egress::CheckoutAdditions,
}

/// The entry may have been destroyed while we waited for its turn.
pub(super) fn apply_to_existing(
    entry: &SandboxEntry,
    host: &Host,
    change: Change,
    lock: &SandboxLock,
) -> Result<Started> {
    ensure!(entry.exists(), "{} was destroyed by another command", entry.name);
    apply(entry, host, change, lock)
}

pub(crate) fn apply(entry: &SandboxEntry, host: &Host, change: Change, lock: &SandboxLock) -> Result<Started> {
    let (layers, text) = SettingsLayers::edited(entry, change.edit)?;
    let settings = layers.load()?;
    let sandbox = Sandbox { entry: entry.clone(), engine: Engine::connect(EngineKind::of(settings.runtime)?)? };
    let compose = Compose::find(sandbox.engine)?;
    let volumes = sandbox.volumes()?;
    let work = Work::check(&sandbox, host, lock, layers, settings, &change)?;

    let was_running = is_running(&work.services);
    if was_running && !change.restarts && work.needs_only_a_reload()? {
        let stored = |settings: &mut Settings| (change.edit)(settings);
        settings::try_change(&entry.settings_file(), stored, || sandbox.reload_lists(&host.state, lock))?;
        return Ok(Started { applied: sandbox.applied()?, egress: Some(entry.proxy_dirs().read()?) });
    }
    // So that a mistake in an override stops nothing. The audit that counts is made on the new project.
    if let Some(earlier) = work.earlier.as_ref().filter(|it| was_running && it.proxy.is_some() == work.egress.is_some())
    {
        overrides::audit(&sandbox, &compose, &work.overrides, &earlier.writable, &work.settings.acknowledge)?;
    }
    let before = Before { engine: sandbox.engine.kind, volumes, was_running, checkout: work.layers.checkout.clone() };
    let journal = Journal::begin(entry, &before, lock)?;
    let started = work.carry_out(&compose, change.restarts).and_then(|started| {
        if fs::read_to_string(entry.settings_file()).ok().as_ref() != Some(&text) {
            disk::write(&entry.settings_file(), text.as_bytes(), 0o644)?;
        }
        Ok(started)
    });
    drop(compose);
    match started {
        Ok(started) => {
            journal.commit()?;
            if change.binary.is_some() {
                image::remove_own(
                    sandbox.engine,
                    entry.name.as_str(),
                    &[&started.applied.image, &started.applied.helper_image],
                )?;
            }
            Ok(started)
        }
        Err(error) => {
            journal::mend(entry, lock).unwrap_or_else(|error| say(format_args!("{error:#}")));
            Err(error)
        }
    }
}

impl<'a> Work<'a> {
    fn check(
        sandbox: &'a Sandbox,
        host: &'a Host,
        lock: &'a SandboxLock,
        layers: SettingsLayers,
        settings: Settings,
        change: &Change,
    ) -> Result<Self> {
        let (entry, engine) = (&sandbox.entry, sandbox.engine);
        let earlier = Applied::read(entry)?;
        if let Some(kind) = earlier.as_ref().map(|earlier| earlier.engine).filter(|kind| *kind != engine.kind) {
            bail!("{} runs on {kind}, which also holds its home; choose another name with --name", entry.name);
        }
        let places = preflight::places(entry, &settings, layers.checkout.as_deref(), host, earlier.as_ref())?;
        if let Some(checkout) = &layers.checkout {
            ensure!(
                checkout.is_dir(),
                "the checkout {} is not a folder; name another with `sandbox install --checkout`",
                display::path(checkout)
            );
            preflight::require_fit("the checkout", checkout, host)?;
        }
        let (services, container) = (sandbox.services()?, preflight::container_name(entry, &settings)?);
        preflight::require_free_name(sandbox, &container)?;
        let any_runs = services.iter().any(|(_, container)| status_of(Some(container)) == Status::Ready);
        let held = Vec::from_iter(earlier.iter().filter(|_| any_runs).flat_map(|earlier| earlier.published.clone()));
        let ports = preflight::ports(&settings.access, &held, host)?;
        let home = preflight::home(sandbox, &settings, layers.checkout.as_deref(), host)?;
        let engine_socket = preflight::engine_socket(engine, &settings.access, host)?;
        let is_open = preflight::is_open(&settings.access)?;
        ssh::files(&settings.access, &blueprint::Environment::new())?;
        let overrides: Vec<PathBuf> = settings.compose_overrides.iter().filter_map(|file| entry.locate(file)).collect();
        if let Some(missing) = overrides.iter().find(|file| !file.is_file()) {
            bail!(
                "there is no Compose file {}; if it is gone for good, change composeOverrides with `config set`",
                display::path(missing)
            );
        }

        let own = Some(Files::program_in(&entry.generated())).filter(|program| earlier.is_some() && program.exists());
        let binary = change.binary.clone().or(own).map_or_else(std::env::current_exe, Ok)?;
        proxy_image::require_static(&binary)?;
        let earlier_image = earlier.as_ref().map(|earlier| earlier.image.as_str());
        let image = image::ensure(engine, &settings.image, change.freshness, entry.name.as_str(), earlier_image)?;
        let additions = egress::CheckoutAdditions::new(
            layers.checkout.as_deref(),
            &layers.load_operators()?.access,
            &settings.access,
        );
        let resolve = || {
            let lock_files = additions.lock_files.clone();
            reach::resolve(
                &settings.access,
                Some((engine, &image.id)),
                lock_files,
                layers.checkout.as_deref(),
                &host.state,
            )
        };
        let egress = (!is_open).then(resolve).transpose()?;
        Ok(Self {
            sandbox,
            host,
            lock,
            layers,
            settings,
            earlier,
            services,
            container,
            home,
            ports,
            engine_socket,
            overrides,
            image,
            binary,
            egress,
            places,
            additions,
        })
    }

    /// Any other change stops a sandbox that has a checkout, and with it whatever runs there.
    fn needs_only_a_reload(&self) -> Result<bool> {
        let Some(earlier) = self.earlier.as_ref().filter(|it| it.checkout.is_some() && it.proxy.is_some()) else {
            return Ok(false);
        };
        let program = Files::program_in(&self.sandbox.entry.generated());
        Ok(earlier.image_id == self.image.id
            && earlier.changes_in(&self.layers.load_trusted()?)?.iter().all(|field| seal::is_reloaded(field))
            && earlier.drift(self.sandbox)?.is_empty()
            && fs::read(program)? == fs::read(&self.binary)?)
    }

    fn carry_out(self, compose: &Compose, restarts: bool) -> Result<Started> {
        let Self { sandbox, host, lock, ref settings, .. } = self;
        let (entry, engine, name) = (&sandbox.entry, sandbox.engine, sandbox.entry.name.as_str());
        let root = self.layers.checkout.as_deref();
        let home_folder = if let Home::Folder(folder) = &self.home { Some(folder.as_path()) } else { None };
        let opened = OpenedPaths::resolve(settings, host, &Project::at(root.unwrap_or(&entry.folder)))?.writable;
        let writable = Vec::from_iter(root.into_iter().chain(home_folder).map(Path::to_owned).chain(opened));
        let credentials = ProxyCredentials::sandbox(entry, &host.state, lock).resolve(&settings.access, &writable)?;
        let had_checkout = self.earlier.as_ref().is_some_and(|earlier| earlier.checkout.is_some());
        let stops = restarts || had_checkout;
        if stops {
            if is_running(&self.services) {
                say(format_args!("stopping {name}"));
            }
            sandbox.stop(host, lock)?;
        }

        let user = User::fitting(root.or(home_folder));
        if let Some(folder) = home_folder {
            disk::private_directory(folder.to_owned())?;
        }
        let workspace = Path::new(if root.is_some() { sandbox_paths::CHECKOUT } else { HOME });
        let (shared, checkout) = checkout::share(host, entry, root, settings, credentials.as_ref(), user)?;
        let writable = Vec::from_iter(shared.writable.iter().cloned().chain(home_folder.map(Path::to_owned)));

        let proxy = self.egress.as_ref().map(|egress| (self.ports.proxy(engine.kind), egress));
        let mut environment = blueprint::guarded_environment(engine.kind, proxy)?;
        blueprint::furnish(&mut environment, name, settings, &self.image.search_path)?;
        environment.extend(credentials.iter().flat_map(Credentials::environment));
        let mut files = Files::new(entry.generated(), crate::sandboxes::guard_records(entry));
        let mut inside = settings.clone();
        inside.guard = crate::plan::managed::for_container(&settings.guard, &host.home, root);
        blueprint::add_files(&mut files, &inside, &environment, workspace, shared)?;
        // Whatever the list holds now, since `@cargo` may be allowed while it runs.
        let mirror = crate::plan::cargo::mirror(host, credentials.as_ref(), |_| self.egress.is_some());
        mirror.into_iter().for_each(|(target, content)| files.add(target, content));
        let digest = crypto::digest(&fs::read(&self.binary)?);
        let helper_image = image::ensure_helper(engine, &self.binary, &digest, name)?;
        let proxy_dirs = entry.proxy_dirs();
        let gate = |egress| {
            anyhow::Ok(Gate {
                proxy_dirs: &proxy_dirs,
                options: services::proxy_options(
                    engine.kind,
                    &format!("--sandbox {name}"),
                    egress,
                    credentials.is_some(),
                )?,
                mounts: Vec::new(),
            })
        };
        let description = Description {
            // A checkout's mounts have to be chosen anew for each start, which the engine would not do.
            helpers: Helpers {
                kind: engine.kind,
                owner: &entry.folder,
                image: &helper_image,
                user,
                restarts: root.is_none(),
            },
            name,
            container: &self.container,
            image: &self.image.reference,
            home: self.home,
            directory: workspace,
            environment,
            mounts: files.mounts(),
            revision: files.revision(&digest),
            limits: &settings.limits,
            gate: self.egress.as_ref().map(gate).transpose()?,
            ports: &self.ports,
            runs_sshd: ssh::port(&settings.access).is_some(),
            engine_socket: self.engine_socket.clone(),
        };
        write_if_changed(&sandbox.compose_file(), &description.render()?)?;
        write_if_changed(&Files::empty_file_in(&entry.generated()), "")?;
        audit::announce(&overrides::audit(sandbox, compose, &self.overrides, &writable, &settings.acknowledge)?);
        files.write(&self.binary, user)?;
        proxy_dirs.intercepted().write(credentials.as_ref())?;
        if let Some(egress) = &self.egress {
            credentials
                .iter()
                .for_each(|credentials| host.operator.notify_each(credentials.notices(&egress.list.allow)));
            proxy_dirs.write(egress)?;
            user.give(&proxy_dirs.log)?;
        }

        let mut applied = Applied {
            version: 1,
            engine: engine.kind,
            container: self.container,
            image: self.image.reference,
            image_id: self.image.id,
            helper_image,
            user,
            proxy: proxy.map(|((host, port), _)| Address::Named(host.into(), port)),
            published: self.ports.published,
            ssh_port: ssh::port(&settings.access),
            takes_password: settings.access.ssh_password_auth == Some(true),
            passed_variables: settings.access.env.clone(),
            overrides: self.overrides,
            checkout,
            writable,
            places: self.places,
            additions: self.additions,
            seal: StartDigests::default(),
        };
        applied.seal.settings = seal::of_settings(&self.layers.load_trusted()?)?;
        let is_tampered = self.earlier.is_some_and(|earlier| earlier.was_tampered_with(&self.services));
        say(format_args!("starting {name}"));
        let services = start(sandbox, compose, &mut applied, is_tampered, lock)?;
        if !stops && is_running(&self.services) {
            sandbox.tell_proxy()?;
        }
        devcontainer::write(sandbox, &applied, workspace, &host.state)?;
        let [before, now] = [&self.services, &services].map(|services| main_container(services));
        now.into_iter().for_each(|now| remark(entry, settings, before, now));
        if self.engine_socket.is_some() {
            preflight::warn_of_engine_socket(entry);
        }
        Ok(Started { applied, egress: self.egress })
    }
}

impl Sandbox {
    /// Starts the sandbox unless it runs. Tells whether it did.
    pub(super) fn ensure_running(&self, host: &Host) -> Result<bool> {
        let lock = take_turn(&self.entry)?;
        if self.status() == Status::Ready {
            // A helper that is down is no reason to end what runs in the sandbox.
            for (_, helper) in self.services()?.iter().filter(|(_, it)| self.owns(&it["Config"]["Labels"])) {
                if let Some(id) = helper["Id"].as_str().filter(|_| status_of(Some(helper)) != Status::Ready) {
                    let advice = || format!("a helper does not start; try: palisade restart {}", self.entry.name);
                    self.engine.output(&["start", id]).with_context(advice)?;
                }
            }
            let applied = self.applied()?;
            drop(lock);
            let open = checkout::uncovered(self, &applied, host).unwrap_or_else(|error| Some(format!("{error:#}")));
            if let Some(open) = open.map(|open| format!("{open}; to mend that: palisade restart {}", self.entry.name)) {
                // A new file may be the sandbox's own, but one that had a mask is the operator's secret.
                ensure!(!applied.checkout.iter().flat_map(|it| &it.masks).any(MaskedInode::is_replaced), open);
                say(open);
            }
            return Ok(false);
        }
        apply_to_existing(&self.entry, host, Change::none(), &lock).map(|_| true)
    }
}
