//! `palisade harness` and `palisade tool`

mod list;
mod location;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use palisade_agents::catalog::install::{self, Outcome};
use palisade_agents::catalog::{Catalog, CatalogKind, Id, Item, guard_hook, root};
use palisade_process::interrupt;
use palisade_sandbox::runtime::Sandbox;
use palisade_system::display;
use palisade_system::host::{self, Host};
use palisade_system::programs::SearchPath;

use self::location::{Location, delegate, own_prefix};
use super::output::{print_line, succeeded};
use super::place;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Install a catalog entry into ~/.local, in a sandbox or on this machine
    Install(Install),
    /// Remove the files that `install` created for a catalog entry
    Uninstall {
        /// The entry's name, as `list` shows it
        id: Id,
        #[command(flatten)]
        place: Location,
        /// Also remove files that have changed since they were installed
        #[arg(long)]
        force: bool,
    },
    /// List the catalog's entries, and show which are installed
    List(list::Arguments),
    /// Show the version and path of one entry, or of all installed ones; exit 1 if the named entry is not installed
    Status {
        /// The entry's name, as `list` shows it
        id: Option<Id>,
        #[command(flatten)]
        arguments: list::Arguments,
    },
}

#[derive(Args)]
pub(super) struct Install {
    /// The entry's name, as `list` shows it
    id: Id,
    #[command(flatten)]
    place: Location,
    /// Reinstall, even if a working copy is installed
    #[arg(long)]
    force: bool,
    /// Add the hosts that the entry needs to the sandbox's allowlist, without asking
    #[arg(long, conflicts_with = "host")]
    allow_hosts: bool,
    /// Run steps that need root without asking
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(catalog_kind: CatalogKind, command: Command) -> Result<ExitCode> {
    match command {
        Command::Install(arguments) => install(catalog_kind, &arguments),
        Command::Uninstall { id, place, force } => uninstall(catalog_kind, &id, &place, force),
        Command::List(arguments) => list::list(catalog_kind, &arguments),
        Command::Status { id, arguments } => list::status(catalog_kind, id.as_ref(), &arguments),
    }
}

fn change_inside(
    host: &Host,
    sandbox: &dyn Sandbox,
    catalog: &Catalog,
    words: [&str; 2],
    force: bool,
) -> Result<ExitCode> {
    let words = Vec::from_iter(words.into_iter().chain(force.then_some("--force")));
    let (status, answer) = delegate(host, sandbox, catalog, &words)?;
    answer.lines().try_for_each(print_line)?;
    Ok(succeeded(status.success()))
}

fn install(catalog_kind: CatalogKind, arguments: &Install) -> Result<ExitCode> {
    let (place, catalog) = (&arguments.place, arguments.place.load(catalog_kind)?);
    let (item, is_here) = (catalog.find(&arguments.id)?, place.is_here()?);
    let id = &item.id;
    install::require_installable(item)?;
    ensure!(place.host || !item.needs_root(), "{id} is for the host only: palisade {catalog_kind} install {id} --host");
    if is_here {
        if arguments.allow_hosts {
            host::refuse_inside_sandbox().context("--allow-hosts")?;
        }
        return install_here(item, arguments).map(|()| ExitCode::SUCCESS);
    }
    let (host, sandbox) = place.start()?;
    place::offer_hosts(&host, &*sandbox, id.as_str(), item.needed_hosts()?, arguments.allow_hosts)?;
    change_inside(&host, &*sandbox, &catalog, ["install", id.as_str()], arguments.force)
}

fn install_here(item: &Item, arguments: &Install) -> Result<()> {
    let (id, prefix) = (&item.id, own_prefix()?);
    let outcome = if item.needs_root() {
        root::install(item, &prefix, arguments.force, arguments.yes, OPERATOR)?
    } else {
        interrupt::catch()?;
        install::install(item, &prefix, arguments.force, OPERATOR)?
    };
    print_line(match &outcome {
        Outcome::Installed(version) => format!("{id} is installed: {version}"),
        Outcome::AlreadyThere => format!("{id} is already installed; to reinstall it, add --force"),
        Outcome::Found(path) => format!("{id} is already at {}, which Palisade leaves as it is", display::path(path)),
    })?;
    if item.catalog_kind == CatalogKind::Harness {
        print_line(guard_hook::install(item, &prefix)?)?;
    }
    if let Outcome::Installed(_) = outcome {
        item.note.iter().for_each(print_notice);
        let search = SearchPath::parse(&std::env::var_os("PATH").unwrap_or_default());
        if !item.needs_root() && !search.0.contains(&prefix.programs()) {
            print_notice(format_args!("{} is not on your PATH; add it", display::path(&prefix.programs())));
        }
    }
    Ok(())
}

fn uninstall(catalog_kind: CatalogKind, id: &Id, place: &Location, force: bool) -> Result<ExitCode> {
    let catalog = place.load(catalog_kind)?;
    let item = catalog.find(id);
    let id = item.as_ref().map_or(id, |item| &item.id).clone();
    ensure!(!item.as_ref().is_ok_and(|item| item.needs_root()), "remove {id} with the system's package manager");
    if !place.is_here()? {
        let (host, sandbox) = place.start()?;
        return change_inside(&host, &*sandbox, &catalog, ["uninstall", id.as_str()], force);
    }
    if install::uninstall(catalog_kind, &id, &own_prefix()?, force, OPERATOR)? {
        let kept = if catalog_kind == CatalogKind::Harness {
            "; its settings, its logins and the guard's hook stay"
        } else {
            ""
        };
        print_line(format!("{id} is removed{kept}"))?;
    } else {
        print_line(format!("Palisade has not installed {} here, so nothing was removed", item?.id))?;
    }
    Ok(ExitCode::SUCCESS)
}
