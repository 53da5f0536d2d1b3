//! Brings a sandbox in line with its settings and starts it. Install, upgrade, start and restart all come here.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Result, bail, ensure};
use palisade_policies::settings::Settings;
use serde_json::Value;

use super::applied::{self, Applied, Seal};
use super::credentials::Holder;
use super::journal::{self, Before, Journal};
use super::{Entry, Layers, Sandbox, Status, Turn, blueprint, checkout, devcontainer, preflight, reach};
use crate::containers::compose::services::{Description, Gate, Helpers, Home, OUTWARD, PROXY, Ports, SANDBOX};
use crate::containers::compose::{self, Compose, audit};
use crate::containers::files::{Files, write_if_changed};
use crate::containers::image::{self, Freshness, Image};
use crate::containers::inside::{Address, PREPARE_VERB, Preparation};
use crate::containers::{Engine, HOME, Kind, User, nameless_file, output, root, ssh};
use crate::credentials::Credentials;
use crate::hook::records::Records;
use crate::host::Host;
use crate::plan::Content;
use crate::plan::egress::Egress;
use crate::report::{self, say};
use crate::secrets::{Secret, Store};
use crate::{proxy_image, settings, state};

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
    turn: &'a Turn,
    layers: Layers,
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
}

/// The entry may have been destroyed while we waited for its turn.
pub(crate) fn apply_to_existing(entry: &Entry, host: &Host, change: Change, turn: &Turn) -> Result<Started> {
    ensure!(entry.exists(), "{} was destroyed by another command", entry.name);
    apply(entry, host, change, turn)
}

pub(crate) fn apply(entry: &Entry, host: &Host, change: Change, turn: &Turn) -> Result<Started> {
    let text = settings::changed(&entry.settings_file(), change.edit)?;
    let candidate = tempfile::NamedTempFile::new()?;
    fs::write(&candidate, &text)?;
    let layers = Layers::with(entry, candidate.path())?;
    let settings = layers.load()?;
    let sandbox = Sandbox { entry: entry.clone(), engine: Engine::connect(Kind::of(settings.runtime)?)? };
    let compose = Compose::find(sandbox.engine)?;
    let volumes = sandbox.volumes()?;
    let work = Work::check(&sandbox, host, turn, layers, settings, &change)?;

    let was_running = is_running(&work.services);
    let before = Before { engine: sandbox.engine.kind, volumes, was_running, checkout: work.layers.checkout.clone() };
    let journal = Journal::begin(entry, &before, turn)?;
    let started = work.carry_out(&compose, change.restarts).and_then(|started| {
        if fs::read_to_string(entry.settings_file()).ok().as_ref() != Some(&text) {
            state::write(&entry.settings_file(), text.as_bytes(), 0o644)?;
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
            journal::mend(entry, turn).unwrap_or_else(|error| say(format_args!("{error:#}")));
            Err(error)
        }
    }
}

fn main_container(services: &[(String, Value)]) -> Option<&Value> {
    services.iter().find(|(service, _)| service == SANDBOX).map(|(_, container)| container)
}

fn is_running(services: &[(String, Value)]) -> bool {
    Status::of(main_container(services)) == Status::Ready
}

impl<'a> Work<'a> {
    fn check(
        sandbox: &'a Sandbox,
        host: &'a Host,
        turn: &'a Turn,
        layers: Layers,
        settings: Settings,
        change: &Change,
    ) -> Result<Self> {
        let (entry, engine) = (&sandbox.entry, sandbox.engine);
        let earlier = Applied::read(entry)?;
        if let Some(kind) = earlier.as_ref().map(|earlier| earlier.engine).filter(|kind| *kind != engine.kind) {
            bail!("{} runs on {kind}, which also holds its home; choose another name with --name", entry.name);
        }
        if let Some(checkout) = &layers.checkout {
            ensure!(checkout.is_dir(), "the checkout {} is not a folder", report::path(checkout));
            preflight::require_fit("the checkout", checkout, host)?;
        }
        let (services, container) = (sandbox.services()?, preflight::container_name(entry, &settings)?);
        preflight::require_free_name(sandbox, &container)?;
        let any_runs = services.iter().any(|(_, container)| Status::of(Some(container)) == Status::Ready);
        let held = Vec::from_iter(earlier.iter().filter(|_| any_runs).flat_map(|earlier| earlier.published.clone()));
        let ports = preflight::ports(&settings.access, &held, host)?;
        let home = preflight::home(sandbox, &settings, layers.checkout.as_deref(), host)?;
        let engine_socket = preflight::engine_socket(engine, &settings.access, host)?;
        let is_open = preflight::is_open(&settings.access)?;
        ssh::files(&settings.access, &blueprint::Environment::new())?;
        let overrides: Vec<PathBuf> = settings.compose_overrides.iter().filter_map(|file| entry.locate(file)).collect();
        if let Some(missing) = overrides.iter().find(|file| !file.is_file()) {
            bail!("composeOverrides: there is no file {}", report::path(missing));
        }

        let own = Some(Files::program_in(&entry.generated())).filter(|program| earlier.is_some() && program.exists());
        let binary = change.binary.clone().or(own).map_or_else(std::env::current_exe, Ok)?;
        proxy_image::require_static(&binary)?;
        let earlier_image = earlier.as_ref().map(|earlier| earlier.image.as_str());
        let image = image::ensure(engine, &settings.image, change.freshness, entry.name.as_str(), earlier_image)?;
        let resolve =
            || reach::resolve(&settings.access, Some((engine, &image.id)), layers.checkout.as_deref(), &host.state);
        let egress = (!is_open).then(resolve).transpose()?;
        Ok(Self {
            sandbox,
            host,
            turn,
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
        })
    }

    fn carry_out(self, compose: &Compose, restarts: bool) -> Result<Started> {
        let Self { sandbox, host, turn, ref settings, .. } = self;
        let (entry, engine, name) = (&sandbox.entry, sandbox.engine, sandbox.entry.name.as_str());
        let root = self.layers.checkout.as_deref();
        let home_folder = if let Home::Folder(folder) = &self.home { Some(folder.as_path()) } else { None };
        let lifted = settings.access.write.iter().filter_map(|path| entry.locate(path));
        let writable = Vec::from_iter(root.into_iter().chain(home_folder).map(Path::to_owned).chain(lifted));
        let credentials = Holder::sandbox(entry, &host.state, turn).resolve(&settings.access, &writable)?;
        let had_checkout = self.earlier.as_ref().is_some_and(|earlier| earlier.checkout.is_some());
        let stops = restarts || had_checkout;
        if stops {
            if is_running(&self.services) {
                say(format_args!("stopping {name}"));
            }
            sandbox.stop(host, turn)?;
        }

        let user = User::fitting(root.or(home_folder));
        if let Some(folder) = home_folder {
            state::private_directory(folder.to_owned())?;
        }
        let workspace = Path::new(if root.is_some() { checkout::WORKSPACE } else { HOME });
        let shared = checkout::share(host, entry, root, settings, credentials.as_ref(), user)?;
        let sources = shared.mounts.iter().filter_map(|mount| match &mount.content {
            Content::Host { path, .. } => Some(path.clone()),
            _ => None,
        });
        let checkout = root.map(|root| applied::Checkout {
            root: root.into(),
            sources: sources.collect(),
            protected: shared.protected.clone(),
        });
        let writable = Vec::from_iter(shared.writable.iter().cloned().chain(home_folder.map(Path::to_owned)));

        let proxy = self.egress.as_ref().map(|egress| (self.ports.proxy(engine.kind), egress));
        let mut environment = blueprint::guarded_environment(engine.kind, proxy)?;
        blueprint::furnish(&mut environment, name, settings, &self.image.search_path)?;
        environment.extend(credentials.iter().flat_map(Credentials::environment));
        let mut files = Files::new(entry.generated(), Records::of(&entry.folder, "sandbox"));
        blueprint::add_files(&mut files, settings, &environment, workspace, shared)?;
        let digest = state::digest(&fs::read(&self.binary)?);
        let helper_image = image::ensure_helper(engine, &self.binary, &digest, name)?;
        let station = entry.station();
        let gate = |egress| {
            anyhow::Ok(Gate {
                station: &station,
                options: reach::proxy_options(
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
        audit_overrides(sandbox, compose, &self.overrides, &writable, &settings.acknowledge)?;
        files.write(&self.binary, user)?;
        station.intercepted().write(credentials.as_ref())?;
        if let Some(egress) = &self.egress {
            credentials.iter().for_each(|credentials| credentials.announce(&egress.list.allow));
            station.write(egress)?;
            user.give(&station.log)?;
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
            seal: Seal::default(),
        };
        applied.seal.settings = applied::of_settings(&self.layers.load_trusted()?)?;
        let is_tampered = self.earlier.is_some_and(|earlier| earlier.was_tampered_with(&self.services));
        say(format_args!("starting {name}"));
        let services = start(sandbox, compose, &mut applied, is_tampered, turn)?;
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

/// `writable` are the folders of the host that the sandbox writes.
fn audit_overrides(
    sandbox: &Sandbox,
    compose: &Compose,
    overrides: &[PathBuf],
    writable: &[PathBuf],
    acknowledged: &[String],
) -> Result<()> {
    if overrides.is_empty() {
        return Ok(());
    }
    let resolve = |files| compose::resolve(&mut compose.command(&sandbox.selection(files))?);
    let (generated, resolved) = thread::scope(|scope| {
        let generated = scope.spawn(|| resolve(&[]));
        let resolved = resolve(overrides);
        (generated.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), resolved)
    });
    let mut loosenings = audit::loosenings(&generated?, &resolved?);
    // An agent could make such a file pass in the operator's variables, or change it after this audit.
    let is_writable = |file: &&PathBuf| writable.iter().any(|folder| file.starts_with(folder));
    loosenings.extend(overrides.iter().filter(is_writable).map(|file| format!("writable-override={}", file.display())));
    audit::require_consent(&loosenings, acknowledged, "install again, with")
}

/// Starts the containers as the generated files describe them, waits until they are ready, and stores the record.
fn start(
    sandbox: &Sandbox,
    compose: &Compose,
    applied: &mut Applied,
    anew: bool,
    turn: &Turn,
) -> Result<Vec<(String, Value)>> {
    let up =
        Vec::from_iter(["up", "--detach", "--remove-orphans"].into_iter().chain(anew.then_some("--force-recreate")));
    compose.change(&sandbox.selection(&applied.overrides), &up, &turn.0)?;
    let proxy = applied.proxy.clone().map(|address| ("the proxy".to_owned(), address));
    // There the sandbox's own relay would answer for a proxy that is not up.
    let socket = proxy
        .clone()
        .filter(|_| sandbox.engine.kind == Kind::Podman)
        .map(|(name, _)| (name, Address::Unix(Path::new(OUTWARD).join(PROXY))));
    let sshd = applied.ssh_port.map(|port| ("the SSH server".to_owned(), Address::Loopback(port)));
    let preparation = Preparation {
        user: applied.user,
        host_is_linux: cfg!(target_os = "linux"),
        runs_sshd: sshd.is_some(),
        password: (sshd.is_some() && applied.takes_password).then(|| password(&sandbox.entry)).transpose()?,
        awaited: [proxy, socket, sshd].into_iter().flatten().collect(),
    };
    let mut prepare = root::beside(sandbox.engine, &applied.container)?;
    prepare.args([&applied.helper_image, PREPARE_VERB]).stdin(nameless_file(&serde_json::to_vec(&preparation)?)?);
    let prepared = output(&mut prepare);
    let services = sandbox.services()?;
    if let Err(error) = prepared {
        bail!("the sandbox did not become ready: {error:#}{}", last_words(sandbox.engine, &services));
    }
    applied.store(&sandbox.entry, &services)?;
    Ok(services)
}

/// What the containers printed last. A failed first install removes them, and their logs.
fn last_words(engine: Engine, services: &[(String, Value)]) -> String {
    let of = |(service, container): &(String, Value)| {
        let logs = engine.command().ok()?.args(["logs", "--tail=3", container["Id"].as_str()?]).output().ok()?;
        let text = String::from_utf8_lossy(&logs.stderr).into_owned();
        Some(text.lines().map(|line| format!("\n  {service}: {line}")).collect::<String>())
    };
    services.iter().filter_map(of).collect()
}

/// A random one is stored if there is none.
fn password(entry: &Entry) -> Result<String> {
    let (store, key) = (Store::at(&entry.folder), ssh::PASSWORD_SECRET.parse()?);
    if let Some(password) = store.get(&key)? {
        return Ok(password.expose().into());
    }
    let password = state::digest(&state::random_key()?)[..32].to_owned();
    store.set(&[(key, Secret::new(password.clone())?)])?;
    Ok(password)
}

fn remark(entry: &Entry, settings: &Settings, before: Option<&Value>, now: &Value) {
    if before.is_some_and(|before| before["Id"] == now["Id"]) {
        return;
    }
    if before.is_some() {
        say(format_args!("{} has a new container: its home is kept, and what root installed is gone", entry.name));
    }
    let is_set = |key: &str| now["HostConfig"][key].as_i64().is_some_and(|limit| limit > 0);
    let limits = [
        ("processes", true, is_set("PidsLimit")),
        (
            "cpus",
            settings.limits.cpus.is_some_and(|cpus| cpus.limit().is_some()),
            is_set("NanoCpus") || is_set("CpuQuota"),
        ),
        ("memory", settings.limits.memory.is_some_and(|memory| memory.limit().is_some()), is_set("Memory")),
    ];
    let ignored: Vec<_> =
        limits.iter().filter(|(_, wanted, is_set)| *wanted && !is_set).map(|(name, ..)| *name).collect();
    if !ignored.is_empty() {
        say(format_args!(
            "the engine ignores the limit on {}; rootless Podman needs cgroups v2 for limits",
            ignored.join(" and ")
        ));
    }
}

/// After the earlier files have been put back: makes the containers follow them.
pub(super) fn return_to(
    sandbox: &Sandbox,
    host: &Host,
    mut applied: Applied,
    was_running: bool,
    turn: &Turn,
) -> Result<()> {
    let (engine, name) = (sandbox.engine, sandbox.entry.name.as_str());
    if !was_running || applied.checkout.is_some() {
        sandbox.stop_containers()?;
    }
    if was_running {
        checkout::reopen(host, &sandbox.entry, &applied)?;
        // A pull may have moved the tag.
        if engine.inspect("image", &applied.image)?.is_none_or(|image| image["Id"] != *applied.image_id) {
            let mut project: Value = serde_json::from_slice(&fs::read(sandbox.compose_file())?)?;
            project["services"][SANDBOX]["image"] = applied.image_id.clone().into();
            write_if_changed(&sandbox.compose_file(), &format!("{project:#}\n"))?;
        }
        let compose = Compose::find(engine)?;
        let is_untouched = is_running(&sandbox.services()?) && !applied.was_tampered_with(&sandbox.services()?);
        if !is_untouched {
            // Those files are not ours, and may be what has just been refused.
            audit_overrides(
                sandbox,
                &compose,
                &applied.overrides,
                &[],
                &Layers::of(&sandbox.entry)?.load_trusted()?.acknowledge,
            )?;
            start(sandbox, &compose, &mut applied, false, turn)?;
        }
        sandbox.tell_proxy()?;
    }
    image::remove_own(engine, name, &[&applied.image, &applied.helper_image])
}
