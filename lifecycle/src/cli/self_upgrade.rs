//! `palisade self-upgrade`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use palisade_integrations::self_upgrade::cargo::CargoInstall;
use palisade_integrations::self_upgrade::release::Release;
use palisade_integrations::self_upgrade::{self, InstalledProgram};
use palisade_system::display;
use palisade_system::host::Host;

use super::output::print_line;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct Arguments {
    /// Show how Palisade was installed and which version is available, without upgrading
    #[arg(long)]
    dry_run: bool,
    /// `update` once meant `vendor` in AGRO, so its flags get an answer of their own.
    #[arg(long, aliases = ["from-remote", "ref", "force"], num_args = 0..=1, hide = true, action = clap::ArgAction::Append)]
    from: Option<Vec<String>>,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.from.is_none(),
        "this upgrades only the program; --from, --from-remote, --ref and --force belong to `palisade vendor`"
    );
    self_upgrade::refuse_in_sandbox()?;
    let host = Host::current(OPERATOR)?;
    let installed = InstalledProgram::find(&host)?;
    let (path, present) = (display::path(&installed.path), &installed.version);
    let is_due = |kind: String, update: Option<String>| {
        print_line(format!("{path} is {present}, {kind}"))?;
        match &update {
            None => print_line("palisade is up to date")?,
            Some(update) if arguments.dry_run => print_line(format!("palisade would be upgraded to {update}"))?,
            Some(_) => {}
        }
        anyhow::Ok(update.is_some() && !arguments.dry_run)
    };
    let upgraded = if let Some(cargo) = CargoInstall::of(&installed)? {
        is_due(format!("built by cargo from {cargo}"), cargo.available_update(host.operator)?)?
            .then(|| cargo.install(&installed))
    } else {
        let release = Release::latest(&installed, &host.state)?;
        let update = release.version.cmp_precedence(present).is_gt().then(|| release.version.to_string());
        let is_due = is_due(format!("a file with its releases at {}", release.publisher.address), update)?;
        is_due.then(|| release.install(&installed).map(|()| release.version.clone()))
    };
    if let Some(version) = upgraded.transpose()? {
        print_line(format!("it is now {version}"))?;
        print_notice("hooks and sandboxes keep their own copies; to see which are older: palisade doctor");
    }
    Ok(ExitCode::SUCCESS)
}
