//! Starts a native sandbox on a made-up home and project, and probes each boundary from inside it.

mod canaries;
pub(crate) mod container;
mod probes;

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use palisade_policies::hosts::Name;
use palisade_policies::settings::Settings;
use serde::{Deserialize, Serialize};

use self::canaries::{Canaries, LISTED, LISTED_BUT_PRIVATE, SECRET, SECRET_VARIABLE, UNLISTED};
use crate::host::Host;
use crate::plan::managed::PROGRAM;
use crate::project::Project;
use crate::run::Run;
use crate::state::StateHome;

pub(crate) const PROBE_VERB: &str = "__probe";
const CANARIES_FILE: &str = "canaries.json";
const RESULTS_FILE: &str = "results.json";

#[derive(Deserialize, Serialize)]
pub(crate) struct Check {
    pub(crate) id: String,
    /// The layer that the claim rests on.
    pub(crate) layer: String,
    pub(crate) claim: String,
    pub(crate) holds: bool,
    /// What was seen, if it does not hold.
    pub(crate) detail: Option<String>,
}

impl Check {
    fn of(id: &str, layer: &str, claim: &str, outcome: Result<()>) -> Self {
        let detail = outcome.err().map(|error| format!("{error:#}"));
        Self { id: id.into(), layer: layer.into(), claim: claim.into(), holds: detail.is_none(), detail }
    }

    /// `changes` has a line for each kind of thing that is no longer as it was started.
    pub(crate) fn drift(changes: &[String]) -> Self {
        let steady = if changes.is_empty() { Ok(()) } else { Err(anyhow::anyhow!("{}", changes.join("; "))) };
        Self::of("drift", "sandbox", "it is as its settings say", steady)
    }
}

pub(crate) fn native() -> Result<Vec<Check>> {
    let scratch = tempfile::Builder::new().prefix("palisade-verify-").tempdir()?;
    let top = scratch.path().canonicalize()?;
    let (canaries, _sockets) = Canaries::set_out(&top).context("cannot set out the canaries")?;
    fs::write(canaries.project.join(CANARIES_FILE), serde_json::to_vec(&canaries)?)?;

    let variables =
        [("HOME", canaries.home.as_os_str()), ("PATH", "/usr/bin:/bin".as_ref()), (SECRET_VARIABLE, SECRET.as_ref())];
    let host = Host {
        home: canaries.home.clone(),
        directory: canaries.project.clone(),
        variables: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        state: StateHome::at(&top.join("state"))?,
    };
    let mut settings = Settings::default();
    settings.access.egress_defaults = Some(false);
    for name in [LISTED, LISTED_BUT_PRIVATE] {
        settings.access.egress_allow.push(format!("{name}:{}", canaries.port).parse()?);
    }
    settings.access.allow_addresses = vec![std::net::IpAddr::from(Ipv4Addr::LOCALHOST).into()];
    settings.access.expose = vec![canaries.exposed.clone()];
    let addresses = [(LISTED, 1), (UNLISTED, 1), (LISTED_BUT_PRIVATE, 2)];
    let addresses = addresses.iter().map(|&(name, last)| Ok((name.parse::<Name>()?, Ipv4Addr::new(127, 0, 0, last))));
    let addresses: Vec<_> = addresses.collect::<Result<_>>()?;

    let project = Project::around(&host)?;
    let command = vec![PROGRAM.into(), PROBE_VERB.into()];
    let run = Run { host: &host, project: &project, settings: &settings, command, choices: Default::default() };
    let outcome = run.execute(
        |proxy, _| Ok(addresses.into_iter().fold(proxy, |proxy, (name, address)| proxy.resolve(name, address.into()))),
        |_, _| (),
    )?;
    ensure!(outcome.status.success(), "the probes did not finish ({})", outcome.status);
    Ok(serde_json::from_slice(&fs::read(canaries.project.join(RESULTS_FILE))?)?)
}

/// Inside the sandbox.
pub(crate) fn probe() -> Result<()> {
    let canaries: Canaries = serde_json::from_slice(&fs::read(CANARIES_FILE)?)?;
    let surroundings = probes::Surroundings {
        proxy: std::env::var("HTTP_PROXY").unwrap_or_default(),
        etc: Path::new("/etc").to_owned(),
    };
    Ok(fs::write(RESULTS_FILE, serde_json::to_vec(&probes::run(&canaries, &surroundings))?)?)
}
