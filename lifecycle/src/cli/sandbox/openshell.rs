//! `palisade sandbox install openshell`

use std::process::ExitCode;

use anyhow::Result;
use palisade_process::exit_code;
use palisade_system::host::Host;
use palisade_system::terminal::{self, say};

use super::request::{Request, announce_reach};
use crate::cli::output::print_line;
use crate::runtimes::openshell::{self, NotCreated};
use crate::sandboxes::Registry;

/// It asks nothing, and a create that fails passes on its status.
pub(super) fn install(host: &Host, registry: &Registry, request: Request) -> Result<ExitCode> {
    terminal::never_ask();
    openshell::require_gateway()?;
    let (entry, lock) = match request.named(registry)? {
        Some(named) => named,
        None => registry.unused(openshell::is_taken)?,
    };
    let edit = request.into_edit(&entry, openshell::RUNTIME.into(), |_, _| Ok(()))?;
    let plan = match openshell::install(&entry, host, &edit, &lock) {
        Ok(plan) => plan,
        Err(error) => {
            let not_created: NotCreated = error.downcast()?;
            say(&not_created);
            return Ok(exit_code(not_created.0));
        }
    };
    announce_reach(&entry, Some(&plan.egress))?;
    print_line("Its boundary is OpenShell's. The guard is not in it, so no command is judged")?;
    print_line(format!("next: palisade shell {}", entry.name))?;
    Ok(ExitCode::SUCCESS)
}
