//! The files that a view shows in the place of masked ones.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use palisade_journal::held::{Body, git_config};
use palisade_journal::store::Digest;
use palisade_policies::text;
use palisade_project::git_settings;
use palisade_secrets::environment_file::{self, SIZE_LIMIT, TEMPLATES};
use palisade_system::disk;
use rustix::fs::{self, FileType, Mode, Stat};
use rustix::io::Errno;

use super::Views;
use super::view::Source;
use crate::tree;

impl Views {
    /// Whether the sandbox's writes to `name` go to a copy, although that is not masked.
    pub(crate) fn shows_copy(&self, name: &Path, status: Option<&Stat>, folder: &OwnedFd) -> bool {
        let is_new = || self.masks.secret_names.is_environment_file(name) && self.masks.is_candidate(name);
        status.map_or_else(is_new, |status| tree::is_file(status) && self.masks.is_copied(name))
            && fs::fstat(folder).is_ok_and(|it| self.views.contains_key(&tree::id_of(&it)))
    }

    /// The masked file at `name` without its secrets, if it is an environment file. Held edits are not in it.
    pub(crate) fn redacted(&self, name: &Path) -> Option<String> {
        let read = |name: &Path| {
            let status = self.tree.status(name).filter(|status| status.st_size.unsigned_abs() <= SIZE_LIMIT)?;
            Some((text::decode(&self.tree.read(name)?).text.into_owned(), status))
        };
        let (real, _) = Some(name).filter(|name| self.masks.secret_names.is_environment_file(name)).and_then(read)?;
        let template = |last: &&str| {
            let template = name.with_file_name(last);
            read(&template).filter(|(_, status)| !self.masks.covers(&template, Some(status))).map(|(text, _)| text)
        };
        Some(self.redaction.apply(&real, &TEMPLATES.iter().find_map(template).unwrap_or_default()))
    }

    /// The masked git settings at `name` without their credentials. Held settings are not in it.
    pub(crate) fn redacted_git_settings(&self, name: &Path) -> Option<Vec<u8>> {
        let is_named = git_settings::FILE_NAMES.iter().any(|last| name.ends_with(last));
        let is_shown = is_named && self.masks.covers(name, None) && !self.masks.secret_names.contains(name);
        self.tree.status(name).filter(|status| is_shown && status.st_size.unsigned_abs() <= SIZE_LIMIT)?;
        git_settings::without_credentials(name, &text::decode(&self.tree.read(name)?).text).map(String::into_bytes)
    }

    /// Whether `text`, at `name`, would put a placeholder over a secret beside it, as `.env.local` does over `.env`.
    pub(crate) fn overrides_secret(&self, name: &Path, text: &str) -> bool {
        let mut beside = self.masks.from(name.parent().unwrap_or(name)).filter(|mask| mask.parent() == name.parent());
        beside.any(|mask| {
            let (Some(shown), Some(real)) = (self.redacted(mask), self.tree.read(mask)) else { return false };
            let real = text::decode(&real).text;
            environment_file::hidden_names(&real).any(|variable| {
                let [new, shown, real] = [text, &shown, &real].map(|text| environment_file::value(text, variable));
                new == shown && shown != real
            })
        })
    }

    /// What the sandbox reads at `name`, which is masked or shown as a copy.
    pub(crate) fn stand_in_body(&self, name: &Path, status: Option<&Stat>) -> Body {
        let shown = status.filter(|status| tree::is_file(status)).and_then(|status| {
            let bytes = std::fs::read(self.stand_in_path(status)).ok()?;
            Some(Body::File { bytes, mode: status.st_mode & 0o777 })
        });
        let is_shown = self.masks.is_copied(name)
            || self.masks.secret_names.is_environment_file(name)
            || self.redacted_git_settings(name).is_some();
        shown.filter(|_| is_shown).unwrap_or(Body::File { bytes: Vec::new(), mode: 0o600 })
    }

    /// For what is hidden at `name`.
    pub(super) fn stand_in(
        &self,
        name: &Path,
        status: &Stat,
        shown: Option<Source>,
    ) -> Result<(Source, PathBuf), Errno> {
        match tree::kind(status) {
            FileType::Directory => Ok((Source::EmptyFolder, self.home.join(super::EMPTY_FOLDER))),
            // The sandbox's own programs can still speak through it.
            FileType::Fifo if self.masks.is_mere_channel(name, status) => {
                let path = self.stand_in_path(status);
                match fs::mknodat(fs::CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0) {
                    Ok(()) | Err(Errno::EXIST) => Ok((Source::Pipe(tree::id_of(status)), path)),
                    Err(error) => Err(error),
                }
            }
            FileType::RegularFile if let Some(text) = self.redacted(name) => {
                let text = environment_file::with_edits(&text, &self.overlay.variables(name).unwrap_or_default());
                // On a full disk it still has to be hidden.
                self.copy(text.as_bytes(), status, shown).or_else(|_| Ok(self.empty_file()))
            }
            FileType::RegularFile if let Some(text) = self.redacted_git_settings(name) => {
                let with_held = self.overlay.git_keys(name).and_then(|keys| git_config::with_keys(&text, keys));
                self.copy(&with_held.unwrap_or(text), status, shown).or_else(|_| Ok(self.empty_file()))
            }
            _ => Ok(self.empty_file()),
        }
    }

    fn empty_file(&self) -> (Source, PathBuf) {
        (Source::EmptyFile, self.home.join(super::EMPTY_FILE))
    }

    /// A file that holds `bytes`, with the real file's mode and time. `shown` is what the view has now.
    pub(super) fn copy(&self, bytes: &[u8], status: &Stat, shown: Option<Source>) -> Result<(Source, PathBuf), Errno> {
        let (path, mode) = (self.stand_in_path(status), status.st_mode & 0o777);
        let source = Source::Copy(tree::id_of(status), Digest::of(&[&mode.to_ne_bytes(), bytes].concat()));
        let write = || {
            disk::write_unsynced(&path, bytes, mode | 0o400).map_err(io::Error::other)?;
            File::open(&path)?
                .set_modified(UNIX_EPOCH + Duration::new(status.st_mtime.unsigned_abs(), status.st_mtime_nsec as _))
        };
        (shown != Some(source)).then(write).transpose().map_err(|error| tree::errno(&error))?;
        Ok((source, path))
    }

    /// By the real file, so that it follows a folder that is renamed.
    fn stand_in_path(&self, status: &Stat) -> PathBuf {
        self.home.join(format!("{:?}-{}-{}", tree::kind(status), status.st_dev, status.st_ino))
    }
}
