//! What was at a path at one moment.

use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use palisade_system::raw_path;
use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Digest;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Absent,
    File {
        #[serde(flatten)]
        attributes: Attributes,
        #[serde(flatten)]
        identity: Identity,
        /// `None` where the change left the content alone, as a rename does, or where the file is too large. Another
        /// state or a live file with the same identity then has it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        content: Option<Digest>,
    },
    Directory(Attributes),
    Link(#[serde(with = "raw_path")] PathBuf),
    Pipe(Attributes),
    /// A socket or a device, which cannot be made again.
    Other,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Attributes {
    /// The permission bits.
    pub mode: u32,
    pub group: u32,
    /// Extended attributes and access lists, each as its name and value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extended: Vec<(CString, Vec<u8>)>,
    /// Whether it is a file with other hard links, which the log need not name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_linked: bool,
}

/// Tells one version of a file from another without reading it. Names with the same identity are hard links.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Identity {
    pub inode: u64,
    pub size: u64,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
impl Identity {
    pub fn of(status: &Stat) -> Self {
        let modified = (status.st_mtime as i64, status.st_mtime_nsec as u32);
        Self { inode: status.st_ino as u64, size: status.st_size as u64, modified }
    }
}

impl State {
    /// What is at `name` in `folder`, without its content or extended attributes.
    pub fn at(folder: impl AsFd, name: &Path) -> io::Result<Self> {
        match fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(Self::Absent),
            status => Self::from_status(folder, name, &status?),
        }
    }

    pub fn from_status(folder: impl AsFd, name: &Path, status: &Stat) -> io::Result<Self> {
        let is_linked = FileType::from_raw_mode(status.st_mode) == FileType::RegularFile && status.st_nlink > 1;
        #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
        let attributes =
            Attributes { mode: status.st_mode as u32 & 0o7777, group: status.st_gid, extended: Vec::new(), is_linked };
        Ok(match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => Self::File { attributes, identity: Identity::of(status), content: None },
            FileType::Directory => Self::Directory(attributes),
            FileType::Symlink => {
                Self::Link(std::ffi::OsString::from_vec(fs::readlinkat(folder, name, Vec::new())?.into_bytes()).into())
            }
            FileType::Fifo => Self::Pipe(attributes),
            _ => Self::Other,
        })
    }

    pub fn with_content(self, digest: Digest) -> Self {
        match self {
            Self::File { attributes, identity, .. } => Self::File { attributes, identity, content: Some(digest) },
            other => other,
        }
    }

    /// Adds the extended attributes of `file`, which is what this state describes.
    pub fn with_extended_attributes(mut self, file: impl AsFd) -> Self {
        if let Self::File { attributes, .. } | Self::Directory(attributes) = &mut self {
            attributes.extended = extended_attributes(file);
        }
        self
    }

    pub fn content(&self) -> Option<Digest> {
        if let Self::File { content, .. } = self { *content } else { None }
    }
}

/// Only those that a file's owner can set. A security module labels a restored file by itself.
fn extended_attributes(file: impl AsFd) -> Vec<(CString, Vec<u8>)> {
    let sized = |read: &dyn Fn(&mut [u8]) -> Result<usize, Errno>| {
        // The kernel's limit comes second, since nearly every file has little or nothing.
        [256, 1 << 16].into_iter().find_map(|size| {
            let mut bytes = vec![0; size];
            let length = read(&mut bytes).ok()?;
            bytes.truncate(length);
            Some(bytes)
        })
    };
    let names = sized(&|buffer| fs::flistxattr(&file, buffer)).unwrap_or_default();
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty() && !name.starts_with(b"security."));
    let read = |name: CString| Some((sized(&|buffer| fs::fgetxattr(&file, &name, buffer))?, name));
    names.filter_map(|name| read(CString::new(name).ok()?)).map(|(value, name)| (name, value)).collect()
}
