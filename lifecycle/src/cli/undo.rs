//! `palisade undo`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use palisade_journal::checkpoint::restore::{RestoreAction, Restorer};
use palisade_journal::checkpoint::store::{self, Checkpoint};
use palisade_journal::exit_audit;
use palisade_journal::records::GuardRecords;
use palisade_policies::text::printable;
use palisade_sandbox::long_lived;
use palisade_system::git::Git;
use palisade_system::state::StateHome;
use palisade_system::{display, sandbox_paths};
use serde_json::json;

use super::context::current_directory;
use super::output;
use crate::terminal::{OPERATOR, print_notice};

const FILES_SHOWN: usize = 30;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// [default: the latest that has something to bring back]
    id: Option<String>,
    /// List this project's checkpoints
    #[arg(long, conflicts_with_all = ["id", "yes", "dry_run"])]
    list: bool,
    /// Print the list as JSON
    #[arg(long, requires = "list")]
    json: bool,
    /// Show every file that would come back, and stop
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let guard = palisade_hook::guard_in(&current_directory()?, sandbox_paths::in_sandbox());
    let project = guard.root();
    let records = GuardRecords::visible(Some(project))?;
    store::expire(&records);
    let checkpoints = store::list(&records);
    if !sandbox_paths::in_sandbox() && arguments.id.is_none() {
        point_to_sandboxes(project);
    }
    if arguments.list {
        return list(&checkpoints, arguments.json);
    }
    let (git, home) = (Git::for_project(project), std::env::home_dir().unwrap_or_default());
    let restorer = Restorer { project, home: &home, protected: &guard.settings().protected_paths, git: &git };
    let (checkpoint, fates) = choose(&checkpoints, arguments.id.as_deref(), &restorer)?;
    preview(checkpoint, &fates, if arguments.dry_run { usize::MAX } else { FILES_SHOWN })?;
    if arguments.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let count = |fates: &[(PathBuf, RestoreAction)], wanted| fates.iter().filter(|(_, fate)| *fate == wanted).count();
    if !arguments.yes && count(&fates, RestoreAction::Restore) > 0 {
        match OPERATOR.confirm(format_args!("Restore {}?", files(count(&fates, RestoreAction::Restore))))? {
            Some(true) => {}
            Some(false) => bail!("nothing was restored"),
            None => bail!(
                "nothing was restored, as there is no terminal to ask on; use: palisade undo {} --yes",
                checkpoint.id
            ),
        }
    }
    let restore = || restorer.run(checkpoint, true);
    // A forged checkpoint can plant whatever its sandbox could have.
    let fates = if sandbox_paths::in_sandbox() {
        restore()
    } else {
        exit_audit::audited(project, &StateHome::open()?, &git, OPERATOR, restore)
    }?;
    checkpoint.mark_undone().context("cannot mark the checkpoint as undone")?;
    writeln!(io::stdout(), "restored {}", files(count(&fates, RestoreAction::Restore)))?;
    if count(&fates, RestoreAction::Newer) > 0 {
        print_notice(format_args!(
            "newer files were kept. For the saved one, move the newer away, then: palisade undo {}",
            checkpoint.id
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Their checkpoints are not among ours, so the latest here may be of another delete altogether.
fn point_to_sandboxes(project: &Path) {
    for entry in long_lived::entries().unwrap_or_default() {
        if entry.checkout().is_ok_and(|checkout| checkout.is_some_and(|checkout| project.starts_with(checkout))) {
            let name = &entry.name;
            print_notice(format_args!(
                "for what was deleted in the sandbox {name}: palisade shell {name} -- palisade undo"
            ));
        }
    }
}

fn files(count: usize) -> String {
    format!("{count} file{}", if count == 1 { "" } else { "s" })
}

type Fates = Vec<(PathBuf, RestoreAction)>;

/// A checkpoint is taken before a call runs, so some are for deletes that never happened.
fn choose<'a>(checkpoints: &'a [Checkpoint], id: Option<&str>, restorer: &Restorer) -> Result<(&'a Checkpoint, Fates)> {
    let fates = |checkpoint: &Checkpoint| {
        restorer.run(checkpoint, false).with_context(|| format!("checkpoint {} is unusable", checkpoint.id))
    };
    if let Some(id) = id {
        let named = checkpoints.iter().find(|checkpoint| checkpoint.id == id);
        let named =
            named.with_context(|| format!("this project has no checkpoint {id}; see `palisade undo --list`"))?;
        return Ok((named, fates(named)?));
    }
    let mut only_conflicts = None;
    for checkpoint in checkpoints.iter().filter(|checkpoint| !checkpoint.is_undone) {
        match fates(checkpoint) {
            Ok(fates) if fates.iter().any(|(_, fate)| *fate == RestoreAction::Restore) => {
                return Ok((checkpoint, fates));
            }
            Ok(fates) if !checkpoint.description()?.references.is_empty() => return Ok((checkpoint, fates)),
            Ok(fates) if !fates.is_empty() => _ = only_conflicts.get_or_insert((checkpoint, fates)),
            Ok(_) => {}
            Err(error) => print_notice(format_args!("{error:#}")),
        }
    }
    only_conflicts.with_context(|| {
        let why = if checkpoints.is_empty() {
            "only a delete that an agent's hook sees is saved"
        } else {
            "see `palisade undo --list`"
        };
        format!("there is nothing to undo in {}; {why}", display::path(restorer.project))
    })
}

fn first_line(call: &str) -> String {
    printable(&call.lines().next().unwrap_or_default().chars().take(100).collect::<String>()).into_owned()
}

fn preview(checkpoint: &Checkpoint, fates: &[(PathBuf, RestoreAction)], shown: usize) -> Result<()> {
    let (description, mut output) = (checkpoint.description()?, io::stdout().lock());
    writeln!(
        output,
        "checkpoint {}, {:.0}, before: {}",
        checkpoint.id,
        checkpoint.time,
        first_line(&description.call)
    )?;
    for (fate, label) in [
        (RestoreAction::Restore, "restore"),
        (RestoreAction::Newer, "keep newer"),
        (RestoreAction::Protected, "skip protected"),
        (RestoreAction::Refused, "refuse"),
    ] {
        let names: Vec<&Path> = fates.iter().filter(|(_, its)| *its == fate).map(|(name, _)| name.as_path()).collect();
        names.iter().take(shown).try_for_each(|name| writeln!(output, "  {label:14}  {}", display::path(name)))?;
        if names.len() > shown {
            writeln!(output, "  {label:14}  and {} more", names.len() - shown)?;
        }
    }
    for (name, commit) in &description.references {
        let (name, commit) = (printable(name), display::quoted(&printable(commit)));
        writeln!(
            output,
            "  {name} was at {commit}. Branches are left alone; for a new one there: git branch recovered {commit}"
        )?;
    }
    Ok(())
}

fn list(checkpoints: &[Checkpoint], as_json: bool) -> Result<ExitCode> {
    let described: Vec<_> =
        checkpoints.iter().filter_map(|checkpoint| Some((checkpoint, checkpoint.description().ok()?))).collect();
    let mut output = io::stdout().lock();
    if as_json {
        let rows = described.iter().map(|(it, description)| {
            json!({"id": it.id, "time": it.time, "files": description.files, "bytes": it.bytes, "undone": it.is_undone, "call": description.call})
        });
        writeln!(output, "{}", output::json_line(&rows.collect()))?;
    } else if described.is_empty() {
        print_notice("this project has no checkpoints");
    } else {
        for (it, description) in described {
            let state = if it.is_undone { "undone" } else { "" };
            writeln!(
                output,
                "{}  {:.0}  {:>12}  {state:6}  {}",
                it.id,
                it.time,
                files(description.files),
                first_line(&description.call)
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
