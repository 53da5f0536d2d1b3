//! Tells one folder from every other, under whatever name.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

/// A folder's inode and birth time. Nothing that is done within the folder changes either, and no copy has both. The
/// device is left out, since its number can change at a restart.
///
/// `None` where the file system keeps no birth time: an inode alone is soon used again.
pub(super) fn of(folder: &Path) -> Option<String> {
    let metadata = fs::metadata(folder).ok()?;
    Some(format!("{}-{}", metadata.ino(), nanoseconds(metadata.created().ok()?)?))
}

/// Whether `other` has the id of `folder` without being that folder, as in a snapshot of a file system.
pub(super) fn is_twin(folder: &Path, id: &str, other: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    of(other).as_deref() == Some(id) && device(folder) != device(other)
}

/// Whether a folder here can get a new id and stay the same folder: overlayfs makes it again at the first write, and
/// FUSE and 9P may number their files anew at each mount.
pub(super) fn is_unsteady(folder: &Path) -> bool {
    const KINDS: [u32; 3] = [0x794c_7630, 0x6573_5546, 0x0102_1997];
    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    rustix::fs::statfs(folder).map_or(true, |found| KINDS.contains(&(found.f_type as u32)))
}

/// What a move to another disk or a backup keeps of a repository, and a clone does not. A sandbox can forge it.
pub(super) fn likeness(root: &Path) -> Option<String> {
    let written = fs::symlink_metadata(root.join(".git/description")).ok()?.modified().ok()?;
    nanoseconds(written).map(|count| count.to_string())
}

fn nanoseconds(time: SystemTime) -> Option<u128> {
    time.duration_since(UNIX_EPOCH).ok().map(|since| since.as_nanos()).filter(|&count| count > 0)
}
