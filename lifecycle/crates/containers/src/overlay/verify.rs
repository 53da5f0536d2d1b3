//! Probes the running service of a project's overlay.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_project::Project;
use palisade_sandbox::relay::Address;
use palisade_sandbox::spec::{self, PROXY_PORT};
use palisade_sandbox::verify::check::Check;
use palisade_sandbox::verify::container::probe_through;
use palisade_sandbox::verify::container::probes::Targets;
use palisade_sandbox::verify::scopes::ScopeClaims;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::PROGRAM_FOLDER;
use palisade_system::{disk, display};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mounts::Survey;
use super::services::{INNER, OUTER, PROXY};
use super::{ENGINE, FOLDER};
use crate::canary::Canary;
use crate::compose::services::NO_RESOLVER;
use crate::uncovered::{self, Expected};

const RECORD: &str = "service.json";

/// What an overlay was made for.
#[derive(Deserialize, Serialize)]
pub(super) struct Service {
    pub(super) name: String,
    /// The folder of the Compose project's first file.
    pub(super) directory: PathBuf,
    pub(super) helper_image: String,
}

impl Service {
    pub(super) fn store(&self, records: &Path) -> Result<()> {
        disk::write_json(&records.join(FOLDER).join(RECORD), self)
    }

    fn of(host: &Host, root: &Path) -> Result<Option<Self>> {
        disk::read_json(&host.state.project_path(root).join(FOLDER).join(RECORD))
    }

    /// Those that run, under any name of the project, with or without the overlay.
    fn containers(&self) -> Result<Vec<Value>> {
        let label = |key: &str, value: &str| format!("--filter=label=com.docker.compose.{key}={value}");
        let filters = [label("service", &self.name), label("project.working_dir", &self.directory.to_string_lossy())];
        let ids = ENGINE.output(&["ps", "--quiet", &filters[0], &filters[1]])?;
        ids.lines().filter_map(|id| ENGINE.inspect("container", id).transpose()).collect()
    }

    fn require_overlay(&self, containers: &[Value]) -> Result<()> {
        let has_guard = |it: &Value| mounts(it).any(|mount| mount["Destination"] == PROGRAM_FOLDER);
        let is_covered = |it: &&Value| has_guard(it) && networks(it).any(|name| name.ends_with(INNER));
        match containers.iter().find(|it| !is_covered(it)) {
            Some(bare) => {
                bail!("{} runs without the overlay", bare["Name"].as_str().unwrap_or(&self.name).trim_matches('/'))
            }
            None => Ok(()),
        }
    }
}

fn mounts(container: &Value) -> impl Iterator<Item = &Value> {
    container["Mounts"].as_array().into_iter().flatten()
}

fn networks(container: &Value) -> impl Iterator<Item = &String> {
    container["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.keys())
}

/// Says so if the project at `root` has an overlay, and its service runs without it.
pub fn dropped(host: &Host, root: &Path) -> Option<String> {
    let service = Service::of(host, root).ok()??;
    service.require_overlay(&service.containers().ok()?).err().map(|error| error.to_string())
}

pub fn verify(host: &Host) -> Result<Vec<Check>> {
    let project = Project::around(host)?;
    let advice = "this project has no overlay, or one of an earlier version; make it: palisade compose overlay";
    let service = Service::of(host, &project.root)?.context(advice)?;
    let containers = service.containers()?;
    let container = containers.first().with_context(|| {
        format!(
            "{} is not running; start it in {}: docker compose up -d",
            service.name,
            display::path(&service.directory)
        )
    })?;
    let applied =
        Check::of("overlay", "sandbox", "the service runs with the overlay", service.require_overlay(&containers));
    if !applied.holds {
        return Ok(vec![applied]);
    }
    let id = container["Id"].as_str().context("the container engine reported no ID for the container")?;
    let outer = networks(container).find_map(|name| Some(format!("{}{OUTER}", name.strip_suffix(INNER)?)));
    let start = |network: &str| Canary::start(ENGINE, &service.helper_image, network);
    let [on_host, neighbour, outside] = [start("host")?, start("bridge")?, start(&outer.unwrap_or_default())?];
    let targets = Targets {
        host: on_host.place.clone(),
        neighbour: neighbour.place.clone(),
        outside: outside.place.clone(),
        proxy: Some(Address::Named(PROXY.into(), PROXY_PORT)),
        forwards_names: !container["HostConfig"]["Dns"].as_array().into_iter().flatten().eq([NO_RESOLVER].iter()),
        cluster: None,
        scopes: ScopeClaims::of(&ProjectProxies::of(&host.state.project_path(&project.root)).overlay().read()?),
    };
    let mut exec = ENGINE.command()?;
    exec.args(["exec", "--interactive", id]);
    let masks =
        Check::of("masks", "sandbox", "the project's secrets are masked", masks_hold(host, &project, container, id));
    Ok([applied].into_iter().chain(probe_through(exec, &targets)?).chain([masks]).collect())
}

fn masks_hold(host: &Host, project: &Project, container: &Value, id: &str) -> Result<()> {
    let survey = Survey::of(host, project, &super::load_settings(host, &project.root)?)?;
    let binds =
        mounts(container).filter_map(|it| Some((Path::new(it["Source"].as_str()?), it["Destination"].as_str()?)));
    let within = |(source, target): (&Path, &str)| {
        let files = survey.masks.files.iter().filter(|file| file.starts_with(source) && *file != source);
        Vec::from_iter(files.map(|file| (file.clone(), spec::relocate(file, source, target.as_ref()))))
    };
    let expected = Expected { masked: binds.flat_map(within).collect(), read_only: Vec::new() };
    let open = uncovered::find(ENGINE, id, expected, &survey.git)?;
    let names = display::paths(&open);
    ensure!(open.is_empty(), "it can read {names}; run `palisade compose overlay` again, and recreate the service");
    Ok(())
}
