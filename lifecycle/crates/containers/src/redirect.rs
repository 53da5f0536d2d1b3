//! Redirects a container's connections to its gateway. That takes a capability which the container itself never has.

use anyhow::Result;
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;

use crate::Engine;

pub const REDIRECT_VERB: &str = "__redirect";
const HARDENING: Hardening = Hardening { capabilities: &["NET_ADMIN"], disables_labels: true, ..Hardening::READ_ONLY };

/// From a short-lived container of `helper_image`, which shares only the network with `container`.
pub(crate) fn install_by_helper(engine: Engine, helper_image: &str, container: &str) -> Result<()> {
    let mut run = engine.container("run", HARDENING)?;
    run.args(["--rm", "--user=0:0", "--log-driver=none"]);
    let shared = ["network"].into_iter().chain(engine.is_rootless_podman().then_some("userns"));
    run.args(shared.map(|namespace| format!("--{namespace}=container:{container}")));
    Ok(Process::new(run.args([helper_image, REDIRECT_VERB])).read().map(drop)?)
}

/// From a process that may enter the network `namespace`. It is back in its own afterwards.
#[cfg(target_os = "linux")]
pub(crate) fn install_in(namespace: &std::path::Path) -> Result<()> {
    use nix::sched::{CloneFlags, setns};

    let own = fs_err::File::open("/proc/thread-self/ns/net")?;
    setns(fs_err::File::open(namespace)?, CloneFlags::CLONE_NEWNET)?;
    let installed = palisade_sandbox::transparent::redirect::install();
    setns(own, CloneFlags::CLONE_NEWNET)?;
    installed
}
