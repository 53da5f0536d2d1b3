//! `palisade task accept`

use anyhow::{Result, ensure};
use palisade_system::display;
use palisade_system::host::Host;
use palisade_tasks::{Merge, TaskName, Tasks};

use super::{diff, long_lived_sandbox};
use crate::cli::diff::Printer;
use crate::cli::journal::count;
use crate::cli::output::print_line;
use crate::terminal::{confirm, print_notice};

const COMMITS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The task's name
    name: TaskName,
    /// Keep the task after merging, so that its agent can continue
    #[arg(long)]
    keep: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// With --yes, also merge changes to hooks and settings, which can then run code on this machine
    #[arg(long, requires = "yes")]
    with_protected: bool,
}

pub(super) fn run(host: &Host, tasks: &Tasks, arguments: &Arguments) -> Result<()> {
    let (name, locked) = (&arguments.name, tasks.lock(&arguments.name)?);
    let (merge, sandbox) = (locked.plan_merge()?, long_lived_sandbox(host, &locked.task)?);
    let (into, is_empty, nested) =
        (merge.into.clone(), merge.is_empty(), locked.task.repositories_with_work(&merge.work)?);
    let goes_on = arguments.keep || sandbox.is_some() || !nested.is_empty();
    preview(&merge, name)?;
    diff::name_the_rest(&locked.task, &merge.work);
    ensure!(
        merge.protected.is_empty() || !arguments.yes || arguments.with_protected,
        "nothing was changed: the protected files above can make your git, agents or editor run code. \
         If you want them: palisade task accept {name} --yes --with-protected"
    );
    let question = match merge.protected.len() {
        _ if is_empty => format!("Finish task {name}?"),
        0 => format!("Merge task {name} into {into}?"),
        files => format!("Merge task {name} into {into}, with the {} above?", count(files, "protected file")),
    };
    confirm(&question, arguments.yes || is_empty && goes_on)?;
    let commit = merge.apply()?;
    if !is_empty {
        print_notice(format_args!("merged task {name} into {into}, which is now at {commit:.12}"));
    }
    drop(merge);
    if let Some(sandbox) = sandbox {
        print_notice(format_args!("the task stays, since the sandbox {sandbox} works on it"));
    } else if !nested.is_empty() {
        let nested = display::paths(&nested);
        print_notice(format_args!(
            "the task stays, since only it has the work in the repositories {nested}. Push that, then: palisade task drop {name}"
        ));
    } else if !goes_on {
        locked.remove(true)?;
        print_notice(format_args!("removed task {name}; to bring it back: palisade task restore {name}"));
    }
    Ok(())
}

fn preview(merge: &Merge, name: &TaskName) -> Result<()> {
    if merge.is_empty() {
        return Ok(print_line(format!("{} already has all the work of task {name}", merge.into))?);
    }
    let (commits, uncommitted) = (merge.work.commits()?, merge.work.uncommitted()?.len());
    if uncommitted > 0 {
        print_line(format!("{}, as a new commit", count(uncommitted, "uncommitted file")))?;
    }
    commits.iter().take(COMMITS_SHOWN).try_for_each(print_line)?;
    if commits.len() > COMMITS_SHOWN {
        print_line(format!("and {} more", commits.len() - COMMITS_SHOWN))?;
    }
    if let earlier @ [_, ..] = &merge.earlier_commits()?[..] {
        let (into, earlier) = (&merge.into, display::short_list(earlier, 8));
        print_notice(format_args!(
            "the task started from commits of yours that {into} lacks, so they are merged too: {earlier}"
        ));
    }
    Printer::for_review().gits(&merge.diff(&["--stat"], &[])?, false)?;
    for change in &merge.protected {
        print_line(format!("protected: {} is {}", display::path(&change.path), change.what))?;
        Printer::for_review().gits(&merge.diff(&["--patch", "--text"], std::slice::from_ref(&change.path))?, true)?;
    }
    Ok(())
}
