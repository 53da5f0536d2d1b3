//! A long-lived sandbox's logins: its own or else the host's, kept fresh by a container that the sandbox cannot reach.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use palisade_access::credentials::{Credentials, InterceptionDir, ModelKey, named_keys};
use palisade_access::egress::Egress;
use palisade_agents::launch::Agent;
use palisade_agents::login::home::{Found, HOME_VERB, StandIn};
use palisade_agents::login::keeper::{KEEPER_VERB, Keeper};
use palisade_agents::login::{Advice, Loans, Source};
use palisade_policies::settings::AccessSettings;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::user::User;
use palisade_sandbox::verify::check::Check;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::{HELPER_PROGRAM, HOME, PROGRAM};
use palisade_system::{disk, display, untrusted_output};

use super::applied::Applied;
use super::sandbox::ComposeSandbox;
use crate::compose::Mount;
use crate::compose::services::{HOME_VOLUME, Home};

/// What the keeper's container is given.
pub(crate) struct KeeperConfig {
    pub(crate) command: Vec<String>,
    pub(crate) mounts: Vec<Mount>,
    /// The proxy that this machine's variables name.
    pub(crate) parent: Option<String>,
}

impl ComposeSandbox {
    /// For each agent whose hosts it may reach. A key that the operator bound for one comes before the host's login.
    pub(super) fn loans(
        &self,
        access: &AccessSettings,
        egress: Option<&Egress>,
        host: &Host,
    ) -> Result<(Loans, Vec<ModelKey>)> {
        let (policy, bound, name) = (egress.map(Egress::policy).transpose()?, named_keys(access)?, &self.entry.name);
        let agents = Agent::ALL.into_iter().filter(|agent| policy.as_ref().is_some_and(|it| agent.could_log_in(it)));
        let source = |agent: Agent| {
            let (own, hosts) = (Source::own(agent, &self.entry.folder), Source::of_host(agent, host));
            if own.exists(host) {
                return Some(own);
            }
            if hosts.file().is_symlink() {
                self.operator.notify(format_args!(
                    "{} is a symlink, which a container cannot follow; to give {name} its own login: palisade \
                     sandbox login {} {name}",
                    display::path(&hosts.file()),
                    agent.program()
                ));
                return None;
            }
            (!bound.iter().any(|key| agent.key_variables().contains(&key.as_str()))).then_some(hosts)
        };
        let sources = agents.filter_map(source).map(|source| (source, Vec::new())).collect();
        let loans = Loans::of(sources, Advice::LongLived(name.to_string()), &self.entry.folder, host)?;
        let keys = loans.sources().filter_map(|source| source.api_key(host)).collect();
        Ok((loans, keys))
    }

    /// `None` if there is no login to follow.
    pub(super) fn keeper(&self, loans: &Loans, egress: Option<&Egress>) -> Result<Option<KeeperConfig>> {
        let (sources, intercepted) = (loans.followed(), self.entry.proxy_dirs().intercepted());
        let Some(egress) = egress.filter(|_| !sources.is_empty()) else { return Ok(None) };
        disk::shared_directory(&intercepted.tokens_folder())?;
        let tokens = format!("--tokens=/tokens/{}", InterceptionDir::TOKENS);
        let mut command = [HELPER_PROGRAM, KEEPER_VERB, "--roots=/roots.pem", &tokens].map(String::from).to_vec();
        let mut mounts = vec![
            Mount::bind(intercepted.roots_file(), "/roots.pem"),
            Mount::bind(intercepted.tokens_folder(), "/tokens").writable(),
        ];
        for source in sources {
            let inside = format!("/logins/{}", source.agent.program());
            command.push(format!("--{}={inside}", source.agent.program()));
            mounts.push(Mount::bind(source.folder.canonicalize()?, inside).writable());
        }
        let parent = egress.parent(Operator::ABSENT)?.map(|parent| parent.url());
        Ok(Some(KeeperConfig { command, mounts, parent }))
    }

    /// `None` for a home that does not exist yet.
    pub(super) fn home_mount(&self, home: &Home) -> Result<Option<Mount>> {
        let volume = match home {
            Home::Folder(folder) => return Ok(folder.is_dir().then(|| Mount::bind(folder, HOME))),
            Home::Volume(name) => name.clone(),
            Home::Own => format!("{}_{HOME_VOLUME}", self.project()),
        };
        // Podman 4 does not take our flag for a read-only volume.
        Ok(self.engine.inspect("volume", &volume)?.map(|_| Mount::volume(&volume, HOME).writable()))
    }

    /// Makes a real login in a home that has not been behind this boundary the sandbox's own. It has to be stopped.
    ///
    /// This is done once. A sandbox that could have a login taken on later would choose whose account it works under.
    pub(super) fn adopt_logins(&self, home: &Mount, helper_image: &str, user: User, host: &Host) -> Result<()> {
        let mut run = self.engine.container("run", Hardening { disables_labels: true, ..Hardening::READ_ONLY })?;
        run.args(["--rm", "--interactive", "--network=none", "--log-driver=none", &format!("--user={user}")]);
        run.args(self.engine.is_rootless_podman().then_some("--userns=keep-id"));
        run.args([&home.to_flag()?, helper_image]);
        for found in ask(run, &[])? {
            let own = Source::own(found.agent(), &self.entry.folder);
            if own.exists(host) {
                found.set_aside(&self.entry.folder, host)?;
            } else if found.is_unique(&self.entry.folder, host)? {
                // A copy of the host's is not taken on: two keepers of one refresh token would log each other out.
                found.store_in(&own)?;
                let program = found.agent().program();
                self.operator
                    .notify(format_args!("{}'s login of {program} is kept outside it from now on", self.entry.name));
            }
        }
        Ok(())
    }

    /// In a sandbox that runs, leaves nothing but stand-ins.
    pub(super) fn write_stand_ins(
        &self,
        applied: &Applied,
        loans: &Loans,
        credentials: Option<&Credentials>,
        was_adopted: bool,
        host: &Host,
    ) -> Result<()> {
        let mut stand_ins = loans.stand_ins(credentials, host)?;
        for found in self.real_logins(applied)? {
            if !was_adopted {
                found.set_aside(&self.entry.folder, host)?;
            }
            if stand_ins.iter().all(|stand_in| stand_in.agent != found.agent()) {
                stand_ins.push(StandIn::logged_out(found.agent()));
            }
        }
        if stand_ins.is_empty() { Ok(()) } else { ask(self.exec(applied)?, &stand_ins).map(drop) }
    }

    pub(super) fn check_logins(&self, applied: &Applied) -> Check {
        let outcome = self.real_logins(applied).and_then(|found| {
            let programs = Vec::from_iter(found.iter().map(|found| found.agent().program())).join(" and ");
            ensure!(
                found.is_empty(),
                "it has a real login of {programs}; to move it out: palisade restart {}",
                self.entry.name
            );
            Ok(())
        });
        Check::of("logins", "proxy", "the agents' logins in its home are stand-ins", outcome)
    }

    fn real_logins(&self, applied: &Applied) -> Result<Vec<Found>> {
        let real = |found: Found| found.is_real(&self.entry.folder).map(|is_real| is_real.then_some(found)).transpose();
        ask(self.exec(applied)?, &[])?.into_iter().filter_map(real).collect()
    }

    fn exec(&self, applied: &Applied) -> Result<Command> {
        let mut exec = self.engine.command()?;
        exec.args(["exec", "--interactive", "--workdir=/", &applied.container, PROGRAM]);
        Ok(exec)
    }
}

/// `program` is this one, with the sandbox's home in sight.
fn ask(mut program: Command, stand_ins: &[StandIn]) -> Result<Vec<Found>> {
    let answer = untrusted_output::capture(program.arg(HOME_VERB), &serde_json::to_vec(stand_ins)?);
    let answer = answer.context("cannot reach the logins in the sandbox's home")?;
    // The parser's own message could quote a token.
    let found: Option<Vec<Found>> = serde_json::from_str(&answer).ok();
    found
        .filter(|found| found.len() == Agent::ALL.len())
        .context("the sandbox's answer about its logins cannot be read")
}

/// The keeper's own side.
pub fn keep(folders: [Option<PathBuf>; 2], roots: &Path, tokens: &Path, operator: Operator) -> Result<()> {
    let sources =
        Agent::ALL.into_iter().zip(folders).filter_map(|(agent, folder)| Some(Source { agent, folder: folder? }));
    Keeper::new(sources.collect(), &fs_err::read_to_string(roots)?, operator).serve(tokens)
}
