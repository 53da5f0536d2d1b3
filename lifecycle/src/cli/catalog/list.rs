//! `list` and `status`, for harnesses and tools

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use palisade_agents::catalog::probe::{InstallState, InstallStatus, probe_all};
use palisade_agents::catalog::{Catalog, CatalogKind, Id, InstallKind, Item};
use serde::Deserialize;
use serde_json::{Value, json};

use super::location::{Location, delegate, own_prefix};
use crate::cli::context::open_registry;
use crate::cli::output::{print_json, print_table, succeeded};
use crate::cli::place::chosen_entry;
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    place: Location,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// All that is taken from a sandbox's row.
#[derive(Deserialize)]
struct Reported {
    id: Id,
    #[serde(flatten)]
    finding: InstallStatus,
}

pub(super) fn list(catalog_kind: CatalogKind, arguments: &Arguments) -> Result<ExitCode> {
    let rows = survey(&arguments.place.load(catalog_kind)?, None, &arguments.place)?;
    if arguments.json {
        return print_json(&rows).map(|()| ExitCode::SUCCESS);
    }
    let line = |row: &Value| {
        let installed = row["installed"].as_bool().map_or("?", |yes| if yes { "yes" } else { "no" });
        let remark = match cell(&row["state"]).as_str() {
            state @ ("external" | "incomplete" | "broken") => format!(" ({state})"),
            _ => String::new(),
        };
        [cell(&row["id"]), cell(&row["kind"]), format!("{installed}{remark}")]
    };
    print_table([&catalog_kind.to_string().to_uppercase(), "KIND", "INSTALLED"], rows.iter().map(line))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn status(catalog_kind: CatalogKind, id: Option<&Id>, arguments: &Arguments) -> Result<ExitCode> {
    let mut rows = survey(&arguments.place.load(catalog_kind)?, id, &arguments.place)?;
    rows.retain(|row| id.is_some() || row["state"] != "absent");
    if arguments.json {
        print_json(&rows)?;
    } else {
        let line = |row: &Value| ["id", "state", "location", "path", "version"].map(|key| cell(&row[key]));
        let heading = [&catalog_kind.to_string().to_uppercase(), "STATE", "WHERE", "PATH", "VERSION"];
        print_table(heading, rows.iter().map(line))?;
    }
    Ok(succeeded(id.is_none() || rows.iter().all(|row| row["installed"] == true)))
}

fn cell(value: &Value) -> String {
    value.as_str().unwrap_or("-").into()
}

/// It starts no sandbox.
fn survey(catalog: &Catalog, id: Option<&Id>, place: &Location) -> Result<Vec<Value>> {
    let items = match id {
        Some(id) => vec![catalog.find(id)?],
        None => catalog.items().collect(),
    };
    let rows = |location, findings: Vec<InstallStatus>| {
        items.iter().zip(findings).map(|(item, finding)| row(item, location, &finding)).collect()
    };
    if place.is_here()? {
        return Ok(rows(if place.host { "host" } else { "sandbox" }, probe_all(&items, &own_prefix()?, OPERATOR)));
    }
    let (host, registry) = open_registry()?;
    if place.sandbox.is_none() && registry.entries()?.is_empty() {
        print_notice("there is no sandbox, so this lists what is installed on this machine");
        return Ok(rows("host", probe_all(&items, &own_prefix()?, OPERATOR)));
    }
    let sandbox = RUNTIMES.open(&chosen_entry(&registry, place.sandbox.as_ref())?)?;
    let (name, status) = (&sandbox.entry().name, sandbox.status());
    if !status.is_running() {
        print_notice(format_args!("{name} is {status}, so it cannot be asked; to start it: palisade start {name}"));
        return Ok(rows("unknown", items.iter().map(|_| InstallStatus::default()).collect()));
    }
    let words = id.map_or(vec!["list", "--json"], |id| vec!["status", id.as_str(), "--json"]);
    let answer = delegate(&host, &*sandbox, catalog, &words)?.1;
    let mut reported: Vec<Reported> = serde_json::from_str(&answer)
        .ok()
        .with_context(|| format!("{name} did not return its list of installed programs"))?;
    let mut take = |item: &Item| Some(reported.swap_remove(reported.iter().position(|row| row.id == item.id)?).finding);
    Ok(rows("sandbox", items.iter().map(|item| take(item).unwrap_or_default()).collect()))
}

fn row(item: &Item, location: &str, InstallStatus { state, version, path }: &InstallStatus) -> Value {
    let kind = match item.kind {
        InstallKind::Installable if item.needs_root() => "host-root",
        InstallKind::Installable => "installable",
        InstallKind::OnDemand => "on-demand",
        InstallKind::BakedIn => "baked-in",
    };
    json!({
        "id": item.id, "title": item.title.as_deref().unwrap_or(item.id.as_str()), "binary": item.binary(),
        "kind": kind, "installed": InstallState::is_installed(*state), "location": location, "docs": item.docs,
        "state": state, "version": version, "path": path.as_ref().map(|path| path.to_string_lossy()),
        "installable": kind == "installable", "hostCapable": item.kind == InstallKind::Installable,
    })
}
