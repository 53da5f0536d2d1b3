//! The held changes, as the sandbox is to see them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use palisade_journal::held::protected::Role;
use palisade_journal::held::{self, Body, Change, Held, Kind, git_config, variables};
use palisade_journal::roots::Roots;
use palisade_secrets::environment_file::Edits;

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

    /// Returns the change's name.
    pub(super) fn reload(&mut self, id: &str) -> Option<PathBuf> {
        let earlier = self.places.remove(id);
        if let Some((name, is_settings)) = &earlier {
            if *is_settings { &mut self.settings } else { &mut self.files }.remove(name);
        }
        self.held.load(id).map(|change| self.insert(change)).or(earlier).map(|(name, _)| name)
    }

    fn insert(&mut self, change: Change) -> (PathBuf, bool) {
        let place = (change.path.clone(), matches!(change.kind, Kind::Settings(_)));
        self.places.insert(change.id(), place.clone());
        if !change.is_overtaken(&self.roots) {
            if place.1 { &mut self.settings } else { &mut self.files }.insert(change.path.clone(), change);
        }
        place
    }

    /// The ids of the changes at `name`, in effect or not.
    pub(super) fn ids_at(&self, name: &Path) -> Vec<String> {
        let kinds = [false, true].into_iter().filter(|_| !self.places.is_empty());
        kinds.map(|is_settings| held::id_of(name, is_settings)).filter(|id| self.places.contains_key(id)).collect()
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

    /// The edits that are in effect in the masked environment file at `name`.
    pub(super) fn variables(&self, name: &Path) -> Option<Edits> {
        let change = self.settings.get(name)?;
        let (Kind::Settings(edits), Some((root, rest))) = (&change.kind, self.roots.split(name)) else { return None };
        Some(variables::in_effect(change, edits, &Body::read(root, rest).ok()??))
    }

    /// The settings that are held for the git configuration at `name`.
    pub(super) fn git_keys(&self, name: &Path) -> Option<&git_config::Keys> {
        match self.settings.get(name)? {
            Change { kind: Kind::Settings(keys), role: Role::GitConfig, .. } => Some(keys),
            _ => None,
        }
    }

    /// The host's git configuration at `name`, with the settings that are held for it. `None` if none are.
    pub(crate) fn config_with_settings(&self, name: &Path) -> Option<Body> {
        let keys = self.git_keys(name)?;
        let (root, rest) = self.roots.split(name)?;
        let Body::File { bytes, mode } = Body::read(root, rest).ok()?? else { return None };
        Some(Body::File { bytes: git_config::with_keys(&bytes, keys)?, mode })
    }
}

fn from<'a>(changes: &'a BTreeMap<PathBuf, Change>, folder: &'a Path) -> impl Iterator<Item = &'a Change> {
    let later = changes.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
    later.take_while(move |(name, _)| name.starts_with(folder)).map(|(_, change)| change)
}
