//! The policy from flags and list files, and reading those again.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use palisade_access::credentials::InterceptionDir;
use palisade_access::egress::list_file::{read_list, read_ranges};
use palisade_access::presets;
use palisade_policies::hosts::{Entry, List};
use palisade_policies::settings::state_home;
use palisade_proxy::{Interception, Policy, PolicyBuilder, Proxy};
use palisade_system::operator::Operator;

/// Files are polled, since change notices do not cross every kind of mount.
const POLL: Duration = Duration::from_millis(250);
/// A changed file is read once this many polls have found it unchanged, so that half a list is not put in force.
const SETTLED_AFTER: u32 = 2;

/// For each file, its inode, size and time of last change.
type FileStamps = Vec<Option<(u64, u64, i64, i64)>>;

pub struct PolicySources {
    fixed: PolicyBuilder,
    given: List,
    files: Vec<PathBuf>,
    /// Each holds ranges that need not be public.
    address_files: Vec<PathBuf>,
    intercepted: Option<InterceptionDir>,
    /// The files as they were when last read, well or badly. Holding it keeps reloads in order.
    last_read: Mutex<FileStamps>,
    /// Takes the outcome of each load.
    operator: Operator,
}

impl PolicySources {
    pub fn new(
        fixed: PolicyBuilder,
        given: List,
        files: Vec<PathBuf>,
        address_files: Vec<PathBuf>,
        operator: Operator,
    ) -> Self {
        let mut lists =
            Self { fixed, given, files, address_files, intercepted: None, last_read: Mutex::default(), operator };
        lists.last_read = Mutex::new(lists.stamps());
        lists
    }

    /// Adds a folder of credentials and request rules, and gives it an authority if it has none.
    pub fn intercepting(mut self, folder: Option<InterceptionDir>) -> Result<Self> {
        if let Some(certificate) = folder.as_ref().map(InterceptionDir::ensure_authority).transpose()?.flatten() {
            self.operator.notify(format_args!(
                "created a certificate authority; clients have to trust {}",
                certificate.display()
            ));
        }
        self.intercepted = folder;
        self.last_read = Mutex::new(self.stamps());
        Ok(self)
    }

    pub(super) fn has_files(&self) -> bool {
        !self.stamps().is_empty()
    }

    fn stamps(&self) -> FileStamps {
        let intercepted = self.intercepted.as_ref().map(InterceptionDir::files).unwrap_or_default();
        [stamps(&self.files), stamps(&self.address_files), stamps(&intercepted)].concat()
    }

    /// Reads them as a start would, and sums them up.
    pub fn check(&self) -> Result<String> {
        self.load().map(|(.., summary)| summary)
    }

    /// The policy, what is intercepted, and a line that sums them up.
    pub(super) fn load(&self) -> Result<(Policy, Option<Interception>, String)> {
        let mut list = self.given.clone();
        for path in &self.files {
            let read = read_list(path)?;
            list.allow.extend(read.allow);
            list.deny.extend(read.deny);
            list.scoped.extend(read.scoped);
            list.temporary.extend(read.temporary);
        }
        let mut policy = self.fixed.clone();
        for path in &self.address_files {
            policy = policy.allow_addresses(read_ranges(path)?);
        }
        // With no home, as in an empty image, a package manager's preset is an error below.
        if let Some(home) = state_home() {
            let resolved = presets::resolve(&list.allow, &home, self.operator);
            self.operator.notify_each(resolved.notices(&list.allow));
            policy = policy.allow_addresses(resolved.allow_addresses);
            list.allow = resolved.entries;
            list.deny = presets::resolve_denied(&list.deny, &home, self.operator)?;
        }
        let mut summary = format!("entries in force: {} allow, {} deny", list.listed().count(), list.deny.len());
        if list.listed().next().is_none() {
            summary += "; nothing is listed until you add --allow ENTRY or fill an --allow-file";
        } else if list.listed().any(Entry::is_wildcard) {
            summary += "; names under a wildcard are looked up, so a client can send data to that domain's DNS";
        }
        let (interception, more) = self.intercepted.as_ref().map(InterceptionDir::load).transpose()?.unzip();
        summary.extend(more.map(|more| format!("; {more}")));
        let policy = policy.allow(list.allow).temporary(list.temporary).scoped(list.scoped).deny(list.deny);
        Ok((policy.build()?, interception, summary))
    }

    /// Either way, the outcome goes to the operator and to the caller.
    pub(super) fn reload(&self, proxy: &Proxy) -> Result<String, String> {
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        *last_read = self.stamps();
        let outcome = self.load().map_err(|error| format!("{error:#}; the old list stays in force"));
        let outcome = outcome.map(|(policy, interception, summary)| {
            // First, so that a host which is new to both never goes without its rules.
            interception.into_iter().for_each(|interception| proxy.set_interception(interception));
            proxy.set_policy(policy);
            format!("reloaded; {summary}")
        });
        proxy.note_reload(outcome.is_err());
        drop(last_read);
        self.operator.notify(outcome.as_ref().unwrap_or_else(|problem| problem));
        outcome
    }

    pub(super) fn watch(&self, proxy: &Proxy) -> ! {
        let mut debounce = Debounce::default();
        loop {
            thread::sleep(POLL);
            let now = self.stamps();
            if debounce.has_settled(&now) && now != *self.last_read.lock().unwrap_or_else(PoisonError::into_inner) {
                // Nobody asked, so only the operator is told.
                let _ = self.reload(proxy);
            }
        }
    }
}

#[derive(Default)]
struct Debounce {
    seen: FileStamps,
    unchanged: u32,
}

impl Debounce {
    fn has_settled(&mut self, now: &FileStamps) -> bool {
        self.unchanged = if *now == self.seen { SETTLED_AFTER.min(self.unchanged + 1) } else { 0 };
        self.seen.clone_from(now);
        self.unchanged == SETTLED_AFTER
    }
}

fn stamps(files: &[PathBuf]) -> FileStamps {
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    files.iter().map(|path| fs::metadata(path).ok().map(stamp)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_still_being_written_is_not_read() {
        let mut debounce = Debounce::default();
        let settled = [0, 10, 10, 20, 20, 20].map(|size| debounce.has_settled(&vec![Some((1, size, 0, 0))]));
        assert_eq!(settled, [false, false, false, false, false, true]);
    }
}
