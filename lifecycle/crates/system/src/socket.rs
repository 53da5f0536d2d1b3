//! Unix sockets whose paths may be longer than the kernel takes: 107 bytes on Linux, and 103 on macOS.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use tempfile::TempDir;

const LINK: &str = "to";

/// Calls `work` with a short path that leads to `path`.
pub fn with_short_path<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    if !cfg!(target_os = "linux") {
        return work(&link_to(folder)?.path().join(LINK).join(name));
    }
    let folder = File::open(folder)?;
    work(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}

/// A private folder that holds a link to `folder`, for a system with no /proc. On macOS, `TMPDIR` is long itself.
fn link_to(folder: &Path) -> io::Result<TempDir> {
    let private = PermissionsExt::from_mode(0o700);
    let holder = tempfile::Builder::new().prefix("palisade-").permissions(private).tempdir_in("/tmp")?;
    symlink(std::path::absolute(folder)?, holder.path().join(LINK)).map(|()| holder)
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |short| UnixStream::connect(short))
}

/// Takes the place of an earlier socket in one step. Anyone may connect, since a container's user may not be the
/// operator, so a folder above it has to keep others out.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let draft = path.with_extension(std::process::id().to_string());
    let listener = with_short_path(&draft, |short| UnixListener::bind(short))?;
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o666))?;
    fs::rename(draft, path).map(|()| listener)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_with_a_long_path_is_reached_through_a_link() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("x".repeat(120));
        fs::create_dir(&folder).unwrap();
        let _listener = listen(&folder.join("socket")).unwrap();
        assert!(UnixStream::connect(folder.join("socket")).is_err());
        let holder = link_to(&folder).unwrap();
        UnixStream::connect(holder.path().join(LINK).join("socket")).unwrap();
        drop(holder);
        connect(&folder.join("socket")).unwrap();
    }
}
