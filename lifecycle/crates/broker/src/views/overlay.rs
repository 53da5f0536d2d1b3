//! The held changes, as the sandbox is to see them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::io::{self, Write as _};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use palisade_journal::held::{self, Change, Held, Kind, git_config};
use palisade_journal::roots::Roots;
use palisade_system::draft::Draft;

use crate::config::GIT_SETTINGS_FILE;

pub(crate) struct Overlay {
    pub(crate) held: Held,
    roots: Roots,
    /// Those that are in effect.
    files: BTreeMap<PathBuf, Change>,
    settings: BTreeMap<PathBuf, Change>,
    /// By id, each change's name and whether it is of settings.
    places: HashMap<String, (PathBuf, bool)>,
}

impl Overlay {
    pub(super) fn load(held: Held, roots: Roots) -> Self {
        let (files, settings, places) = Default::default();
        let mut overlay = Self { held, roots, files, settings, places };
        overlay.held.list().into_iter().for_each(|change| _ = overlay.insert(change));
        overlay
    }

    /// Returns the change's name, and whether it is of settings.
    pub(super) fn reload(&mut self, id: &str) -> Option<(PathBuf, bool)> {
        let earlier = self.places.remove(id);
        if let Some((name, is_settings)) = &earlier {
            if *is_settings { &mut self.settings } else { &mut self.files }.remove(name);
        }
        self.held.load(id).map(|change| self.insert(change)).or(earlier)
    }

    fn insert(&mut self, change: Change) -> (PathBuf, bool) {
        let place = (change.path.clone(), matches!(change.kind, Kind::Settings(_)));
        self.places.insert(change.id(), place.clone());
        if !change.is_overtaken(&self.roots) {
            if place.1 { &mut self.settings } else { &mut self.files }.insert(change.path.clone(), change);
        }
        place
    }

    /// The id of the change to the file `name`, in effect or not.
    pub(super) fn id_at(&self, name: &Path) -> Option<String> {
        self.places.keys().next().map(|_| held::id_of(name, false)).filter(|id| self.places.contains_key(id))
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn file(&self, name: &Path) -> Option<&Change> {
        self.files.get(name)
    }

    pub(crate) fn settings(&self, name: &Path) -> Option<&Change> {
        self.settings.get(name)
    }

    /// The changes to files at and beneath `folder`, each folder before what is in it.
    pub(crate) fn files_from<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Change> {
        from(&self.files, folder)
    }

    pub(crate) fn all_from<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Change> {
        from(&self.files, folder).chain(from(&self.settings, folder))
    }

    /// Writes the file that the sandbox's git includes. It has a section for each repository with held settings.
    pub(super) fn write_git_settings(&self, folder: &Path, roots: &Roots) -> io::Result<()> {
        let write = |name: &str, text: &str| {
            let mut draft = Draft::in_folder(folder)?;
            draft.file.write_all(text.as_bytes()).and_then(|()| draft.publish(name.as_ref(), 0o644))
        };
        let mut includes = String::new();
        for change in self.settings.values() {
            let (Kind::Settings(keys), Some(path)) = (&change.kind, roots.path_of(&change.path)) else { continue };
            let directory = as_pattern(path.parent().unwrap_or(&path));
            write(&change.id(), &git_config::render(keys))?;
            let of_worktrees = path.ends_with("config").then(|| format!("{directory}/worktrees/*"));
            for pattern in of_worktrees.into_iter().chain([directory]) {
                git_config::add_entry(&mut includes, &format!("includeIf.gitdir:{pattern}.path"), &change.id());
            }
        }
        write(GIT_SETTINGS_FILE, &includes)
    }
}

fn from<'a>(changes: &'a BTreeMap<PathBuf, Change>, folder: &'a Path) -> impl Iterator<Item = &'a Change> {
    let later = changes.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
    later.take_while(move |(name, _)| name.starts_with(folder)).map(|(_, change)| change)
}

/// A pattern of git's that matches `path`.
fn as_pattern(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().fold(String::new(), |mut pattern, &byte| {
        let _ = match char::from(byte) {
            special @ ('\\' | '*' | '?' | '[') => write!(pattern, "\\{special}"),
            plain if plain.is_ascii() && !plain.is_control() => write!(pattern, "{plain}"),
            _ => write!(pattern, "?"),
        };
        pattern
    })
}
