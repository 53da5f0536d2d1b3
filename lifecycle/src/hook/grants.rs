//! `guard allow`: one call, in one directory, with the effects that the operator was shown.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::log::{Entry, Outcome, Reader};
use super::records::{Records, managed_grants};
use crate::state::{self, StateHome};

/// Stored under the call's digest.
#[derive(Deserialize, Serialize)]
struct Grant {
    version: u32,
    /// Names the mark that uses the grant up. Marks lie beside the log, since a sandbox cannot write the grants.
    once: Option<u64>,
}

pub(super) fn redeem(records: &Records, entry: &Entry, call_id: Option<&str>) -> bool {
    let Ok(Some(grant)) = state::read_json::<Grant>(&records.grants.join(entry.digest())) else { return false };
    let Some(number) = grant.once else { return true };
    let mark = records.folder.join(format!("used-{number}"));
    match state::private_directory(records.folder.clone()).map(|_| File::create_new(&mark)) {
        Ok(Ok(mut file)) => {
            let _ = file.write_all(call_id.unwrap_or_default().as_bytes());
            true
        }
        // Two layers of hooks may judge the same call.
        Ok(Err(error)) if error.kind() == ErrorKind::AlreadyExists => {
            call_id.is_some_and(|id| fs::read_to_string(&mark).is_ok_and(|used_by| used_by == id))
        }
        _ => false,
    }
}

/// A run's marks go with its folder, so what it used up is withdrawn when it ends.
pub(crate) fn withdraw_used(records: &Records) {
    for file in fs::read_dir(&records.grants).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(Some(Grant { once: Some(number), .. })) = state::read_json(&file)
            && records.folder.join(format!("used-{number}")).symlink_metadata().is_ok()
        {
            let _ = fs::remove_file(file);
        }
    }
}

pub(crate) struct Denial {
    pub(crate) entry: Entry,
    grant: PathBuf,
}

impl Denial {
    /// The latest with this id.
    pub(crate) fn find(id: &str) -> Result<Self> {
        let mut found: Vec<Self> = Vec::new();
        for records in Records::visible(None)? {
            let entries = Reader::default().new_entries(&records.folder).into_iter();
            for entry in entries
                .filter(|entry| entry.id == id && entry.action != Outcome::Warn && entry.digest().starts_with(id))
            {
                let grants =
                    if entry.managed && records.is_hosts() { managed_grants() } else { records.grants.clone() };
                found.push(Self { grant: grants.join(entry.digest()), entry });
            }
        }
        if found.windows(2).any(|pair| pair[0].grant.file_name() != pair[1].grant.file_name()) {
            bail!(
                "two different calls have the id {id}; look at them with `palisade guard log`, and have the call made anew"
            );
        }
        found
            .into_iter()
            .max_by_key(|denial| denial.entry.time)
            .with_context(|| format!("no denial has the id {id}; see `palisade guard log`"))
    }

    pub(crate) fn allow(&self, once: bool) -> Result<()> {
        self.require_rights()?;
        let number = std::time::UNIX_EPOCH.elapsed()?.as_micros().try_into()?;
        self.grant.parent().map_or(Ok(()), state::shared_directory)?;
        state::write(&self.grant, &serde_json::to_vec(&Grant { version: 1, once: once.then_some(number) })?, 0o644)
    }

    pub(crate) fn revoke(&self) -> Result<()> {
        self.require_rights()?;
        fs::remove_file(&self.grant).context("that call is not allowed")
    }

    fn require_rights(&self) -> Result<()> {
        if self.grant.starts_with(managed_grants()) && !nix::unistd::geteuid().is_root() {
            let state = crate::report::quoted(&crate::report::path(StateHome::open()?.path()));
            let words: Vec<String> = std::env::args().skip(1).collect();
            let program = crate::wiring::install::MANAGED_PROGRAM;
            bail!("a managed hook takes only root's word: sudo PALISADE_HOME={state} {program} {}", words.join(" "));
        }
        Ok(())
    }
}
