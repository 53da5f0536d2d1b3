//! Puts one entry into a prefix, whole or not at all, and takes it out again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use palisade_process::interrupt;
use palisade_system::operator::Operator;
use palisade_system::{disk, display, paths};

use super::prefix::{Receipt, fingerprint, remove, shift};
use super::probe::{State, probe};
use super::stage::{Staged, stage};
use super::words::Place;
use super::{CatalogKind, Id, Item, Kind, Prefix, process};

pub enum Outcome {
    /// With the first line that its check printed.
    Installed(String),
    AlreadyThere,
    /// A working copy that is not ours.
    Found(PathBuf),
}

pub fn require_installable(item: &Item) -> Result<()> {
    let (id, note) = (&item.id, item.note.as_ref().map(|note| format!(". {note}")).unwrap_or_default());
    match item.kind {
        Kind::Installable => Ok(()),
        Kind::OnDemand => bail!("{id} is fetched when it is run, so there is nothing to install{note}"),
        Kind::BakedIn => bail!("{id} comes with an image or a system, so Palisade does not install it{note}"),
    }
}

/// It asks nothing, and changes no settings. With `force`, it installs although there is a working copy.
///
/// A failure restores what was there. After a kill the receipt says "incomplete", and the next call starts afresh.
pub fn install(item: &Item, prefix: &Prefix, force: bool, operator: Operator) -> Result<Outcome> {
    require_installable(item)?;
    ensure!(!item.needs_root(), "{} changes the whole system, so it cannot go into a prefix", item.id);
    let _lock = prefix.lock(operator)?;
    let earlier = prefix.receipt(item.shelf, &item.id)?;
    if !force {
        let (found, recipe) = (probe(item, prefix, operator), item.recipe()?);
        match (found.state, found.path, &earlier) {
            (State::External, Some(path), _) => return Ok(Outcome::Found(path)),
            (State::Installed, _, Some(receipt)) if receipt.recipe == recipe => return Ok(Outcome::AlreadyThere),
            (_, _, Some(receipt)) => {
                prefix.require_unchanged(receipt)?;
                prefix.require_nothing_added(receipt)?;
            }
            _ => {}
        }
    }
    if earlier.is_none() {
        // Before the download, which may be long.
        require_free(&Place::of_program(item.binary()), prefix)?;
    }
    tracing::debug!("installing {} into {}", item.id, prefix.path().display());
    let outcome =
        stage(item, prefix, operator).and_then(|staged| replace(item, prefix, &staged, earlier.as_ref(), operator));
    operator.notify_on_error(remove(&prefix.workshop()));
    outcome.map(Outcome::Installed).with_context(|| format!("cannot install {}", item.id))
}

fn require_free(place: &Place, prefix: &Prefix) -> Result<()> {
    let path = place.below(prefix.path());
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists and was not installed with it; move that away",
        path.display()
    );
    Ok(())
}

fn replace(
    item: &Item,
    prefix: &Prefix,
    staged: &Staged,
    earlier: Option<&Receipt>,
    operator: Operator,
) -> Result<String> {
    let (root, aside) = (prefix.path(), prefix.workshop().join("old"));
    let old: BTreeSet<Place> = earlier.iter().flat_map(|receipt| receipt.paths.keys().cloned()).collect();
    staged.places.difference(&old).try_for_each(|place| require_free(place, prefix))?;
    // Written first, so that whatever a kill leaves behind is on record.
    let mut paths = BTreeMap::new();
    for place in old.union(&staged.places) {
        let [before, after] = [root, &staged.tree].map(|top| fingerprint(&place.below(top)));
        let (before, after) = (before?.unwrap_or_default(), after?);
        // What a script will make cannot be known yet.
        let is_known = after.is_some() || !staged.places.contains(place);
        paths.insert(place.clone(), is_known.then(|| format!("{before}\n{}", after.unwrap_or_default())));
    }
    prefix.record(item.shelf, &item.id, &Receipt { paths, ..Receipt::default() })?;

    let cleared = old.iter().try_for_each(|place| {
        let [present, next, kept] = [root, &staged.tree, &aside].map(|top| place.below(top));
        // A file stays until its successor is renamed over it, so that a kill leaves one of the two.
        let are_files = [&present, &next].iter().all(|path| path.symlink_metadata().is_ok_and(|it| !it.is_dir()));
        kept.parent().map_or(Ok(()), disk::shared_directory)?;
        if are_files && std::fs::hard_link(&present, &kept).is_ok() { Ok(()) } else { shift(&present, &kept) }
    });
    let has_begun = cleared.is_ok();
    let restore = || {
        staged.places.iter().filter(|_| has_begun).try_for_each(|place| remove(&place.below(root)))?;
        old.iter().try_for_each(|place| shift(&place.below(&aside), &place.below(root)))?;
        match earlier {
            Some(receipt) => prefix.record(item.shelf, &item.id, receipt),
            None => remove(&prefix.receipt_file(item.shelf, &item.id)),
        }
    };
    cleared.and_then(|()| complete(item, prefix, staged, operator)).inspect_err(|_| {
        restore().unwrap_or_else(|error| operator.notify(format_args!("{} is left incomplete: {error:#}", item.id)));
    })
}

fn complete(item: &Item, prefix: &Prefix, staged: &Staged, operator: Operator) -> Result<String> {
    let (root, workshop) = (prefix.path(), prefix.workshop());
    disk::shared_directory(&prefix.programs())?;
    staged.places.iter().try_for_each(|place| shift(&place.below(&staged.tree), &place.below(root)))?;
    if let Some(script) = &item.script {
        let mut command = prefix.command(&[script.shell.as_ref().map_or("bash", Id::as_str)])?;
        command.arg(&staged.script).args(script.args.iter().map(|word| prefix.fill(word))).current_dir(&workshop);
        command.envs(script.env.iter().map(|(name, value)| (name, prefix.fill(value))));
        let before = prefix.contents();
        let ran = process::run(&mut command, "its install script");
        let is_recorded = |path: &&PathBuf| staged.places.iter().any(|place| place.below(root).starts_with(path));
        for path in prefix.contents().difference(&before).filter(|path| !is_recorded(path)) {
            operator.notify(format_args!(
                "{} appeared too; the entry does not own it, so it will stay",
                display::path(path)
            ));
        }
        ran?;
    }
    for words in &item.after {
        process::run(prefix.command(words)?.current_dir(&workshop), &format!("`{}`", words.join(" ")))?;
    }
    let program = Place::of_program(item.binary()).below(root);
    ensure!(paths::is_executable(&program), "it left no program at {}", program.display());
    let version = prefix.check(&item.check())?;
    interrupt::check()?;
    let mut receipt =
        Receipt { installed_at: Some(jiff::Timestamp::now()), recipe: item.recipe()?, ..Receipt::default() };
    for place in &staged.places {
        receipt.paths.extend(fingerprint(&place.below(root))?.map(|print| (place.clone(), Some(print))));
    }
    prefix.record(item.shelf, &item.id, &receipt).map(|()| version)
}

/// Goes by the receipt alone, so the entry may have changed or left the catalog. Tells whether there was one.
pub fn uninstall(shelf: CatalogKind, id: &Id, prefix: &Prefix, force: bool, operator: Operator) -> Result<bool> {
    if !prefix.receipt_file(shelf, id).exists() && !prefix.workshop().exists() {
        return Ok(false);
    }
    let _lock = prefix.lock(operator)?;
    let Some(mut receipt) = prefix.receipt(shelf, id)? else { return Ok(false) };
    if !force {
        prefix.require_unchanged(&receipt)?;
    }
    receipt.installed_at = None;
    prefix.record(shelf, id, &receipt)?;
    receipt.paths.keys().try_for_each(|place| remove(&place.below(prefix.path())))?;
    remove(&prefix.receipt_file(shelf, id)).map(|()| true)
}
