//! Moves a planted file to where nothing runs it, and puts back what was there.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use palisade_system::beneath::Beneath;
use palisade_system::disk;

use super::snapshot::Body;

pub(super) struct Quarantine(PathBuf);

impl Quarantine {
    pub(super) fn new(records: &Path) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Self(records.join("quarantine").join(now.to_string()))
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    pub(super) fn take(&self, path: &Path, body: &Body, replacement: Option<&Body>) -> io::Result<()> {
        let top = Beneath::open(Path::new("/"))?;
        if let Some(folder) = path.parent()
            && let Ok(metadata) = folder.symlink_metadata()
            && metadata.is_dir()
            && metadata.mode() & 0o200 == 0
        {
            fs::set_permissions(folder, PermissionsExt::from_mode(metadata.mode() | 0o200))?;
        }
        match self.keep(path, body) {
            Ok(()) if matches!(replacement, Some(Body::File { .. })) => {}
            Ok(()) => top.remove_file(path)?,
            // Under another name it is as harmless, and that takes no disk space.
            Err(_) => top.rename(path, &defused_name(path))?,
        }
        match replacement {
            Some(Body::File { bytes, mode }) => top.write(path, bytes.as_slice(), *mode),
            Some(Body::Link(target)) => top.symlink(path, target),
            Some(Body::Opaque { .. }) | None => Ok(()),
        }
    }

    /// The copy has another name and no execute bit, and a link is kept as its text.
    fn keep(&self, path: &Path, body: &Body) -> io::Result<()> {
        let folder = Beneath::open(&disk::private_directory(self.0.clone()).map_err(io::Error::other)?)?;
        let copy = path.with_file_name(defused_name(path));
        match body {
            Body::File { bytes, .. } => folder.write(&copy, bytes.as_slice(), 0o600),
            Body::Link(target) => folder.write(&copy, target.as_os_str().as_bytes(), 0o600),
            Body::Opaque { .. } => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

fn defused_name(path: &Path) -> OsString {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(".quarantined");
    name
}
