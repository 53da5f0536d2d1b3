//! How a program in a sandbox speaks to the broker: by asking for a symbolic link at a path that does not exist.
//!
//! The broker sees every such call anyway, so this needs no socket. Without a broker the call just fails.

use std::os::unix::fs::symlink;
use std::path::Path;

/// The link's target is the tool call that is about to run.
pub const STEP: &str = "/run/palisade/journal/step";
/// The link's target is a file. The call succeeds if a sandbox made that file.
pub const IS_OWN: &str = "/run/palisade/journal/is-own";
/// A target has to be shorter than `PATH_MAX`.
const CALL_LIMIT: usize = 2000;

/// Marks the start of a tool call in the journal. Returns whether there is a broker.
pub fn begin_step(call: &str) -> bool {
    let call = call[..call.floor_char_boundary(CALL_LIMIT)].replace('\0', " ");
    symlink(if call.is_empty() { " " } else { &call }, STEP).is_ok()
}

/// Whether a sandbox made the file at the absolute `path`, which is then no secret of the host's.
pub fn made_by_a_sandbox(path: &Path) -> bool {
    symlink(path, IS_OWN).is_ok()
}
