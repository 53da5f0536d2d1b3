//! `palisade git-maintenance`

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use palisade_journal::feed::{self, Moment};
use palisade_journal::storage::{self, Storage};
use palisade_process::exit_code;
use palisade_system::display::{self, quoted};
use palisade_system::sandbox_paths::in_sandbox;
use palisade_system::state::StateHome;

use super::context::{current_directory, guard_here};
use crate::git_maintenance::Operation;
use crate::terminal::{OPERATOR, print_notice};

pub(super) fn run(operation: &Operation) -> Result<ExitCode> {
    let directory = current_directory()?;
    let Some(top) = palisade_system::git::work_tree_around(&directory) else {
        print_notice("this folder is not in a git work tree; change to one");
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
    let saved = operation.save(top, &directory, &guard.settings().protected_paths);
    let saved = saved.context("no checkpoint could be made, so nothing was done")?;
    OPERATOR.notify_each(saved.references.iter().map(|(name, commit)| format!("{name} was at {commit}")));
    if let Some(id) = &saved.run {
        print_notice(format_args!("saved; to take it back: {}palisade undo {id}", way_back(&saved.root, top)));
    }
    let status = palisade_integrations::clone::operators_git(OPERATOR)?.args(operation.arguments()).process().run()?;
    feed::settle(&saved.session, Moment::Ended(None));
    OPERATOR.notify_each(saved.run.and_then(|_| Storage::here().ok()).iter().flat_map(storage::tidy));
    if status.success() {
        writeln!(io::stdout(), "{command}")?;
    }
    Ok(exit_code(status))
}

/// The commands that lead to the history of `root`. A worktree that is removed has to be made and claimed again.
fn way_back(root: &Path, top: &Path) -> String {
    if root == top {
        return String::new();
    }
    let records = StateHome::existing().filter(|_| !in_sandbox()).map(|state| state.project_path(root));
    let name = records.as_deref().and_then(Path::file_name).map(|name| quoted(&display::path(name.as_ref())));
    let claim = name.map(|name| format!("palisade storage claim {name} && ")).unwrap_or_default();
    format!("mkdir {folder} && cd {folder} && {claim}", folder = quoted(&display::path(root)))
}
