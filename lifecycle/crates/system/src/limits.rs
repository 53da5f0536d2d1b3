//! This process's own limits.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// A tunnel takes two descriptors, and the usual soft limit is 1,024. A refusal shows only when they run out.
pub fn raise_descriptors() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
