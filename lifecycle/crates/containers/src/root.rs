//! The operator's way to root in a sandbox whose own container has no capability at all.
//!
//! `exec --user 0` cannot serve: on some engines it has no capabilities there either. So a short-lived container joins
//! the sandbox's processes and network, takes the sandbox's file system for its root, and drops what that needed.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::user::User;

use super::Engine;

pub const ROOT_VERB: &str = "__root";
/// The first six are what `apt-get install` needs. [`enter`] drops the others.
const HARDENING: Hardening = Hardening {
    capabilities: &[
        "CHOWN",
        "DAC_OVERRIDE",
        "FOWNER",
        "FSETID",
        "SETGID",
        "SETUID",
        "SETPCAP",
        "SYS_CHROOT",
        "SYS_PTRACE",
    ],
    disables_labels: true,
    ..Hardening::READ_ONLY
};

/// A `run` command, still without its image, whose program can [`enter`] `container`.
pub(crate) fn helper_command(engine: Engine, container: &str, user: User) -> Result<Command> {
    let mut command = engine.container("run", HARDENING)?;
    // Such a sandbox has its image read-only.
    command.args((user == User::ROOT).then_some("--cap-add=SYS_ADMIN"));
    command.args(["--rm", "--interactive", "--user=0:0", "--log-driver=none"]);
    let shared = ["pid", "network"].into_iter().chain(engine.is_rootless_podman().then_some("userns"));
    command.args(shared.map(|namespace| format!("--{namespace}=container:{container}")));
    Ok(command)
}

#[cfg(target_os = "linux")]
pub fn enter() -> Result<()> {
    use rustix::thread::{CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities};

    let mut sets = capabilities(None)?;
    match sets.effective.contains(CapabilitySet::SYS_ADMIN) {
        true => enter_writable_copy(),
        false => nix::unistd::chroot("/proc/1/root").map_err(Into::into),
    }
    .context("cannot enter the sandbox's file system")?;
    std::env::set_current_dir("/")?;
    for spent in
        [CapabilitySet::SYS_ADMIN, CapabilitySet::SYS_PTRACE, CapabilitySet::SYS_CHROOT, CapabilitySet::SETPCAP]
    {
        remove_capability_from_bounding_set(spent)?;
        [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable].into_iter().for_each(|set| set.remove(spent));
    }
    Ok(set_capabilities(None, sets)?)
}

/// Takes a copy of the sandbox's mounts in which the image can be written. For the sandbox it stays read-only.
#[cfg(target_os = "linux")]
fn enter_writable_copy() -> Result<()> {
    use nix::sched::{CloneFlags, setns, unshare};
    use palisade_system::sandbox_paths::{BROKER_SOCKETS, CHECKOUT};
    use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_change, mount_remount, unmount};

    setns(fs_err::File::open("/proc/1/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount_remount("/", MountFlags::BIND, "")?;
    // A copy would miss the masks that the broker adds later, so it goes without the checkout.
    if std::path::Path::new(BROKER_SOCKETS).exists() {
        while unmount(CHECKOUT, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn enter() -> Result<()> {
    anyhow::bail!("this runs in a container only")
}

/// In the container that [`helper_command`] starts.
pub fn run(command: &[OsString]) -> Result<ExitStatus> {
    enter()?;
    crate::sidecar::write_through_broker()?;
    let (program, arguments) = command.split_first().context("no command")?;
    Err(Process::new(Command::new(program).args(arguments)).exec())
        .with_context(|| format!("cannot run {}", program.display()))
}
