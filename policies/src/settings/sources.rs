//! Where settings are found, and the order in which they apply.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use serde::Serialize;

use super::file::{self, Problem};
use super::{Layer, Pin, Request};

/// The name of the settings file, in every layer.
pub const FILE_NAME: &str = "palisade.toml";

/// The folder of the system layer. In a sandbox it is mounted read-only and holds the resolved policy.
pub const SYSTEM_DIRECTORY: &str = "/etc/palisade";

/// In a sandbox: the program, and the guard's log and checkpoints.
#[doc(hidden)]
pub const SANDBOX_DIRECTORY: &str = "/run/palisade";

/// The program of a host's managed hooks.
#[doc(hidden)]
pub const MANAGED_DIRECTORY: &str = "/opt/palisade";

/// In the state home: where `palisade trust` keeps its pins.
#[doc(hidden)]
pub const PINS_FOLDER: &str = "trusted";

/// `$PALISADE_HOME`, else `~/.palisade`. An empty variable counts as unset.
pub fn state_home() -> Option<PathBuf> {
    state_home_by(|name| env::var_os(name))
}

/// The same, under another environment.
pub fn state_home_by(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let variable = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("PALISADE_HOME").or_else(|| Some(variable("HOME")?.join(".palisade")))?;
    path::absolute(home).ok()
}

/// The files to combine. A file that does not exist is skipped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sources {
    /// The operator's files, later over earlier.
    pub trusted: Vec<PathBuf>,
    /// The project's files, which can only tighten until they are trusted.
    pub project: Option<ProjectFiles>,
    /// The operator's file for this one project or sandbox, which comes after a trusted project's.
    pub own: Option<PathBuf>,
    /// The shared files that they name are not read.
    pub(super) is_literal: bool,
}

/// A project's files, and what says that one is trusted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProjectFiles {
    /// Later over earlier.
    pub files: Vec<PathBuf>,
    /// The folder in which `palisade trust` keeps its pins.
    pub pins: Option<PathBuf>,
    /// Those that the operator has agreed to for one command.
    pub agreed: Vec<Pin>,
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
    /// The same, by file.
    pub requests: Vec<Request<T>>,
}

impl Sources {
    /// The system's, the user's and the project's files.
    pub fn discover(project_root: &Path) -> Self {
        Self::with_state_home(project_root, state_home())
    }

    /// The same, for the user whose state home that is.
    pub fn with_state_home(project_root: &Path, state_home: Option<PathBuf>) -> Self {
        let mut sources = Self::managed(project_root);
        if let (Some(home), Some(project)) = (state_home, &mut sources.project) {
            sources.trusted.push(home.join(FILE_NAME));
            project.pins = Some(home.join(PINS_FOLDER));
        }
        sources
    }

    /// One file of the operator's, alone, as it is written.
    pub fn only(file: &Path) -> Self {
        Self { trusted: vec![file.to_owned()], project: None, own: None, is_literal: true }
    }

    /// The system's and the project's. A managed hook cannot trust the user's file or pins: the agent runs as that user.
    pub fn managed(project_root: &Path) -> Self {
        let project = ProjectFiles { files: vec![project_root.join(FILE_NAME)], ..ProjectFiles::default() };
        Self {
            trusted: vec![Path::new(SYSTEM_DIRECTORY).join(FILE_NAME)],
            project: Some(project),
            own: None,
            is_literal: false,
        }
    }

    pub(super) fn load_with<T: Clone + Layer + Serialize>(
        &self,
        built_in: T,
        parse: impl Fn(&Path, &str, &mut Vec<Problem>) -> Result<T, Problem>,
        anchor: fn(&mut T, &Path),
    ) -> Loaded<T> {
        let (mut settings, mut problems, mut requests) = (built_in, Vec::new(), Vec::new());
        let mut read = |path: &Path| {
            problems.extend(file::misnamed(path));
            let parsed = |source: String| Ok((parse(path, &source, &mut problems)?, source));
            let layer = file::read(path).and_then(|source| source.map(parsed).transpose());
            layer.map_err(|problem| problems.push(problem)).ok().flatten()
        };
        self.trusted.iter().filter_map(|path| read(path)).for_each(|(layer, _)| settings.overlay(layer));
        let mut doubted = Vec::new();
        for (project, file) in self.project.iter().flat_map(|it| it.files.iter().map(move |file| (it, file))) {
            let Some((mut layer, source)) = read(file) else { continue };
            let stored = project.pins.as_ref().and_then(|pins| Pin::stored(pins, file));
            if stored.iter().chain(&project.agreed).any(|pin| pin.holds(file, &source, &layer)) {
                anchor(&mut layer, file);
                settings.overlay(layer);
            } else {
                let (file, has_changed) = (file.clone(), stored.is_some());
                doubted.push(Request { file, fields: Vec::new(), has_changed, asked: layer, source });
            }
        }
        self.own.iter().filter_map(|path| read(path)).for_each(|(layer, _)| settings.overlay(layer));
        for mut request in doubted {
            request.fields = settings.tighten(request.asked.clone());
            // What was taken out of a trusted file, such as its image, may have been a boundary too.
            if !request.fields.is_empty() || request.has_changed {
                requests.push(request);
            }
        }
        let untrusted = requests.iter().flat_map(|request| request.fields.clone()).collect();
        Loaded { settings, problems, untrusted, requests }
    }
}
