//! In the sidecar: turns its root into the sandbox's user, who keeps the broker's capabilities.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{Gid, Uid, getegid, geteuid, setgroups, setresgid, setresuid};
use palisade_process::Process;
use palisade_sandbox::user::User;
use palisade_system::sandbox_paths::HELPER_PROGRAM;
use rustix::thread::{self, CapabilitiesSecureBits as SecureBits, CapabilitySets};

use super::BROKER_VERB;

/// `namespace` is the sandbox's user namespace. The process must have one thread.
pub(super) fn become_user(user: User, namespace: &OwnedFd) -> Result<()> {
    let is_shared = rustix::fs::fstat(namespace)?.st_ino == fs::metadata("/proc/self/ns/user")?.ino();
    if !is_shared {
        // Rootless Podman's root is the operator, who in there is the sandbox's user.
        setns(namespace, CloneFlags::CLONE_NEWUSER).context("cannot enter the sandbox's user namespace")?;
        // Mounts can be cloned only from a mount namespace that belongs to it.
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
    }
    // So git gets no capability, even as root.
    let bits = SecureBits::NO_ROOT | SecureBits::NO_ROOT_LOCKED | SecureBits::KEEP_CAPS;
    thread::set_capabilities_secure_bits(bits).context("cannot drop capabilities before running git")?;
    let (id, group) = (Uid::from_raw(user.id), Gid::from_raw(user.group));
    if is_shared {
        let change = setgroups(&[]).and_then(|()| setresgid(group, group, group));
        change.and_then(|()| setresuid(id, id, id)).context("cannot become the sandbox's user")?;
        let sets = thread::capabilities(None)?;
        thread::set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets })?;
    }
    ensure!(
        (geteuid(), getegid()) == (id, group),
        "the engine maps the sandbox's user to a different user on the host"
    );
    // Its /proc entry has to be its own, and no process of the sandbox can name it.
    Ok(nix::sys::prctl::set_dumpable(true)?)
}

/// Makes what `owner` has in `folders` look like `user`'s, and what `user` makes there `owner`'s. Nothing on disk changes.
#[expect(clippy::disallowed_methods, reason = "files of /proc")]
pub(super) fn lend(folders: &[PathBuf], owner: User, user: User) -> Result<()> {
    let mut command = Command::new(HELPER_PROGRAM);
    command.args([BROKER_VERB, "--namespace"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = Process::new(command).spawn()?;
    holder.stdout.take().context("it has no output")?.read_exact(&mut [0]).context("cannot make a user namespace")?;
    let process = Path::new("/proc").join(holder.id().to_string());
    fs::write(process.join("uid_map"), format!("{} {} 1", owner.id, user.id))?;
    fs::write(process.join("gid_map"), format!("{} {} 1", owner.group, user.group))?;
    let namespace = File::open(process.join("ns/user"))?;
    holder.wait()?;
    folders.iter().try_for_each(|folder| palisade_broker::map_owners(folder, &namespace)).context(
        "Palisade's state folder is owned by root, and its file system cannot map it to the sandbox's user; run \
         palisade as the checkout's owner, or put PALISADE_HOME on ext4, XFS or Btrfs",
    )
}

/// The child of [`lend`]. It stays in a new user namespace until its input ends.
pub(super) fn hold_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWUSER)?;
    io::stdout().write_all(b"\n")?;
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}
