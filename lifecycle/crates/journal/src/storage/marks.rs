//! Finds out which run needs each object, in 24 bytes an object however long the logs are.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_policies::settings::ProjectRecord;
use palisade_project::Project;
use palisade_system::beneath::Beneath;

use super::inventory::{self, Item, Kind};
use crate::roots::Roots;
use crate::store::{Digest, Identity, Record, Run, State};

/// The hook saves before a call runs, and the call may wait this long for the operator's yes.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Each number is a place in the list of items, the oldest first, and counts from 1.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    /// The start of the digest. Two objects that share it are both kept for as long as either is needed.
    key: u64,
    blocks: u32,
    /// The latest item that names it.
    pub(super) named_by: u32,
    /// The latest for which it may be the only copy of what was there before.
    pub(super) needed_by: u32,
}

pub(super) struct Marks(pub(super) Vec<Mark>);

impl Mark {
    pub(super) fn bytes(&self) -> u64 {
        u64::from(self.blocks) * 512
    }
}

impl Marks {
    /// Of every object in the folder `objects`, with nothing named yet.
    pub(super) fn list(objects: &Path) -> Self {
        let mark = |(key, _, metadata): (u64, PathBuf, Metadata)| Mark {
            key,
            blocks: metadata.blocks().try_into().unwrap_or(u32::MAX),
            named_by: 0,
            needed_by: 0,
        };
        let mut marks = Vec::from_iter(stored(objects).map(mark));
        marks.sort_unstable_by_key(|mark| mark.key);
        marks.dedup_by_key(|mark| mark.key);
        Self(marks)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(Mark::bytes).sum()
    }

    pub(super) fn get(&mut self, key: u64) -> Option<&mut Mark> {
        let place = self.0.binary_search_by_key(&key, |mark| mark.key).ok()?;
        self.0.get_mut(place)
    }

    /// Reads the logs. Without `looks_at_projects`, a content that is still in its project counts as needed too.
    pub(super) fn mark(&mut self, items: &[Item], looks_at_projects: bool) -> Result<()> {
        for (place, item) in (1..).zip(items).filter(|(_, item)| item.kind == Kind::Run) {
            // One that is being made has no log yet.
            if !matches!(item.path.join("log").try_exists(), Ok(false)) {
                let read = Run::open(&item.path).and_then(|run| self.mark_run(&run, item, place, looks_at_projects));
                read.with_context(|| format!("cannot tell what the run in {} needs", item.path.display()))?;
            }
        }
        Ok(())
    }

    fn mark_run(&mut self, run: &Run, item: &Item, place: u32, looks_at_project: bool) -> Result<()> {
        let can_spare = looks_at_project && item.age() >= LONGEST_WAIT;
        let project = ProjectRecord::read(&item.owner).filter(|record| can_spare && !record.is_gone());
        let roots = project.map(|record| Roots::of(&Project::at(&record.root)));
        let mut uncopied = HashSet::new();
        for record in run.records()? {
            let (path, state, is_before) = match record? {
                Record::Before { path, state } => (path, state, true),
                Record::After { path, state } => (path, state, false),
                _ => continue,
            };
            let State::File { identity, content, .. } = state else { continue };
            let Some(key) = content.map(Digest::start) else {
                // Its content is wherever a later record of the same file names it.
                uncopied.extend((is_before && looks_at_project).then_some(identity.inode));
                continue;
            };
            let Some(mark) = self.get(key) else { continue };
            // A run can write a file in place and then set its time back, so only the digest tells.
            let is_unchanged = || {
                let (root, name) = roots.as_ref()?.split(&path)?;
                let file = Beneath::open(root).ok()?.open_file(name).ok()?;
                Some(
                    Identity::of(&rustix::fs::fstat(&file).ok()?) == identity && Digest::of_file(&file).ok() == content,
                )
            };
            mark.named_by = place;
            if item.is_live || uncopied.contains(&identity.inode) || (is_before && is_unchanged() != Some(true)) {
                mark.needed_by = mark.needed_by.max(if item.is_live { u32::MAX } else { place });
            }
        }
        Ok(())
    }
}

/// Each object, with its key. It is looked at only when its turn comes.
pub(super) fn stored(objects: &Path) -> impl Iterator<Item = (u64, PathBuf, Metadata)> + use<> {
    inventory::folders_in(objects).flat_map(|folder| inventory::children(&folder)).filter_map(|path| {
        let (first, rest) = (path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?.get(..14)?);
        let key = u64::from_str_radix(&format!("{first}{rest}"), 16).ok()?;
        let metadata = fs::symlink_metadata(&path).ok()?;
        Some((key, path, metadata))
    })
}
