//! What this program does as root in the build of a project's image.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use palisade_agents::catalog::{Catalog, CatalogKind, Id, Prefix, install};
use palisade_policies::settings::PackageName;
use palisade_process::Process;
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};

use super::packages;

pub const PROVISION_VERB: &str = "__provision";
/// Holds this program and its plan, for as long as the build lasts.
pub(super) const FOLDER: &str = "/.palisade-build";
pub(super) const PLAN_FILE: &str = "plan.json";
pub(super) const ROOTS_FILE: &str = "roots.pem";

#[derive(Deserialize, Serialize)]
pub(super) struct BuildPlan {
    pub(super) packages: Vec<PackageName>,
    pub(super) agents: Vec<Id>,
    /// The operator's own entries.
    pub(super) catalog: String,
}

/// The agents have a process of their own, whose root certificates are the host's. The package manager keeps the image's.
pub fn provision(has_packages: bool, operator: Operator) -> Result<()> {
    let folder = Path::new(FOLDER);
    let plan = fs::read(folder.join(PLAN_FILE)).context("this runs in an image's build only")?;
    let plan: BuildPlan = serde_json::from_slice(&plan)?;
    if !has_packages {
        packages::install(&plan.packages)?;
        let mut rest = Command::new(folder.join("palisade"));
        if env::var_os("SSL_CERT_FILE").is_none() {
            rest.env("SSL_CERT_FILE", folder.join(ROOTS_FILE));
        }
        return Err(Process::new(rest.args([PROVISION_VERB, "--has-packages"])).exec().into());
    }
    let (catalog, prefix) = (Catalog::extended(CatalogKind::Harness, plan.catalog)?, Prefix::at("/usr/local".into()));
    for id in &plan.agents {
        let advice = "add what it needs to image.packages, or leave it out of image.agents";
        install::install(catalog.find(id)?, &prefix, false, operator)
            .map_err(|error| anyhow::anyhow!("{error:#}; {advice}"))?;
        operator.notify(format_args!("{id} is in the image"));
    }
    Ok(fs::remove_dir_all(folder)?)
}
