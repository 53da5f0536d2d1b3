//! `palisade storage`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use palisade_journal::storage::prune::{Choice, Prune};
use palisade_journal::storage::usage::{OwnerUsage, Usage};
use palisade_journal::storage::{Kind, size};
use palisade_policies::settings::ProjectRecord;
use palisade_project::Project;
use palisade_system::display;
use palisade_system::host::Host;

use super::output::{self, print_line};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Delete the oldest history until storage is within its size limit, or delete what the flags select
    Prune(PruneArguments),
    /// Give this project the settings, homes and history of a project whose folder has moved or gone
    Claim {
        /// The old project's name, as `palisade storage` lists it
        name: String,
    },
}

#[derive(Args)]
struct PruneArguments {
    /// Delete only data that has not changed for this long, such as 12h, 7d or 2w
    #[arg(long, value_name = "AGE", value_parser = age)]
    older_than: Option<Duration>,
    /// Delete the data of one project [default: this project]
    #[arg(long, value_name = "NAME", conflicts_with = "gone")]
    project: Option<Option<String>>,
    /// Delete the data and homes of projects whose folder has moved or gone
    #[arg(long)]
    gone: bool,
    /// Also delete sandboxes' private homes, with their logins and transcripts
    #[arg(long)]
    homes: bool,
    /// Delete a home even if it contains unpushed git work
    #[arg(long)]
    force: bool,
    /// Show what would be deleted, without deleting it
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let hours = match unit.trim() {
        "h" | "hour" | "hours" => Some(1),
        "" | "d" | "day" | "days" => Some(24),
        "w" | "week" | "weeks" => Some(7 * 24),
        _ => None,
    };
    let seconds = hours.zip(number.parse::<u32>().ok()).map(|(hours, count)| hours * 3600 * u64::from(count));
    seconds.map(Duration::from_secs).ok_or("write a number of hours, days or weeks, such as 12h, 7d or 2w")
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    match &arguments.command {
        None => show(&host, arguments.json)?,
        Some(Command::Prune(arguments)) => return prune(&host, arguments),
        Some(Command::Claim { name }) => {
            let root = Project::around(&host)?.root;
            host.state.claim_project(&root, &folder_named(&host, name)?)?;
            print_line(format!("{} now has what was kept as {name}", display::path(&root)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn folder_named(host: &Host, name: &str) -> Result<PathBuf> {
    let found =
        host.state.project_folders().into_iter().find(|folder| folder.file_name().is_some_and(|its| its == name));
    found.with_context(|| format!("nothing is kept under the name {name}; see `palisade storage`"))
}

fn show(host: &Host, as_json: bool) -> Result<()> {
    let usage = Usage::measure(&host.state)?;
    if as_json {
        return output::print_json(&usage);
    }
    let row = |it: &OwnerUsage, place: String| {
        let cell = |bytes: u64| output::or_dash((bytes > 0).then(|| size(bytes)));
        let [journal, held, homes, tmp, logs, quarantine] =
            [it.journal + it.checkpoints, it.held, it.homes, it.tmp, it.logs, it.quarantine].map(cell);
        [it.name.clone(), journal, held, homes, tmp, logs, quarantine, place]
    };
    let place = |it: &OwnerUsage| match &it.path {
        Some(path) if it.gone => format!("{path} (gone)"),
        Some(path) => path.clone(),
        None => "not known until it is next used".into(),
    };
    let projects = usage.projects.iter().map(|it| row(it, place(it)));
    let sandboxes = usage.sandboxes.iter().map(|it| row(it, "a long-lived sandbox".into()));
    let heading = ["NAME", "JOURNAL", "HELD", "HOMES", "TMP", "LOGS", "QUARANTINE", "PROJECT"];
    output::print_table(heading, projects.chain(sandboxes))?;
    let bound = usage.max_size.map_or("and has no bound".into(), |bound| format!("of at most {}", size(bound)));
    print_line(format!("the journal takes {} {bound}", size(usage.journal)))?;
    if usage.max_size.is_some_and(|bound| usage.journal > bound) {
        print_notice("the journal is over its bound; to free space: palisade storage prune");
    }
    if usage.projects.iter().any(|it| it.gone && it.journal + it.checkpoints + it.homes + it.tmp > 0) {
        print_notice("to remove what is kept for the projects that have gone: palisade storage prune --gone");
    }
    Ok(())
}

fn prune(host: &Host, arguments: &PruneArguments) -> Result<ExitCode> {
    let project = match &arguments.project {
        Some(Some(name)) => Some(folder_named(host, name)?),
        Some(None) => Some(host.state.project_path(palisade_project::root_around(host))),
        None => None,
    };
    let PruneArguments { older_than, gone, homes, force, .. } = *arguments;
    let prune = Prune::plan(&host.state, &Choice { older_than, project, gone, homes, force })?;
    preview(&prune, force)?;
    if prune.items.is_empty() && prune.frees == 0 {
        print_line("there is nothing to remove")?;
        return Ok(ExitCode::SUCCESS);
    }
    let frees = size(prune.frees);
    if arguments.dry_run {
        print_line(format!("this would free {frees}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    match if arguments.yes {
        Some(true)
    } else {
        OPERATOR.confirm(format_args!("Remove this permanently, and free {frees}?"))?
    } {
        Some(true) => {}
        Some(false) => bail!("nothing was removed"),
        None => bail!("nothing was removed, as there is no terminal to ask on; if you mean it, add --yes"),
    }
    let failures = prune.apply()?;
    OPERATOR.notify_each(&failures);
    if failures.is_empty() {
        print_line(format!("freed {frees}"))?;
    }
    Ok(output::succeeded(failures.is_empty()))
}

fn preview(prune: &Prune, force: bool) -> Result<()> {
    let mut groups: BTreeMap<(&Path, Kind), (usize, Duration)> = BTreeMap::new();
    for item in &prune.items {
        let (count, youngest) = groups.entry((&item.owner, item.kind)).or_insert((0, Duration::MAX));
        (*count, *youngest) = (*count + 1, item.age().min(*youngest));
    }
    for ((owner, kind), (count, youngest)) in groups {
        let what = match kind {
            Kind::Run => "run",
            Kind::SandboxStore => "sandbox's own store",
            Kind::Checkpoint => "checkpoint",
            Kind::GuardLog => "guard log",
            Kind::Record => "record",
            Kind::Home => "home",
            Kind::Tmp => "kept /tmp folder",
            Kind::Quarantine => "quarantine folder",
        };
        let place = display::path(&ProjectRecord::read(owner).map_or(owner.to_owned(), |record| record.root));
        let (plural, days) = (if count == 1 { "" } else { "s" }, youngest.as_secs() / (24 * 3600));
        let when = if days < 2 { format!("{} hours", youngest.as_secs() / 3600) } else { format!("{days} days") };
        print_line(format!("{place}: {count} {what}{plural}, last changed {when} ago"))?;
    }
    let fate =
        if force { "It will be removed too" } else { "The folder that holds it is kept, unless you add --force" };
    for repository in &prune.unpushed {
        print_notice(format_args!("{} may hold git work that is not pushed. {fate}", display::path(repository)));
    }
    if prune.in_use > 0 {
        print_notice("data that a running sandbox uses is left out");
    }
    Ok(())
}
