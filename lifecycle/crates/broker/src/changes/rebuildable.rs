//! What the journal does not save: folders that git ignores and that a tool can fill again, and `journal.skip`.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use ignore::gitignore::GitignoreBuilder;
use palisade_journal::held::CONTENT_LIMIT;
use palisade_policies::paths::PathPattern;
use palisade_system::word_list;
use rustix::fs::{self, AtFlags, Stat, StatxFlags};
use rustix::io::Errno;

use crate::config::BrokerConfig;
use crate::recorder::Risk;
use crate::tree::{self, Place, Tree};

/// A tool puts one of these in a folder that it fills.
const TAGS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// A tag that came later than this after its folder may have been put on someone's work.
const TAG_DELAY_SECONDS: i64 = 2;
const MOST_FOLDERS: usize = 10_000;

pub(super) struct Rebuildable {
    tree: Arc<Tree>,
    patterns: Vec<PathPattern>,
    /// What the patterns refer to, as the host names them.
    home: PathBuf,
    root: PathBuf,
    /// Whether each recent folder is skipped. Those in a skipped one are not listed.
    folders: HashMap<PathBuf, bool>,
}

impl Rebuildable {
    pub(super) fn new(config: &BrokerConfig, tree: Arc<Tree>) -> Self {
        let (home, root) = (config.home.0.clone(), config.protected.hosts_root(&config.roots).to_owned());
        Self { tree, patterns: config.skipped_paths.clone(), home, root, folders: HashMap::new() }
    }

    /// The folder or listed path through which `name` is skipped, if it is.
    pub(super) fn skipped_through<'a>(&mut self, name: &'a Path) -> Option<&'a Path> {
        let listed = name.ancestors().take_while(|step| self.is_listed(step)).last();
        let found = listed.or_else(|| self.skipped_folder(name.parent()?));
        found.filter(|_| !name.iter().any(|step| step == ".git"))
    }

    pub(super) fn skips(&mut self, name: &Path) -> bool {
        self.skipped_through(name).is_some()
    }

    /// What moves into such a folder could then be lost unsaved, even if git does not ignore the folder yet.
    pub(super) fn risk_of_move(&mut self, from: &Path, to: &Path) -> Risk {
        let mut is_exposed =
            |name: &Path| self.skips(name) || name.ancestors().any(|step| self.is_filled_by_tool(step));
        if is_exposed(to) && !self.skips(from) { Risk::Content } else { Risk::Name }
    }

    pub(super) fn notice_change(&mut self, name: &Path) {
        if is_tag(name) || name.ends_with(".gitignore") {
            // A folder that is being emptied stays skipped.
            self.folders.retain(|_, is_skipped| *is_skipped);
        }
    }

    /// For a folder that has gone or been replaced.
    pub(super) fn forget(&mut self, name: &Path) {
        self.folders.retain(|folder, _| !folder.starts_with(name));
    }

    fn is_listed(&self, name: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.covers(&self.root.join(name), &self.home, &self.root))
    }

    fn skipped_folder<'a>(&mut self, folder: &'a Path) -> Option<&'a Path> {
        let parent = folder.parent()?;
        if let Some(&is_skipped) = self.folders.get(folder) {
            return is_skipped.then_some(folder);
        }
        if self.folders.len() >= MOST_FOLDERS {
            self.folders.clear();
        }
        self.skipped_folder(parent).or_else(|| {
            let is_skipped = self.is_filled_by_tool(folder) && self.is_ignored(folder);
            self.folders.insert(folder.to_owned(), is_skipped);
            is_skipped.then_some(folder)
        })
    }

    /// Whether a new file `name` would be a tag that counts, on a folder that older files were moved into.
    pub(super) fn would_tag_work(&self, name: &Path) -> bool {
        let Some(place) = is_tag(name).then(|| self.tree.locate(name).ok()).flatten() else { return false };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        // A second more, since the file system's clock lags.
        let born = birth_of(&place.folder, ".".as_ref()).filter(|born| now - born.0 <= TAG_DELAY_SECONDS + 1);
        let is_no_older = |place: &Place, status: &Stat| {
            let is_older = tree::is_file(status) && birth_of(&place.folder, place.last()) < born;
            if is_older { Err(Errno::PERM) } else { Ok(()) }
        };
        let folder = name.parent().filter(|folder| born.is_some() && folder.parent().is_some());
        folder.is_some_and(|folder| self.tree.walk(folder, is_no_older).is_err())
    }

    fn is_filled_by_tool(&self, folder: &Path) -> bool {
        let Some(last) = folder.file_name() else { return false };
        let came_with_folder = |tag: &&str| {
            let Ok(place) = self.tree.locate(&folder.join(tag)) else { return false };
            // Its change time, since an old file could have been renamed to be the tag.
            let tagged = place.status().ok().flatten().map(|tag| tag.st_ctime);
            let born = birth_of(&place.folder, ".".as_ref()).map(|(seconds, _)| seconds);
            tagged.zip(born).is_some_and(|(tagged, born)| (0..=TAG_DELAY_SECONDS).contains(&(tagged - born)))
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
        let is_ignored = files.chain([(top, top.join(".git/info/exclude"))]).find_map(verdict).unwrap_or(false);
        is_ignored && !self.may_track(top, folder.strip_prefix(top).unwrap_or(folder))
    }

    /// The broker may have no git to ask. An index of the usual kinds has each path as plain text.
    fn may_track(&self, top: &Path, folder: &Path) -> bool {
        let Some(index) = self.tree.read(&top.join(".git/index")) else { return false };
        let names = self.tree.locate(&top.join(".git")).and_then(|git| git.list()).unwrap_or_default();
        let is_split = names.iter().any(|name| name.as_bytes().starts_with(b"sharedindex."));
        let is_plain = matches!(index.get(7), Some(2 | 3)) && (index.len() as u64) < CONTENT_LIMIT && !is_split;
        let start = [folder.as_os_str().as_bytes(), b"/"].concat();
        !is_plain || memchr::memmem::find_iter(&index, &start).any(|at| index[..at].last() != Some(&b'/'))
    }
}

fn birth_of(folder: impl AsFd, name: &Path) -> Option<(i64, u32)> {
    let status = fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
    (status.stx_mask & StatxFlags::BTIME.bits() != 0).then_some((status.stx_btime.tv_sec, status.stx_btime.tv_nsec))
}

fn is_tag(name: &Path) -> bool {
    TAGS.iter().any(|tag| name.ends_with(tag))
}
