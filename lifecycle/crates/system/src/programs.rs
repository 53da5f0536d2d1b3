//! Finds the programs that we run on the host, where nothing that a sandbox wrote may be run or steer them.
//!
//! An activated virtual environment puts the project's own folder first on the PATH, and an agent may have filled it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::paths::{self, is_executable};
use super::state::StateHome;

/// These make an interpreter load code, or pick another interpreter.
const STEERING: [&str; 6] = ["NODE_OPTIONS", "NODE_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONSTARTUP", "VIRTUAL_ENV"];

pub const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub const ROOTS_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Programs {
    search: SearchPath,
    writable: Vec<PathBuf>,
}

impl Programs {
    /// Those on this process's PATH.
    pub fn outside(writable: &[PathBuf]) -> Self {
        Self::among(SearchPath::parse(&env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into())), writable)
    }

    /// The project around the working directory always counts as `writable`, as does what any long-lived sandbox or task writes.
    pub fn among(search: SearchPath, writable: &[PathBuf]) -> Self {
        let shared = StateHome::existing().map(|state| state.shared_folders()).unwrap_or_default();
        let writable = writable.iter().cloned().chain(project()).chain(shared).collect();
        let mut programs = Self { search: SearchPath(Vec::new()), writable };
        let is_trusted = |folder: &PathBuf| {
            !programs.is_writable(folder)
                && !folder.ends_with("node_modules/.bin")
                && !folder.with_file_name("pyvenv.cfg").exists()
        };
        programs.search = SearchPath(search.0.into_iter().filter(is_trusted).collect());
        programs
    }

    /// Whether a sandbox could decide what is found at `path`.
    pub fn is_writable(&self, path: &Path) -> bool {
        paths::passes_through(path, |step| self.writable.iter().any(|root| step.starts_with(root)))
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        let mut candidates = self.search.0.iter().map(|folder| folder.join(program));
        candidates.find(|path| paths::is_executable(path) && !self.is_writable(path))
    }

    pub fn search_path(&self) -> OsString {
        self.search.to_variable()
    }

    /// This process's variables, without those that lead to what a sandbox writes.
    pub fn variables(&self) -> BTreeMap<OsString, OsString> {
        let leads_there =
            |value: &OsStr| env::split_paths(value).any(|path| path.is_absolute() && self.is_writable(&path));
        let kept = env::vars_os()
            .filter(|(name, value)| !STEERING.iter().any(|steering| name == steering) && !leads_there(value));
        kept.chain([("PATH".into(), self.search_path())]).collect()
    }

    /// A `program` with a slash in it is the operator's own choice.
    pub fn command(&self, program: &str) -> Result<Command> {
        let found = if program.contains('/') { Some(program.into()) } else { self.find(program) };
        let mut command = Command::new(found.with_context(|| {
            format!("there is no {program} outside the project and the folders that sandboxes can write")
        })?);
        command.env_clear().envs(self.variables());
        Ok(command)
    }
}

/// The outermost repository round the working directory, or that directory. Never the home or a folder above it.
fn project() -> Option<PathBuf> {
    let here = env::current_dir().ok()?;
    let home = env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
    let below_home = here.ancestors().take_while(|folder| !home.starts_with(folder));
    below_home.filter(|&folder| folder == here || folder.join(".git").exists()).last().map(Path::to_path_buf)
}

/// The absolute directories of `PATH`. What we run ourselves is found by [`crate::programs::Programs`].
#[derive(Clone)]
pub struct SearchPath(pub Vec<PathBuf>);

impl SearchPath {
    pub fn parse(value: &OsStr) -> Self {
        Self(env::split_paths(value).filter(|directory| directory.is_absolute()).collect())
    }

    pub fn find(&self, program: impl AsRef<Path>) -> Option<PathBuf> {
        self.0.iter().map(|directory| directory.join(&program)).find(|path| is_executable(path))
    }

    pub fn to_variable(&self) -> OsString {
        env::join_paths(&self.0).unwrap_or_default()
    }
}
