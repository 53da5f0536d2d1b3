//! `guard allow`: one call, in one directory, with the effects that the operator was shown.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_journal::records::{GuardRecords, managed_grants};
use palisade_system::state::StateHome;
use palisade_system::{disk, display};
use serde::{Deserialize, Serialize};

use super::log::{Entry, Outcome, Reader};
use crate::install::installer::MANAGED_PROGRAM;

/// Stored under the call's digest.
#[derive(Deserialize, Serialize)]
struct Grant {
    version: u32,
    /// Names the mark that uses the grant up. Marks lie beside the log, since a sandbox cannot write the grants.
    once: Option<u64>,
}

pub(super) fn redeem(records: &GuardRecords, entry: &Entry, call_id: Option<&str>) -> bool {
    // A grant by root applies to a user's hook too.
    let mut given = [managed_grants(), records.grants.clone()]
        .into_iter()
        .filter_map(|folder| disk::read_json(&folder.join(entry.digest())).ok()?);
    given.any(|grant| try_use(&grant, records, call_id))
}

fn try_use(grant: &Grant, records: &GuardRecords, call_id: Option<&str>) -> bool {
    let Some(number) = grant.once else { return true };
    let mark = records.folder.join(format!("used-{number}"));
    match disk::private_directory(records.folder.clone()).map(|_| File::create_new(&mark)) {
        Ok(Ok(mut file)) => {
            let _ = file.write_all(call_id.unwrap_or_default().as_bytes());
            true
        }
        // Two layers of hooks may judge the same call. Cursor's id lasts a whole turn, so there is no third time.
        Ok(Err(error)) if error.kind() == ErrorKind::AlreadyExists => {
            call_id.is_some_and(|id| fs::read_to_string(&mark).is_ok_and(|used_by| used_by == id))
                && File::create_new(mark.with_extension("twice")).is_ok()
        }
        _ => false,
    }
}

/// A run's marks go with its folder, so what it used up is withdrawn when it ends.
pub fn withdraw_used(records: &GuardRecords) {
    for file in fs::read_dir(&records.grants).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(Some(Grant { once: Some(number), .. })) = disk::read_json(&file)
            && records.folder.join(format!("used-{number}")).symlink_metadata().is_ok()
        {
            let _ = fs::remove_file(file);
        }
    }
}

pub struct Denial {
    pub entry: Entry,
    /// The folder of the project or the sandbox in the state home.
    pub owner: PathBuf,
    /// The folder of grants of each of its hooks that denied the call.
    folders: BTreeSet<PathBuf>,
}

impl Denial {
    /// One for each project or sandbox. Containers have their checkouts at one path, so they can share an id.
    pub fn find(id: &str) -> Result<Vec<Self>> {
        let mut found = BTreeMap::<PathBuf, Self>::new();
        for records in GuardRecords::visible(None)? {
            let (entries, owner) = (Reader::default().new_entries(&records.folder), records.grants.with_file_name(""));
            let is_it =
                |entry: &Entry| entry.id == id && entry.action != Outcome::Warn && entry.digest().starts_with(id);
            for entry in entries.into_iter().filter(is_it) {
                let earlier = found.remove(&owner);
                if earlier.as_ref().is_some_and(|other| other.entry.digest() != entry.digest()) {
                    bail!("two different calls have the id {id}; look at them with `palisade guard log`");
                }
                let mut folders = earlier.map(|earlier| earlier.folders).unwrap_or_default();
                folders.insert(if entry.managed && records.is_hosts() {
                    managed_grants()
                } else {
                    records.grants.clone()
                });
                found.insert(owner.clone(), Self { entry, owner: owner.components().collect(), folders });
            }
        }
        Ok(found.into_values().collect())
    }

    /// One that the monitor of `owner`'s sandbox has passed on.
    pub fn in_sandbox(entry: Entry, owner: &Path) -> Self {
        Self { entry, owner: owner.to_owned(), folders: [GuardRecords::of(owner, "").grants].into() }
    }

    pub fn is_kept_in(&self, folder: &Path) -> bool {
        self.folders.contains(folder)
    }

    pub fn allow(&self, once: bool) -> Result<()> {
        let number = std::time::UNIX_EPOCH.elapsed()?.as_micros().try_into()?;
        let grant = serde_json::to_vec(&Grant { version: 1, once: once.then_some(number) })?;
        self.in_each_folder(|folder| {
            disk::shared_directory(folder)?;
            disk::write(&folder.join(self.entry.digest()), &grant, 0o644)
        })
    }

    pub fn revoke(&self) -> Result<()> {
        self.in_each_folder(|folder| match fs::remove_file(folder.join(self.entry.digest())) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).context("cannot remove the grant"),
            _ => Ok(()),
        })
    }

    /// The operator changes their own folders, and root the managed hook's.
    fn in_each_folder(&self, change: impl Fn(&Path) -> Result<()>) -> Result<()> {
        let (user, state) = (nix::unistd::geteuid(), StateHome::open()?);
        let owns_state = state.path().metadata()?.uid() == user.as_raw();
        self.folders
            .iter()
            .filter(|folder| **folder != managed_grants() && owns_state)
            .try_for_each(|folder| change(folder))?;
        if !self.folders.contains(&managed_grants()) {
            ensure!(owns_state, "this call was denied by a user's hook; run the command as that user");
            return Ok(());
        }
        if !user.is_root() {
            let state = display::quoted(&display::path(state.path()));
            let words: Vec<String> = std::env::args().skip(1).collect();
            bail!(
                "only root can allow a call that a managed hook denied: sudo PALISADE_HOME={state} {MANAGED_PROGRAM} \
                 {}",
                words.join(" ")
            );
        }
        change(&managed_grants())
    }
}
