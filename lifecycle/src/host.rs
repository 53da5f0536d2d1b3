//! The operator's side: home, working directory, environment and programs.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::state::StateHome;

/// Set in every sandbox, to the name of its runtime.
pub(crate) const SANDBOX_VARIABLE: &str = "PALISADE_SANDBOX";

pub(crate) const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) struct Host {
    /// Free of symbolic links, as is `directory`.
    pub(crate) home: PathBuf,
    pub(crate) directory: PathBuf,
    pub(crate) variables: BTreeMap<OsString, OsString>,
    pub(crate) state: StateHome,
}

impl Host {
    pub(crate) fn current() -> Result<Self> {
        refuse_inside_sandbox()?;
        Self::either_side()
    }

    /// For the few verbs that also work inside a sandbox, where this describes the sandbox's user.
    pub(crate) fn either_side() -> Result<Self> {
        let home = env::var_os("HOME").filter(|home| !home.is_empty()).context("HOME is not set; set it")?;
        Ok(Self {
            home: Path::new(&home).canonicalize().with_context(|| format!("cannot open HOME ({})", home.display()))?,
            directory: env::current_dir().context("the current directory is gone; change to one that exists")?,
            variables: env::vars_os().collect(),
            state: StateHome::open()?,
        })
    }

    /// An empty variable counts as unset.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn search_path(&self) -> SearchPath {
        SearchPath::parse(self.variable("PATH").unwrap_or(USUAL_PATH.as_ref()))
    }

    /// `HOME` itself, which may lead through a link.
    pub(crate) fn home_as_spelt(&self) -> Option<&Path> {
        self.variable("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    /// `path` with the real home in place of [`Self::home_as_spelt`].
    pub(crate) fn respell(&self, path: &Path) -> PathBuf {
        let in_home = self.home_as_spelt().and_then(|home| path.strip_prefix(home).ok());
        in_home.map_or_else(
            || path.components().collect(),
            |rest| self.home.components().chain(rest.components()).collect(),
        )
    }

    /// `path` made absolute: `~` is the home, and anything else relative starts at `base`.
    pub(crate) fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        palisade_policies::paths::absolute(path, &self.home, base)
    }
}

pub(crate) fn is_inside_sandbox() -> bool {
    env::var_os(SANDBOX_VARIABLE).is_some() || crate::hook::records::in_sandbox()
}

pub(crate) fn refuse_inside_sandbox() -> Result<()> {
    if is_inside_sandbox() {
        bail!(
            "this command works on the host only, and this is a Palisade sandbox; leave it and run the command there"
        );
    }
    Ok(())
}

/// The absolute directories of `PATH`. What we run ourselves is found by [`crate::os::programs::Programs`].
#[derive(Clone)]
pub(crate) struct SearchPath(pub(crate) Vec<PathBuf>);

impl SearchPath {
    pub(crate) fn parse(value: &OsStr) -> Self {
        Self(env::split_paths(value).filter(|directory| directory.is_absolute()).collect())
    }

    pub(crate) fn find(&self, program: impl AsRef<Path>) -> Option<PathBuf> {
        self.0.iter().map(|directory| directory.join(&program)).find(|path| is_executable(path))
    }

    pub(crate) fn to_variable(&self) -> OsString {
        env::join_paths(&self.0).unwrap_or_default()
    }
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Resolves links as far as `path` exists, and the rest by its spelling.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir => {}
            other => {
                resolved.push(other);
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
    }
    resolved
}

/// Whether looking `path` up, link by link, comes by a place that `is_suspect`. A loop of links does.
pub(crate) fn passes_through(path: &Path, is_suspect: impl Fn(&Path) -> bool) -> bool {
    const LINK_LIMIT: usize = 40;
    let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut place, mut pending, mut links) = (PathBuf::new(), steps(path), 0);
    while let Some(step) = pending.pop() {
        if step == ".." {
            place.pop();
            continue;
        }
        place.push(step);
        if links > LINK_LIMIT || is_suspect(&place) {
            return true;
        }
        if let Ok(target) = place.read_link() {
            place.pop();
            pending.extend(steps(&target));
            links += 1;
        }
    }
    false
}

/// A tunnel takes two descriptors, and the usual soft limit is 1,024. A refusal shows only when they run out.
pub(crate) fn raise_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
