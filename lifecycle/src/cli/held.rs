//! `palisade held`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use palisade_access::credentials::Placeholders;
use palisade_journal::held::protected::Role;
use palisade_journal::held::settle::{self, Proposal};
use palisade_journal::held::variables::Merge;
use palisade_journal::held::{Body, Change, Held, Kind};
use palisade_journal::roots::Roots;
use palisade_journal::store::{Objects, Origin, Run, Store};
use palisade_project::{Project, git_settings};
use palisade_secrets::environment_file::with_edits;
use palisade_secrets::has_placeholder;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::{display, paths};
use palisade_tasks::{TaskName, Tasks};
use serde_json::json;

use super::diff::Printer;
use super::output::{self, Format};
use crate::terminal::{OPERATOR, print_notice};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Use this task's held changes. Accepted files go into the task; git settings and hooks go into the repository
    #[arg(long, global = true, value_name = "NAME")]
    task: Option<TaskName>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List this project's held changes
    List(Format),
    /// Show what accepting the held changes would change on this machine
    Show(Paths),
    /// Apply held changes on this machine, where they can then run code
    Accept(Accept),
    /// Discard held changes, so that sandboxes see this machine's version again
    Drop(Choice),
}

#[derive(clap::Args)]
pub(super) struct Paths {
    /// Limit the command to these files or folders [default: all]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Choice {
    #[command(flatten)]
    paths: Paths,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub(super) struct Accept {
    #[command(flatten)]
    choice: Choice,
    /// Also overwrite secret files, and files that have since changed on this machine
    #[arg(long)]
    force: bool,
}

pub(super) fn run(Arguments { command, task }: &Arguments) -> Result<ExitCode> {
    let mut host = Host::current(OPERATOR)?;
    let tasks = Tasks::around(&host);
    if let Some(name) = task {
        host.directory = tasks.get(name)?.directory_for(&host.directory);
    } else if host.state.task_around(&host.directory).is_none() {
        let all = tasks.names().into_iter().filter_map(|name| tasks.find(&name).ok()?);
        for name in all.filter(|task| !task.held_changes().is_empty()).map(|task| task.name) {
            print_notice(format_args!("task {name} has held changes of its own: palisade held list --task {name}"));
        }
    }
    let project = Project::at(palisade_project::root_around(&host));
    let records = host.state.project_path(&project.root);
    let (held, git) = (Held::of(&records), Git::new(&host, &project.roots()));
    let placeholders = Placeholders::open(&records)?.into_values();
    let context =
        HeldIn { placeholders, store: Store::of(&host.state, &records), roots: Roots::of(&project), held, git, host };
    match command {
        Command::List(format) => context.list(format),
        Command::Show(paths) => context.proposals(paths)?.iter().try_for_each(|proposal| context.show(proposal)),
        Command::Accept(accept) => context.accept(accept),
        Command::Drop(choice) => context.drop(choice),
    }
    .map(|()| ExitCode::SUCCESS)
}

struct HeldIn {
    host: Host,
    roots: Roots,
    held: Held,
    store: Store,
    git: Git,
    /// Those of the credentials that have been bound.
    placeholders: Vec<String>,
}

impl HeldIn {
    fn shown(&self, change: &Change) -> String {
        display::shell_path(&self.roots.path_of(&change.path).unwrap_or_default(), &self.host.directory)
    }

    fn chosen(&self, Paths { paths }: &Paths) -> Result<Vec<Change>> {
        let mut changes = self.held.waiting();
        let name_of = |path: &PathBuf| {
            // The last step may be a held link, which is meant itself.
            let path = self.host.directory.join(path);
            let real = path.parent().zip(path.file_name()).map(|(folder, last)| paths::resolve(folder).join(last));
            let name = self.roots.name_of(&real.unwrap_or_else(|| paths::resolve(&path)));
            let name = name.filter(|name| changes.iter().any(|change| change.path.starts_with(name)));
            name.with_context(|| format!("nothing is held at {}; see palisade held list", display::path(&path)))
        };
        let names = paths.iter().map(name_of).collect::<Result<Vec<_>>>()?;
        changes.retain(|change| names.is_empty() || names.iter().any(|name| change.path.starts_with(name)));
        if changes.is_empty() {
            print_notice("this project has no held changes");
        }
        Ok(changes)
    }

    fn proposals(&self, paths: &Paths) -> Result<Vec<Proposal>> {
        self.chosen(paths)?.into_iter().map(|change| self.proposal(change)).collect()
    }

    fn proposal(&self, change: Change) -> Result<Proposal> {
        let is_stand_in =
            |text: &str| has_placeholder(text.as_bytes()) || self.placeholders.iter().any(|it| text.contains(it));
        Proposal::read(&self.held, &self.roots, change, &is_stand_in)
    }

    fn list(&self, format: &Format) -> Result<()> {
        if !format.json {
            return self.print_lines(&self.chosen(&Paths { paths: Vec::new() })?);
        }
        let row = |Change { path, role, kind, run, time, .. }: Change| {
            let (change, keys) = match kind {
                Kind::Write | Kind::Draft => ("write", Vec::new()),
                Kind::Delete => ("delete", Vec::new()),
                Kind::Settings(keys) => ("settings", Vec::from_iter(keys.into_keys())),
            };
            json!({"path": path.to_string_lossy(), "role": role, "change": change, "keys": keys, "run": run, "time": time})
        };
        Ok(writeln!(io::stdout(), "{}", output::json_line(&self.held.waiting().into_iter().map(row).collect()))?)
    }

    fn print_lines(&self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|change| {
            let note =
                if change.is_overtaken(&self.roots) { " (set aside, since you have changed the file)" } else { "" };
            Ok(writeln!(io::stdout(), "{}: {}{note}", self.shown(change), change.summary())?)
        })
    }

    fn show(&self, proposal: &Proposal) -> Result<()> {
        let Proposal { change, old, new, merge } = proposal;
        self.print_lines(std::slice::from_ref(change))?;
        if let Some(Merge { shown: [old, new], spared, .. }) = merge {
            Printer::for_review().hunks(old.as_bytes(), new.as_bytes())?;
            if !spared.is_empty() {
                let names = display::short_list(&Vec::from_iter(spared.keys().map(display::lines)), 8);
                print_notice(format_args!(
                    "{}: accepting leaves {names} alone, since the sandbox's line has a placeholder, or your value is a \
                     secret or newer. Take what you want of these by hand:\n{}",
                    self.shown(change),
                    display::lines(with_edits("", spared).trim_end())
                ));
            }
            return Ok(());
        }
        // The secret stays off the screen.
        let old = old.as_ref().filter(|_| change.role != Role::Secret);
        if let Some(mode) = new.as_ref().map(Body::git_mode).filter(|mode| Some(*mode) != old.map(Body::git_mode)) {
            writeln!(io::stdout(), "new mode {mode}")?;
        }
        let [old, new] = [old, new.as_ref()].map(|body| body.map_or(&[][..], Body::bytes));
        match (str::from_utf8(old), str::from_utf8(new)) {
            (Ok(old), Ok(new)) if git_settings::FILE_NAMES.iter().any(|name| change.path.ends_with(name)) => {
                let [old, new] = [old, new].map(|text| git_settings::without_credentials_of(old, text));
                Printer::for_review().hunks(old.as_bytes(), new.as_bytes())?;
            }
            _ => Printer::for_review().hunks(old, new)?,
        }
        proposal.conflict().into_iter().for_each(|why| print_notice(format_args!("{}: {why}", self.shown(change))));
        Ok(())
    }

    fn accept(&self, Accept { choice, force }: &Accept) -> Result<()> {
        let proposals = self.proposals(&choice.paths)?;
        let conflict =
            proposals.iter().find_map(|it| Some((self.shown(&it.change), it.conflict()?))).filter(|_| !force);
        if let Some((path, why)) = conflict {
            bail!(
                "nothing was accepted, because of {path}: {why}. To keep this machine's version: palisade held drop \
                 {path}. To lose it: palisade held accept --force {path}"
            );
        } else if proposals.is_empty() {
            return Ok(());
        }
        proposals.iter().try_for_each(|proposal| self.show(proposal))?;
        confirm("Accept", proposals.len(), choice.yes)?;
        let run = Run::create(&self.store.runs, Origin::Operator, "palisade held accept".into())?;
        let (objects, log) = (Objects::open(&self.store.objects)?, run.writer()?);
        // What is in a folder goes before the folder.
        self.locked(|| {
            proposals.iter().rev().try_for_each(|proposal| {
                let path = self.shown(&proposal.change);
                let now = self.proposal(proposal.change.clone())?;
                ensure!(
                    (&now.old, &now.new) == (&proposal.old, &proposal.new),
                    "{path} has just changed; review it again with: palisade held show"
                );
                let installed = settle::install(&now.change.path, now.new.as_ref(), &self.roots, &objects, &log);
                installed
                    .and_then(|()| {
                        Ok(now.rest().map_or_else(|| self.held.remove(&now.change), |rest| self.held.save(&rest))?)
                    })
                    .with_context(|| format!("cannot accept {path}"))
            })
        })?;
        let made = proposals.iter().filter(|it| it.merge.is_none() || it.old != it.new).count();
        print_notice(format_args!("accepted {}; to undo that: palisade undo {}", counted(made), run.id));
        for rest in proposals.iter().filter_map(Proposal::rest) {
            let (path, summary) = (self.shown(&rest), rest.summary());
            print_notice(format_args!(
                "still held: {path} {summary}. Once you have merged that: palisade held drop {path}"
            ));
        }
        Ok(())
    }

    fn drop(&self, choice: &Choice) -> Result<()> {
        let changes = self.chosen(&choice.paths)?;
        if !changes.is_empty() {
            self.print_lines(&changes)?;
            confirm("Drop", changes.len(), choice.yes)?;
            self.locked(|| changes.iter().try_for_each(|change| self.held.discard(change)))?;
            print_notice(format_args!("dropped {}", counted(changes.len())));
        }
        Ok(())
    }

    /// Running sandboxes wait meanwhile.
    fn locked(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let lock = self.held.lock_file()?;
        lock.lock()?;
        change().and(self.held.mark_in_index(&self.roots, &self.git))
    }
}

fn counted(count: usize) -> String {
    format!("{count} change{}", if count == 1 { "" } else { "s" })
}

fn confirm(verb: &str, count: usize, is_confirmed: bool) -> Result<()> {
    crate::terminal::confirm(&format!("{verb} {}?", counted(count)), is_confirmed)
}
