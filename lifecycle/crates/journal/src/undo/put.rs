//! The single writes of an undo. None follows a link.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::sys::stat::{FchmodatFlags, fchmodat};
use nix::unistd::geteuid;
use palisade_system::draft::Draft;
use rustix::fs::{self, AtFlags, OFlags, Timespec, Timestamps, XattrFlags};

use super::plan::ANY_GROUP;
use crate::history::files::Files;
use crate::history::{attributes, identity, mode};
use crate::store::{Attributes, State};

/// Between two of these, a long write shows that it is still going.
const PIECE: u64 = 8 << 20;
const SET_ID: u32 = 0o6000;

pub(super) fn set_mode(files: &Files, name: &Path, mode: u32) -> io::Result<()> {
    let (folder, last) = files.locate(name)?;
    let mode = nix::sys::stat::Mode::from_bits_truncate(mode as _);
    Ok(fchmodat(&folder, last, mode, FchmodatFlags::NoFollowSymlink)?)
}

/// Also where the mode forbids that, if the file is ours.
pub(super) fn open(files: &Files, name: &Path, access: OFlags) -> io::Result<File> {
    files.open(name, access).or_else(|error| {
        let Some(mode) = mode(&files.state(name)?).filter(|_| error.kind() == ErrorKind::PermissionDenied) else {
            return Err(error);
        };
        set_mode(files, name, mode | 0o600).map_err(|_| error)?;
        let opened = files.open(name, access);
        set_mode(files, name, mode).and(opened)
    })
}

/// The log has no owners, so root cannot tell whose rights a set-ID bit gave. It gives a file none that it lacks.
fn safe_mode(wanted: &Attributes, present: &Metadata) -> u32 {
    if !present.is_file() || !geteuid().is_root() {
        return wanted.mode;
    }
    let kept = if present.gid() == wanted.group { present.mode() } else { 0 };
    wanted.mode & (kept | !SET_ID)
}

/// Gives `file` the group, extended attributes, mode and time of `wanted`.
fn dress(file: &File, wanted: &State) -> io::Result<()> {
    let Some(attributes) = attributes(wanted) else { return Ok(()) };
    let present = file.metadata()?;
    let mode = safe_mode(attributes, &present);
    let mut is_mode_stale = present.mode() & 0o7777 != mode;
    if attributes.group != ANY_GROUP {
        // Its owner may have left that group, and the content matters more.
        is_mode_stale |= present.gid() != attributes.group && fchown(file, None, Some(attributes.group)).is_ok();
        let has = State::Directory(attributes.clone()).with_extended_attributes(file);
        let has = crate::history::attributes(&has).map_or(&[][..], |it| &it.extended);
        if has != attributes.extended {
            file.set_permissions(PermissionsExt::from_mode(present.mode() | 0o200))?;
            is_mode_stale = true;
            for (name, _) in has.iter().filter(|it| !attributes.extended.iter().any(|wanted| wanted.0 == it.0)) {
                fs::fremovexattr(file, name)?;
            }
            for (name, value) in attributes.extended.iter().filter(|it| !has.contains(it)) {
                fs::fsetxattr(file, name, value, XattrFlags::empty())?;
            }
        }
    }
    if is_mode_stale {
        file.set_permissions(PermissionsExt::from_mode(mode))?;
    }
    let time = identity(wanted).map(|it| Timespec { tv_sec: it.modified.0, tv_nsec: it.modified.1.into() });
    if let Some(time) = time.filter(|it| (it.tv_sec, it.tv_nsec as _) != (present.mtime(), present.mtime_nsec())) {
        let last_access = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT };
        fs::futimens(file, &Timestamps { last_access, last_modification: time })?;
    }
    Ok(())
}

pub(super) fn adjust(files: &Files, name: &Path, wanted: &State) -> io::Result<()> {
    match wanted {
        State::File { .. } | State::Directory(_) => dress(&open(files, name, OFlags::RDONLY)?, wanted),
        State::Pipe(attributes) => set_mode(files, name, attributes.mode),
        _ => Ok(()),
    }
}

/// The log has no owners. What root makes goes to whoever owns what it replaces, or else its folder.
fn owner_for(files: &Files, name: &Path) -> Option<u32> {
    geteuid()
        .is_root()
        .then(|| files.status(name).or_else(|_| files.status(name.parent().unwrap_or(name))))?
        .ok()
        .map(|it| it.st_uid)
}

/// In one step. A copy takes time, so `check` says at the last moment whether `name` may still be replaced.
pub(super) fn replace(
    files: &Files,
    name: &Path,
    mut content: impl Read,
    wanted: &State,
    check: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let owner = owner_for(files, name);
    let (folder, last) = files.locate(name)?;
    let mut draft = Draft::at(folder.try_clone()?)?;
    io::copy(&mut content, &mut draft.file)?;
    let _ = owner.map(|owner| fchown(&draft.file, Some(owner), None));
    dress(&draft.file, wanted)?;
    let (mode, is_new) = (draft.file.metadata()?.mode() & 0o7777, files.state(name)? == State::Absent);
    check()?;
    if is_new { draft.publish_new(last.as_os_str(), mode) } else { draft.publish(last.as_os_str(), mode) }
}

pub(super) fn rewrite(
    files: &Files,
    name: &Path,
    mut content: impl Read,
    wanted: &State,
    beat: impl Fn(),
) -> io::Result<()> {
    let mut file = open(files, name, OFlags::WRONLY)?;
    // A write clears these bits, except for root.
    let mode = file.metadata()?.mode();
    if mode & SET_ID != 0 && geteuid().is_root() {
        file.set_permissions(PermissionsExt::from_mode(mode & !SET_ID))?;
    }
    file.set_len(0)?;
    while io::copy(&mut content.by_ref().take(PIECE), &mut file)? > 0 {
        beat();
    }
    dress(&file, wanted)
}

/// Gives the file at `source` the name `name` too, in one step. `check` says whether what is there may be replaced.
pub(super) fn link(files: &Files, source: &Path, name: &Path, check: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let ((from, old), (folder, last)) = (files.locate(source)?, files.locate(name)?);
    match fs::linkat(&from, old, &folder, last, AtFlags::empty()) {
        Err(rustix::io::Errno::EXIST) => check()?,
        linked => return Ok(linked?),
    }
    // Named as a draft, so that the repeat of a killed undo sweeps it away.
    let draft = format!(".palisade-draft-{}-link", std::process::id());
    fs::linkat(&from, old, &folder, &draft, AtFlags::empty())?;
    let renamed = fs::renameat(&folder, &draft, &folder, last);
    // It is still there if both names were one file already.
    let _ = fs::unlinkat(&folder, &draft, AtFlags::empty());
    Ok(renamed?)
}

pub(super) fn rename(files: &Files, source: &Path, name: &Path) -> io::Result<()> {
    let ((from, old), (folder, last)) = (files.locate(source)?, files.locate(name)?);
    Ok(fs::renameat(&from, old, &folder, last)?)
}

pub(super) fn remove(files: &Files, name: &Path, is_folder: bool) -> io::Result<()> {
    let (folder, last) = files.locate(name)?;
    fs::unlinkat(&folder, last, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
    if is_folder {
        files.forget();
    }
    Ok(())
}

/// A folder, a link or a pipe, where nothing is. A folder is left open, to be filled and then adjusted.
pub(super) fn make(files: &Files, name: &Path, wanted: &State) -> io::Result<()> {
    let owner = owner_for(files, name);
    let (folder, last) = files.locate(name)?;
    match wanted {
        State::Directory(_) => fs::mkdirat(&folder, last, fs::Mode::RWXU)?,
        State::Link(target) => fs::symlinkat(target, &folder, last)?,
        #[cfg(target_os = "linux")]
        State::Pipe(attributes) => {
            fs::mkfifoat(&folder, last, fs::Mode::RUSR)?;
            set_mode(files, name, attributes.mode)?;
        }
        _ => return Err(ErrorKind::Unsupported.into()),
    }
    let _ =
        owner.map(|owner| fs::chownat(&folder, last, Some(fs::Uid::from_raw(owner)), None, AtFlags::SYMLINK_NOFOLLOW));
    Ok(())
}
