//! `palisade sandbox install openshell`

use std::process::ExitCode;

use anyhow::Result;
use palisade_policies::settings::{Layer, Settings};

use super::install::{announce_reach, finish_flags, require_same_runtime, settle};
use crate::cli::columns::print_line;
use crate::host::Host;
use crate::openshell::{self, NotCreated};
use crate::report::{self, say};
use crate::sandboxes::{self, Name, Registry};

/// It asks nothing, and a create that fails passes on its status.
pub(super) fn install(
    host: &Host,
    registry: &Registry,
    name: Option<Name>,
    version: Option<String>,
    mut flags: Settings,
) -> Result<ExitCode> {
    report::never_ask();
    openshell::require_gateway()?;
    let (entry, turn) = match name.map(|name| registry.entry(name)) {
        Some(entry) => sandboxes::take_turn(&entry).map(|turn| (entry, turn))?,
        None => registry.unused(openshell::is_taken)?,
    };
    require_same_runtime(&entry, openshell::RUNTIME)?;
    let present = finish_flags(host, &entry, &mut flags)?;
    // No home is ever moved: the plan refuses every setting about one.
    settle(&entry, &present, &mut flags, version, true)?;
    let edit = |settings: &mut Settings| {
        settings.overlay(flags.clone());
        Ok(())
    };
    let plan = match openshell::install(&entry, host, &edit, &turn) {
        Ok(plan) => plan,
        Err(error) => {
            let not_created: NotCreated = error.downcast()?;
            say(&not_created);
            return Ok(report::exit_code(not_created.0));
        }
    };
    announce_reach(&entry, Some(&plan.egress))?;
    print_line("Its boundary is OpenShell's. The guard is not in it, so no command is judged")?;
    print_line(format!("next: palisade shell {}", entry.name))?;
    Ok(ExitCode::SUCCESS)
}
