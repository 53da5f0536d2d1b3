//! What the journal does not save: folders that git ignores and that a tool can fill again, and `journal.skip`.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::GitignoreBuilder;
use palisade_policies::paths::PathPattern;
use palisade_system::word_list;
use rustix::fs::{self, AtFlags, StatxFlags};

use crate::config::BrokerConfig;
use crate::recorder::Risk;
use crate::tree::Tree;

/// A tool puts one of these in a folder that it fills.
const TAGS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// A tag that came later than this after its folder may have been put on someone's work.
const TAG_DELAY_SECONDS: i64 = 2;
const MOST_FOLDERS: usize = 10_000;

pub(super) struct Rebuildable {
    tree: Arc<Tree>,
    patterns: Vec<PathPattern>,
    home: PathBuf,
    /// Whether each recent folder is skipped, by itself or through one above.
    folders: HashMap<PathBuf, bool>,
}

impl Rebuildable {
    pub(super) fn new(config: &BrokerConfig, tree: Arc<Tree>) -> Self {
        Self { tree, patterns: config.skipped_paths.clone(), home: config.home.0.clone(), folders: HashMap::new() }
    }

    pub(super) fn skips(&mut self, name: &Path, is_new: bool) -> bool {
        // Undoing a run must not take the tag and leave the folder.
        !name.iter().any(|step| step == ".git")
            && (is_new && is_tag(name) || self.is_listed(name) || name.parent().is_some_and(|it| self.skips_folder(it)))
    }

    /// What moves into such a folder could then be lost unsaved, even if git does not ignore the folder yet.
    pub(super) fn risk_of_move(&mut self, from: &Path, to: &Path) -> Risk {
        let is_exposed =
            |name: &Path| self.is_listed(name) || name.ancestors().any(|step| self.is_filled_by_tool(step));
        if is_exposed(to) && !is_exposed(from) { Risk::Content } else { Risk::Name }
    }

    pub(super) fn notice_change(&mut self, name: &Path) {
        if is_tag(name) || name.ends_with(".gitignore") {
            // A folder that is being emptied stays skipped.
            self.folders.retain(|_, is_skipped| *is_skipped);
        }
    }

    /// For a name that has gone or been replaced.
    pub(super) fn forget(&mut self, name: &Path) {
        if self.folders.contains_key(name) {
            self.folders.retain(|folder, _| !folder.starts_with(name));
        }
    }

    fn is_listed(&self, name: &Path) -> bool {
        let root = &self.tree.roots.work_tree;
        self.patterns.iter().any(|pattern| pattern.covers(&root.join(name), &self.home, root))
    }

    fn skips_folder(&mut self, folder: &Path) -> bool {
        let Some(parent) = folder.parent() else { return false };
        if let Some(&known) = self.folders.get(folder) {
            return known;
        }
        if self.folders.len() >= MOST_FOLDERS {
            self.folders.clear();
        }
        // Only the topmost is remembered, so that forgetting is quick.
        self.skips_folder(parent) || {
            let is_skipped = self.is_filled_by_tool(folder) && self.is_ignored(folder);
            self.folders.insert(folder.to_owned(), is_skipped);
            is_skipped
        }
    }

    fn is_filled_by_tool(&self, folder: &Path) -> bool {
        let Some(last) = folder.file_name() else { return false };
        let came_with_folder = |tag: &&str| {
            let Ok(place) = self.tree.locate(&folder.join(tag)) else { return false };
            let birth = |name: &Path| {
                let status = fs::statx(&place.folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
                (status.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(status.stx_btime.tv_sec)
            };
            birth(place.last())
                .is_some_and(|tag| birth(".".as_ref()).is_some_and(|it| (0..=TAG_DELAY_SECONDS).contains(&(tag - it))))
        };
        word_list::words(include_str!("../../data/rebuildable.txt")).any(|name| last == name)
            || TAGS.iter().any(came_with_folder)
    }

    /// Whether git ignores all that is in `folder`, and tracks nothing there.
    fn is_ignored(&self, folder: &Path) -> bool {
        let Some(top) = folder.ancestors().skip(1).find(|top| self.tree.has(&top.join(".git"))) else { return false };
        let verdict = |(base, file): (&Path, PathBuf)| {
            let mut builder = GitignoreBuilder::new("");
            let text = self.tree.read(&file)?;
            String::from_utf8_lossy(&text)
                .trim_start_matches('\u{feff}')
                .lines()
                .for_each(|it| _ = builder.add_line(None, it));
            let probe = folder.strip_prefix(base).ok()?.join("any name");
            let rules = builder.build().ok()?;
            let found = rules.matched_path_or_any_parents(probe, false);
            (!found.is_none()).then(|| found.is_ignore())
        };
        let files =
            folder.ancestors().take_while(|base| base.starts_with(top)).map(|base| (base, base.join(".gitignore")));
        let tracked = [folder.strip_prefix(top).unwrap_or(folder).as_os_str().as_bytes(), b"/"].concat();
        // The index has each tracked path as plain text.
        let index = self.tree.read(&top.join(".git/index")).unwrap_or_default();
        let is_tracked = memchr::memmem::find_iter(&index, &tracked).any(|at| at == 0 || index[at - 1] != b'/');
        !is_tracked && files.chain([(top, top.join(".git/info/exclude"))]).find_map(verdict).unwrap_or(false)
    }
}

fn is_tag(name: &Path) -> bool {
    TAGS.iter().any(|tag| name.ends_with(tag))
}
