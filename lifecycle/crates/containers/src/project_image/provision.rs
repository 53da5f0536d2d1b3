//! What this program does as root in the build of a project's image.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use palisade_agents::catalog::{Catalog, CatalogKind, Id, Prefix, install};
use palisade_policies::hosts::Entry;
use palisade_policies::settings::PackageName;
use palisade_process::Process;
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};

use super::mirrors::Mirrors;
use super::packages;

pub const PROVISION_VERB: &str = "__provision";
/// Holds this program, its plan and its sockets. Nothing under `/dev` is part of the image, not even a mount point.
pub(super) const FOLDER: &str = "/dev/palisade-build";
pub(super) const MIRRORS_SOCKET: &str = "mirrors";
/// How often it is asked for mirrors: for those that the image names, and for those on their lists.
pub(super) const MIRROR_ROUNDS: usize = 2;
/// Installs the packages alone. With none in the plan, it only asks for the image's mirrors.
pub(super) const MIRRORS_STEP: &str = "mirrors";
/// Prints a line, and waits for the end of its input.
pub(super) const RELAY_STEP: &str = "relay";
pub(super) const PLAN_FILE: &str = "plan.json";
pub(super) const ROOTS_FILE: &str = "roots.pem";

#[derive(Deserialize, Serialize)]
pub(super) struct BuildPlan {
    pub(super) packages: Vec<PackageName>,
    pub(super) agents: Vec<Id>,
    /// The operator's own entries.
    pub(super) catalog: String,
    /// For the steps alone, so that the image does not keep it.
    pub(super) environment: Vec<(String, String)>,
}

/// Each step is a process of its own, with the proxy's variables. This one stays, since it relays to the proxy.
pub fn provision(step: Option<&str>, operator: Operator) -> Result<()> {
    let folder = Path::new(FOLDER);
    let plan = fs::read(folder.join(PLAN_FILE)).context("this runs in an image's build only")?;
    let plan: BuildPlan = serde_json::from_slice(&plan)?;
    match step {
        Some("packages") => ask_for_mirrors().and_then(|()| packages::install(&plan.packages)),
        Some(MIRRORS_STEP) => run_step("packages", &plan),
        Some(RELAY_STEP) => {
            writeln!(io::stdout(), "ready")?;
            Ok(io::read_to_string(io::stdin()).map(drop)?)
        }
        Some(_) => install_agents(plan, operator),
        None => ["packages", "agents"].into_iter().try_for_each(|step| run_step(step, &plan)),
    }
}

fn run_step(step: &str, plan: &BuildPlan) -> Result<()> {
    let folder = Path::new(FOLDER);
    let mut command = Command::new(folder.join("palisade"));
    command.args([PROVISION_VERB, step]).envs(plan.environment.clone());
    // The package manager keeps the image's root certificates.
    if step == "agents" && env::var_os("SSL_CERT_FILE").is_none() {
        command.env("SSL_CERT_FILE", folder.join(ROOTS_FILE));
    }
    ensure!(Process::new(command).run()?.success(), "the {step} were not installed");
    Ok(())
}

fn ask_for_mirrors() -> Result<()> {
    let mirrors = Mirrors::read();
    ask_for(&mirrors.named())?;
    ask_for(&mirrors.listed())
}

/// Returns once the proxy allows them.
fn ask_for(mirrors: &[Entry]) -> Result<()> {
    let mut host = UnixStream::connect(Path::new(FOLDER).join(MIRRORS_SOCKET))?;
    writeln!(host, "{}", serde_json::to_string(mirrors)?)?;
    Ok(io::read_to_string(host).map(drop)?)
}

fn install_agents(plan: BuildPlan, operator: Operator) -> Result<()> {
    let (catalog, prefix) = (Catalog::extended(CatalogKind::Harness, plan.catalog)?, Prefix::at("/usr/local".into()));
    for id in &plan.agents {
        let advice = "add what it needs to image.packages, or leave it out of image.agents";
        install::install(catalog.find(id)?, &prefix, false, operator)
            .map_err(|error| anyhow::anyhow!("{error:#}; {advice}"))?;
        operator.notify(format_args!("{id} is in the image"));
    }
    Ok(())
}
