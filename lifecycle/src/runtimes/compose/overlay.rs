//! Puts a service of the operator's own Compose project behind guard and proxy.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_access::egress::CheckoutAdditions;
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_access::settings;
use palisade_journal::records::GuardRecords;
use palisade_project::{self, Project};
use palisade_system::host::Host;
use palisade_system::state::StateHome;
use palisade_system::terminal::say;
use palisade_system::{crypto, disk, display, paths};

use crate::containers::compose::overlay::{self, Overlay};
use crate::containers::compose::services::{self, Gate, Helpers, Ports};
use crate::containers::compose::{self, Compose, audit};
use crate::containers::files::Files;
use crate::containers::{Engine, EngineKind, User, image};
use crate::plan::{managed, tool_settings};
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::{self, blueprint, reach};

/// In the project's records.
const FOLDER: &str = "overlay";
const ADDITIONS: &str = "additions.json";

pub(crate) struct Request {
    pub(crate) service: String,
    /// The project's files. Without any, those that Compose would find.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) acknowledged: Vec<String>,
    pub(crate) binary: PathBuf,
}

/// The overlay's text. What it mounts is written to the project's records, so `palisade egress` there reaches its proxy.
pub(crate) fn generate(host: &Host, request: Request) -> Result<String> {
    let (root, service) = (Project::around(host)?.root, request.service.as_str());
    let settings = settings::load(settings::project_sources(&host.state, &root), sandboxes::built_in(), host.operator)?;
    let additions =
        CheckoutAdditions::new(Some(&root), &settings::operators(&host.state, &root)?.access, &settings.access);
    let engine = Engine::connect(EngineKind::Docker)?;
    let compose = Compose::find(engine)?;
    let files = if request.files.is_empty() { usual_files(&host.directory)? } else { request.files };
    let resolve = |more: Option<&Path>| {
        let files = files.iter().map(PathBuf::as_path).chain(more);
        compose::resolve(compose.bare_command()?.args(files.flat_map(|file| [Path::new("--file"), file])))
    };
    let project = resolve(None)?;
    if project["services"].get(service).is_none() {
        let names =
            Vec::from_iter(project["services"].as_object().into_iter().flat_map(|services| services.keys().cloned()));
        bail!("the Compose project has no service {service}; it has: {}", names.join(", "));
    }

    let records = host.state.project(&root)?;
    let proxy_dirs = ProjectProxies::of(&records).overlay();
    let egress = reach::resolve(&settings.access, None, additions.lock_files.clone(), Some(&root), &host.state)?;
    let name = format!("overlay-{}", &crypto::digest(records.as_os_str().as_encoded_bytes())[..12]);
    let helper_image =
        image::ensure_helper(engine, &request.binary, &crypto::digest(&fs::read(&request.binary)?), &name)?;
    let guard_records = GuardRecords::of(&records, "overlay");
    let records_folder = guard_records.folder.clone();
    let mut generated = Files::new(records.join(FOLDER), guard_records);
    let workspace = project["services"][service]["working_dir"].as_str().unwrap_or("/");
    managed::files(&managed::for_container(&settings.guard, &host.home, Some(&root)), Path::new(workspace))?
        .into_iter()
        .for_each(|(target, content)| generated.add(target, content));
    let (user, proxy) = (User::fitting(None), (overlay::PROXY, Ports::default().proxy(EngineKind::Docker).1));
    let mut environment = blueprint::guarded_environment(EngineKind::Docker, Some((proxy, &egress)))?;
    let credentials =
        ProxyCredentials::overlay(&records, &host.state).resolve(&settings.access, std::slice::from_ref(&root))?;
    if let Some(credentials) = &credentials {
        let mut git = String::new();
        tool_settings::add_entry(&mut git, "include.path", "/etc/gitconfig");
        credentials.git_settings().iter().for_each(|(key, value)| tool_settings::add_entry(&mut git, key, value));
        for (target, content) in [(tool_settings::GIT_CONFIG.into(), git), credentials.trust_bundle(&[])] {
            generated.add(target, content);
        }
        environment.extend(credentials.environment());
        environment.insert("GIT_CONFIG_SYSTEM".into(), tool_settings::GIT_CONFIG.into());
        host.operator.notify_each(credentials.notices(&egress.list.allow));
    }
    let neighbours = overlay::neighbours(&project, service);
    for variable in ["NO_PROXY", "no_proxy"] {
        environment.entry(variable.into()).or_default().extend(neighbours.iter().map(|name| format!(",{name}")));
    }
    let overlay = Overlay {
        helpers: Helpers { kind: EngineKind::Docker, owner: &records, image: &helper_image, user, restarts: true },
        gate: Gate {
            proxy_dirs: &proxy_dirs,
            options: services::proxy_options(EngineKind::Docker, "--project", &egress, credentials.is_some())?,
            mounts: Vec::new(),
        },
        project: &project,
        service,
        environment,
        mounts: generated.mounts(),
        limits: &settings.limits,
    };
    let text = overlay.render()?;

    let candidate = tempfile::Builder::new().suffix(".json").tempfile()?;
    candidate.as_file().write_all(text.as_bytes())?;
    let is_unfit = |folder: &Path| palisade_project::why_not_shareable(&paths::resolve(folder), host).is_some();
    let loosenings = overlay::loosenings(&resolve(Some(candidate.path()))?, service, &generated.mounts(), is_unfit);
    let acknowledged = [settings.acknowledge, request.acknowledged].concat();
    audit::require_consent(&loosenings, &acknowledged, "run this again, with")?;
    audit::announce(&loosenings);
    generated.write(&request.binary, user)?;
    // The service's user is not ours to choose. The folders above keep other users of this machine out.
    fs::set_permissions(records_folder, std::os::unix::fs::PermissionsExt::from_mode(0o1777))?;
    proxy_dirs.intercepted().write(credentials.as_ref())?;
    disk::write_json(&records.join(FOLDER).join(ADDITIONS), &additions)?;
    proxy_dirs.write(&egress)?;
    user.give(&proxy_dirs.log)?;
    if !neighbours.is_empty() {
        let names = display::some_of(&Vec::from_iter(neighbours.into_iter().cloned()), 8);
        say(format_args!("{service} still reaches {names}, which it depends on; those are not behind the proxy"));
    }
    // Each only widens a sandbox, so the service is safe without it.
    let left = reach::openings(&settings.access);
    if !left.is_empty() {
        say(format_args!("an overlay does not open {}; that is up to your Compose file", left.join(", ")));
    }
    say(format_args!(
        "nothing that {service} mounts is masked; if it can write your Compose files, read them before each `up`"
    ));
    Ok(text)
}

/// Brings the lists of the project's overlay in line with the operator's settings, if it has one.
pub(crate) fn reload(state: &StateHome, root: &Path) -> Result<()> {
    let records = state.project_path(root);
    if !ProjectProxies::of(&records).overlay().exists() {
        return Ok(());
    }
    let additions = disk::read_json(&records.join(FOLDER).join(ADDITIONS))?
        .context("the overlay's record is missing; make it again with `palisade compose overlay`")?;
    let stored = settings::operators(state, root)?.access;
    reach::reload(&ProxyCredentials::overlay(&records, state), stored, &additions, None, Some(root))
}

fn usual_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let first = |folder: &Path, middle: &str| {
        let names = ["compose", "docker-compose"]
            .into_iter()
            .flat_map(|stem| ["yaml", "yml"].map(|end| format!("{stem}{middle}.{end}")));
        names.map(|name| folder.join(name)).find(|file| file.is_file())
    };
    match directory.ancestors().find_map(|folder| Some((folder, first(folder, "")?))) {
        Some((folder, main)) => Ok([main].into_iter().chain(first(folder, ".override")).collect()),
        None => bail!("there is no compose.yaml here or above; name the project's file with --file"),
    }
}
