//! Reads the files in which git keeps one path: `.git`, `gitdir` and `commondir`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const POINTER_LIMIT: u64 = 64 * 1024;

/// Where the path in `file` leads, if that exists.
pub fn follow(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    file.parent()?.join(path_in_file(file, prefix)?).canonicalize().ok()
}

/// As git reads it: every byte after `prefix` counts, but for the line's end.
pub fn path_in_file(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= POINTER_LIMIT)?;
    let bytes = std::fs::read(file).ok()?;
    let mut path = bytes.strip_prefix(prefix)?;
    while let [rest @ .., b'\r' | b'\n'] = path {
        path = rest;
    }
    Some(OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into())
}
