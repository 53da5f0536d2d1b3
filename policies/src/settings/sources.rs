//! Where settings are found, and the order in which they apply.

use std::env;
use std::path::{self, Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Layer;
use super::file::{self, Problem};

/// The name of the settings file, in every layer.
pub const FILE_NAME: &str = "palisade.toml";

/// The folder of the system layer. In a sandbox it is mounted read-only and holds the resolved policy.
pub const SYSTEM_DIRECTORY: &str = "/etc/palisade";

/// `$PALISADE_HOME`, else `~/.palisade`. An empty variable counts as unset.
pub fn state_home() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("PALISADE_HOME").or_else(|| Some(variable("HOME")?.join(".palisade")))?;
    path::absolute(home).ok()
}

/// The files to combine. A file that does not exist is skipped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sources {
    /// The operator's files, later over earlier.
    pub trusted: Vec<PathBuf>,
    /// The project's file, which can only tighten.
    pub project: Option<PathBuf>,
    /// The shared files that they name are not read.
    pub(super) is_literal: bool,
}

/// Combined settings, and whatever had to be left out of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Loaded<T> {
    /// The result of every usable layer.
    pub settings: T,
    /// Files that were left out whole.
    pub problems: Vec<Problem>,
    /// Fields of the project's file that would loosen something, and were left out.
    pub untrusted: Vec<String>,
}

impl Sources {
    /// The system's, the user's and the project's files.
    pub fn discover(project_root: &Path) -> Self {
        let mut sources = Self::managed(project_root);
        sources.trusted.extend(state_home().map(|home| home.join(FILE_NAME)));
        sources
    }

    /// One file of the operator's, alone, as it is written.
    pub fn only(file: &Path) -> Self {
        Self { is_literal: true, ..Self::whole(file) }
    }

    /// One file with the shared files that it names, as it would count if it were trusted.
    pub fn whole(file: &Path) -> Self {
        Self { trusted: vec![file.to_owned()], ..Self::default() }
    }

    /// The system's and the project's, without the user's file, which a managed hook cannot trust: the agent runs as that user.
    pub fn managed(project_root: &Path) -> Self {
        Self {
            project: Some(project_root.join(FILE_NAME)),
            ..Self::whole(&Path::new(SYSTEM_DIRECTORY).join(FILE_NAME))
        }
    }

    pub(super) fn load_with<F: DeserializeOwned, T: Layer>(
        &self,
        built_in: T,
        select: impl Fn(F, &Path, &mut Vec<Problem>) -> T,
    ) -> Loaded<T> {
        let mut settings = built_in;
        let mut problems = Vec::new();
        let mut read = |path: &PathBuf| {
            let content = file::read(path).map_err(|problem| problems.push(problem)).ok()??;
            Some(select(content, path, &mut problems))
        };
        for layer in self.trusted.iter().filter_map(&mut read) {
            settings.overlay(layer);
        }
        let untrusted = self.project.as_ref().and_then(read).map(|layer| settings.tighten(layer)).unwrap_or_default();
        Loaded { settings, problems, untrusted }
    }
}
