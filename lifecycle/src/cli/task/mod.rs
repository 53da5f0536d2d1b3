//! `palisade task`

mod accept;
mod diff;
mod list;
pub(super) mod lookup;

use std::process::ExitCode;

use anyhow::{Result, bail};
use palisade_access::settings;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_sandbox::long_lived::{Name, Registry};
use palisade_system::host::Host;
use palisade_tasks::{LockedTask, Task, TaskName, Tasks};

pub(super) use self::diff::{Form, show as show_diff};
use super::journal::count;
use super::output::print_line;
use crate::terminal::{OPERATOR, confirm, print_notice};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List this project's tasks, with their state, commits and changes. `palisade run --task NAME` starts one
    List(list::Arguments),
    /// Show a task's changes, committed or not
    Diff(diff::Arguments),
    /// Merge a task's work into your branch, and remove the task
    Accept(accept::Arguments),
    /// Remove a task and its branch; it can be restored for 30 days
    Drop {
        /// The task's name
        name: TaskName,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
    /// Restore a task that was dropped or accepted
    Restore {
        /// The task's name
        name: TaskName,
        /// The task's ID from `task list --all`, if several tasks had that name [default: the latest]
        #[arg(long)]
        id: Option<String>,
    },
}

pub(super) fn run(command: &Command) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let tasks = Tasks::around(&host);
    match command {
        Command::List(arguments) => list::run(&tasks, arguments),
        Command::Diff(arguments) => diff::run(&host, &tasks, arguments),
        Command::Accept(arguments) => accept::run(&host, &tasks, arguments),
        Command::Drop { name, yes } => drop_task(&host, tasks.lock(name)?, *yes),
        Command::Restore { name, id } => restore(&host, &tasks, name, id.as_deref()),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn drop_task(host: &Host, locked: LockedTask, is_confirmed: bool) -> Result<()> {
    let (task, name) = (&locked.task, locked.task.name.clone());
    if let Some(sandbox) = long_lived_sandbox(host, task)? {
        bail!("the sandbox {sandbox} works on task {name}; remove that first: palisade destroy {sandbox}");
    }
    if let Ok(summary) = task.work().and_then(|work| work.summary(&[])) {
        let (commits, files) = (count(summary.commits, "commit"), count(summary.uncommitted, "uncommitted file"));
        print_line(format!("task {name} has {commits} that your branch lacks, and {files}"))?;
    }
    confirm(&format!("Drop task {name}?"), is_confirmed)?;
    locked.remove(false)?;
    print_notice(format_args!("dropped task {name}; to bring it back: palisade task restore {name}"));
    Ok(())
}

pub(super) fn restore(host: &Host, tasks: &Tasks, name: &TaskName, id: Option<&str>) -> Result<()> {
    tasks.restore(name, id, host, &checkouts_settings(host, tasks)?)?;
    print_notice(format_args!("restored task {name}; to continue it: palisade run --task {name}"));
    Ok(())
}

fn checkouts_settings(host: &Host, tasks: &Tasks) -> Result<Settings> {
    settings::load_trusted(&settings::nearby_sources(host, &tasks.checkout), Settings::default())
}

/// For `sandbox install --task`: makes the task if need be, and puts it in the place of the checkout in `flags`.
pub(super) fn give_to_sandbox(host: &Host, name: &TaskName, flags: &mut Settings) -> Result<LockedTask> {
    let checkout = flags.checkout.clone().map_or_else(|| Project::around(host).map(|it| it.root), Ok)?;
    if let Some(why) = palisade_broker::why_unavailable() {
        bail!("{}", palisade_sandbox::spec::why_no_task(why.cause()));
    }
    let tasks = Tasks::of(host, &host.state.checkout_of(&checkout));
    let mut settings = checkouts_settings(host, &tasks)?;
    settings.access.expose.extend(flags.access.expose.clone());
    let mut locked = tasks.make_or_resume(name, host, &settings)?;
    if long_lived_sandbox(host, &locked.task)?.is_none() {
        locked.choose_ports(&mut flags.access.publish)?;
    }
    flags.checkout = Some(locked.task.root.clone());
    Ok(locked)
}

/// One whose checkout it is, running or not.
fn long_lived_sandbox(host: &Host, task: &Task) -> Result<Option<Name>> {
    let mut entries = Registry::open(&host.state)?.entries()?.into_iter();
    Ok(entries.find(|it| it.checkout().is_ok_and(|root| root.as_ref() == Some(&task.root))).map(|it| it.name))
}
