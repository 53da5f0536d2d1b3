//! What must not be restored from a record that a sandbox could have forged.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use palisade_policies::paths::PathPattern;
use palisade_policies::settings::{AGENTFILE, FILE_NAME};
use palisade_project::tree;
use palisade_system::git::Git;
use palisade_system::paths;

/// The parts of a nested repository that hold its history, and name no program.
const INERT_IN_GIT: [&str; 8] = ["head", "index", "logs", "objects", "packed-refs", "refs", "reftable", "shallow"];

pub struct Protection<'a> {
    project: &'a Path,
    home: &'a Path,
    patterns: &'a [PathPattern],
    /// In lower case, as are the names that they are compared with: a file system may ignore case.
    settings: Vec<PathBuf>,
    /// Where git's hooks, its included files and linked settings really lead.
    targets: Vec<PathBuf>,
}

fn lowered(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

impl<'a> Protection<'a> {
    /// `patterns` are the operator's `guard.protectedPaths`.
    pub fn new(project: &'a Path, home: &'a Path, patterns: &'a [PathPattern], git: &Git) -> Self {
        let settings = || tree::agent_settings().chain([FILE_NAME, AGENTFILE].map(Path::new));
        let config = git.config(project, &[]).unwrap_or_default();
        let is_place = |key: &str| key == "core.hookspath" || key.starts_with("include") && key.ends_with(".path");
        let hooks = config.iter().filter(|(key, _)| is_place(key)).map(|(key, value)| {
            let base = if key == "core.hookspath" { project.to_owned() } else { project.join(".git") };
            let place = value.strip_prefix("~/").map_or_else(|| base.join(value), |rest| home.join(rest));
            // Husky's hooks, in `.husky/_`, run the scripts in the folder above.
            if place.ends_with("_") { place.with_file_name("") } else { place }
        });
        let named = Vec::from_iter(settings().map(Path::to_owned).chain([".git".into(), ".git/hooks".into()]));
        let each_hook = project.join(".git/hooks").read_dir().into_iter().flatten().flatten().map(|hook| hook.path());
        let targets = named.into_iter().chain(hooks).chain(each_hook);
        let targets =
            targets.filter_map(|name| paths::resolve(&project.join(name)).strip_prefix(project).map(lowered).ok());
        let targets = targets.filter(|target| !target.as_os_str().is_empty()).collect();
        Self { project, home, patterns, settings: settings().map(lowered).collect(), targets }
    }

    /// A link named `.claude` would stand in for everything under that name.
    pub fn covers(&self, name: &Path, is_link: bool) -> bool {
        let lower = lowered(name);
        let is_settings = |settings: &PathBuf| {
            lower.ancestors().any(|step| step.ends_with(settings))
                || is_link && settings.ancestors().any(|folder| folder != "" && lower.ends_with(folder))
        };
        self.settings.iter().any(is_settings)
            || self.targets.iter().any(|target| lower.starts_with(target) || is_link && target.starts_with(&lower))
            || self.steers_git(name, &lower, is_link)
            || self.patterns.iter().any(|pattern| pattern.covers(&self.project.join(name), self.home, self.project))
    }

    fn steers_git(&self, name: &Path, lower: &Path, is_link: bool) -> bool {
        let mut from_git = lower.iter().skip_while(|step| *step != ".git");
        if from_git.next().is_some() {
            let is_inert = from_git.next().is_some_and(|part| INERT_IN_GIT.iter().any(|inert| part == *inert));
            let is_pointer = |step: &OsStr| step == ".git" || step == "alternates" || step == "http-alternates";
            return lower.starts_with(".git") || is_link || !is_inert || from_git.any(is_pointer);
        }
        // Any folder with a HEAD can be a bare repository, so none is made and none is added to.
        let has_head =
            |folder: &Path| folder != "" && self.project.join(folder).join("HEAD").symlink_metadata().is_ok();
        let is_top_bare = || self.project.join("HEAD").symlink_metadata().is_ok();
        name.file_name().is_some_and(|last| last == "HEAD" || last.eq_ignore_ascii_case("commondir"))
            || name.ancestors().skip(1).any(has_head)
            || ["config", "config.worktree", "hooks"].iter().any(|part| lower.starts_with(part)) && is_top_bare()
    }
}
