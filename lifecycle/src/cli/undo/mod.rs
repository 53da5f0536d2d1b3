//! `palisade undo`

mod checkpoints;
mod list;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use palisade_journal::checkpoint::restore::Restorer;
use palisade_journal::checkpoint::store;
use palisade_journal::undo::{self, Action, Item, Undo, Undoer};
use palisade_policies::text::printable;
use palisade_system::{display, sandbox_paths};

use self::checkpoints::Chosen;
use super::journal::{Choice, Here, count, first_line, title, why_none};
use super::task;
use super::task::lookup::{self, Meant};
use crate::terminal::{OPERATOR, print_notice};

const FILES_SHOWN: usize = 30;

#[derive(clap::Args)]
#[command(override_usage = "palisade undo [OPTIONS] [RUN|TASK] [PATH]...")]
#[command(after_help = "Without RUN, undoes the latest run that has something to undo.")]
pub(super) struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// List this project's runs and checkpoints, or the steps of RUN
    #[arg(long, conflicts_with_all = ["since", "step", "yes", "dry_run"])]
    list: bool,
    /// Print the list as JSON
    #[arg(long, requires = "list")]
    json: bool,
    /// Show everything that would change, without changing it
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// The task that the first word named.
    #[arg(skip)]
    task: Option<OsString>,
}

pub(super) fn run(mut arguments: Arguments) -> Result<ExitCode> {
    match lookup::find(&arguments.choice)? {
        Some((host, Meant::Task(task))) => {
            arguments.task = arguments.choice.words.drain(..1).next();
            lookup::change_to(&task, &host)?;
        }
        Some((host, Meant::RunOf(task))) => lookup::change_to(&task, &host)?,
        Some((host, Meant::Dropped(tasks, name))) if !arguments.list && !arguments.choice.has_steps() => {
            writeln!(io::stdout(), "task {name}, which was removed\n  restore         its files and its branch")?;
            if !arguments.dry_run {
                ask("Bring it back?", &format!("palisade undo {name}"), &arguments)?;
                task::restore(&host, &tasks, &name, None)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        _ => {}
    }
    undo_here(&arguments)
}

fn undo_here(arguments: &Arguments) -> Result<ExitCode> {
    let (here, choice) = (Here::find("undo")?, &arguments.choice);
    let _lock = if arguments.list || arguments.dry_run { None } else { undo::lock(&here.store, OPERATOR)? };
    let (project, journal, checkpoints) = (here.guard.root(), here.journal(), store::list(&here.guards));
    if !sandbox_paths::in_sandbox() && choice.words.is_empty() {
        checkpoints::point_to_sandboxes(project);
    }
    if arguments.list {
        return list::run(&here, &journal, &checkpoints, &choice.words, arguments.json);
    }
    let protected = &here.guard.settings().protected_paths;
    let restorer = Restorer { project, home: &here.home, protected, git: &here.git };
    if let Some(named) = checkpoints.iter().find(|it| choice.words.first().is_some_and(|word| *word == *it.id)) {
        if choice.words.len() > 1 || choice.has_steps() {
            bail!("a checkpoint can only be restored as a whole; use: palisade undo {}", named.id);
        }
        return Chosen::named(named, &restorer)?.restore(&restorer, arguments);
    }
    let (is_secret, protection) = (|name: &Path| here.is_secret(name), restorer.protection());
    let undoer = Undoer { journal: &journal, surroundings: here.surroundings(&is_secret), protection: &protection };
    let undo = match here.choose(&journal, choice)? {
        (Some(recorded), selection) => Some(undoer.named(recorded, selection)?),
        (None, selection) => {
            let (latest, notices) = undoer.latest(&selection.for_choosing_a_run())?;
            OPERATOR.notify_each(notices);
            match latest {
                Some(latest) if choice.has_steps() => Some(undoer.named(latest.history.recorded, selection)?),
                latest => latest,
            }
        }
    };
    let is_bare = choice.words.is_empty() && !choice.has_steps();
    let rank = undo.as_ref().map(|undo| (undo.is_decisive(), undo.time));
    let later = checkpoints.iter().filter(|it| is_bare && rank < Some((true, it.time)));
    match (Chosen::latest(later, &restorer).filter(|checkpoint| Some(checkpoint.rank()) > rank), undo) {
        (Some(checkpoint), _) => checkpoint.restore(&restorer, arguments),
        (None, Some(undo)) => take_back(&undo, arguments),
        (None, None) => bail!(
            "there is nothing to undo in {}; {}",
            display::path(project),
            why_none(choice, journal.runs.len() + checkpoints.len())
        ),
    }
}

fn take_back(undo: &Undo, arguments: &Arguments) -> Result<ExitCode> {
    let (run, step) = (&undo.history.recorded.run, undo.selection.first_step);
    let heading = match undo.first_call() {
        Some(call) => format!("{}, step {step}, before: {}", title(&undo.history), first_line(call)),
        None => format!("{}: {}", title(&undo.history), first_line(&run.info.command)),
    };
    preview(&heading, undo.items(), arguments)?;
    if arguments.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let again = again(undo, arguments);
    if undo.changes_something() {
        ask("Undo these changes?", &again, arguments)?;
    }
    let outcome = undo.apply()?;
    for (name, error) in outcome.failed.iter().take(FILES_SHOWN) {
        print_notice(format_args!("cannot restore {}: {error}", display::path(name)));
    }
    if !outcome.failed.is_empty() {
        bail!(
            "the undo is not finished: {} failed. Remove the cause, then: {again}",
            count(outcome.failed.len(), "path")
        );
    }
    if undo.items().is_empty() {
        bail!("there is nothing to undo: that run changed nothing, or has been undone already");
    }
    let files =
        |actions: &[Action]| undo.items().iter().filter(|it| it.is_file && actions.contains(&it.action)).count();
    let mut done = format!("restored {}", count(files(&[Action::Restore, Action::Merge]), "file"));
    done.extend(Some(files(&[Action::Remove])).filter(|&removed| removed > 0).map(|it| format!(", removed {it}")));
    let others = undo.items().iter().filter(|it| !it.is_file && it.action <= Action::Drop).count();
    done.extend((others > 0).then(|| format!(", and took back {}", count(others, "other change"))));
    writeln!(io::stdout(), "{done}")?;
    if let Some(unsaved) = undo.unsaved() {
        // Restored files have their old times, so a build tool takes its newer output for current.
        print_notice(format_args!("{unsaved}, so they stay. Run a clean install or build to recreate them"));
    }
    if !outcome.kept.is_empty() {
        let names = Vec::from_iter(outcome.kept.iter().map(|name| display::path(name)));
        print_notice(format_args!("kept, because they changed since the preview: {}", display::short_list(&names, 8)));
    }
    if undo.items().iter().any(|item| item.is_file && item.action == Action::KeepNewer) {
        print_notice(format_args!("newer files were kept. To see what the run did to them: palisade diff {}", run.id));
    }
    if undo.can_be_redone() {
        print_notice(format_args!("to redo: palisade undo {}", outcome.id));
    }
    Ok(ExitCode::SUCCESS)
}

/// The command that does just this once more.
fn again(undo: &Undo, arguments: &Arguments) -> String {
    let (words, selection) = (&arguments.choice.words, &undo.selection);
    let paths = words.iter().skip(words.len() - selection.paths.len());
    let paths: String = paths.map(|path| format!(" {}", display::quoted(&display::path(path.as_ref())))).collect();
    // One step of the hook's has no name but being the latest.
    if selection.last_step == selection.first_step && arguments.choice.step.is_none() {
        let task = arguments.task.as_ref().map(|name| format!(" {}", name.display())).unwrap_or_default();
        return format!("palisade undo{task}{paths}");
    }
    let since = arguments.choice.since.map(|step| format!(" --since {step}"));
    let steps = since.or(arguments.choice.step.map(|step| format!(" --step {step}"))).unwrap_or_default();
    format!("palisade undo {}{paths}{steps}", undo.history.recorded.run.id)
}

fn ask(question: &str, again: &str, arguments: &Arguments) -> Result<()> {
    match if arguments.yes { Some(true) } else { OPERATOR.confirm(question)? } {
        Some(true) => Ok(()),
        Some(false) => bail!("nothing was restored"),
        None => bail!("nothing was restored, as there is no terminal to ask on; use: {again} --yes"),
    }
}

/// `items` are in the order of their actions.
fn preview(heading: &str, items: &[Item], arguments: &Arguments) -> io::Result<()> {
    let shown = if arguments.dry_run { usize::MAX } else { FILES_SHOWN };
    let mut output = BufWriter::new(io::stdout().lock());
    writeln!(output, "{heading}")?;
    for group in items.chunk_by(|one, next| one.action == next.action) {
        let label = match group[0].action {
            Action::Restore => "restore",
            Action::Merge => "merge",
            Action::Remove => "remove",
            Action::Drop => "drop held",
            Action::KeepNewer => "keep newer",
            Action::Keep => "keep",
            Action::Protected => "skip protected",
        };
        for item in group.iter().take(shown) {
            let detail = item.detail.as_ref().map(|detail| format!(" ({})", printable(detail))).unwrap_or_default();
            writeln!(output, "  {label:14}  {}{detail}", printable(&item.subject))?;
        }
        if group.len() > shown {
            writeln!(output, "  {label:14}  and {} more", group.len() - shown)?;
        }
    }
    output.flush()
}
