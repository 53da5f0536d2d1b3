//! The file system that a sandbox sees, as a list of mounts on an empty root.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use palisade_project::TEMPORARY_FOLDERS;
use palisade_system::raw_path;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Content {
    /// `path` is free of symbolic links.
    Host {
        #[serde(with = "raw_path")]
        path: PathBuf,
        writable: bool,
    },
    EmptyDirectory,
    /// Read-only.
    File(String),
    /// The same, for one that is not text.
    Binary(Binary),
    Link(#[serde(with = "raw_path")] PathBuf),
}

/// Bytes, which travel in base64.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Binary(pub Vec<u8>);

impl From<Binary> for String {
    fn from(Binary(bytes): Binary) -> Self {
        BASE64_STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Binary {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl Content {
    /// Those of a file that is generated.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File(text) => Some(text.as_bytes()),
            Self::Binary(Binary(bytes)) => Some(bytes),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Mount {
    #[serde(with = "raw_path")]
    pub target: PathBuf,
    pub content: Content,
}

impl Mount {
    /// A read-only file with that path and content.
    pub(super) fn file((target, content): (PathBuf, String)) -> Self {
        Self { target, content: Content::File(content) }
    }
}

/// A mount that stands on a file or folder of the host, and is lost when the host replaces that.
#[derive(Clone, Deserialize, Serialize)]
pub struct Overmount {
    #[serde(with = "raw_path")]
    pub target: PathBuf,
    pub kind: OvermountKind,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum OvermountKind {
    /// A mask that the operator was told of.
    Secret,
    Hidden,
    ReadOnly,
}

#[derive(Default)]
pub(super) struct Layout {
    mounts: BTreeMap<PathBuf, Content>,
    /// Every target that each of the host's paths has been put at. Some have been replaced since.
    targets: HashMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Layout {
    pub(super) fn put(&mut self, target: impl Into<PathBuf>, content: Content) {
        let target = target.into();
        if let Content::Host { path, .. } = &content {
            self.targets.entry(path.clone()).or_default().insert(target.clone());
        }
        self.mounts.insert(target, content);
    }

    /// Shows the host's `path`, which is free of links, under its own name.
    pub(super) fn bind(&mut self, path: &Path, writable: bool) {
        self.put(path, Content::Host { path: path.to_owned(), writable });
    }

    /// Shows `root` read-only, with no mount beneath it. Returns the masks that stood there.
    pub(super) fn bind_bare(&mut self, root: &Path) -> Vec<PathBuf> {
        let beneath = self.mounts.extract_if(.., |target, _| target.starts_with(root));
        let masks = beneath.filter(|(_, content)| matches!(content, Content::File(_) | Content::EmptyDirectory));
        let masks = masks.map(|(target, _)| target).collect();
        self.bind(root, false);
        masks
    }

    /// The mount that decides what is at `path`.
    fn covering_mount<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Content)> {
        path.ancestors().find_map(|step| Some((step, self.mounts.get(step)?)))
    }

    /// Whether the sandbox finds the host's own `path` there.
    pub(super) fn shows(&self, path: &Path) -> bool {
        match self.covering_mount(path) {
            Some((target, Content::Host { path: source, .. })) => target == source,
            Some((_, Content::Link(_))) => true,
            _ => false,
        }
    }

    /// Makes `path` readable under that very spelling, through any links, unless it already is.
    pub(super) fn show(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if !self.shows(&real) {
            self.bind(&real, false);
        }
        if !self.shows(path) && !path.iter().any(|name| name == "..") {
            let at_top = path.parent() == Some(Path::new("/"));
            self.put(path, if at_top { Content::Link(real) } else { Content::Host { path: real, writable: false } });
        }
    }

    /// Hides the host's `real` wherever it is shown.
    pub(super) fn mask(&mut self, real: &Path) -> bool {
        let overmount = if real.is_dir() { Content::EmptyDirectory } else { Content::File(String::new()) };
        let place_under = |source: &Path, target: &Path| {
            let place: PathBuf = target.components().chain(real.strip_prefix(source).ok()?.components()).collect();
            let (point, Content::Host { path, .. }) = self.covering_mount(&place)? else { return None };
            (point == target && path == source).then_some(place)
        };
        let places = Vec::from_iter(real.ancestors().flat_map(|source| {
            self.targets.get(source).into_iter().flatten().filter_map(move |target| place_under(source, target))
        }));
        for place in &places {
            self.put(place, overmount.clone());
        }
        !places.is_empty()
    }

    /// Adds to a read-only folder of the host, such as /etc. A mount needs a point to stand on, so each folder on
    /// the way is rebuilt from its entries.
    pub(super) fn add_to_host_folder(&mut self, target: &Path, content: Content) {
        let folders: Vec<&Path> = target.ancestors().skip(1).collect();
        for folder in folders.into_iter().rev() {
            if self.mounts.remove(folder).is_none() {
                continue;
            }
            let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
            for entry in fs::read_dir(&real).into_iter().flatten().flatten() {
                let content = match fs::read_link(entry.path()) {
                    Ok(link) => Content::Link(if real == folder { link } else { real.join(link) }),
                    Err(_) => Content::Host { path: entry.path(), writable: false },
                };
                let place = folder.join(entry.file_name());
                if !self.mounts.contains_key(&place) {
                    self.put(place, content);
                }
            }
        }
        self.put(target, content);
    }

    /// Makes the folders above `root` read-only where they are temporary, so that no work is put there and lost.
    pub(super) fn make_parents_read_only(&mut self, root: &Path) {
        let covering = root.parent().and_then(|parent| self.covering_mount(parent)).map(|(target, _)| target);
        let Some(scratch) = covering.filter(|target| TEMPORARY_FOLDERS.iter().any(|it| target == it)) else { return };
        if let Some(top) = root.ancestors().skip(1).find(|folder| folder.parent() == Some(scratch)) {
            self.put(top, Content::EmptyDirectory);
        }
    }

    pub(super) fn overmounts(&self, secrets: &[PathBuf]) -> Vec<Overmount> {
        let secrets = BTreeSet::from_iter(secrets);
        let overmount = |(target, content): (&PathBuf, &Content)| {
            let (folder, Content::Host { writable: is_in_writable, .. }) = self.covering_mount(target.parent()?)?
            else {
                return None;
            };
            // The host does not touch the run's own temporary folders.
            if TEMPORARY_FOLDERS.iter().any(|it| folder == *it) && !self.shows(folder) {
                return None;
            }
            let hiding = if secrets.contains(target) { OvermountKind::Secret } else { OvermountKind::Hidden };
            let kind = match content {
                Content::EmptyDirectory => hiding,
                Content::File(text) if text.is_empty() || hiding == OvermountKind::Secret => hiding,
                Content::Host { writable: false, .. } if *is_in_writable && self.shows(target.parent()?) => {
                    OvermountKind::ReadOnly
                }
                _ => return None,
            };
            Some(Overmount { target: target.clone(), kind })
        };
        self.mounts.iter().filter_map(overmount).collect()
    }

    /// Parents come before what is below them.
    pub(super) fn into_mounts(self) -> Vec<Mount> {
        self.mounts.into_iter().map(|(target, content)| Mount { target, content }).collect()
    }
}
