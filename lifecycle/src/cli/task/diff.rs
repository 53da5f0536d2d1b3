//! `palisade task diff`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_system::host::Host;
use palisade_system::{display, paths};
use palisade_tasks::{Task, TaskName, Tasks, Work};
use serde_json::json;

use crate::cli::diff::Printer;
use crate::cli::journal::count;
use crate::cli::output;
use crate::terminal::print_notice;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The task's name
    name: TaskName,
    /// Limit the command to these files or folders [default: all]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Args)]
pub(crate) struct Form {
    /// Show one line per file, with the size of its change
    #[arg(long)]
    pub(crate) stat: bool,
    /// Include the contents of binary files, so that `git apply` can apply them
    #[arg(long, conflicts_with_all = ["stat", "json"])]
    pub(crate) binary: bool,
    /// Print the list of changes as JSON, without file contents
    #[arg(long, conflicts_with = "stat")]
    pub(crate) json: bool,
}

pub(super) fn run(host: &Host, tasks: &Tasks, Arguments { name, paths, form }: &Arguments) -> Result<()> {
    show(host, &tasks.get(name)?, paths, form)
}

/// `paths` are as they were typed.
pub(crate) fn show(host: &Host, task: &Task, paths: &[PathBuf], form: &Form) -> Result<()> {
    let checkout = host.state.checkout_of(&task.root);
    let name_of = |typed: &PathBuf| {
        let path = host.absolute(typed, &host.directory);
        let path = path.parent().zip(path.file_name()).map_or(path.clone(), |(to, last)| paths::resolve(to).join(last));
        let name = path.strip_prefix(&task.root).or_else(|_| path.strip_prefix(&checkout)).ok();
        name.map(|it| Path::new(".").join(it))
            .with_context(|| format!("{} is not in the project", display::path(typed)))
    };
    let (paths, work) = (paths.iter().map(name_of).collect::<Result<Vec<_>>>()?, task.work()?);
    let summary = work.summary(&paths)?;
    if form.json {
        let texts = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|it| it.to_string_lossy().into_owned()));
        return output::print_json(&json!({
            "name": task.name.as_str(), "branch": task.branch(), "commits": work.commits()?, "files": summary.files,
            "uncommitted": texts(&work.uncommitted()?), "leftOut": texts(&work.left_out), "held": texts(&held_paths(task)),
        }));
    }
    let (commits, files) = (count(summary.commits, "commit"), count(summary.uncommitted, "uncommitted file"));
    let nothing = if summary.files.is_empty() { "; there is no change to show" } else { "" };
    print_notice(format_args!("task {}: {commits} and {files}{nothing}", task.name));
    name_the_rest(task, &work);
    let option = if form.stat {
        "--stat"
    } else if form.binary {
        "--binary"
    } else {
        "--patch"
    };
    Ok(Printer::new().gits(&work.diff(&[option], &paths)?, !form.stat)?)
}

fn held_paths(task: &Task) -> Vec<PathBuf> {
    task.held_changes().into_iter().map(|change| change.path).collect()
}

/// What the task has that its diff and its merge do not.
pub(super) fn name_the_rest(task: &Task, work: &Work) {
    let name = &task.name;
    if !work.left_out.is_empty() {
        print_notice(format_args!("left out, as secret files or repositories: {}", display::paths(&work.left_out)));
    }
    if let held @ [_, ..] = &held_paths(task)[..] {
        let held = display::paths(held);
        print_notice(format_args!(
            "held, and left out unless committed: {held}. See `palisade held show --task {name}`"
        ));
    }
    if !task.stash().is_empty() {
        print_notice(format_args!("the task's stash is left out. See `palisade run --task {name} -- git stash list`"));
    }
}
