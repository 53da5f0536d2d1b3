//! Audit mode's list of what clients reached without being allowed to.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_access::egress::list_file::read_list;
use palisade_policies::hosts::Entry;
use palisade_proxy::{Proxy, Remedy};
use palisade_system::operator::Operator;

const SAVE_EVERY: Duration = Duration::from_secs(1);

/// It only ever appends, so what the file held before is kept.
pub(super) struct AuditRecorder {
    proxy: Proxy,
    list: Mutex<AuditFile>,
    operator: Operator,
}

struct AuditFile {
    file: File,
    entries: BTreeSet<Entry>,
    reported_full: bool,
}

impl AuditRecorder {
    pub(super) fn start(path: &Path, proxy: Proxy, operator: Operator) -> Result<Arc<Self>> {
        let cannot_write = || format!("cannot write to {}; give --audit another path", path.display());
        let entries = if path.exists() { read_list(path)?.allow.into_iter().collect() } else { BTreeSet::new() };
        let mut file = OpenOptions::new().append(true).create(true).open(path).with_context(cannot_write)?;
        let held = std::fs::read(path).with_context(cannot_write)?;
        anyhow::ensure!(str::from_utf8(&held).is_ok(), "{} is not UTF-8; give --audit another path", path.display());
        if held.last().is_some_and(|&last| last != b'\n') {
            file.write_all(b"\n").with_context(cannot_write)?;
        }
        let recorder =
            Arc::new(Self { proxy, list: Mutex::new(AuditFile { file, entries, reported_full: false }), operator });
        let background = Arc::clone(&recorder);
        thread::Builder::new().name("audit".into()).spawn(move || {
            loop {
                thread::sleep(SAVE_EVERY);
                // What could not be saved is tried again, and the last try reports the error.
                let _ = background.save();
            }
        })?;
        operator.notify(format_args!("AUDIT MODE: unlisted hosts are let through, and added to {}", path.display()));
        Ok(recorder)
    }

    pub(super) fn save(&self) -> Result<()> {
        let tally = self.proxy.audited();
        let mut list = self.list.lock().unwrap_or_else(PoisonError::into_inner);
        for reached in tally.destinations {
            if let Some(Remedy::Allow(entry)) = reached.remedy
                && !list.entries.contains(&entry)
            {
                // A line that a full disk cut short would name another host.
                let whole = list.file.metadata()?.len();
                let added = list.file.write_all(format!("{entry}\n").as_bytes());
                added.inspect_err(|_| drop(list.file.set_len(whole))).context("cannot add to the --audit file")?;
                list.entries.insert(entry);
            }
        }
        if tally.uncounted > 0 && !std::mem::replace(&mut list.reported_full, true) {
            self.operator
                .notify("audit mode has learnt 1,024 destinations and learns no more; the access log has the rest");
        }
        Ok(())
    }
}
