//! Files and folders of our own: written whole, and locked.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use super::draft::Draft;

/// Copies unless `target` has the size and modification time of `source`, which a copy is given.
pub fn copy_program(source: &Path, target: &Path) -> Result<()> {
    let stamp = |path: &Path| fs_err::metadata(path).and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
    let wanted = stamp(source)?;
    if stamp(target).is_ok_and(|present| present == wanted) {
        return Ok(());
    }
    replace(target, fs_err::File::open(source)?, 0o755, |file| {
        file.set_modified(wanted.1).and_then(|()| file.sync_all())
    })
}

pub fn private_directory(path: PathBuf) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Makes what is missing of `path` readable by everyone, whatever the umask.
pub fn shared_directory(path: &Path) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs_err::create_dir_all(path)?;
    Ok(missing.iter().try_for_each(|folder| fs_err::set_permissions(folder, PermissionsExt::from_mode(0o755)))?)
}

/// Replaces `path` in one step, so a crash or a full disk leaves the old content.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    // An empty file has nothing to wait for.
    replace(path, content, mode, |draft| if content.is_empty() { Ok(()) } else { draft.sync_all() })
}

fn replace(path: &Path, mut content: impl Read, mode: u32, finish: impl Fn(&File) -> io::Result<()>) -> Result<()> {
    let mut attempt = || -> io::Result<()> {
        let mut draft = Draft::in_folder(path.parent().unwrap_or(path))?;
        io::copy(&mut content, &mut draft.file)?;
        finish(&draft.file)?;
        draft.publish(path.file_name().unwrap_or_default(), mode)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value)?, 0o600)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => serde_json::from_slice(&read?)
            .with_context(|| format!("{} is damaged; move it away and try again", path.display())),
    }
}

/// A file to take advisory locks on. The kernel releases them when the holder dies.
pub fn lock_file(path: &Path) -> Result<File> {
    Ok(fs_err::File::options().create(true).append(true).read(true).open(path)?.into())
}

/// Waits for the exclusive lock on `path`, which lasts as long as the returned file.
pub fn lock(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// For what need not outlast a crash. A sync would cost each start milliseconds.
pub fn write_unsynced(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    replace(path, content, mode, |_| Ok(()))
}

pub fn write_json_unsynced(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    write_unsynced(&folder.join(name), &serde_json::to_vec(value)?, 0o600)
}

/// The kind of lock that a process holds for as long as it lives.
#[derive(Clone, Copy)]
pub enum Lock {
    Shared,
    Exclusive,
}

/// Whether somebody holds such a lock on the file. Of a shared one, another's look can give a yes for a moment.
pub fn is_locked(opened: io::Result<File>, held: Lock) -> bool {
    let attempt = |file: File| match held {
        Lock::Shared => file.try_lock(),
        Lock::Exclusive => file.try_lock_shared(),
    };
    matches!(opened.map(attempt), Ok(Err(TryLockError::WouldBlock)))
}

/// A file that is left alone stays the one that is mounted.
pub fn write_if_changed(file: &Path, content: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    if fs::read(file).is_ok_and(|present| present == content.as_ref()) {
        return Ok(());
    }
    file.parent().map_or(Ok(()), shared_directory)?;
    write(file, content.as_ref(), 0o644)
}

/// The files at any depth, relative to `top`. A missing `top` holds none.
pub fn list_files(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in top.exists().then(|| WalkDir::new(top).min_depth(1)).into_iter().flatten() {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            found.extend(entry.path().strip_prefix(top).map(Path::to_path_buf));
        }
    }
    Ok(found)
}

/// A file without a name that holds `content`: the way to hand over what no argument may show.
pub fn anonymous_file(content: &[u8]) -> Result<std::fs::File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(nix::sys::memfd::memfd_create("palisade", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

/// Removes a file or a whole folder, in which a sandbox may have left folders that cannot be written.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    if !top.symlink_metadata()?.is_dir() {
        return fs::remove_file(top);
    }
    fs::remove_dir_all(top).or_else(|_| {
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            fs::set_permissions(&folder, PermissionsExt::from_mode(0o700))?;
            let entries = fs::read_dir(folder)?.flatten();
            folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
        }
        fs::remove_dir_all(top)
    })
}
