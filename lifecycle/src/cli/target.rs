//! Which sandbox a verb means: one of `palisade run`, or a long-lived one.

use anyhow::{Context, Result, bail};
use palisade_monitor::record::{Kind, Record};
use palisade_monitor::running;
use palisade_sandbox::long_lived::{Name, Registry};
use palisade_system::display;
use palisade_system::host::Host;

/// What to do if several run in this project.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfSeveral {
    TakeLatest,
    /// For a verb that ends or changes something.
    Refuse,
}

pub(super) fn is_run(record: &Record) -> bool {
    record.run.kind != Kind::LongLived
}

/// This project's folder in the state home.
pub(super) fn owner_here(host: &Host) -> std::path::PathBuf {
    host.state.project_path(palisade_project::root_around(host))
}

/// The oldest first.
pub(super) fn running_here(host: &Host) -> Vec<Record> {
    let owners = host.state.project_and_task_paths(palisade_project::root_around(host));
    let owners = Vec::from_iter(owners.iter().filter_map(|owner| owner.canonicalize().ok()));
    Vec::from_iter(running::all(&host.state).into_iter().filter(|record| owners.iter().any(|it| it == record.owner())))
}

/// The run that is meant, if it is one that runs now. `None` leaves the choice to the registry.
pub(super) fn live_run(host: &Host, name: Option<&Name>, if_several: IfSeveral) -> Result<Option<Record>> {
    let registry = Registry::open(&host.state)?;
    let Some(name) = name else {
        let here = running_here(host);
        if here.iter().any(is_run) || !registry.entries()?.is_empty() {
            return Ok(here.iter().any(is_run).then(|| one_of(here, if_several)).transpose()?.filter(is_run));
        }
        bail!("{}", nothing_here(host));
    };
    let found = running::all(&host.state).into_iter().find(|record| is_named(record, name)).filter(is_run);
    if found.is_none() && !registry.entry(name.clone()).exists() {
        if let Some(ended) = Record::all(&host.state).iter().find(|record| is_run(record) && is_named(record, name)) {
            bail!("{name} has ended; to see what it did: palisade runs show {}", ended.run.id);
        }
        if registry.entries()?.is_empty() {
            bail!("there is no sandbox named {name}; see `palisade ps --all`");
        }
    }
    Ok(found)
}

/// A sandbox of either kind that has a monitor.
pub(super) fn monitored(host: &Host, name: Option<&Name>, if_several: IfSeveral) -> Result<Record> {
    match name {
        Some(name) => (live_run(host, Some(name), if_several)?)
            .or_else(|| running::all(&host.state).into_iter().find(|record| is_named(record, name)))
            .with_context(|| format!("no sandbox named {name} is running; see `palisade ps --all`")),
        None => Some(running_here(host))
            .filter(|here| !here.is_empty())
            .with_context(|| nothing_here(host))
            .and_then(|here| one_of(here, if_several)),
    }
}

/// A run of that name, also one that has ended, unless a long-lived sandbox has the name.
pub(super) fn any_run(host: &Host, name: &Name) -> Result<Option<Record>> {
    if Registry::open(&host.state)?.entry(name.clone()).exists() {
        return Ok(None);
    }
    Ok(Record::named(Record::all(&host.state), name.as_str())?.filter(is_run))
}

fn is_named(record: &Record, name: &Name) -> bool {
    [&record.run.name, &record.run.id].iter().any(|own| *own == name.as_str())
}

fn one_of(mut records: Vec<Record>, if_several: IfSeveral) -> Result<Record> {
    if records.len() > 1 && if_several == IfSeveral::Refuse {
        let names = Vec::from_iter(records.iter().map(|record| record.run.name.clone()));
        bail!("several sandboxes run in this project; name one: {}", display::short_list(&names, 20));
    }
    records.sort_by_key(is_run);
    records.pop().context("nothing runs")
}

pub(super) fn nothing_here(host: &Host) -> String {
    let next = match running::all(&host.state).is_empty() {
        true => "start one: palisade run, or for a long-lived one, palisade sandbox install docker",
        false => "for those of other projects: palisade ps --all",
    };
    format!("no sandbox runs in this project; {next}")
}
