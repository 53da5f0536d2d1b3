//! Puts a change to the operator's own lists in force in every sandbox that runs.

use anyhow::{Context, Result, anyhow};
use palisade_access::egress::project_proxies::ProjectProxies;
use palisade_containers::overlay;
use palisade_policies::settings::ProjectRecord;
use palisade_sandbox::long_lived::{Registry, SandboxEntry};
use palisade_system::display;
use palisade_system::host::Host;

use crate::runtimes::RUNTIMES;

/// Returns how many running proxies took it on. One that fails holds up no other.
pub(crate) fn reload(host: &Host) -> Result<usize> {
    let mut outcomes = Vec::new();
    for entry in Registry::open(&host.state)?.entries()?.iter().filter(|entry| entry.proxy_dirs().exists()) {
        let advice = || format!("{0} keeps its old list; to try again: palisade egress reload {0}", entry.name);
        outcomes.push(reload_sandbox(host, entry).with_context(advice));
    }
    for records in host.state.project_folders() {
        let Some(ProjectRecord { root, .. }) = ProjectRecord::read(&records) else { continue };
        let reloaded = [overlay::reload(host, &root).map(|()| 0), ProjectProxies::of(&records).reload()];
        outcomes.extend(reloaded.map(|outcome| outcome.with_context(|| format!("in {}", display::path(&root)))));
    }
    let failures = Vec::from_iter(outcomes.iter().filter_map(|it| it.as_ref().err()).map(|error| format!("{error:#}")));
    if failures.is_empty() { outcomes.into_iter().sum() } else { Err(anyhow!(failures.join("\n"))) }
}

fn reload_sandbox(host: &Host, entry: &SandboxEntry) -> Result<usize> {
    let lock = RUNTIMES.lock_sandbox(entry)?;
    RUNTIMES.open(entry)?.allowlist()?.reload(host, &lock).map(usize::from)
}

/// The same for credentials, rules and ports, which only long-lived sandboxes take on. Gives a line for each that runs.
pub(crate) fn apply_live(host: &Host, field: &str) -> Result<Vec<String>> {
    Ok(Registry::open(&host.state)?.entries()?.iter().filter_map(|entry| apply_live_in(host, entry, field)).collect())
}

pub(crate) fn apply_live_in(host: &Host, entry: &SandboxEntry, field: &str) -> Option<String> {
    let (name, lock) = (&entry.name, RUNTIMES.lock_sandbox(entry));
    match lock.and_then(|lock| RUNTIMES.open(entry)?.apply_live(host, &lock)) {
        Ok(pending) => pending.map(|pending| match pending.iter().any(|it| it == field) {
            true => format!("{name} is running without that change; to apply it: palisade restart {name}"),
            false => format!("the change is in force now in {name}"),
        }),
        Err(error) => Some(format!("{name} is running without that change: {error:#}")),
    }
}
