//! Copies the pods' logs to the entry, where `egress log` and `guard log` read them and where they outlast a pod.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use palisade_access::egress::proxy_dirs::{LOG_FILE, ProxyDirs};
use palisade_journal::records::LOG_FILES;
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::{disk, untrusted_output};

use super::manifests::{PROXY, SANDBOX, qualified_name};
use super::rollout::is_running;
use crate::sandbox::KubernetesSandbox;

/// The kubelet's time of the last line that was copied.
const COPIED_UNTIL: &str = "copied-until";

impl KubernetesSandbox {
    pub(super) fn running_pod(&self, part: &str) -> Result<Option<String>> {
        Ok(self
            .cluster()
            .list("pods", &self.names().selector_of(&[part]))?
            .iter()
            .find(|pod| is_running(pod))
            .map(qualified_name))
    }

    /// Before the proxy's pod may go. Nothing is held up for it.
    pub(super) fn keep_egress_log(&self) {
        self.copy_egress_log()
            .unwrap_or_else(|error| self.operator.notify(format_args!("the proxy's log is not kept: {error:#}")));
    }

    pub(super) fn copy_egress_log(&self) -> Result<()> {
        let Some(pod) = self.running_pod(PROXY)? else { return Ok(()) };
        let folder = self.entry.proxy_dirs().log;
        let lock = File::open(&folder)?;
        lock.lock()?;
        let copied: Timestamp = disk::read_json(&folder.join(COPIED_UNTIL))?.unwrap_or_default();
        let printed = self.cluster().output(&["logs", &pod, "--timestamps", &format!("--since-time={copied:.0}")])?;
        let lines = printed.lines().filter_map(|line| line.split_once(' ').filter(|(_, text)| text.starts_with('{')));
        let new =
            Vec::from_iter(lines.filter_map(|(time, text)| Some((time.parse().ok().filter(|it| *it > copied)?, text))));
        let Some(&(last, _)): Option<&(Timestamp, _)> = new.last() else { return Ok(()) };
        let (file, older) = (folder.join(LOG_FILE), folder.join(format!("{LOG_FILE}.1")));
        append(&file, &older, new.iter().map(|(_, text)| *text))?;
        disk::write_json(&folder.join(COPIED_UNTIL), &last)
    }

    pub(super) fn copy_guard_log(&self) -> Result<()> {
        let Some(pod) = self.running_pod(SANDBOX)? else { return Ok(()) };
        let mut exec = self.cluster().exec(&pod, SANDBOX, &[])?;
        let printed = untrusted_output::capture(exec.args([PROGRAM, "guard", "log", "--json"]), b"")?;
        let folder = disk::private_directory(palisade_sandbox::long_lived::guard_records(&self.entry).folder)?;
        let [older, file] = LOG_FILES.map(|name| folder.join(name));
        let present = [&older, &file].map(|path| fs::read_to_string(path).unwrap_or_default()).concat();
        let present: HashSet<&str> = present.lines().collect();
        append(&file, &older, printed.lines().filter(|line| !present.contains(line)))
    }
}

fn append<'a>(file: &Path, older: &Path, lines: impl Iterator<Item = &'a str>) -> Result<()> {
    if file.metadata().is_ok_and(|found| found.len() > ProxyDirs::ROTATE_AT) {
        fs::rename(file, older)?;
    }
    let text: String = lines.flat_map(|line| [line, "\n"]).collect();
    Ok(palisade_system::lines::append(&File::options().create(true).read(true).append(true).open(file)?, &text)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_does_not_spoil_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let [file, older] = ["log", "older"].map(|name| folder.path().join(name));
        for (before, after) in [("", "b\n"), ("a\n", "a\nb\n"), ("a", "a\nb\n")] {
            fs::write(&file, before).unwrap();
            append(&file, &older, ["b"].into_iter()).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), after);
        }
    }
}
