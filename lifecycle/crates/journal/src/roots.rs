//! Names in a project, as the journal writes them: relative, so that they outlast a rename of the project.

use std::path::{Component, Path, PathBuf};

use palisade_project::Project;
use palisade_system::raw_path::{self, RawPath};
use serde::{Deserialize, Serialize};

/// The folders that make up a project. `.git/NAME` means its repository, also where that lies outside the work tree.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Roots {
    #[serde(with = "raw_path")]
    pub work_tree: PathBuf,
    pub outside_git_directory: Option<RawPath>,
}

impl Roots {
    pub fn of(project: &Project) -> Self {
        Self {
            work_tree: project.root.clone(),
            outside_git_directory: project.outside_git_directory.clone().map(RawPath),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        [self.work_tree.as_path()].into_iter().chain(self.outside_git_directory.iter().map(|git| git.0.as_path()))
    }

    pub fn git_directory(&self) -> PathBuf {
        self.outside_git_directory.as_ref().map_or_else(|| self.work_tree.join(".git"), |git| git.0.clone())
    }

    /// The name of `path`, which is absolute and free of links. The work tree's own is empty.
    pub fn name_of(&self, path: &Path) -> Option<PathBuf> {
        match self.outside_git_directory.as_ref().and_then(|git| path.strip_prefix(&git.0).ok()) {
            Some(rest) => (!rest.as_os_str().is_empty()).then(|| Path::new(".git").join(rest)),
            None => path.strip_prefix(&self.work_tree).ok().map(Path::to_owned),
        }
    }

    /// The root that holds `name`, and the path within it. `None` for a name that could lead out of the project.
    pub fn split<'a>(&self, name: &'a Path) -> Option<(&Path, &'a Path)> {
        let in_git = name.strip_prefix(".git").ok().filter(|rest| !rest.as_os_str().is_empty());
        let place = match (&self.outside_git_directory, in_git) {
            (Some(git), Some(rest)) => (git.0.as_path(), rest),
            _ => (self.work_tree.as_path(), name),
        };
        name.components().all(|step| matches!(step, Component::Normal(_))).then_some(place)
    }

    pub fn path_of(&self, name: &Path) -> Option<PathBuf> {
        self.split(name).map(|(root, rest)| root.iter().chain(rest).collect())
    }
}
