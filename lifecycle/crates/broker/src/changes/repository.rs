//! Rules about git's own files: what turns a folder into a repository, and where a pointer may lead.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use palisade_journal::held::protected::{REPOSITORY_MARKS, Role};
use palisade_journal::held::{Body, git_config};
use palisade_journal::store::Identity;
use palisade_project::tree::is_git_directory;
use rustix::io::Errno;

use super::Changes;
use super::target::Target;
use crate::stop::Stop;
use crate::tree;

const USUAL_COMMONDIR: &[u8] = b"../..\n";
const CONFIG_INTERVAL: Duration = Duration::from_millis(10);

impl Changes {
    /// If `name` is about to make a repository or a work tree of its folder, first judges what is there already.
    pub(super) fn secure_new_repository(&mut self, name: &Path) -> Result<(), Stop> {
        let (Some(folder), Some(last)) = (name.parent(), name.file_name()) else { return Ok(()) };
        let tree = self.tree.clone();
        let has_then = |other: &Path| other.as_os_str().eq_ignore_ascii_case(name) || tree.has(other);
        let places = if last.eq_ignore_ascii_case(".git") {
            let hooks = self.protected.named().filter(|(_, role)| *role == Role::Hook);
            Vec::from_iter(hooks.map(|(place, _)| folder.join(place)))
        } else if REPOSITORY_MARKS.iter().any(|mark| last.eq_ignore_ascii_case(mark))
            && is_git_directory(|entry| has_then(&folder.join(entry)))
        {
            vec![folder.to_owned()]
        } else {
            return Ok(());
        };
        let mut gaining = Vec::new();
        // A link on the way stands in for all that is beneath it.
        let first_file = |place: &PathBuf| {
            let on_the_way = place.ancestors().find(|step| tree.status(step).is_some_and(|it| tree::is_link(&it)));
            on_the_way.or(tree.has(place).then_some(place)).map(Path::to_owned)
        };
        for place in places.iter().filter_map(first_file) {
            tree.walk(&place, |place, status| {
                let role =
                    |has: &dyn Fn(&Path) -> bool| self.protected.role(&place.name, tree::is_link_or_pipe(status), has);
                let gains = !tree::is_folder(status) && role(&|name| tree.has(name)).is_none();
                gaining.extend(role(&has_then).filter(|_| gains).map(|role| (place.name.clone(), role)));
                Ok::<(), Errno>(())
            })?;
        }
        gaining.into_iter().try_for_each(|(name, role)| self.take_back(&name, role))
    }

    /// Takes a file out of the project, and treats it as if it were written now.
    fn take_back(&mut self, name: &Path, role: Role) -> Result<(), Stop> {
        let target = self.target(name)?;
        if target.is_masked || target.held.is_some() {
            return Err(Errno::PERM.into());
        }
        let body = self.seen_body(&target)?;
        self.remove_real(&target)?;
        self.hold_body(&self.target(name)?, role, &body)
    }

    /// Git reads this file back with no call between, so the one content that can pass is put there beforehand.
    pub(super) fn land_usual_commondir(&mut self, target: &Target) -> Result<(), Stop> {
        match self.is_usual_commondir(target.name(), USUAL_COMMONDIR) {
            true => self.write_real(target, &Body::File { bytes: USUAL_COMMONDIR.into(), mode: 0o644 }),
            false => Ok(()),
        }
    }

    pub(super) fn is_usual_commondir(&self, name: &Path, content: &[u8]) -> bool {
        let common = name.ancestors().nth(2).filter(|folder| folder.ends_with("worktrees")).and_then(Path::parent);
        content == USUAL_COMMONDIR && common.is_some_and(|common| self.is_repository(common))
    }

    fn is_repository(&self, folder: &Path) -> bool {
        folder.ends_with(".git") || is_git_directory(|entry| self.tree.has(&folder.join(entry)))
    }

    /// A pointer may lead only to where no link can be put on the way: among the modules or worktrees of the
    /// project's repository, or of one that encloses the pointer.
    pub(super) fn is_harmless_pointer(&self, name: &Path, content: &[u8]) -> bool {
        let line = content.strip_prefix(b"gitdir: ").and_then(|rest| rest.strip_suffix(b"\n"));
        let line = line.filter(|line| name != ".git" && !line.iter().any(u8::is_ascii_control));
        let folder = name.parent().unwrap_or(name);
        let Some(target) = line.and_then(|line| self.name_from(folder, Path::new(OsStr::from_bytes(line)))) else {
            return false;
        };
        let is_relative = line.is_some_and(|line| line.starts_with(b"../"));
        let owners = folder.ancestors().skip(1).filter(|owner| is_relative || owner.as_os_str().is_empty());
        let mut records = owners.flat_map(|owner| [".git/modules", ".git/worktrees"].map(|part| owner.join(part)));
        records.any(|records| target.starts_with(&records) && target != records)
    }

    /// Whether a protected file would lead somewhere else once its folder has moved, as `inner` within that folder.
    pub(super) fn is_tied_to_its_place(&self, name: &Path, inner: &Path, role: Role, is_link: bool) -> bool {
        let content = || self.tree.read(name).unwrap_or_default();
        let names_place = |entry: &git_config::Entry| {
            ["core.hookspath", "core.worktree"].contains(&entry.key.as_str()) || entry.key.starts_with("include")
        };
        match role {
            _ if is_link => true,
            // Its repository has to move with it.
            Role::CommonDir => content() != USUAL_COMMONDIR || inner.iter().count() < 3,
            Role::GitPointer => {
                let path = String::from_utf8_lossy(&content()).replacen("gitdir: ", "", 1);
                !path.starts_with('/') && !path.trim_start_matches("../").starts_with(".git/")
            }
            Role::GitConfig => git_config::parse(&content()).is_none_or(|entries| entries.iter().any(names_place)),
            _ => false,
        }
    }

    /// A push runs the hooks of a repository on this machine, so the project's own remotes may lead to none that a
    /// sandbox could have set up. In the project, that takes only a link.
    pub(super) fn is_harmless_remote(&self, config: &Path, path: &Path) -> bool {
        let root = self.protected.hosts_root(&self.tree.roots);
        let mut folders = self.tree.roots.all().chain([root, &self.state_home, Path::new("/proc")]);
        let is_sandboxs = folders.any(|folder| path.starts_with(folder));
        let is_plain = path.is_absolute() && !path.components().any(|step| step == Component::ParentDir);
        !config.starts_with(".git") || is_plain && (!is_sandboxs || path == root)
    }

    pub(super) fn is_submodules_work_tree(&self, config: &Path, value: &str) -> bool {
        let (folder, in_git) =
            (config.parent().unwrap_or(config), |name: &Path| name.iter().any(|step| step == ".git"));
        let is_plain = |step: &Path| self.tree.status(step).is_none_or(|status| tree::is_folder(&status));
        let is_module = config.iter().skip_while(|step| *step != ".git").any(|step| step == "modules");
        is_module
            && !(self.is_elsewhere() && value.starts_with('/'))
            && self.name_from(folder, value.as_ref()).is_some_and(|it| !in_git(&it) && it.ancestors().all(is_plain))
    }

    /// Whether the host has the project under another path, as it does for a container.
    fn is_elsewhere(&self) -> bool {
        self.protected.hosts_root(&self.tree.roots) != self.tree.roots.work_tree
    }

    /// The name that `path` leads to from `folder`, if it only goes up and then down.
    fn name_from(&self, folder: &Path, path: &Path) -> Option<PathBuf> {
        let mut start = self.tree.roots.path_of(folder)?;
        let mut steps = path.components().peekable();
        while steps.next_if_eq(&Component::ParentDir).is_some() {
            start.pop();
        }
        // On the host, a way that leaves the project would not lead back into it.
        if self.is_elsewhere() && !self.tree.roots.all().any(|root| start.starts_with(root)) {
            return None;
        }
        let name = self.tree.roots.name_of(&start.join(PathBuf::from_iter(steps)))?;
        self.tree.roots.split(&name).is_some().then_some(name)
    }

    /// The host's other worktrees are out of sight, so `git worktree prune` takes their records for rubbish.
    pub(super) fn spare_worktree(&self, name: &Path) -> Result<(), Stop> {
        let is_temporary = name.extension().is_some_and(|end| end == "lock" || end == "new");
        let records =
            match name.strip_prefix(".git/worktrees").ok().filter(|_| !is_temporary).map(|rest| rest.iter().next()) {
                None => return Ok(()),
                Some(Some(record)) => vec![record.to_owned()],
                Some(None) => self.tree.locate(name)?.list()?,
            };
        let is_hosts = |record: &std::ffi::OsString| self.is_hosts_worktree(&Path::new(".git/worktrees").join(record));
        if records.iter().any(is_hosts) { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    /// A record whose pointer is changed would be pruned next.
    pub(super) fn spare_worktree_pointer(&self, name: &Path) -> Result<(), Stop> {
        if name.ends_with("gitdir") { self.spare_worktree(name) } else { Ok(()) }
    }

    fn is_hosts_worktree(&self, record: &Path) -> bool {
        let path_in = |file: &Path, prefix: &[u8]| {
            let text = self.tree.read(file)?;
            Some(PathBuf::from(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii_end())))
        };
        let own = path_in(".git".as_ref(), b"gitdir: ").is_some_and(|own| own.file_name() == record.file_name());
        let pointer = record.join("gitdir");
        let is_out_of_sight = path_in(&pointer, b"").is_some_and(|path| self.name_from(record, &path).is_none());
        !own && is_out_of_sight && !self.recorder.is_own(&pointer)
    }

    /// The operator may name another folder of hooks during the run.
    pub(super) fn follow_git_config(&mut self) {
        let (looked, known) = self.reviews.config;
        if looked.elapsed() >= CONFIG_INTERVAL {
            let now = self.tree.status(".git/config".as_ref()).map(|status| Identity::of(&status));
            if now != known {
                self.protected.read_config(&self.tree.roots, &self.tree.roots.git_directory());
            }
            self.reviews.config = (Instant::now(), now);
        }
    }
}
