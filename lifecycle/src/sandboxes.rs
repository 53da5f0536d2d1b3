//! Installs a long-lived sandbox: records its settings, starts it, and undoes the record if it does not start.

use std::fs;
use std::path::Path;

use anyhow::Result;
use palisade_policies::guard::Level;
use palisade_policies::settings::{Settings, Sources};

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
    state::private_directory(entry.folder.clone())?;
    settings::add(&entry.settings_file(), flags)?;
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
