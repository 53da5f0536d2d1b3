//! Puts a service of the operator's own Compose project behind guard and proxy.

mod default_files;
mod mounts;
pub mod services;
mod verify;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_access::egress::CheckoutAdditions;
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_access::settings;
use palisade_journal::records::GuardRecords;
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_policies::text;
use palisade_project::Project;
use palisade_sandbox::long_lived::credentials::ProxyCredentials;
use palisade_sandbox::long_lived::{self, egress};
use palisade_sandbox::spec::{Checkout, Network, OpenedPaths, Platform, Ports, Purpose, Root, SandboxSpec, SpecInputs};
use palisade_sandbox::support::{self, Feature, Support};
use palisade_sandbox::trust_stores::ImageTrust;
use palisade_sandbox::user::User;
use palisade_system::host::Host;
use palisade_system::{crypto, disk, display, paths};
use serde_json::Value;

use self::default_files::DefaultFiles;
use self::mounts::Survey;
use self::services::Overlay;
pub use self::verify::{dropped, verify};
use crate::compose::services::{HelperServices, ProxyConfig};
use crate::compose::{self, Compose, audit};
use crate::engine::{Engine, EngineKind};
use crate::files::Files;
use crate::image;

/// Each of these only widens a sandbox, so the service is safe without it, and a notice is enough.
const LEFT_TO_COMPOSE: [Feature; 6] = [
    Feature::OpenEgress,
    Feature::HostPaths,
    Feature::HostVariables,
    Feature::Ports,
    Feature::SshServer,
    Feature::EngineSocket,
];

const SUPPORT: Support = Support {
    honoured: &[
        Feature::Guard,
        Feature::Credentials,
        Feature::AddressExemptions,
        Feature::TemporaryEntries,
        Feature::ResourceLimits,
        Feature::ProcessLimit,
    ],
    // The operator's own Compose file describes the service.
    not_applicable: &[
        Feature::OpenEgress,
        Feature::HostPaths,
        Feature::HostVariables,
        Feature::Ports,
        Feature::SshServer,
        Feature::EngineSocket,
        Feature::Image,
        Feature::ImageBuild,
        Feature::ImageBase,
        Feature::ImageContents,
        Feature::PullPolicy,
        Feature::Checkout,
        Feature::EntryPoint,
        Feature::ContainerName,
        Feature::ComposeOverrides,
        Feature::HomeFolder,
        Feature::HomeVolume,
        Feature::Cluster,
    ],
    refusal: |_, fields| format!("an overlay cannot honour {fields}; remove that from the settings or flags"),
};

/// In the project's records.
const FOLDER: &str = "overlay";
const ADDITIONS: &str = "additions.json";

pub struct OverlayRequest {
    pub service: String,
    /// The project's files. Without any, those that Compose would find.
    pub files: Vec<PathBuf>,
    pub acknowledged: Vec<String>,
    pub binary: PathBuf,
}

/// The overlay's text. What it mounts is written to the project's records, so `palisade egress` there reaches its proxy.
pub fn generate(host: &Host, request: OverlayRequest) -> Result<String> {
    let project = Project::around(host)?;
    let (root, settings) = (&project.root, load_settings(host, &project.root)?);
    let stored = settings::operators(&host.state, root)?.access;
    let additions = CheckoutAdditions::new(Some(root), &stored, &settings.access);
    let (target, survey) = (TargetService::find(host, root.clone(), request)?, Survey::of(host, &project, &settings)?);
    let spec = target.spec(&settings, &additions, survey.checkout(&project))?;
    let (text, files, helper_image) = target.render(&spec)?;
    let loosenings = target.audit(&text, &files, &settings)?;
    target.store(&spec, &files, &additions)?;
    host.operator.notify_each(spec.notices.warnings.iter());
    host.operator.notify_each(spec.network.notices().into_iter().chain(audit::notices(&loosenings)));
    host.operator.notify_each(target.gaps(&settings, &spec)?);
    host.operator.notify(target.install(&text, helper_image)?);
    Ok(text)
}

fn load_settings(host: &Host, root: &Path) -> Result<Settings> {
    settings::load(settings::project_sources(&host.state, root), long_lived::built_in(), host.operator)
}

/// The service that gets the overlay, and its project.
struct TargetService<'a> {
    host: &'a Host,
    request: OverlayRequest,
    root: PathBuf,
    /// The project's folder in the state home.
    records: PathBuf,
    compose: Compose,
    /// As Compose resolves it, without the overlay.
    project: Value,
    /// `None` if the request names other files than those.
    defaults: Option<DefaultFiles>,
}

const ENGINE: Engine = Engine { kind: EngineKind::Docker };

impl<'a> TargetService<'a> {
    fn find(host: &'a Host, root: PathBuf, mut request: OverlayRequest) -> Result<Self> {
        let compose = Compose::find(Engine::connect(ENGINE.kind)?)?;
        crate::proxy_image::require_runnable(ENGINE, &request.binary)?;
        let defaults = DefaultFiles::around(&host.directory);
        let defaults = if request.files.is_empty() { Some(defaults?) } else { defaults.ok() };
        let named = Vec::from_iter(request.files.iter().map(|file| paths::resolve(&host.directory.join(file))));
        let is_meant =
            |it: &DefaultFiles| named.is_empty() || it.files.iter().map(|file| paths::resolve(file)).eq(named.clone());
        let defaults = defaults.filter(is_meant);
        request.files = defaults.as_ref().map_or(named, |defaults| defaults.files.clone());
        let records = host.state.project(&root)?;
        let mut target = Self { host, request, root, records, compose, project: Value::Null, defaults };
        target.project = target.resolve_with(None)?;
        let (services, service) = (&target.project["services"], &target.request.service);
        if services.get(service).is_none() {
            let names = Vec::from_iter(services.as_object().into_iter().flat_map(|all| all.keys().cloned()));
            bail!("the Compose project has no service {service}; it has: {}", names.join(", "));
        }
        Ok(target)
    }

    fn resolve_with(&self, overlay: Option<&Path>) -> Result<Value> {
        let files = self.request.files.iter().map(PathBuf::as_path).chain(overlay);
        let flags = files.flat_map(|file| [Path::new("--file"), file]);
        compose::resolve(self.compose.bare_command()?.args(flags), self.host.operator)
    }

    fn spec(&self, settings: &Settings, additions: &CheckoutAdditions, checkout: Checkout) -> Result<SandboxSpec> {
        let (Self { host, root, .. }, access) = (self, &settings.access);
        let egress =
            egress::resolve(access, None, additions.lock_files.clone(), Some(root), &host.state, host.operator)?;
        let credentials = ProxyCredentials::overlay(&self.records, &host.state, host.operator);
        let credentials = credentials.resolve(access, Some(root), std::slice::from_ref(root))?;
        let service = &self.project["services"][&self.request.service];
        let directory = service["working_dir"].as_str().unwrap_or("/");
        let saved = Some(host.directory.join("palisade.yaml")).filter(|file| file.exists());
        let files = self
            .request
            .files
            .iter()
            .cloned()
            .chain(saved)
            .chain(self.defaults.iter().flat_map(DefaultFiles::additions));
        let mounts = &mounts::of_service(service, files.map(|file| paths::resolve(&file)).collect());
        let proxy_name = Some(services::PROXY);
        let trust = if credentials.is_some() { self.image_trust()? } else { ImageTrust::Unknown };
        SandboxSpec::resolve(SpecInputs {
            host,
            settings,
            platform: Platform {
                runtime: RuntimeId::Docker,
                support: &SUPPORT,
                root: Root::Foreign(trust),
                proxy_name,
            },
            purpose: Purpose::Service { root, directory: Path::new(directory), mounts },
            network: Network { egress: Some(egress), credentials, ports: Ports::default() },
            opened: &OpenedPaths::default(),
            checkout: Some(checkout),
        })
    }

    fn image_trust(&self) -> Result<ImageTrust> {
        let (service, project) = (&self.request.service, self.project["name"].as_str().unwrap_or_default());
        let built = format!("{project}-{service}");
        let name = self.project["services"][service]["image"].as_str().unwrap_or(&built);
        let Some(description) = ENGINE.inspect("image", name)? else {
            self.host.operator.notify(format_args!(
                "Docker has no image for {service} yet, so it will trust this machine's root certificates instead of \
                 its own; to keep those, pull or build the image, and run this again"
            ));
            return Ok(ImageTrust::Unknown);
        };
        let id = image::Image::described(name.into(), &description)?.id;
        crate::trust::of_image(ENGINE, &id, &self.request.binary).map(ImageTrust::Found)
    }

    /// Returns the overlay, the files that it mounts, and its proxy's image.
    fn render(&self, spec: &SandboxSpec) -> Result<(String, Files, String)> {
        let (Self { records, project, .. }, OverlayRequest { service, binary, .. }) = (self, &self.request);
        let name = format!("overlay-{}", &crypto::digest(records.as_os_str().as_encoded_bytes())[..12]);
        let image = image::ensure_helper(ENGINE, binary, &crypto::digest(&fs::read(binary)?), &name)?;
        let files = Files::of(spec, records.join(FOLDER), self.guard_records());
        let (mut environment, neighbours) = (spec.text_environment(), services::neighbours(project, service));
        for variable in ["NO_PROXY", "no_proxy"] {
            environment.entry(variable.into()).or_default().extend(neighbours.iter().map(|name| format!(",{name}")));
        }
        let config =
            ProxyConfig::of(spec, ENGINE.kind, ProjectProxies::of(records).overlay(), "--project", self.host.operator)?;
        let user = ENGINE.user_inside(User::for_folder(None));
        let overlay = Overlay {
            helpers: HelperServices { kind: ENGINE.kind, owner: records, image: &image, user, restarts: true },
            spec,
            config: config.context("an overlay needs its proxy")?,
            project,
            service,
            environment,
            mounts: files.mounts(),
        };
        Ok((overlay.render()?, files, image))
    }

    fn guard_records(&self) -> GuardRecords {
        GuardRecords::of(&self.records, "overlay")
    }

    /// Returns the ways past the proxy, all of which are acknowledged.
    fn audit(&self, overlay: &str, files: &Files, settings: &Settings) -> Result<BTreeSet<String>> {
        let mut candidate = tempfile::Builder::new().suffix(".json").tempfile()?;
        candidate.write_all(overlay.as_bytes())?;
        let is_unsafe_to_share =
            |folder: &Path| palisade_project::why_not_shareable(&paths::resolve(folder), self.host).is_some();
        let resolved = self.resolve_with(Some(candidate.path()))?;
        let loosenings = services::loosenings(&resolved, &self.request.service, &files.mounts(), is_unsafe_to_share);
        let acknowledged = [&settings.acknowledge[..], &self.request.acknowledged].concat();
        audit::require_consent(&loosenings, &acknowledged, "run this again, with").map(|()| loosenings)
    }

    fn store(&self, spec: &SandboxSpec, files: &Files, additions: &CheckoutAdditions) -> Result<()> {
        let (user, dirs) = (User::for_folder(None), ProjectProxies::of(&self.records).overlay());
        files.write(&self.request.binary, user)?;
        // The service's user is not ours to choose. The folders above keep other users of this machine out.
        fs::set_permissions(self.guard_records().folder, PermissionsExt::from_mode(0o1777))?;
        disk::write_json(&self.records.join(FOLDER).join(ADDITIONS), additions)?;
        spec.network.write_to(&dirs)?;
        user.chown(&dirs.log)
    }

    /// Makes the overlay part of the project, and returns how to start that.
    fn install(&self, text: &str, helper_image: String) -> Result<String> {
        let directory = self.request.files.first().and_then(|file| file.parent()).unwrap_or(&self.root).into();
        verify::Service { name: self.request.service.clone(), directory, helper_image }.store(&self.records)?;
        let by_hand =
            "save that as palisade.yaml, and name it last in every command: docker compose -f FILE -f palisade.yaml up";
        self.defaults.as_ref().map_or_else(|| Ok(by_hand.into()), |defaults| defaults.add_overlay(text))
    }

    /// A line for each thing that the overlay leaves as it is.
    fn gaps(&self, settings: &Settings, spec: &SandboxSpec) -> Result<Vec<String>> {
        let (service, mut gaps) = (&self.request.service, Vec::new());
        let neighbours = Vec::from_iter(services::neighbours(&self.project, service).into_iter().cloned());
        if !neighbours.is_empty() {
            let names = display::short_list(&neighbours, 8);
            gaps.push(format!("{service} still reaches {names}, which it depends on; those are not behind the proxy"));
        }
        let left = support::fields_asking_for(&LEFT_TO_COMPOSE, settings)?;
        if !left.is_empty() {
            gaps.push(format!("an overlay does not open {}; that is up to your Compose file", left.join(", ")));
        }
        let masked =
            Vec::from_iter(spec.filesystem.masked.iter().map(|it| display::shell_path(it, &self.host.directory)));
        gaps.extend(masked.first().map(|_| format!("masked {}", display::short_list(&masked, 8))));
        let theirs = &self.project["services"][service];
        gaps.extend(services::may_be_root(theirs).then(|| {
            format!(
                "{service} does not set a non-root user, so it keeps root's capabilities; to drop them, set `user` \
                 in your file"
            )
        }));
        let secrets = audit::fields(&theirs["environment"]).filter(|(name, value)| {
            value.as_str().is_some_and(|value| !value.is_empty() && palisade_secrets::is_credential(name, value))
                && !spec.environment.contains_key(std::ffi::OsStr::new(name))
        });
        let secrets = Vec::from_iter(secrets.map(|(name, _)| text::printable(name).into_owned()));
        gaps.extend(secrets.first().map(|first| {
            let names = display::short_list(&secrets, 8);
            format!("your Compose file gives {service} {names}; to keep one outside: palisade secret set {first} --host HOST")
        }));
        gaps.push(format!(
            "{service} has no journal, and a secret file that you add or replace is masked only once you make the overlay \
             again. To check it as it runs: palisade verify --overlay"
        ));
        Ok(gaps)
    }
}

/// Brings the lists of the project's overlay in line with the operator's settings, if it has one.
pub fn reload(host: &Host, root: &Path) -> Result<()> {
    let state = &host.state;
    let records = state.project_path(root);
    if !ProjectProxies::of(&records).overlay().exists() {
        return Ok(());
    }
    let additions = disk::read_json(&records.join(FOLDER).join(ADDITIONS))?
        .context("the overlay's record is missing; make it again with `palisade compose overlay`")?;
    let stored = settings::operators(state, root)?.access;
    egress::reload(&ProxyCredentials::overlay(&records, state, host.operator), stored, &additions, None, Some(root))
}
