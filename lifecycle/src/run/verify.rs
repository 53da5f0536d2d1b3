//! Starts a native sandbox on a made-up home and project, and probes each boundary from inside it.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use palisade_agents::launch::{Agent, AgentCommand};
use palisade_journal::store::Store;
use palisade_policies::hosts::{Entry, Name, Preset};
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_proxy::Authority;
use palisade_sandbox::verify::canaries::{
    Canaries, GIT_HOST, LISTED, LISTED_BUT_PRIVATE, SECRET, SECRET_VARIABLE, UNLISTED,
};
use palisade_sandbox::verify::check::Check;
use palisade_sandbox::verify::scopes::MODEL;
use palisade_sandbox::verify::{CANARIES_FILE, PROBE_VERB, RESULTS_FILE, journal, secret_files};
use palisade_system::disk;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::state::StateHome;

use super::RunRequest;

pub(crate) fn native() -> Result<Vec<Check>> {
    let runtime = crate::runtimes::native()?;
    let scratch = tempfile::Builder::new().prefix("palisade-verify-").tempdir()?;
    let top = scratch.path().canonicalize()?;
    let (canaries, _sockets) = Canaries::create(&top).context("cannot set up the test files and servers")?;
    let _pipe = secret_files::set_out(&canaries.project).context("cannot set up the test files and servers")?;
    palisade_keys::probes::set_out(&canaries.home, &canaries.project, GIT_HOST)?;
    disk::write_json(&canaries.project.join(CANARIES_FILE), &canaries)?;

    let variables =
        [("HOME", canaries.home.as_os_str()), ("PATH", "/usr/bin:/bin".as_ref()), (SECRET_VARIABLE, SECRET.as_ref())];
    let tokens = ["GH_TOKEN", "MODEL_KEY"].map(|name| (name, "made-up-for-the-probes".as_ref()));
    let host = Host {
        home: canaries.home.clone(),
        directory: canaries.project.clone(),
        variables: variables.into_iter().chain(tokens).map(|(name, value)| (name.into(), value.into())).collect(),
        state: StateHome::at(&top.join("state"))?,
        operator: Operator::ABSENT,
    };
    let mut settings = Settings::default();
    // Then the journal's checks fail, and the others still count.
    settings.journal.required = Some(false);
    settings.access.egress_defaults = Some(false);
    settings.access.egress_allow.push(GIT_HOST.parse()?);
    for name in [LISTED, LISTED_BUT_PRIVATE] {
        settings.access.egress_allow.push(format!("{name}:{}", canaries.port).parse()?);
    }
    // A binding lists these two as the defaults would, and no package manager is asked.
    settings.access.credentials = vec!["github".parse()?, format!("MODEL_KEY={MODEL}").parse()?];
    // So that the run is lent the made-up logins. No probe goes there.
    let makers = Agent::ALL.into_iter().filter_map(Agent::hosts).flat_map(|entry| match entry {
        Entry::Preset(Preset::Fixed(preset)) => preset.entries(),
        entry => vec![entry],
    });
    settings.access.egress_allow.extend(makers.filter(|entry| entry.to_string() != MODEL));
    // The machine may have no roots of its own.
    settings.access.upstream_ca = vec![top.join("root.pem")];
    disk::write(&settings.access.upstream_ca[0], Authority::generate()?.certificate_pem().as_bytes(), 0o644)?;
    settings.access.allow_addresses = vec![Ipv4Addr::LOCALHOST.to_string().parse()?];
    settings.access.expose = vec![canaries.exposed.clone()];
    let addresses = [(LISTED, 1), (UNLISTED, 1), (LISTED_BUT_PRIVATE, 2)];
    let addresses = addresses.iter().map(|&(name, last)| Ok((name.parse::<Name>()?, Ipv4Addr::new(127, 0, 0, last))));
    let addresses: Vec<_> = addresses.collect::<Result<_>>()?;

    let project = Project::around(&host)?;
    let request = RunRequest {
        host: &host,
        project: &project,
        settings: &settings,
        runtime: &*runtime,
        agent: AgentCommand::new(vec![PROGRAM.into(), PROBE_VERB.into()], Default::default(), &host, &project)?,
        ssh_and_kube: Default::default(),
        reminders: Vec::new(),
        handling: Default::default(),
    };
    let outcome = super::execute(request, &|proxy, _| {
        Ok(addresses.iter().fold(proxy, |proxy, (name, address)| proxy.resolve(name.clone(), (*address).into())))
    })?;
    ensure!(outcome.status.success(), "the probes did not finish ({})", outcome.status);
    let inside: Vec<Check> = serde_json::from_slice(&fs::read(canaries.project.join(RESULTS_FILE))?)?;
    let store = Store::of(&host.state, &host.state.project_path(&project.root));
    let mut checks = Vec::from_iter(inside.into_iter().chain(journal::checks(&project.root, &store)));
    if let Some(absence) = runtime.why_no_broker() {
        let failed = checks.iter_mut().filter(|check| check.layer == journal::LAYER && !check.holds);
        failed.for_each(|check| check.detail = Some(absence.cause().into()));
    }
    Ok(checks)
}
