//! Entries that change the whole host: their steps are shown, agreed to, and then run as root.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use nix::unistd::geteuid;
use palisade_process::Process;
use palisade_system::operator::Operator;
use palisade_system::programs::{Programs, ROOTS_PATH};

use super::install::Outcome;
use super::prefix::{Receipt, remove};
use super::probe::{InstallState, probe};
use super::{Item, Prefix};

pub fn install(item: &Item, prefix: &Prefix, force: bool, is_agreed: bool, operator: Operator) -> Result<Outcome> {
    let (id, found) = (&item.id, probe(item, prefix, operator));
    if let Some(path) = found.path.filter(|_| found.state == InstallState::External && !force) {
        return Ok(Outcome::Found(path));
    }
    if let Some(wanted) = &item.system {
        let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let system = release.lines().find_map(|line| line.strip_prefix("ID=")).unwrap_or("another system");
        let system = system.trim_matches(['"', '\'']);
        ensure!(system == wanted, "the steps for {id} are written for {wanted}, and this is {system}");
    }
    let steps: String = item
        .root_steps
        .iter()
        .zip(1..)
        .map(|(step, n)| format!("\n{n:3}. {}", step.trim().replace('\n', "\n     ")))
        .collect();
    operator.notify(format_args!(
        "{id} is installed by running these steps as root, and Palisade cannot undo them:{steps}"
    ));
    match if is_agreed { Some(true) } else { operator.confirm("Run them?")? } {
        Some(true) => {}
        Some(false) => bail!("nothing was run"),
        None => {
            bail!(
                "there is no terminal to ask on; if you mean it: palisade {} install {id} --host --yes",
                item.catalog_kind
            )
        }
    }
    let _lock = prefix.lock(operator)?;
    // The program may work long before the last step has run.
    prefix.record(item.catalog_kind, id, &Receipt::default())?;
    for (step, number) in item.root_steps.iter().zip(1..) {
        operator.notify(format_args!("step {number} of {}", item.root_steps.len()));
        let status = Process::new(as_root(step)?).stdout_to_stderr().run()?;
        ensure!(status.success(), "step {number} failed ({status}); what ran before it stays, and {id} is incomplete");
    }
    let version = prefix.check(&item.check())?;
    remove(&prefix.receipt_file(item.catalog_kind, id)).map(|()| Outcome::Installed(version))
}

/// The command for one step, with only the system's programs on its PATH. Under sudo, `SUDO_USER` names the operator.
fn as_root(step: &str) -> Result<Command> {
    let mut command = Programs::outside(&[]).command(if geteuid().is_root() { "/usr/bin/env" } else { "sudo" })?;
    command.args((!geteuid().is_root()).then_some("/usr/bin/env"));
    command
        .args([&format!("PATH={ROOTS_PATH}"), "DEBIAN_FRONTEND=noninteractive", "/bin/sh", "-ec", step])
        .current_dir("/");
    Ok(command)
}
