//! The operator's side: home, working directory, environment and programs.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::operator::Operator;
use crate::programs::{SearchPath, USUAL_PATH};
use crate::sandbox_paths::SANDBOX_VARIABLE;
use crate::state::StateHome;

pub struct Host {
    /// Free of symbolic links, as is `directory`.
    pub home: PathBuf,
    pub directory: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    pub state: StateHome,
    pub operator: Operator,
}

impl Host {
    pub fn current(operator: Operator) -> Result<Self> {
        refuse_inside_sandbox()?;
        Self::on_host_or_inside(operator)
    }

    /// For the few verbs that also work inside a sandbox, where this describes the sandbox's user.
    pub fn on_host_or_inside(operator: Operator) -> Result<Self> {
        let home = env::var_os("HOME").filter(|home| !home.is_empty()).context("HOME is not set; set it")?;
        Ok(Self {
            home: Path::new(&home).canonicalize().with_context(|| format!("cannot open HOME ({})", home.display()))?,
            directory: env::current_dir().context("the current directory is gone; change to one that exists")?,
            variables: env::vars_os().collect(),
            state: StateHome::open()?,
            operator,
        })
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn search_path(&self) -> SearchPath {
        SearchPath::parse(self.variable("PATH").unwrap_or(USUAL_PATH.as_ref()))
    }

    /// `HOME` itself, which may lead through a link.
    pub fn home_as_spelt(&self) -> Option<&Path> {
        self.variable("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    /// `path` with the real home in place of [`Self::home_as_spelt`].
    pub fn in_real_home(&self, path: &Path) -> PathBuf {
        let in_home = self.home_as_spelt().and_then(|home| path.strip_prefix(home).ok());
        in_home.map_or_else(
            || path.components().collect(),
            |rest| self.home.components().chain(rest.components()).collect(),
        )
    }

    /// `path` made absolute: `~` is the home, and anything else relative starts at `base`.
    pub fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        palisade_policies::paths::absolute(path, &self.home, base)
    }
}

/// The variable can be faked, so this only chooses advice and refusals. The hook asks [`crate::sandbox_paths::in_sandbox`].
pub fn looks_like_sandbox() -> bool {
    env::var_os(SANDBOX_VARIABLE).is_some() || crate::sandbox_paths::in_sandbox()
}

pub fn refuse_inside_sandbox() -> Result<()> {
    if looks_like_sandbox() {
        bail!(
            "this command works on the host only, and this is a Palisade sandbox; leave it and run the command there"
        );
    }
    Ok(())
}
