//! Changes to what the host would run. They are in effect in a sandbox, and reach the project only when accepted.
//!
//! Each is a description, `ID.json`, in the project's `held` folder. A file or link that was written is `ID.data`.

pub mod git_config;
mod index;
pub mod protected;
pub mod settle;
pub mod tips;
pub mod unheld;
pub mod variables;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use palisade_policies::text::printable;
use palisade_system::beneath::{Beneath, Missing};
use palisade_system::draft::Draft;
use palisade_system::{disk, display, raw_path};
use serde::{Deserialize, Serialize};

use self::protected::Role;
use crate::roots::Roots;
use crate::store::{Digest, State};

/// A larger file is held without being looked at.
pub const CONTENT_LIMIT: u64 = 16 << 20;
/// Names the contents that the operator dropped, each as an empty file.
const DROPPED: &str = "dropped";
/// The latest entry, and the list of all.
pub const STASH: [&str; 2] = [".git/refs/stash", ".git/logs/refs/stash"];

/// Only a task has these held. Its stash is its own, whatever happens to the operator's.
pub fn is_stash(name: &Path) -> bool {
    STASH.iter().any(|file| name == *file)
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Change {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub role: Role,
    pub kind: Kind,
    /// The run that last made it.
    pub run: String,
    pub time: Timestamp,
    /// What the host had there when it was first held.
    pub base: Option<Digest>,
    /// For the variables of a masked file: the value that the host had for each.
    #[serde(default)]
    pub base_values: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Write,
    /// One of git's own files that is still being written. Most pass when they are closed, so it is not shown yet.
    Draft,
    Delete,
    /// Keys of a git configuration, each with its new values, or variables of a masked file, each with its new lines.
    Settings(BTreeMap<String, Vec<String>>),
}

/// The content of a file, or the target of a link.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Body {
    /// What is at `path` beneath `root`. `None` if that is nothing, or a folder.
    pub fn read(root: &Path, path: &Path) -> io::Result<Option<Self>> {
        let root = Beneath::open(root)?;
        let state = match root.locate(path, Missing::Fail) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => State::Absent,
            found => found.and_then(|(folder, name)| State::at(folder, name.as_ref()))?,
        };
        match state {
            State::Absent | State::Directory(_) => Ok(None),
            State::Link(target) => Ok(Some(Self::Link(target))),
            State::File { attributes, .. } => {
                Ok(Some(Self::File { bytes: root.read(path, CONTENT_LIMIT)?, mode: attributes.mode & 0o777 }))
            }
            State::Pipe(_) | State::Other => Err(io::Error::other("the path is neither a file nor a symlink")),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } => bytes,
            Self::Link(target) => target.as_os_str().as_bytes(),
        }
    }

    /// Of what git would record: the content, and whether it is a link or can be run.
    pub fn digest(&self) -> Digest {
        Digest::of(&[self.git_mode().as_bytes(), self.bytes()].concat())
    }

    pub fn git_mode(&self) -> &'static str {
        match self {
            Self::Link(_) => "120000",
            Self::File { mode, .. } if mode & 0o111 != 0 => "100755",
            Self::File { .. } => "100644",
        }
    }
}

impl Change {
    /// A path has at most one change of its file, and one of its settings.
    pub fn id(&self) -> String {
        id_of(&self.path, matches!(self.kind, Kind::Settings(_)))
    }

    /// Whether the operator has changed the file since. Sandboxes then see the operator's version, as it is the newer.
    pub fn is_overtaken(&self, roots: &Roots) -> bool {
        let now =
            || roots.split(&self.path).and_then(|(root, rest)| Body::read(root, rest).ok()?).map(|it| it.digest());
        matches!(self.kind, Kind::Write | Kind::Delete) && !is_stash(&self.path) && now() != self.base
    }

    /// What it does, in a few words that are safe to print.
    pub fn summary(&self) -> String {
        let what = self.role.description();
        match &self.kind {
            _ if self.role == Role::RebasePlan => {
                "an unfinished rebase has commands to run; finish it in a sandbox".into()
            }
            Kind::Write | Kind::Draft if self.base.is_none() => format!("adds {what}"),
            Kind::Write | Kind::Draft => format!("changes {what}"),
            Kind::Delete => format!("deletes {what}"),
            Kind::Settings(keys) => {
                let keys = Vec::from_iter(
                    keys.keys().map(|key| printable(if key.is_empty() { "other lines" } else { key }).into_owned()),
                );
                format!("changes {}", display::short_list(&keys, 8))
            }
        }
    }
}

pub fn id_of(path: &Path, is_settings: bool) -> String {
    Digest::of(&[&[is_settings.into()], path.as_os_str().as_bytes()].concat()).to_string()[..24].to_owned()
}

/// One project's held changes.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Held {
    #[serde(with = "raw_path")]
    pub folder: PathBuf,
}

impl Held {
    /// `records` is the project's folder in the state home.
    pub fn of(records: &Path) -> Self {
        Self { folder: records.join("held") }
    }

    /// By path.
    pub fn list(&self) -> Vec<Change> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut changes = Vec::from_iter(files.filter_map(|file| self.load(Self::id_in(&file.file_name())?)));
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        changes
    }

    /// Those that wait for the operator's word.
    pub fn waiting(&self) -> Vec<Change> {
        Vec::from_iter(self.list().into_iter().filter(|change| change.role != Role::TaskCopy))
    }

    /// Gives a task an empty stash, unless it has one of its own.
    pub fn hide_shared_stash(&self) -> anyhow::Result<()> {
        disk::private_directory(self.folder.clone())?;
        for path in STASH.map(PathBuf::from).into_iter().filter(|path| self.load(&id_of(path, false)).is_none()) {
            let (run, base, base_values) = Default::default();
            let (role, kind, time) = (Role::TaskCopy, Kind::Delete, Timestamp::now());
            self.save(&Change { path, role, kind, run, time, base, base_values })?;
        }
        Ok(())
    }

    /// The id that a file of this name describes.
    pub fn id_in(file: &std::ffi::OsStr) -> Option<&str> {
        file.to_str()?.strip_suffix(".json")
    }

    pub fn load(&self, id: &str) -> Option<Change> {
        serde_json::from_slice(&fs::read(self.folder.join(id).with_extension("json")).ok()?).ok()
    }

    /// Where the file or link that was written to `path` is kept.
    pub fn data(&self, path: &Path) -> PathBuf {
        self.folder.join(id_of(path, false)).with_extension("data")
    }

    pub fn body(&self, path: &Path) -> io::Result<Body> {
        let data = self.data(path);
        let status = data.symlink_metadata()?;
        // The operator has to be able to look at it.
        if status.is_file() && status.mode() & 0o400 == 0 {
            fs::set_permissions(&data, PermissionsExt::from_mode(status.mode() | 0o400))?;
        }
        Body::read(&self.folder, data.file_name().unwrap_or_default().as_ref())?
            .ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub fn save(&self, change: &Change) -> io::Result<()> {
        let mut draft = Draft::in_folder(&self.folder)?;
        draft.file.write_all(&serde_json::to_vec(change)?)?;
        draft.publish(format!("{}.json", change.id()).as_ref(), 0o600)
    }

    pub fn remove(&self, change: &Change) -> io::Result<()> {
        let file = self.folder.join(change.id());
        ["json", "data"].into_iter().try_for_each(|end| match fs::remove_file(file.with_extension(end)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }

    /// Whoever changes the project or what is held takes this lock, so that each judges what the others left.
    pub fn lock_file(&self) -> anyhow::Result<fs::File> {
        disk::lock_file(&disk::private_directory(self.folder.clone())?.join("lock"))
    }

    /// Such content never passes by itself, whichever commit holds it.
    pub fn was_dropped(&self, digest: Digest) -> bool {
        self.folder.join(DROPPED).join(digest.to_string()).exists()
    }
}
