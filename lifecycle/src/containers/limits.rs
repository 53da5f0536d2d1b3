//! What a container may use.

use palisade_policies::settings::LimitSettings;
use serde_json::Value;

use crate::report::say;

/// Unless `limits.processes` is set.
pub(crate) const PROCESS_LIMIT: u32 = 4096;

/// An engine that cannot apply a limit starts the container without it. `container` is the engine's description.
pub(crate) fn remark_on_ignored(wanted: &LimitSettings, container: &Value) {
    let is_set = |key: &str| container["HostConfig"][key].as_i64().is_some_and(|limit| limit > 0);
    let limits = [
        ("processes", true, is_set("PidsLimit")),
        ("cpus", wanted.cpus.is_some_and(|cpus| cpus.limit().is_some()), is_set("NanoCpus") || is_set("CpuQuota")),
        ("memory", wanted.memory.is_some_and(|memory| memory.limit().is_some()), is_set("Memory")),
    ];
    let ignored: Vec<_> =
        limits.iter().filter(|(_, wanted, is_set)| *wanted && !is_set).map(|(name, ..)| *name).collect();
    if !ignored.is_empty() {
        say(format_args!(
            "the engine ignores the limit on {}; rootless Podman needs cgroups v2 for limits",
            ignored.join(" and ")
        ));
    }
}
