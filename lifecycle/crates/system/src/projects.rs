//! Makes a project's folder in the state home, and keeps its record of the project up to date.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::{FILE_NAME, PROJECT_IDS_FOLDER, ProjectFolder, ProjectRecord};

use crate::state::StateHome;
use crate::{disk, display};

impl StateHome {
    /// Where one project's homes and records are kept.
    pub fn project(&self, root: &Path) -> Result<PathBuf> {
        let found = self.find_project(root);
        let has_become_repository = || !found.record.is_repository && root.join(".git").exists();
        if found.stored.as_ref() == Some(&found.record) && !has_become_repository() {
            return Ok(found.path);
        }
        let _lock = self.lock_projects()?;
        let mut found = self.find_project(root);
        if let Some(repository) = found.stored.is_none().then(|| found.repository()).flatten() {
            found.record.repository = name_of(&self.record(repository)?);
        }
        self.record(found)
    }

    /// The same, which need not exist.
    pub fn project_path(&self, root: &Path) -> PathBuf {
        self.find_project(root).path
    }

    pub fn find_project(&self, root: &Path) -> ProjectFolder {
        ProjectFolder::find(self.path(), root)
    }

    /// Every project's folder, by name.
    pub fn project_folders(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.projects()).into_iter().flatten().flatten();
        let mut folders = Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        folders.sort();
        folders
    }

    /// The roots of the projects that have the settings of the one at `root`: its repository and every worktree.
    pub fn projects_sharing_settings(&self, root: &Path) -> Vec<PathBuf> {
        let file = self.find_project(root).settings_file();
        let others = self.project_folders().into_iter().filter_map(|folder| ProjectRecord::read(&folder));
        let others = others.map(|record| record.root).filter(|other| other != root);
        others.filter(|other| self.find_project(other).settings_file() == file).chain([root.to_owned()]).collect()
    }

    /// For the start of a sandbox: that the project does not have the settings which the operator may expect.
    pub fn lost_settings_notice(&self, root: &Path) -> Option<String> {
        let found = self.find_project(root);
        let (folder, what) = match found.resembled() {
            Some(folder) => (folder, "looks like a copy of a project that has gone, and has only the limits from its"),
            None => (found.predecessor()?, "is not the one that was at this path before, and does not have that one's"),
        };
        let name = name_of(&folder).filter(|_| folder.join(FILE_NAME).exists())?;
        Some(format!("this folder {what} settings. If it is the same project: palisade storage claim {name}"))
    }

    /// Gives the project at `root` the `folder` of one that has gone. The folder that it had is left as it is.
    pub fn claim_project(&self, root: &Path, folder: &Path) -> Result<()> {
        let _lock = self.lock_projects()?;
        let (mut own, shown) = (self.find_project(root), name_of(folder).unwrap_or_default());
        ensure!(own.path != folder, "{shown} already belongs to this project");
        let id = own
            .record
            .id
            .take()
            .context("this file system does not record creation times, so a project is identified by its path")?;
        let mut record = ProjectRecord::read(folder).unwrap_or_default();
        let place = display::path(&record.root);
        ensure!(record.is_gone(), "{shown} belongs to {place}, which is still there");
        if own.path.exists() {
            // An id that no folder has, so that it counts as gone.
            let left = ProjectRecord { id: Some("none".into()), likeness: None, ..own.record };
            disk::write(&own.path.join(ProjectRecord::FILE), &left.to_bytes(), 0o600)?;
        }
        if record.root.as_os_str().is_empty() {
            record.pinned_as = shown.into();
        } else {
            record.former_roots.push(record.root);
        }
        (record.id, record.root) = (Some(id), root.to_owned());
        self.write_record(folder, &record)
    }

    fn lock_projects(&self) -> Result<std::fs::File> {
        disk::lock(&self.path().join("projects.lock"))
    }

    fn record(&self, mut found: ProjectFolder) -> Result<PathBuf> {
        if found.stored.is_none() {
            found.record.resembles = found.resembled().as_deref().and_then(name_of);
        }
        if !found.record.is_repository && found.record.root.join(".git").exists() {
            (found.record.is_repository, found.record.likeness) = (true, found.likeness());
        }
        if found.stored.as_ref() != Some(&found.record) {
            self.write_record(&disk::private_directory(found.path.clone())?, &found.record)?;
        }
        Ok(found.path)
    }

    /// The link comes first, since it means nothing until the record agrees with it.
    fn write_record(&self, folder: &Path, record: &ProjectRecord) -> Result<()> {
        if let Some((id, name)) = record.id.as_ref().zip(folder.file_name()) {
            let ids = disk::private_directory(self.path().join(PROJECT_IDS_FOLDER))?;
            let (draft, link) = (ids.join("draft"), ids.join(id));
            let _ = std::fs::remove_file(&draft);
            symlink(name, &draft).with_context(|| format!("cannot write in {}", ids.display()))?;
            fs_err::rename(draft, link)?;
        }
        disk::write(&folder.join(ProjectRecord::FILE), &record.to_bytes(), 0o600)
    }
}

fn name_of(folder: &Path) -> Option<String> {
    folder.file_name()?.to_str().map(str::to_owned)
}
