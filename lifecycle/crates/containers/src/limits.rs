//! What a container may use.

use palisade_policies::settings::LimitSettings;
use serde_json::Value;

use super::Engine;

/// Unless `limits.processes` is set.
pub(crate) const PROCESS_LIMIT: u32 = 4096;

/// At most `wanted` processors, or `None` if the engine cannot limit them. It would refuse to start the container then,
/// as Docker does for a limit above what it has, and a project's file goes to many machines.
pub(crate) fn available(engine: Engine, wanted: f64) -> Option<f64> {
    match engine.docker_info() {
        Some(docker) => docker.can_limit_processors.then(|| wanted.min(docker.processors.max(1).into())),
        None => (!engine.is_rootless_podman() || !lacks_processor_controller()).then_some(wanted),
    }
}

/// Before version 252, systemd does not give that one to users.
fn lacks_processor_controller() -> bool {
    let id = nix::unistd::geteuid();
    let file = format!("/sys/fs/cgroup/user.slice/user-{id}.slice/user@{id}.service/cgroup.controllers");
    std::fs::read_to_string(file).is_ok_and(|names| !names.split_whitespace().any(|name| name == "cpu"))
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
            "the engine ignores the limit on {}; a rootless engine needs cgroups v2, with the controllers delegated to you",
            ignored.join(" and ")
        )
    })
}
