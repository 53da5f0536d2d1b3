//! `palisade git-maintenance`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use palisade_process::exit_code;
use palisade_system::display::{self, quoted};

use super::context::{current_directory, guard_here};
use crate::git_maintenance::Operation;
use crate::terminal::{OPERATOR, print_notice};

pub(super) fn run(operation: &Operation) -> Result<ExitCode> {
    let directory = current_directory()?;
    let Some(top) = palisade_system::git::work_tree_around(&directory) else {
        print_notice("this is no git work tree; change to one");
        return Ok(ExitCode::from(2));
    };
    let words: Vec<String> = operation.arguments().into_iter().map(quoted).collect();
    let command = format!("git {}", words.join(" "));
    // This is a way round the rules against losing work, and not round the merge gate.
    let guard = guard_here()?;
    let verdict = guard.check(&command);
    if let Some(gate) = verdict.findings().iter().find(|finding| finding.rule == "merge-gate") {
        bail!("`{command}` {}. {}", gate.step.effect, gate.reason);
    }
    if let Some((id, root)) = operation
        .checkpoint(top, &directory, &guard.settings().protected_paths)
        .context("no checkpoint could be made, so nothing was done")?
    {
        let folder = quoted(&display::path(&root));
        let enter = if root == top { String::new() } else { format!("mkdir {folder} && cd {folder} && ") };
        print_notice(format_args!("checkpoint taken; to see it: {enter}palisade undo {id}"));
    }
    let status = palisade_integrations::clone::operators_git(OPERATOR)?.args(operation.arguments()).process().run()?;
    if status.success() {
        writeln!(io::stdout(), "{command}")?;
    }
    Ok(exit_code(status))
}
