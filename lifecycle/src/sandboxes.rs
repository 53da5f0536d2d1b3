//! Installs a long-lived sandbox: records its settings, starts it, and undoes the record if it does not start.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_policies::guard::Level;
use palisade_policies::settings::{Layer, Settings, Sources};
use palisade_policies::text;
use toml_edit::{DocumentMut, Item, Table};

use crate::docker::{self, Sandbox};
use crate::plan::egress::Egress;
use crate::registry::{Entry, Name, Registry};
use crate::state::{self, StateHome};
use crate::{report, settings};

/// `flags` are added to the entry's own settings.
pub(crate) fn install(
    name: Option<Name>,
    mut flags: Settings,
    binary: &Path,
    state: &StateHome,
) -> Result<(Name, Egress)> {
    let registry = Registry::open(state)?;
    let choosing = registry.lock()?;
    let name = name.map_or_else(|| registry.unused_name(docker::has_container), Ok)?;
    flags.name = Some(name.to_string());
    let sandbox = Sandbox::connect(registry.entry(name.clone()))?;
    let entry = &sandbox.entry;
    let _lock = entry.lock()?;
    let previous = entry.exists().then(|| fs::read(entry.settings_file())).transpose()?;
    let had_home = sandbox.has_home();
    record(entry, flags)?;
    drop(choosing);

    let installed = effective(entry).and_then(|settings| sandbox.install(&settings, binary, state));
    if installed.is_err() {
        let undone = match previous {
            Some(content) => state::write(&entry.settings_file(), &content, 0o644),
            None => sandbox.remove(had_home),
        };
        undone.unwrap_or_else(|error| report::say(format_args!("while cleaning up: {error:#}")));
    }
    Ok((name, installed?))
}

fn effective(entry: &Entry) -> Result<Settings> {
    let mut sources = Sources::discover(&entry.folder);
    sources.trusted.extend(sources.project.take());
    let mut built_in = Settings::default();
    built_in.guard.level = Some(Level::Strict);
    settings::load(sources, built_in)
}

fn record(entry: &Entry, flags: Settings) -> Result<()> {
    let file = entry.settings_file();
    let before = settings::load(Sources::only(&file), Settings::default())?;
    let mut after = before.clone();
    after.overlay(flags);
    let present = if entry.exists() { text::read(&file, 1024 * 1024)? } else { "version = 1\n".into() };
    let mut document: DocumentMut = present.parse().with_context(|| format!("cannot read {}", file.display()))?;
    let [before, after] =
        [before, after].map(|settings| anyhow::Ok(toml::to_string(&settings)?.parse::<DocumentMut>()?));
    apply_changes(document.as_table_mut(), before?.as_table(), after?.as_table());
    state::private_directory(entry.folder.clone())?;
    state::write(&file, document.to_string().as_bytes(), 0o644)
}

/// Touches only the values that differ, so the operator's comments and layout stay.
fn apply_changes(document: &mut dyn toml_edit::TableLike, before: &Table, after: &Table) {
    let empty = Table::new();
    for (key, new) in after {
        let old = before.get(key);
        if let Item::Table(new) = new {
            if let Some(inner) = document.entry(key).or_insert(toml_edit::table()).as_table_like_mut() {
                apply_changes(inner, old.and_then(Item::as_table).unwrap_or(&empty), new);
            }
        } else if old.map(Item::to_string) != Some(new.to_string()) {
            let slot = document.entry(key).or_insert(Item::None);
            let decor = slot.as_value().map(|value| value.decor().clone());
            *slot = new.clone();
            if let Some((value, decor)) = slot.as_value_mut().zip(decor) {
                *value.decor_mut() = decor;
            }
        }
    }
}
