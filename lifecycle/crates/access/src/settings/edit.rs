//! Changes a settings file, and keeps its comments and layout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::{Layer, Settings, Sources};
use palisade_policies::text;
use palisade_system::disk;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

pub fn add(file: &Path, additions: Settings) -> Result<()> {
    change(file, overlaying(additions))
}

/// The text that [`add`] would write.
pub fn with_additions(file: &Path, additions: Settings) -> Result<String> {
    changed(file, overlaying(additions))
}

fn overlaying(additions: Settings) -> impl FnOnce(&mut Settings) -> Result<()> {
    |settings| {
        settings.overlay(additions);
        Ok(())
    }
}

pub fn change(file: &Path, edit: impl FnOnce(&mut Settings) -> Result<()>) -> Result<()> {
    try_change(file, edit, || Ok(()))
}

/// Makes the change, and takes it back unless `put_in_force` then succeeds.
pub fn try_change<T>(
    file: &Path,
    edit: impl FnOnce(&mut Settings) -> Result<()>,
    put_in_force: impl Fn() -> Result<T>,
) -> Result<T> {
    let folder = fs_err::File::open(file.parent().unwrap_or(file))?;
    folder.lock()?;
    let (before, after) = (fs::read(file).ok(), changed(file, edit)?);
    if before.as_deref() == Some(after.as_bytes()) {
        return put_in_force();
    }
    disk::write(file, after.as_bytes(), 0o644)?;
    put_in_force().or_else(|error| {
        before.map_or_else(|| Ok(fs::remove_file(file)?), |before| disk::write(file, &before, 0o644))?;
        let _ = put_in_force();
        Err(error)
    })
}

/// The text that [`change`] would write.
pub fn changed(file: &Path, edit: impl FnOnce(&mut Settings) -> Result<()>) -> Result<String> {
    let before = super::load_trusted(&Sources::only(file), Settings::default())?;
    let mut after = before.clone();
    edit(&mut after)?;
    let present = if file.exists() { text::read_lines(file, 1024 * 1024)? } else { "version = 1\n".into() };
    let mut document: DocumentMut = present.parse().with_context(|| format!("cannot read {}", file.display()))?;
    let as_document = |settings| anyhow::Ok(toml::to_string(settings)?.parse::<DocumentMut>()?);
    apply_changes(document.as_table_mut(), as_document(&before)?.as_table(), as_document(&after)?.as_table());
    let edited = document.to_string();
    // As they are loaded, where an entry that a list repeats counts once.
    let loaded = |layer| {
        let mut settings = Settings::default();
        settings.overlay(layer);
        settings
    };
    ensure!(
        toml::from_str(&edited).ok().map(loaded) == Some(loaded(after)),
        "the layout of {} cannot be edited safely",
        file.display()
    );
    Ok(edited)
}

/// Touches only the values that differ, so the operator's comments and layout stay.
fn apply_changes(document: &mut dyn toml_edit::TableLike, before: &Table, after: &Table) {
    let empty = Table::new();
    for (key, old) in before.iter().filter(|(key, _)| !after.contains_key(key)) {
        match (old.as_table(), document.get_mut(key).and_then(Item::as_table_like_mut)) {
            (Some(old), Some(inner)) => apply_changes(inner, old, &empty),
            _ => drop(document.remove(key)),
        }
    }
    for (key, new) in after {
        let old = before.get(key);
        if let Item::Table(new) = new {
            if let Some(inner) = document.entry(key).or_insert(toml_edit::table()).as_table_like_mut() {
                apply_changes(inner, old.and_then(Item::as_table).unwrap_or(&empty), new);
            }
        } else if let Item::ArrayOfTables(new) = new {
            let added = new.iter().skip(old.and_then(Item::as_array_of_tables).map_or(0, ArrayOfTables::len));
            for mut table in added.cloned() {
                table.set_position(None);
                match document.entry(key).or_insert(toml_edit::array()) {
                    Item::ArrayOfTables(list) => list.push(table),
                    other => {
                        other.as_array_mut().into_iter().for_each(|list| list.push(table.clone().into_inline_table()))
                    }
                }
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
