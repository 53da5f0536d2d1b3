//! The project that a sandbox works on: where it starts and ends, and what is in it.

pub mod git_settings;
pub mod mask_plan;
pub mod masks;
pub mod tree;
pub mod unmatched;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_policies::{git_pointer, text};
use palisade_system::host::Host;
use palisade_system::{display, paths};

pub const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
const CONFIG_LIMIT: u64 = 64 * 1024;

pub struct Project {
    pub root: PathBuf,
    /// The repository's folder when it lies elsewhere, as it does for a linked worktree or a submodule.
    pub outside_git_directory: Option<PathBuf>,
    /// A folder that `.git` names, and that does not name this project in return.
    unconfirmed_git_directory: Option<PathBuf>,
}

impl Project {
    /// Refuses one that no sandbox should be given.
    pub fn around(host: &Host) -> Result<Self> {
        let root = root_around(host);
        if let Some(problem) = why_not_shareable(root, host) {
            let root = display::path(root);
            bail!("{root} {problem}, and a sandbox may write all of its project; change to a project's folder");
        }
        Ok(Self::at(root))
    }

    pub fn at(root: &Path) -> Self {
        let named = follow_pointer(&root.join(".git")).filter(|directory| !directory.starts_with(root));
        let outside_git_directory = named.as_ref().and_then(|named| repository_of(named, root));
        let unconfirmed_git_directory = named.filter(|_| outside_git_directory.is_none());
        Self { root: root.to_owned(), outside_git_directory, unconfirmed_git_directory }
    }

    /// For the start of a sandbox: why git will not work in it, if it will not.
    pub fn repository_notice(&self) -> Option<String> {
        let shown = display::quoted(&display::path(self.unconfirmed_git_directory.as_ref()?));
        Some(format!(
            ".git names {shown}, which does not name this folder in return, so it is not shared by default. \
             If it is this project's repository, use --write {shown}"
        ))
    }

    /// Root has no power over other users' files in a sandbox.
    pub fn require_ownership(&self) -> Result<()> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(());
        }
        for folder in [self.root.clone(), self.git_directory()] {
            let Ok(metadata) = folder.metadata() else { continue };
            let write_bit = if metadata.gid() == nix::unistd::getegid().as_raw() { 0o020 } else { 0o002 };
            let (owner, shown) = (metadata.uid(), display::quoted(&display::path(&folder)));
            if owner != 0 && metadata.mode() & write_bit == 0 {
                bail!(
                    "{shown} belongs to user {owner}, and in a sandbox root cannot write other users' files; \
                     run as its owner (sudo -u '#{owner}' palisade run), or take it over (chown -R root {shown})"
                );
            }
        }
        Ok(())
    }

    /// Everything that the sandbox writes in order to work on the project.
    pub fn roots(&self) -> Vec<PathBuf> {
        [self.root.clone()].into_iter().chain(self.outside_git_directory.clone()).collect()
    }

    pub fn git_directory(&self) -> PathBuf {
        self.outside_git_directory.clone().unwrap_or_else(|| self.root.join(".git"))
    }
}

/// The work tree around the current directory, else that directory itself.
pub fn root_around(host: &Host) -> &Path {
    let mut candidates =
        host.directory.ancestors().take_while(|directory| why_not_shareable(directory, host).is_none());
    // A sandbox can remove `.git`, and the next one must not be given the repository around this one.
    let is_root =
        |directory: &&Path| directory.join(".git").exists() || host.state.find_project(directory).record.is_repository;
    candidates.find(is_root).unwrap_or(&host.directory)
}

/// Why a sandbox cannot be given `directory` to write.
pub fn why_not_shareable(directory: &Path, host: &Host) -> Option<&'static str> {
    let short = palisade_policies::paths::without_private(directory);
    let tops = ["/bin", "/boot", "/lib", "/run", "/tmp", "/usr", "/var", "/Applications", "/Library", "/private"];
    let is_system = ["/dev", "/etc", "/proc", "/sys", "/System"].iter().any(|system| short.starts_with(system))
        || tops.iter().any(|top| short == Path::new(top));
    if host.home.starts_with(directory) {
        Some("holds your whole home")
    } else if host.state.path().starts_with(directory) || host.state.is_private(directory) {
        Some("overlaps Palisade's own state")
    } else {
        is_system.then_some("belongs to the system")
    }
}

/// A `.git` file could have been written by a sandbox, so the `directory` that it names counts only if that points back.
fn repository_of(directory: &Path, root: &Path) -> Option<PathBuf> {
    let owned = if worktree_pointer(directory).is_some_and(|back| back == root.join(".git")) {
        directory.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent).map(Path::to_owned)
    } else {
        let config = text::read(&directory.join("config"), CONFIG_LIMIT).unwrap_or_default();
        let mut named = config.lines().filter_map(|line| line.trim().strip_prefix("worktree = "));
        named.any(|tree| paths::resolve(&directory.join(tree)) == root).then(|| directory.to_owned())
    };
    owned.filter(|directory| tree::is_git_directory(|name| directory.join(name).exists()))
}

/// Where a `.git` file or link leads.
pub fn follow_pointer(pointer: &Path) -> Option<PathBuf> {
    if pointer.is_dir() {
        return pointer.canonicalize().ok();
    }
    git_pointer::follow(pointer, b"gitdir: ")
}

/// The `.git` file of the linked worktree that `directory` keeps the records of.
pub fn worktree_pointer(directory: &Path) -> Option<PathBuf> {
    Some(paths::resolve(&directory.join(git_pointer::path_in_file(&directory.join("gitdir"), b"")?)))
}
