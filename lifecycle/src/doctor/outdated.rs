//! Long-lived sandboxes keep the program that they were made with, also after `self-upgrade`.

use std::fs;

use palisade_integrations::self_upgrade::version_of;
use palisade_sandbox::long_lived::{Registry, SandboxEntry};
use palisade_system::host::Host;

use super::diagnosis::{Diagnosis, Health, faulty};
use crate::runtimes::RUNTIMES;

pub(super) fn sandboxes(host: &Host) -> Vec<Diagnosis> {
    let entries = Registry::open(&host.state).and_then(|registry| registry.entries()).unwrap_or_default();
    // Elsewhere their program is another system's build, which can be neither run nor compared.
    let own = std::env::current_exe().ok().filter(|_| cfg!(target_os = "linux") && !entries.is_empty());
    let Some(own) = own.and_then(|own| fs::read(own).ok()) else { return Vec::new() };
    let diagnose = |entry: &SandboxEntry| {
        let (program, name) = (RUNTIMES.all.iter().find_map(|runtime| runtime.kept_program(entry))?, &entry.name);
        fs::read(&program).ok().filter(|theirs| *theirs != own)?;
        let ours = env!("CARGO_PKG_VERSION");
        let message = match version_of(&program).ok().filter(|version| version.to_string() != ours) {
            Some(version) => format!("its guard and proxy are {version}, and this program is {ours}"),
            None => "its guard and proxy are of another build than this program".into(),
        };
        let fix = format!("palisade sandbox upgrade {name}   # ends what runs in it");
        Some(faulty(&format!("sandbox {name}"), Health::Note, (message, fix)))
    };
    entries.iter().filter_map(diagnose).collect()
}
