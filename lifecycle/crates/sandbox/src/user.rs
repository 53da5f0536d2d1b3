//! The user that a container's processes run as.

use palisade_system::sandbox_paths::{HOME, USER_NAME};
use serde::{Deserialize, Serialize};

/// The ids that a sandbox's processes have. They are root's only where the engine is rootless Docker.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct User {
    pub id: u32,
    pub group: u32,
}

impl User {
    pub const ROOT: Self = Self { id: 0, group: 0 };

    pub fn current() -> Self {
        Self { id: nix::unistd::geteuid().as_raw(), group: nix::unistd::getegid().as_raw() }
    }

    /// The operator's. Root takes those of `folder`'s owner, and failing that the first ordinary ones.
    pub fn for_folder(folder: Option<&std::path::Path>) -> Self {
        use std::os::unix::fs::MetadataExt;
        let own = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        let owner = folder.and_then(|folder| folder.metadata().ok()).map(|found| (found.uid(), found.gid()));
        let (id, group) = owner.filter(|_| own.0 == 0).unwrap_or(own);
        let ordinary = |id| if id == 0 { 1000 } else { id };
        Self { id: ordinary(id), group: ordinary(group) }
    }

    /// For an image that cannot be changed. ssh and others refuse to run for a user without a name.
    pub(crate) fn account_files(self) -> [(std::path::PathBuf, String); 2] {
        [
            ("/etc/passwd".into(), format!("{USER_NAME}:*:{self}::{HOME}:/bin/sh\nroot:*:0:0::/root:/bin/sh\n")),
            ("/etc/group".into(), format!("{USER_NAME}:x:{}:\nroot:x:0:\n", self.group)),
        ]
    }

    /// Makes `path` this user's, where the operator is root.
    pub fn chown(self, path: &std::path::Path) -> anyhow::Result<()> {
        use anyhow::Context;
        if !nix::unistd::geteuid().is_root() {
            return Ok(());
        }
        let given = std::os::unix::fs::lchown(path, Some(self.id), Some(self.group));
        given.with_context(|| format!("cannot make the sandbox's user the owner of {}", path.display()))
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.id, self.group)
    }
}
