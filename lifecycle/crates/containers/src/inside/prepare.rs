//! As root in a sandbox that has just started: gives its user a name and a home, and waits until it is ready.

use std::ffi::CStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{Gid, Uid, fchown, fchownat};
use palisade_process::Process;
use palisade_sandbox::relay::Address;
use palisade_sandbox::user::User;
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::programs::SearchPath;
use palisade_system::sandbox_paths::{GUARD_RECORDS, HOME, USER_NAME};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::ssh;

pub const PREPARE_VERB: &str = "__prepare";
const TIMEOUT: Duration = Duration::from_secs(20);

/// It arrives on standard input, because of the password.
#[derive(Deserialize, Serialize)]
pub struct Preparation {
    pub user: User,
    /// On other systems, the engine makes up the owners of the host's files.
    pub(crate) host_is_linux: bool,
    pub(crate) runs_sshd: bool,
    pub password: Option<String>,
    /// The time zone's name, and the host's file for it.
    pub(crate) zone: Option<(String, Vec<u8>)>,
    /// What has to answer, and what to call it.
    pub(crate) awaited: Vec<(String, Address)>,
}

pub fn prepare() -> Result<()> {
    let Preparation { user, host_is_linux, runs_sshd, password, zone, awaited } = serde_json::from_reader(io::stdin())?;
    crate::root::enter()?;
    ensure!(
        !host_is_linux || fs::metadata(GUARD_RECORDS)?.uid() == user.id,
        "the engine maps the sandbox's user to a different user on the host, so the guard could not keep its records"
    );
    let programs = SearchPath::parse(palisade_system::programs::ROOTS_PATH.as_ref());
    let shell = ["zsh", "bash", "sh"].iter().find_map(|name| programs.find(name)).context("the image has no shell")?;
    ensure!(
        !runs_sshd || ssh::PROGRAMS.iter().all(|name| programs.find(name).is_some()),
        "access.ssh needs OpenSSH's server in the image, as the default one has"
    );
    let account = |password: &str| format!("{password}:{user}::{HOME}:{}", shell.display());
    prepend_account("/etc/passwd", &account("*"))?;
    prepend_account("/etc/group", &format!("x:{}:", user.group))?;
    if let Some(password) = password {
        prepend_account(
            "/etc/passwd",
            &account(&hash(&password, &account("x")).context("cannot set the SSH password")?),
        )?;
    }
    crate::trust::install_authority().context("cannot add the proxy's certificate authority to the trust stores")?;
    if let Some((name, rules)) = zone {
        // Without its file, programs would show UTC under that name. An override may have made the root read-only.
        let file = Path::new("/usr/share/zoneinfo").join(name);
        let _ = (!file.exists()).then(|| palisade_system::disk::write_if_changed(&file, &rules));
    }
    chown_home(user).context("cannot make the sandbox's user the owner of its home")?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (name, address) in awaited {
        let answers = async {
            while address.connect().await.is_err() {
                sleep(Duration::from_millis(25)).await;
            }
        };
        runtime
            .block_on(async { timeout(TIMEOUT, answers).await })
            .ok()
            .with_context(|| format!("{name} does not answer"))?;
    }
    Ok(())
}

/// The first line for an id is the one that counts, so the image's own accounts can stay.
fn prepend_account(file: &str, fields: &str) -> Result<()> {
    let present = match fs_err::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read?,
    };
    let others: String = present
        .lines()
        .filter(|line| line.split(':').next() != Some(USER_NAME))
        .flat_map(|line| [line, "\n"])
        .collect();
    let wanted = format!("{USER_NAME}:{fields}\n{others}");
    if wanted != present {
        #[expect(clippy::disallowed_methods, reason = "Podman mounts these files, so they are written in place")]
        fs_err::write(file, wanted)?;
    }
    Ok(())
}

/// The SSH server is not root and cannot read /etc/shadow, so the hash is taken from there to /etc/passwd.
fn hash(password: &str, account: &str) -> Result<String> {
    prepend_account("/etc/passwd", account)?;
    prepend_account("/etc/shadow", "*:::::::")?;
    let input = format!("{USER_NAME}:{password}\n");
    Process::new(Command::new("chpasswd").args(["-c", "SHA512"]).env("PATH", palisade_system::programs::ROOTS_PATH))
        .input(input.as_bytes())
        .read()?;
    let shadow = fs::read_to_string("/etc/shadow")?;
    let line = shadow.lines().find_map(|line| line.strip_prefix(USER_NAME)?.strip_prefix(':'));
    Ok(line.and_then(|rest| rest.split(':').next()).context("chpasswd stored nothing")?.into())
}

/// A new volume is root's, or whoever's the image made it. So is each folder that the engine makes above a mount point.
fn chown_home(user: User) -> io::Result<()> {
    let home = open(HOME, FOLDER, Mode::empty())?;
    chown_tree(&home, user)?;
    for file in palisade_system::sandbox_paths::PINNED {
        let folder = Path::new(file).iter().next().unwrap_or_default();
        openat(&home, folder, FOLDER, Mode::empty()).map_or(Ok(()), |folder| chown_tree(&folder, user))?;
    }
    // `verify` fails without it, and the sandbox has to start for it to be mended.
    for file in palisade_sandbox::long_lived::restore_claude_guard().unwrap_or_default() {
        let (folder, name) = Beneath::open(HOME.as_ref())?.locate(file, Missing::Fail)?;
        let (id, group) = (Some(Uid::from_raw(user.id)), Some(Gid::from_raw(user.group)));
        fchownat(folder, name, id, group, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// The folder itself comes last, so that work that is cut short is taken up again. It follows no link and enters no mount.
fn chown_tree(folder: &OwnedFd, user: User) -> io::Result<()> {
    if fstat(folder)?.st_uid == user.id {
        return Ok(());
    }
    let (id, group) = (Some(Uid::from_raw(user.id)), Some(Gid::from_raw(user.group)));
    for entry in Dir::openat(folder, ".", FOLDER, Mode::empty())? {
        let entry = entry?;
        let name = entry.file_name();
        if [c".", c".."].contains(&name) || is_mount(folder, name)? {
            continue;
        }
        match openat(folder, name, FOLDER, Mode::empty()) {
            Ok(inner) => chown_tree(&inner, user)?,
            Err(_) => fchownat(folder, name, id, group, AtFlags::AT_SYMLINK_NOFOLLOW)?,
        }
    }
    Ok(fchown(folder, id, group)?)
}

#[cfg(not(target_os = "linux"))]
fn is_mount(_: &OwnedFd, _: &CStr) -> io::Result<bool> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
fn is_mount(folder: &OwnedFd, name: &CStr) -> io::Result<bool> {
    use rustix::fs::{StatxAttributes, StatxFlags};

    let status = rustix::fs::statx(folder, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE)?;
    if !status.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) {
        return Err(io::Error::other("the engine's kernel is older than Linux 5.8"));
    }
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
