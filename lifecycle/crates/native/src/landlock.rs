//! A second wall behind the mounts: it forbids changing them, and reaches files that descriptors lead to.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{SFlag, fstat};
use palisade_sandbox::spec::{Content, Mount, is_socket};
use palisade_system::file_type::file_type;

use super::step::{AtStep, Refusal, Step};
use super::sys;

/// The newest rights that we ask for. An older kernel enforces those that it knows.
const RIGHTS: ABI = ABI::V9;

/// The first version lacks the right to move a file to another folder, so under it compilers fail with `EXDEV`.
pub(super) fn require_usable() -> Result<(), Refusal> {
    match sys::landlock_version().at_step(Step::Landlock)? {
        1 => Err("before Linux 5.19 it forbids moving a file to another folder, which breaks most builds")
            .at_step(Step::OldLandlock),
        _ => Ok(()),
    }
}

/// `project` has each root that the broker writes, with its real folder.
pub(super) fn apply(mounts: &[Mount], project: &[(PathBuf, File)]) -> Result<()> {
    // `ResolveUnix` is only for a socket that the operator named: those made in the sandbox work without it.
    let write = AccessFs::from_all(RIGHTS) & !AccessFs::ResolveUnix;
    let writable = mounts
        .iter()
        .filter(|mount| matches!(mount.content, Content::Host { writable: true, .. }))
        .map(|mount| mount.target.as_path());
    let sockets = writable.clone().filter(|path| is_socket(path));
    let writable = writable
        // Its mount is read-only, and its pipes can still be written.
        .chain(project.iter().map(|(root, _)| root.as_path()))
        .chain([Path::new("/dev"), Path::new("/proc")]);
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(RIGHTS))?
        .scope(Scope::from_all(RIGHTS))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(RIGHTS)))?
        .add_rules(path_beneath_rules(writable, write))?
        .add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))?;
    // A file that the broker opened lies on a mount of the broker's, and `/proc/self/fd` leads there.
    for (_, real) in project {
        rules = rules.add_rule(landlock::PathBeneath::new(real, AccessFs::from_read(RIGHTS)))?;
    }
    // `/dev/stdout` opens anew whatever the operator redirected to, which may lie outside every mount.
    let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
    for stream in [input.as_fd(), output.as_fd(), errors.as_fd()] {
        if let Some(access) = access_of(stream) {
            rules = rules.add_rule(landlock::PathBeneath::new(stream, access))?;
        }
    }
    ensure!(rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced, "this kernel does not offer Landlock");
    Ok(())
}

/// What an open file already permits. Pipes, sockets and anonymous files need no rule.
fn access_of(stream: impl AsFd) -> Option<BitFlags<AccessFs>> {
    let status = fstat(&stream).ok()?;
    let kind = file_type(&status);
    if !(kind == SFlag::S_IFCHR || kind == SFlag::S_IFREG && status.st_nlink > 0) {
        return None;
    }
    let (read, write) = (AccessFs::ReadFile.into(), AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
    Some(match OFlag::from_bits_truncate(fcntl(&stream, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE {
        OFlag::O_RDONLY => read,
        OFlag::O_WRONLY => write,
        _ => read | write,
    })
}
