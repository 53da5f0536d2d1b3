//! Puts one entry into a prefix, whole or not at all, and takes it out again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use palisade_process::interrupt;
use palisade_system::operator::Operator;
use palisade_system::{disk, display, paths};

use super::owned_path::OwnedPath;
use super::prefix::{Receipt, fingerprint, move_if_present, remove};
use super::probe::{InstallState, probe};
use super::stage::{Staged, stage};
use super::{CatalogKind, Id, InstallKind, Item, Prefix, process};

pub enum Outcome {
    /// Holds the first line that the entry's check printed.
    Installed(String),
    AlreadyThere,
    /// A working copy that Palisade did not install.
    Found(PathBuf),
}

pub fn require_installable(item: &Item) -> Result<()> {
    let (id, note) = (&item.id, item.note.as_ref().map(|note| format!(". {note}")).unwrap_or_default());
    match item.kind {
        InstallKind::Installable => Ok(()),
        InstallKind::OnDemand => bail!("{id} is downloaded each time it runs, so there is nothing to install{note}"),
        InstallKind::BakedIn => bail!("{id} comes with an image or a system, so Palisade does not install it{note}"),
    }
}

/// It asks nothing, and changes no settings. With `force`, it installs although there is a working copy.
///
/// A failure restores what was there. After a kill the receipt says "incomplete", and the next call starts afresh.
pub fn install(item: &Item, prefix: &Prefix, force: bool, operator: Operator) -> Result<Outcome> {
    require_installable(item)?;
    ensure!(!item.needs_root(), "{} installs system-wide, so it cannot be installed into a single folder", item.id);
    let _lock = prefix.lock(operator)?;
    let earlier = prefix.receipt(item.catalog_kind, &item.id)?;
    if !force {
        let (found, recipe) = (probe(item, prefix, operator), item.recipe_digest()?);
        match (found.state, found.path, &earlier) {
            (InstallState::External, Some(path), _) => return Ok(Outcome::Found(path)),
            (InstallState::Installed, _, Some(receipt)) if receipt.recipe == recipe => {
                return Ok(Outcome::AlreadyThere);
            }
            (_, _, Some(receipt)) => {
                prefix.require_unchanged(receipt)?;
                prefix.require_nothing_added(receipt)?;
            }
            _ => {}
        }
    }
    if earlier.is_none() {
        // Before the download, which may be long.
        require_free(&OwnedPath::of_program(item.binary()), prefix)?;
    }
    tracing::info!("installing {} into {}", item.id, prefix.path().display());
    let outcome =
        stage(item, prefix, operator).and_then(|staged| replace(item, prefix, &staged, earlier.as_ref(), operator));
    operator.notify_on_error(remove(&prefix.staging_folder()));
    outcome.map(Outcome::Installed).with_context(|| format!("cannot install {}", item.id))
}

fn require_free(owned: &OwnedPath, prefix: &Prefix) -> Result<()> {
    let path = owned.under(prefix.path());
    ensure!(
        path.symlink_metadata().is_err(),
        "{} already exists and was not installed by Palisade; move that away",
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
    let (root, aside) = (prefix.path(), prefix.staging_folder().join("old"));
    let old: BTreeSet<OwnedPath> = earlier.iter().flat_map(|receipt| receipt.paths.keys().cloned()).collect();
    staged.owned_paths.difference(&old).try_for_each(|owned| require_free(owned, prefix))?;
    // Written first, so that whatever a kill leaves behind is on record.
    let mut paths = BTreeMap::new();
    for owned in old.union(&staged.owned_paths) {
        let [before, after] = [root, &staged.tree].map(|top| fingerprint(&owned.under(top)));
        let (before, after) = (before?.unwrap_or_default(), after?);
        // What a script will make cannot be known yet.
        let is_known = after.is_some() || !staged.owned_paths.contains(owned);
        paths.insert(owned.clone(), is_known.then(|| format!("{before}\n{}", after.unwrap_or_default())));
    }
    prefix.record(item.catalog_kind, &item.id, &Receipt { paths, ..Receipt::default() })?;

    let cleared = old.iter().try_for_each(|owned| {
        let [present, next, kept] = [root, &staged.tree, &aside].map(|top| owned.under(top));
        // A file stays until its successor is renamed over it, so that a kill leaves one of the two.
        let are_files = [&present, &next].iter().all(|path| path.symlink_metadata().is_ok_and(|it| !it.is_dir()));
        kept.parent().map_or(Ok(()), disk::shared_directory)?;
        if are_files && std::fs::hard_link(&present, &kept).is_ok() { Ok(()) } else { move_if_present(&present, &kept) }
    });
    let has_begun = cleared.is_ok();
    let restore = || {
        staged.owned_paths.iter().filter(|_| has_begun).try_for_each(|owned| remove(&owned.under(root)))?;
        old.iter().try_for_each(|owned| move_if_present(&owned.under(&aside), &owned.under(root)))?;
        match earlier {
            Some(receipt) => prefix.record(item.catalog_kind, &item.id, receipt),
            None => remove(&prefix.receipt_file(item.catalog_kind, &item.id)),
        }
    };
    cleared.and_then(|()| complete(item, prefix, staged, operator)).inspect_err(|_| {
        restore().unwrap_or_else(|error| operator.notify(format_args!("{} is left incomplete: {error:#}", item.id)));
    })
}

fn complete(item: &Item, prefix: &Prefix, staged: &Staged, operator: Operator) -> Result<String> {
    let (root, staging_folder) = (prefix.path(), prefix.staging_folder());
    disk::shared_directory(&prefix.programs())?;
    staged.owned_paths.iter().try_for_each(|owned| move_if_present(&owned.under(&staged.tree), &owned.under(root)))?;
    if let Some(script) = &item.script {
        let mut command = prefix.command(&[script.shell.as_ref().map_or("bash", Id::as_str)])?;
        command
            .arg(&staged.script)
            .args(script.args.iter().map(|word| prefix.expand_placeholders(word)))
            .current_dir(&staging_folder);
        command.envs(script.env.iter().map(|(name, value)| (name, prefix.expand_placeholders(value))));
        let before = prefix.contents();
        let ran = process::run(&mut command, "its install script");
        let is_recorded = |path: &&PathBuf| staged.owned_paths.iter().any(|owned| owned.under(root).starts_with(path));
        for path in prefix.contents().difference(&before).filter(|path| !is_recorded(path)) {
            operator.notify(format_args!(
                "{} appeared too during the install; the catalog entry does not list it, so uninstall will not \
                 remove it",
                display::path(path)
            ));
        }
        ran?;
    }
    for words in &item.after {
        process::run(prefix.command(words)?.current_dir(&staging_folder), &format!("`{}`", words.join(" ")))?;
    }
    let program = OwnedPath::of_program(item.binary()).under(root);
    ensure!(paths::is_executable(&program), "the install did not create a program at {}", program.display());
    let version = prefix.check(&item.check())?;
    interrupt::check()?;
    let mut receipt =
        Receipt { installed_at: Some(jiff::Timestamp::now()), recipe: item.recipe_digest()?, ..Receipt::default() };
    for owned in &staged.owned_paths {
        receipt.paths.extend(fingerprint(&owned.under(root))?.map(|print| (owned.clone(), Some(print))));
    }
    prefix.record(item.catalog_kind, &item.id, &receipt).map(|()| version)
}

/// Removes what the receipt lists, even if the entry has changed or left the catalog. Returns whether there was one.
pub fn uninstall(catalog_kind: CatalogKind, id: &Id, prefix: &Prefix, force: bool, operator: Operator) -> Result<bool> {
    if !prefix.receipt_file(catalog_kind, id).exists() && !prefix.staging_folder().exists() {
        return Ok(false);
    }
    let _lock = prefix.lock(operator)?;
    let Some(mut receipt) = prefix.receipt(catalog_kind, id)? else { return Ok(false) };
    if !force {
        prefix.require_unchanged(&receipt)?;
        prefix.require_nothing_added(&receipt)?;
    }
    receipt.installed_at = None;
    prefix.record(catalog_kind, id, &receipt)?;
    receipt.paths.keys().try_for_each(|owned| remove(&owned.under(prefix.path())))?;
    remove(&prefix.receipt_file(catalog_kind, id)).map(|()| true)
}
