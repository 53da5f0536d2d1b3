//! Where settings are found, and the order in which they apply.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::document::Settings;
use super::file::{self, Problem};
use super::locations::{FILE_NAME, PINS_FOLDER, SYSTEM_DIRECTORY, state_home};
use super::parse::parse_settings;
use super::shared::SharedSettings;
use super::version::Version;
use super::{Pin, ProjectFolder, TrustRequest, salvage};
use crate::guard::GuardSettings;
use crate::layer::Layer;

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
    /// The operator's files for projects that this one may be a part of. They can only tighten.
    pub related: Vec<PathBuf>,
    pub(super) skips_shared_files: bool,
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
    pub requests: Vec<TrustRequest<T>>,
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

    /// The hook's on the host: those, and the operator's file for this project.
    pub fn for_hook(project_root: &Path, state_home: Option<PathBuf>) -> Self {
        let own = state_home.as_ref().map(|home| ProjectFolder::find(home, project_root).settings_file());
        Self { own: own.filter(|file| file.exists()), ..Self::with_state_home(project_root, state_home) }
    }

    /// One file of the operator's, alone, as it is written.
    pub fn only(file: &Path) -> Self {
        Self { trusted: vec![file.to_owned()], skips_shared_files: true, ..Self::default() }
    }

    /// The system's and the project's. A managed hook cannot trust the user's file or pins: the agent runs as that user.
    pub fn managed(project_root: &Path) -> Self {
        let project = ProjectFiles { files: vec![project_root.join(FILE_NAME)], ..ProjectFiles::default() };
        Self { trusted: vec![Path::new(SYSTEM_DIRECTORY).join(FILE_NAME)], project: Some(project), ..Self::default() }
    }

    pub(super) fn load_with<T: Clone + Layer + Serialize>(
        &self,
        built_in: T,
        parse: impl Fn(&Path, &str, &mut Vec<Problem>) -> Result<T, Problem>,
        resolve_paths: fn(&mut T, &Path),
    ) -> Loaded<T> {
        let (mut settings, mut problems, mut requests) = (built_in, Vec::new(), Vec::new());
        let mut read = |path: &Path| {
            problems.extend(file::misspelt_file(path));
            let parsed = |source: String| Ok((parse(path, &source, &mut problems)?, source));
            let layer = file::read(path).and_then(|source| source.map(parsed).transpose());
            layer.map_err(|problem| problems.push(problem)).ok().flatten()
        };
        self.trusted.iter().filter_map(|path| read(path)).for_each(|(layer, _)| settings.overlay(layer));
        let mut untrusted_files = Vec::new();
        for (project, file) in self.project.iter().flat_map(|it| it.files.iter().map(move |file| (it, file))) {
            let Some((mut layer, source)) = read(file) else { continue };
            let stored = Vec::from_iter(project.pins.iter().flat_map(|pins| Pin::stored(pins, file)));
            if stored.iter().chain(&project.agreed).any(|pin| pin.holds(file, &source, &layer)) {
                resolve_paths(&mut layer, file);
                settings.overlay(layer);
            } else {
                let (file, has_changed) = (file.clone(), !stored.is_empty());
                untrusted_files.push(TrustRequest { file, fields: Vec::new(), has_changed, asked: layer, source });
            }
        }
        self.related.iter().filter_map(|path| read(path)).for_each(|(layer, _)| drop(settings.tighten(layer)));
        self.own.iter().filter_map(|path| read(path)).for_each(|(layer, _)| settings.overlay(layer));
        for mut request in untrusted_files {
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

/// The hook's view of a file. It skips the other tables, so a mistake in one of them cannot cost a guard setting,
/// but it names them, so a misspelt `[guard]` is still an error.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GuardView {
    version: Version,
    guard: GuardSettings,
    name: IgnoredAny,
    runtime: IgnoredAny,
    container_name: IgnoredAny,
    checkout: IgnoredAny,
    timezone: IgnoredAny,
    compose_overrides: IgnoredAny,
    acknowledge: IgnoredAny,
    git: IgnoredAny,
    storage: IgnoredAny,
    limits: IgnoredAny,
    kubernetes: IgnoredAny,
    langfuse: IgnoredAny,
    workspace: IgnoredAny,
    shared: SharedSettings,
    image: IgnoredAny,
    journal: IgnoredAny,
    access: IgnoredAny,
}

impl Sources {
    /// Reads and combines whole files, on top of `built_in`.
    pub fn load(&self, built_in: Settings) -> Loaded<Settings> {
        let parse = |file: &Path, source: &str, problems: &mut Vec<Problem>| {
            let settings = parse_settings(file, source)?;
            if settings.journal.max_size.is_some() && !self.trusted.iter().any(|trusted| trusted == file) {
                let message = "journal.maxSize limits all projects together; remove it from this file, and run: \
                     palisade config set journal.maxSize SIZE";
                return Err(Problem { file: file.to_owned(), line: None, message: message.into() });
            }
            Ok(if self.skips_shared_files { settings } else { settings.with_shared(file, problems) })
        };
        self.load_with(built_in, parse, Settings::resolve_paths)
    }

    /// Reads and combines the `[guard]` tables. Of a broken file, the protections that can be read still hold.
    pub fn load_guard(&self) -> Loaded<GuardSettings> {
        let parse = |file: &Path, source: &str, problems: &mut Vec<Problem>| {
            let view: GuardView = file::parse_toml(file, source)?;
            Ok(if self.skips_shared_files { view.guard } else { view.shared.merged_rules(view.guard, file, problems) })
        };
        let mut loaded = self.load_with(GuardSettings::default(), parse, |_, _| ());
        for file in BTreeSet::from_iter(loaded.problems.iter().map(|problem| &problem.file)) {
            loaded.settings.tighten(salvage::protections(file));
        }
        loaded
    }
}

impl Loaded<GuardSettings> {
    /// Adds the protections of the project at `outer`, within which this one is a nested repository.
    pub fn add_enclosing(&mut self, outer: &Path) {
        let project = ProjectFiles { files: vec![outer.join(FILE_NAME)], ..ProjectFiles::default() };
        let Self { mut settings, problems, .. } = Sources { project: Some(project), ..Sources::default() }.load_guard();
        settings.secret_paths.iter_mut().chain(&mut settings.protected_paths).for_each(|pattern| pattern.anchor(outer));
        self.settings.tighten(settings);
        self.problems.extend(problems);
    }
}
