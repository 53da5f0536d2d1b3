//! The kind of file that a `stat` call found.

use nix::sys::stat::{FileStat, SFlag};

/// To be compared with `==`: the kinds share bits.
pub fn file_type(status: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT
}
