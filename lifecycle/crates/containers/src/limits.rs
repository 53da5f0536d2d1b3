//! What a container may use.

use palisade_policies::settings::LimitSettings;
use serde_json::Value;

use super::{Engine, EngineKind};

/// Unless `limits.processes` is set.
pub(crate) const PROCESS_LIMIT: u32 = 4096;

/// At most `wanted` processors. Docker refuses a limit above what it has, and a project's file goes to many machines.
pub(crate) fn available(engine: Engine, wanted: f64) -> f64 {
    let fits = std::thread::available_parallelism().is_ok_and(|ours| wanted <= ours.get() as f64);
    if fits || engine.kind != EngineKind::Docker {
        return wanted;
    }
    let present = engine.output(&["info", "--format", "{{.NCPU}}"]).ok().and_then(|count| count.parse().ok());
    present.filter(|count| *count >= 1.0).map_or(wanted, |count| wanted.min(count))
}

/// An engine that cannot apply a limit starts the container without it. `container` is the engine's description.
pub(crate) fn ignored_notice(wanted: &LimitSettings, container: &Value) -> Option<String> {
    let is_set = |key: &str| container["HostConfig"][key].as_i64().is_some_and(|limit| limit > 0);
    let limits = [
        ("processes", true, is_set("PidsLimit")),
        ("cpus", wanted.cpus.is_some_and(|cpus| cpus.limit().is_some()), is_set("NanoCpus") || is_set("CpuQuota")),
        ("memory", wanted.memory.is_some_and(|memory| memory.limit().is_some()), is_set("Memory")),
    ];
    let ignored: Vec<_> =
        limits.iter().filter(|(_, wanted, is_set)| *wanted && !is_set).map(|(name, ..)| *name).collect();
    (!ignored.is_empty()).then(|| {
        format!(
            "the engine ignores the limit on {}; rootless Podman needs cgroups v2 for limits",
            ignored.join(" and ")
        )
    })
}
