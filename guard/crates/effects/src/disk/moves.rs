//! Follows files through the call's moves, so that deleting one under its new name counts as deleting the original.

use std::path::{Path, PathBuf};

use palisade_shell::bytes::path_to_text;
use palisade_shell::limits::cost;
use palisade_shell::pattern::{self, Pattern};

use super::view::{Disk, Moved};
use crate::effect::{Extent, Site, Target};
use crate::file_kind::FileKind;
use crate::value::Glob;

impl Disk<'_> {
    pub fn note_move(&mut self, source: &Target, destination: &Target) {
        if !destination.has_known_location() || destination.site != Site::Local || source.site != Site::Local {
            return;
        }
        for Moved { original, to } in self.moved_into(source) {
            let rest = to.strip_prefix(&source.path).unwrap_or(Path::new(""));
            self.moved.push(Moved { original, to: destination.path.iter().chain(rest).collect() });
        }
        if source.exists_unsaved || !source.has_known_location() {
            self.moved.push(Moved { original: source.clone(), to: destination.path.clone() });
        }
    }

    /// The files that the call has moved to `target`, by their old paths, each with whether it may be a tree.
    pub fn originals(&mut self, target: &Target, recursive: bool) -> Vec<(Target, bool)> {
        let mut originals = Vec::new();
        for Moved { original, .. } in self.moved_into(target) {
            let is_tree = original.local().is_none_or(|path| self.on_disk(path) == Some(FileKind::Directory));
            originals.push((original, is_tree && recursive));
        }
        originals
    }

    fn moved_into(&mut self, target: &Target) -> Vec<Moved> {
        let is_traceable = !self.moved.is_empty() && target.has_known_location() && target.site == Site::Local;
        if !is_traceable || !self.budget.spend(4 * self.moved.len()) {
            return Vec::new();
        }
        let target = &self.widened(target);
        let is_related = |moved: &&Moved| moved.to.starts_with(&target.path) || target.path.starts_with(&moved.to);
        let related: Vec<Moved> = (self.moved.iter().filter(is_related))
            .take_while(|moved| self.budget.spend(cost::PATH + moved.original.written.len() / 8))
            .cloned()
            .collect();
        related.into_iter().filter_map(|moved| self.part_taken(target, moved)).collect()
    }

    /// A wildcard was matched against the disk, where what the call moves has not arrived yet.
    fn widened(&self, target: &Target) -> Target {
        let mut target = target.clone();
        if target.extent != Extent::Exact || target.glob == Glob::None {
            return target;
        }
        let has_wildcard =
            |path: &&Path| pattern::has_wildcard(&path.file_name().unwrap_or_default().to_string_lossy());
        let Some(wild) = target.path.ancestors().filter(has_wildcard).last().map(PathBuf::from) else {
            if target.glob == Glob::Everything {
                target.path.pop();
                target.extent = Extent::Beneath;
            }
            return target;
        };
        let text = path_to_text(&target.path);
        let matcher = Pattern::new(&text, self.budget);
        let matches = |moved: &&Moved| matcher.matches(&path_to_text(&moved.to), self.budget);
        let is_inside = |moved: &Moved| wild.starts_with(&moved.to);
        if self.moved.iter().any(|moved| matches(&moved) || is_inside(moved)) {
            let name = path_to_text(wild.file_name().unwrap_or_default());
            target.stem = name.split(['*', '?', '[']).next().unwrap_or_default().into();
            (target.path, target.extent) = (wild.parent().unwrap_or(&wild).into(), Extent::Beneath);
        }
        target
    }

    fn part_taken(&mut self, target: &Target, moved: Moved) -> Option<Moved> {
        let kind = moved.original.local().and_then(|path| self.on_disk(path));
        let part = |path| Target { path, created_by_call: false, exists_unsaved: true, ..target.clone() };
        if let Ok(rest) = target.path.strip_prefix(&moved.to)
            && kind == Some(FileKind::Directory)
        {
            let path: PathBuf = moved.original.path.iter().chain(rest).collect();
            return self.on_disk(&path).map(|_| Moved { original: part(path), to: target.path.clone() });
        }
        let is_taken = moved.to.starts_with(&target.path)
            && match &target.extent {
                Extent::Selected(selection) => kind.is_none_or(|kind| self.selects(target, selection, &moved.to, kind)),
                _ => target.may_reach(&moved.to),
            };
        match &target.extent {
            _ if is_taken => Some(moved),
            // A search goes on into the directory.
            Extent::Selected(selection) if kind == Some(FileKind::Directory) && *selection.depth.end() > 1 => {
                Some(Moved { original: part(moved.original.path), to: moved.to })
            }
            _ => None,
        }
    }
}
