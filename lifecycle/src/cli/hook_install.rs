//! `palisade guard install` and `uninstall`

use std::cell::Cell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};
use clap::Args;
use palisade_hook::install::installer::{FileChange, HookInstaller, LOCK};
use palisade_hook::install::server_policy::{ADMINS_REMEDY, ServerPolicy};
use palisade_hook::install::{Harness, Scope, claude_version};
use palisade_policies::text::printable;
use palisade_process::Process;
use palisade_system::host::Host;
use palisade_system::{disk, display};

use super::output::succeeded;
use crate::cli::choices;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct Target {
    /// The agents whose settings to change [default: those found on this machine]
    #[arg(value_parser = choices::harness(), value_name = "AGENT")]
    agents: Vec<Harness>,
    /// Change this project's agent settings instead of your user settings
    #[arg(long, conflicts_with = "managed")]
    project: bool,
    /// Change the system-wide agent settings, which users cannot override; needs root
    #[arg(long)]
    managed: bool,
    /// Show the changes without making them
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub(super) struct Install {
    #[command(flatten)]
    target: Target,
    /// Also disable user and project hooks, which could rewrite a call after the guard has checked it
    #[arg(long, requires = "managed")]
    exclusive: bool,
}

pub(super) fn install(Install { target, exclusive }: &Install) -> Result<ExitCode> {
    target.for_each(Harness::is_present, |installer| {
        let changes = installer.changes_to_install(*exclusive)?;
        if !target.dry_run {
            installer.install_program()?;
        }
        target.apply_and_report(installer, &changes, "installed", "already installed")?;
        // Root is not to run a program from the user's PATH.
        if installer.harness == Harness::ClaudeCode && !target.managed {
            OPERATOR
                .notify_each(claude_version::too_old(installer.host).map(|why| format!("{why}; run: claude update")));
        }
        if target.dry_run { Ok(()) } else { installer.trust().and_then(|()| check_server_policy(installer)) }
    })
}

/// The shell looks it up, since an account that is not in /etc/passwd needs a module that crashes a static program.
fn home_of(user: &str) -> Option<PathBuf> {
    let user = Some(user).filter(|name| name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c)))?;
    let home = Process::new(Command::new("/bin/sh").args(["-c", &format!("echo ~{user}")])).read().ok()?;
    Some(PathBuf::from(home)).filter(|home| home.is_absolute())
}

/// Fails if an organisation's policy keeps Claude Code from running the hook that was just written.
fn check_server_policy(HookInstaller { harness, scope, host }: HookInstaller) -> Result<()> {
    if harness != Harness::ClaudeCode {
        return Ok(());
    }
    // Under sudo, the policy is in the home of whoever called.
    let caller = host.variable("SUDO_USER").and_then(|name| home_of(name.to_str()?));
    let folders = [harness.folder(host)].into_iter().chain(caller.map(|home| home.join(".claude")));
    for policy in folders.filter_map(|folder| ServerPolicy::cached_in(&folder)).filter(|policy| !policy.has_hook()) {
        if let Some(obstacle) = policy.obstacle() {
            bail!("the hook is written but does not run: {obstacle}; {ADMINS_REMEDY}");
        }
        ensure!(
            scope != Scope::Managed || !policy.skips_managed_file(),
            "the hook is written but does not run: {}; {ADMINS_REMEDY}, or run without sudo: palisade guard install claude-code",
            policy.skipping_notice()
        );
    }
    Ok(())
}

pub(super) fn uninstall(target: &Target) -> Result<ExitCode> {
    let has_spoken = Cell::new(false);
    let remove = |installer: HookInstaller| match installer.changes_to_uninstall() {
        Ok(changes) if changes.is_empty() && target.agents.is_empty() => Ok(()),
        changes => {
            has_spoken.set(true);
            target.apply_and_report(installer, &changes?, "removed", "not installed")
        }
    };
    let status = target.for_each(|_, _| true, remove)?;
    if !has_spoken.get() {
        writeln!(io::stdout(), "not installed for any agent")?;
    }
    Ok(status)
}

impl Target {
    /// One agent's broken file does not keep the guard from the others.
    fn for_each(
        &self,
        by_default: fn(Harness, &Host) -> bool,
        act: impl Fn(HookInstaller) -> Result<()>,
    ) -> Result<ExitCode> {
        let host = Host::current(OPERATOR)?;
        let scope = match (self.project, self.managed) {
            (true, _) => Scope::Project(palisade_project::root_around(&host)),
            (_, true) => Scope::Managed,
            _ => Scope::User,
        };
        ensure!(
            !self.managed || self.dry_run || nix::unistd::geteuid().is_root(),
            "--managed needs root; run this with sudo"
        );
        let installer = |harness| HookInstaller { harness, scope, host: &host };
        let mut agents = self.agents.clone();
        if agents.is_empty() {
            let all = Harness::ALL.into_iter();
            agents.extend(
                all.filter(|&harness| by_default(harness, &host) && !installer(harness).hook_files().is_empty()),
            );
            ensure!(
                !agents.is_empty(),
                "no agent was found; name one: palisade guard install claude-code{}",
                scope.flag()
            );
        }
        let _lock = disk::lock(&host.state.path().join(LOCK))?;
        let failures = agents.iter().filter_map(|&harness| Some((harness, act(installer(harness)).err()?)));
        Ok(succeeded(failures.map(|(harness, error)| print_notice(format_args!("{harness}: {error:#}"))).count() == 0))
    }

    fn apply_and_report(
        &self,
        installer: HookInstaller,
        changes: &[FileChange],
        done: &str,
        needless: &str,
    ) -> Result<()> {
        let mut output = io::stdout().lock();
        if changes.is_empty() {
            writeln!(output, "{}: {needless}", installer.harness)?;
        }
        for change in changes {
            if self.dry_run {
                writeln!(output, "{}: would change {}", installer.harness, display::path(&change.path))?;
                differing_lines(change)
                    .try_for_each(|(sign, line)| writeln!(output, "{sign} {}", printable(&line.replace('\t', "  "))))?;
            } else {
                change.apply()?;
                if change.after.contains("allowManagedHooksOnly") && !change.after.contains("--managed") {
                    print_notice(
                        "allowManagedHooksOnly is still set there, which keeps users' and projects' hooks off",
                    );
                }
                writeln!(output, "{}: {done} ({})", installer.harness, display::path(&change.path))?;
            }
        }
        Ok(())
    }
}

/// What lies between the common start and the common end, without any credential in it.
fn differing_lines(change: &FileChange) -> impl Iterator<Item = (char, String)> {
    let (before, after): (Vec<_>, Vec<_>) = (change.before.lines().collect(), change.after.lines().collect());
    let same = |(old, new): &(&&str, &&str)| old.trim_end_matches(',') == new.trim_end_matches(',');
    let start = before.iter().zip(&after).take_while(same).count();
    let end = before[start..].iter().rev().zip(after[start..].iter().rev()).take_while(same).count();
    let marked = |sign, lines: &[&str]| -> Vec<_> {
        lines[start..lines.len() - end]
            .iter()
            .map(|line| (sign, palisade_hook::redaction::for_log(line, &Default::default())))
            .collect()
    };
    [marked('-', &before), marked('+', &after)].concat().into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_is_found_by_its_users_name_which_stays_text() {
        assert_eq!(home_of("root"), Some("/root".into()));
        assert_eq!([home_of("no-such-user"), home_of("root; echo")], [None, None]);
    }
}
