//! Finds a project's folder in the state home. It only reads.
//!
//! A project is known by its root folder itself, which a sandbox cannot replace, and not by that folder's path or by
//! its `.git`, which a sandbox can write.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{FILE_NAME, ProjectRecord, folder_id};
use crate::git_pointer;

/// In the state home: a folder for each project. It keeps the name that it was first given.
pub const PROJECTS_FOLDER: &str = "projects";
/// In the state home: for each project's id, a link whose target is the name of its folder.
pub const PROJECT_IDS_FOLDER: &str = "project-ids";

/// A project's folder, which need not exist.
#[derive(Clone, Debug)]
pub struct ProjectFolder {
    /// Where it is.
    pub path: PathBuf,
    /// What is true of the project now.
    pub record: ProjectRecord,
    /// What the folder says so far.
    pub stored: Option<ProjectRecord>,
    state: PathBuf,
}

impl ProjectFolder {
    /// That of the project at `root`, in the state home `state`.
    pub fn find(state: &Path, root: &Path) -> Self {
        let (projects, mut id) = (state.join(PROJECTS_FOLDER), folder_id::of(root));
        let known = id.as_ref().and_then(|id| {
            let path = projects.join(fs::read_link(state.join(PROJECT_IDS_FOLDER).join(id)).ok()?);
            let stored = ProjectRecord::read(&path).filter(|stored| stored.id.as_ref() == Some(id))?;
            Some((stored.root != root && folder_id::is_twin(root, id, &stored.root), path, stored))
        });
        match known {
            Some((false, path, stored)) => return Self::recorded(state, path, stored, root, id),
            // The id is the original's, so the twin goes by its path.
            Some(_) => id = None,
            None => {}
        }
        let mut generation = 0;
        loop {
            let path = projects.join(name_for(root, generation));
            match ProjectRecord::read(&path) {
                Some(stored) if stored.is_at(root, id.as_deref()) => {
                    let id = id.or(stored.id.clone());
                    return Self::recorded(state, path, stored, root, id);
                }
                Some(_) => generation += 1,
                None => {
                    // The first keeps the pins that an earlier release made, which go by the path.
                    let pinned_as = if generation == 0 { root.into() } else { name_for(root, generation).into() };
                    let record = ProjectRecord { id, pinned_as, root: root.into(), ..ProjectRecord::default() };
                    return Self { path, record, stored: None, state: state.into() };
                }
            }
        }
    }

    fn recorded(state: &Path, path: PathBuf, stored: ProjectRecord, root: &Path, id: Option<String>) -> Self {
        let mut record = ProjectRecord { id, root: root.into(), ..stored.clone() };
        if stored.root != root && !stored.former_roots.contains(&stored.root) {
            record.former_roots.push(stored.root.clone());
        }
        Self { path, record, stored: Some(stored), state: state.into() }
    }

    /// For a linked worktree, its repository's.
    pub fn repository(&self) -> Option<Self> {
        if self.stored.is_none() {
            return self.repository_named_by_git();
        }
        let path = self.path.with_file_name(self.record.repository.as_ref()?);
        let record = ProjectRecord::read(&path)?;
        Some(Self { path, stored: Some(record.clone()), record, state: self.state.clone() })
    }

    /// The same, by what `.git` says now. The repository has to name the worktree in return.
    pub fn repository_named_by_git(&self) -> Option<Self> {
        let pointer = self.record.root.join(".git");
        let directory = git_pointer::follow(&pointer, b"gitdir: ")?;
        git_pointer::follow(&directory.join("gitdir"), b"").filter(|back| *back == pointer)?;
        let common = directory.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        let root = if common.ends_with(".git") { common.parent()? } else { common };
        (root != self.record.root).then(|| Self::find(&self.state, root))
    }

    /// The operator's settings for the project. A worktree has its repository's, unless it has had its own.
    pub fn settings_file(&self) -> PathBuf {
        let own = self.path.join(FILE_NAME);
        self.repository().filter(|_| !own.exists()).map_or(own, |repository| repository.path.join(FILE_NAME))
    }

    /// The operator's settings for projects that this one may be, or be a part of. They can only tighten.
    ///
    /// A sandbox can make any folder in its project look like a project, with `git init`.
    pub fn related_settings_files(&self) -> Vec<PathBuf> {
        let around = self.record.root.ancestors().skip(1).map(|root| Self::find(&self.state, root));
        let related = around.chain(self.repository()).chain(self.repository_named_by_git());
        let resembled = self.resembled().map(|folder| folder.join(FILE_NAME));
        let own = self.settings_file();
        let mut files = Vec::from_iter(related.map(|project| project.settings_file()).chain(resembled));
        files.retain(|file| *file != own && file.exists());
        files.sort();
        files.dedup();
        files
    }

    /// The folder of a project that has gone, and that this one may be: moved to another disk, or brought back from a
    /// backup. Either makes a new root folder.
    pub fn resembled(&self) -> Option<PathBuf> {
        if self.stored.is_some() {
            return self.record.resembles.as_ref().map(|name| self.path.with_file_name(name));
        }
        let likeness = self.likeness()?;
        let is_it = |record: ProjectRecord| record.likeness.as_ref() == Some(&likeness) && record.is_gone();
        let mut all = fs::read_dir(self.path.parent()?).ok()?.flatten().map(|entry| entry.path());
        all.find(|folder| ProjectRecord::read(folder).is_some_and(is_it))
    }

    /// What [`ProjectRecord::likeness`] would be now.
    pub fn likeness(&self) -> Option<String> {
        folder_id::likeness(&self.record.root)
    }

    /// The folder of the last project that was at this path before this one, if that has not turned up elsewhere.
    pub fn predecessor(&self) -> Option<PathBuf> {
        let root = &self.record.root;
        let all = (0..).map(|generation| self.path.with_file_name(name_for(root, generation)));
        let recorded = all.map_while(|path| Some((ProjectRecord::read(&path)?, path)));
        recorded.filter(|(record, path)| record.root == *root && *path != self.path).last().map(|(_, path)| path)
    }
}

/// Each further project that is first seen at a path is of the next `generation`.
fn name_for(root: &Path, generation: u32) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name: String = name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let digest = hex::encode(&Sha256::digest(root.as_os_str().as_bytes())[..6]);
    if generation == 0 { format!("{name}-{digest}") } else { format!("{name}-{digest}-{generation}") }
}
