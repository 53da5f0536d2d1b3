//! Tracked files that are mounted read-only, which git cannot bring in line with another commit.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palisade_system::beneath::Beneath;
use palisade_system::display;
use palisade_system::git::{self, Git};

const CONTENT_LIMIT: u64 = 16 * 1024 * 1024;

pub struct ReadOnlyTrackedFiles<'a> {
    root: &'a Path,
    git: &'a Git,
    /// Relative to the root.
    names: Vec<PathBuf>,
    in_head: BTreeMap<PathBuf, String>,
}

impl<'a> ReadOnlyTrackedFiles<'a> {
    pub fn find(root: &'a Path, protected: &[PathBuf], git: &'a Git) -> Self {
        let names = protected.iter().filter_map(|path| path.strip_prefix(root).ok());
        let names = names.filter(|name| !name.starts_with(".git")).map(Path::to_owned).collect();
        let mut frozen = Self { root, git, names, in_head: BTreeMap::new() };
        frozen.in_head = frozen.files_in_head().unwrap_or_default();
        frozen
    }

    /// `here` is the operator's directory.
    pub fn branch_notice(&self, here: &Path) -> Option<String> {
        self.names.first()?;
        let listed = self.git.output(self.root, &["for-each-ref", "--format=%(objectname)", "refs/heads"]);
        let listed = String::from_utf8(listed.unwrap_or_default()).unwrap_or_default();
        let branches: Vec<String> =
            listed.lines().map(String::from).chain(self.git.commit(self.root, "HEAD")).collect();
        let differs = |name: &&PathBuf| {
            self.git.ids_at(self.root, &branches, name).is_ok_and(|ids| BTreeSet::from_iter(ids).len() > 1)
        };
        let flags: Vec<String> = (self.names.iter().filter(differs))
            .map(|name| format!("--write {}", display::shell_path(&self.root.join(name), here)))
            .collect();
        (!flags.is_empty()).then(|| {
            format!(
                "a read-only file differs between your branches, so a checkout or rebase may stop half way; \
                 to lift that: {}",
                flags.join(" ")
            )
        })
    }

    /// A line for each file that no longer matches HEAD.
    pub fn stale_notices(&self, here: &Path) -> Vec<String> {
        let mut notices = Vec::new();
        let Some(now) = self.files_in_head() else { return notices };
        let changed = now.keys().chain(self.in_head.keys()).filter(|name| now.get(*name) != self.in_head.get(*name));
        for name in changed.collect::<BTreeSet<_>>() {
            let on_disk = Beneath::open(self.root).and_then(|top| top.read(name, CONTENT_LIMIT));
            let shown = display::shell_path(&self.root.join(name), here);
            let remedy = match (now.get(name), on_disk) {
                (Some(id), Ok(content)) if self.git.blob_ids(self.root, &content).contains(id) => continue,
                (Some(_), _) => format!("read `git diff HEAD -- {shown}`, then: git checkout HEAD -- {shown}"),
                (None, Ok(_)) => format!("HEAD has no such file; to follow it: rm -- {shown}"),
                (None, Err(_)) => continue,
            };
            notices.push(format!("{shown} was read-only and no longer matches HEAD; {remedy}"));
        }
        notices
    }

    fn files_in_head(&self) -> Option<BTreeMap<PathBuf, String>> {
        self.names.first()?;
        let mut arguments = Vec::from(["ls-tree", "-r", "-z", "HEAD", "--"].map(OsStr::new));
        arguments.extend(self.names.iter().map(|name| name.as_os_str()));
        let listed = self.git.output(self.root, &arguments).ok()?;
        let entry = |record: &OsStr| {
            let (facts, name) = record.as_bytes().split_at(record.as_bytes().iter().position(|&byte| byte == b'\t')?);
            Some((OsStr::from_bytes(&name[1..]).into(), str::from_utf8(facts).ok()?.rsplit(' ').next()?.to_owned()))
        };
        Some(git::records(&listed).filter_map(entry).collect())
    }
}
