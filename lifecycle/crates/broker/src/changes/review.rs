//! Decides which held changes may land by themselves: those that give the host nothing new to run.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use palisade_journal::held::git_config::Named;
use palisade_journal::held::protected::Role;
use palisade_journal::held::{self, Body, Change, Held, Kind, git_config};
use palisade_journal::store::{Digest, Identity};
use palisade_policies::text;
use palisade_secrets::environment_file;
use palisade_system::git::Git;
use rustix::fs::Mode;

use super::Changes;
use super::target::Target;
use crate::config::HostGit;
use crate::privileges::with_umask;
use crate::stop::Stop;
use crate::{sys, tree};

pub(super) struct Reviews {
    git: Option<HostGit>,
    /// The held files that this run has written since they were last reviewed.
    expected: BTreeSet<PathBuf>,
    /// What the host had before a change landed, so that `git stash pop` can bring it back.
    hosts: HashSet<(PathBuf, Digest)>,
    /// What earlier runs left held. The operator has yet to decide on it.
    undecided: HashSet<Digest>,
    /// Whether git's index or HEAD, or what is held, has changed.
    pub(super) is_git_due: bool,
    /// Whether git's index could not be brought in line with what is held.
    pub(super) has_stale_marks: bool,
    /// When the repository's configuration was last looked at, and what it was.
    pub(super) config: (Instant, Option<Identity>),
    /// Whether the sandbox has ended. A file that is open then is one that a thread of ours has yet to close.
    pub(super) is_over: bool,
}

impl Reviews {
    pub(super) fn new(git: Option<HostGit>, held: &Held) -> Self {
        let undecided = held.list().iter().filter_map(|change| Some(held.body(&change.path).ok()?.digest())).collect();
        let (expected, hosts) = Default::default();
        Self {
            git,
            expected,
            hosts,
            undecided,
            is_git_due: false,
            has_stale_marks: false,
            config: (Instant::now(), None),
            is_over: false,
        }
    }

    fn is_still_written(&self, data: &Path) -> bool {
        !self.is_over && File::open(data).is_ok_and(|file| sys::has_writer(file) == Some(true))
    }

    pub(super) fn git(&self) -> Option<&Git> {
        self.git.as_ref().map(|host| &host.git)
    }

    pub(super) fn expect(&mut self, name: &Path) {
        self.expected.insert(name.to_owned());
    }

    pub(super) fn remember_hosts(&mut self, name: &Path, body: &Body) {
        self.hosts.insert((name.to_owned(), body.digest()));
    }
}

impl Changes {
    pub(super) fn review_closed(&mut self) {
        for name in std::mem::take(&mut self.reviews.expected) {
            let Some(change) = self.views.overlay.file(&name).filter(|change| change.kind != Kind::Delete) else {
                // If this fails, the file stays set aside as a whole.
                let _ = self.keep_added_variables(&name);
                continue;
            };
            let (role, is_draft) = (change.role, change.kind == Kind::Draft);
            let Ok(target) = self.target(&name) else { continue };
            let data = target.seen().filter(|data| tree::is_file(data)).map(|_| self.views.overlay.held.data(&name));
            let waits_for_git = !role.is_gits_own() && !is_draft && self.rebase.is_running(&self.tree);
            if waits_for_git || data.is_some_and(|data| self.reviews.is_still_written(&data)) {
                self.reviews.expect(&name);
            } else if !matches!(self.review(&target, role), Ok(true)) && is_draft {
                // If this fails too, the operator still finds the draft among the held changes.
                let _ = self.hold(&target, role, Kind::Write);
            }
        }
    }

    /// For an environment file that the operator saved while the sandbox was writing it.
    fn keep_added_variables(&mut self, name: &Path) -> io::Result<()> {
        let held = &self.views.overlay.held;
        let change =
            held.load(&held::id_of(name, false)).filter(|it| it.role == Role::Secret && it.kind == Kind::Write);
        let (Some(change), true) = (change, self.views.masks.covers(name, None)) else { return Ok(()) };
        if self.reviews.is_still_written(&held.data(name)) {
            self.reviews.expect(name);
        } else if let Some(shown) = self.views.redacted(name) {
            let mut edits = environment_file::edits(&shown, &text::decode(held.body(name)?.bytes()).text);
            edits.retain(|variable, _| environment_file::value(&shown, variable).is_none());
            let added = Change { kind: Kind::Settings(edits.clone()), ..change.clone() };
            (!edits.is_empty()).then(|| held.save(&added)).transpose()?;
            held.remove(&change)?;
            self.catch_up();
        }
        Ok(())
    }

    /// Returns whether the file is no longer held.
    fn review(&mut self, target: &Target, role: Role) -> Result<bool, Stop> {
        let (name, body) = (target.name(), self.views.overlay.held.body(target.name())?);
        if role == Role::Secret {
            return self.review_secret(target, &body);
        }
        let old = self.host_body(name)?;
        let Some(body) = self.with_hidden_credentials(target, old.as_ref(), body) else { return Ok(false) };
        if self.is_copied_for_task(name) {
            return self.review_task_copy(target, role, old, &body);
        }
        let was_hosts = old.as_ref().is_some_and(|old| old.digest() == body.digest())
            || self.reviews.hosts.contains(&(name.to_owned(), body.digest()));
        let passes = match (role, &body) {
            _ if was_hosts => true,
            (Role::GitConfig, Body::File { bytes, mode }) => return self.review_git_config(target, old, bytes, *mode),
            (Role::GitPointer, Body::File { bytes, .. }) => self.is_harmless_pointer(name, bytes),
            (Role::CommonDir, Body::File { bytes, .. }) => self.is_usual_commondir(name, bytes),
            (Role::RebasePlan, Body::File { bytes, .. }) => !runs_commands(bytes),
            (Role::Hook | Role::AgentSettings | Role::OwnSettings | Role::GitInclude, Body::File { .. }) => {
                self.is_operators(name, &body, old.is_none())
            }
            _ => false,
        };
        if passes {
            self.release_settings(name)?;
            self.land(target, Some(&body))?;
        }
        Ok(passes)
    }

    /// The sandbox's changes to masked git settings, made to the real ones. Any other `new` is given back as it is.
    fn with_hidden_credentials(&self, target: &Target, old: Option<&Body>, new: Body) -> Option<Body> {
        let (Some(old), Body::File { bytes, mode }, true) = (old, &new, target.is_masked) else { return Some(new) };
        let changes = git_config::changes(&self.views.redacted_git_settings(target.name())?, bytes)?;
        Some(Body::File { bytes: git_config::with_keys(old.bytes(), &changes)?, mode: *mode })
    }

    /// Nothing lands. Settings are held by key, so that the task goes on seeing the operator's changes to others.
    fn review_task_copy(&mut self, target: &Target, role: Role, old: Option<Body>, new: &Body) -> Result<bool, Stop> {
        let keys =
            old.filter(|_| role == Role::GitConfig).and_then(|old| git_config::changes(old.bytes(), new.bytes()));
        match keys {
            None => return Ok(false),
            Some(keys) if keys.is_empty() => self.release_settings(target.name())?,
            Some(keys) => self.hold(target, role, Kind::Settings(keys))?,
        }
        self.release(target.name()).map(|()| true)
    }

    /// Nothing lands in a masked file: even a harmless setting can send the host's real secret elsewhere.
    fn review_secret(&mut self, target: &Target, body: &Body) -> Result<bool, Stop> {
        let (name, Body::File { bytes, .. }) = (target.name(), body) else { return Ok(false) };
        if target.is_copied && !self.views.overrides_secret(name, &text::decode(bytes).text) {
            return self.land(target, Some(body)).map(|()| true);
        }
        match self.views.redacted(name).filter(|_| target.is_masked) {
            Some(shown) => match environment_file::edits(&shown, &text::decode(bytes).text) {
                edits if edits.is_empty() => self.release_settings(name)?,
                edits => self.hold(target, Role::Secret, Kind::Settings(edits))?,
            },
            None if target.is_masked && target.real.is_some() && bytes.is_empty() => {}
            None => return Ok(false),
        }
        self.release(name).map(|()| true)
    }

    /// The inert keys land, and the others are held.
    fn review_git_config(&mut self, target: &Target, old: Option<Body>, new: &[u8], mode: u32) -> Result<bool, Stop> {
        let (name, old) = (target.name(), old.as_ref().map_or(&[][..], Body::bytes));
        let is_harmless = |place: Named| match place {
            Named::WorkTree(path) => self.is_submodules_work_tree(name, path),
            Named::Remote(path) => self.is_harmless_remote(name, path.as_ref()),
        };
        let Some((bytes, keys)) = git_config::split(old, new, &is_harmless) else {
            return Ok(false);
        };
        if keys.is_empty() {
            self.release_settings(name)
        } else {
            self.hold(target, Role::GitConfig, Kind::Settings(keys))
        }?;
        self.land(target, Some(&Body::File { bytes, mode })).map(|()| true)
    }

    /// Whether the operator's commits have `body` there. A new file may also be in a copy or a worktree of the project.
    fn is_operators(&self, name: &Path, body: &Body, is_new: bool) -> bool {
        let digest = body.digest();
        if self.reviews.undecided.contains(&digest) || self.views.overlay.held.was_dropped(digest) {
            return false;
        }
        let starts = 0..if is_new { name.iter().count() } else { 1 };
        let has_role = |original: &PathBuf| self.protected.role(original, false, &|it| self.tree.has(it)).is_some();
        starts.map(|start| PathBuf::from_iter(name.iter().skip(start))).filter(has_role).any(|original| {
            let is_masked = self.views.masks.covers(&original, None);
            !is_masked && self.host_body(&original).is_ok_and(|it| it.is_some_and(|it| it.digest() == digest))
                || self.was_committed(&original, body)
        })
    }

    fn was_committed(&self, name: &Path, body: &Body) -> bool {
        let is_trackable = !name.iter().any(|step| step == ".git");
        is_trackable && self.reviews.git.as_ref().is_some_and(|HostGit { git, tips }| tips.had(git, name, body))
    }

    /// Once git has moved on: lands the deletes that a checkout made, and keeps held files from looking reverted.
    pub(super) fn follow_git(&mut self) {
        if !self.reviews.is_git_due || !self.reviews.expected.is_empty() || self.rebase.is_running(&self.tree) {
            return;
        }
        let Some(HostGit { git, tips }) = self.reviews.git.clone() else { return };
        let deleted =
            self.views.overlay.files_from(Path::new("")).filter(|it| it.kind == Kind::Delete && it.run == self.run);
        let deleted = deleted.filter(|change| !self.is_copied_for_task(&change.path));
        for name in Vec::from_iter(deleted.map(|change| change.path.clone())).iter().rev() {
            let is_by_checkout = match self.host_body(name) {
                Ok(Some(old)) => tips.head_lacks(&git, name) && self.was_committed(name, &old),
                _ => self.views.overlay.files_from(name).count() == 1 && tips.head_lacks(&git, name),
            };
            if let Some(target) = self.unhidden_target(name).filter(|target| is_by_checkout && !target.is_masked) {
                // It stays held if this fails.
                let _ = self.land(&target, None);
            }
        }
        let mark = || self.views.overlay.held.mark_in_index(&self.tree.roots, &git);
        // It fails while the sandbox's git has the index locked, and that git's own change brings us back.
        self.reviews.has_stale_marks = with_umask(Mode::from_raw_mode(0o022), mark).is_err();
        self.reviews.is_git_due = false;
    }

    /// The host's side of `name`, even in a folder whose delete is held.
    fn unhidden_target(&self, name: &Path) -> Option<Target> {
        let place = self.tree.locate(name).ok()?;
        let real = place.status().ok()?;
        Some(Target {
            is_masked: self.views.masks.covers(name, real.as_ref()),
            is_copied: false,
            place,
            real,
            held: Some(None),
        })
    }
}

fn runs_commands(plan: &[u8]) -> bool {
    String::from_utf8_lossy(plan).lines().any(|line| matches!(line.split_whitespace().next(), Some("exec" | "x")))
}
