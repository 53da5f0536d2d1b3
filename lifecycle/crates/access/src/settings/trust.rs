//! Shows what a project's file would loosen, and keeps the operator's pins.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_policies::settings::{PINS_FOLDER, Pin, TrustRequest};
use palisade_policies::text::printable;
use palisade_system::state::StateHome;
use palisade_system::{disk, display};

/// A heading, and a line for each field with its value. A path may be a link, so its end is shown too.
pub fn describe(request: &TrustRequest) -> Result<String> {
    let table = toml::Value::try_from(&request.asked)?;
    let line = |field: &String| {
        let value = field.split('.').try_fold(&table, |value, key| value.get(key)).map(ToString::to_string);
        format!("\n  {field} = {}", printable(&value.unwrap_or_default()))
    };
    let place = |(path, real): (&Path, Option<&str>)| {
        format!("\n  pinned with it: {}, which is {}", display::path(path), printable(real.unwrap_or("missing")))
    };
    let lines: String = request.fields.iter().map(line).chain(request.pin().named().map(place)).collect();
    let lapse = request.has_changed.then_some("has changed since you trusted it, or a file that it names has changed");
    let asks = (!request.fields.is_empty()).then_some("asks for more than a project may set for itself:");
    let heading = Vec::from_iter(lapse.into_iter().chain(asks)).join(". It ");
    Ok(format!("{} {heading}{lines}", display::path(&request.file)))
}

pub fn store(state: &StateHome, file: &Path, pin: &Pin) -> Result<()> {
    state.project(&Pin::project_of(file))?;
    let places = Pin::places(&disk::private_directory(state.path().join(PINS_FOLDER))?, file);
    let place = places.first().context("there is no folder in which to record that the file is trusted")?;
    disk::write(&place.path, toml::to_string(&place.to_store(pin))?.as_bytes(), 0o600)
}

/// Tells whether there was a pin. In a linked worktree, the repository's goes too.
pub fn revoke(state: &StateHome, file: &Path) -> Result<bool> {
    let mut was_trusted = false;
    for place in Pin::places(&state.path().join(PINS_FOLDER), file) {
        match fs::remove_file(place.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            removed => removed.with_context(|| format!("cannot remove the trust record of {}", display::path(file)))?,
        }
        was_trusted = true;
    }
    Ok(was_trusted)
}
