//! Judges a request, has the old state saved, and makes the change: in the project, or among the held changes.

mod attributes;
mod create;
mod fence;
mod hold;
mod open;
mod rebase;
mod rebuildable;
mod remove;
mod rename;
mod repository;
mod review;
mod target;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use palisade_journal::held::protected::Protected;
use palisade_journal::store::Run;
use rustix::event::Timespec;
use rustix::io::Errno;

use self::fence::Fence;
use self::rebase::Rebase;
use self::rebuildable::Rebuildable;
use self::review::Reviews;
use self::target::Target;
use crate::calls::Request;
use crate::config::BrokerConfig;
use crate::recorder::{Copies, Recorder, Risk};
use crate::stop::Stop;
use crate::tree::{self, FileId, Tree};
use crate::views::Views;

/// How often held changes are looked at while no call comes.
const IDLE_LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// Of files that the run gave a second name.
const MOST_LINKED: usize = 20_000;

pub(crate) enum Reply {
    Done,
    File { file: OwnedFd, closes_on_exec: bool },
}

pub(crate) struct Changes {
    tree: Arc<Tree>,
    recorder: Arc<Recorder>,
    views: Views,
    protected: Protected,
    /// For a task.
    fence: Option<Fence>,
    rebuildable: Rebuildable,
    reviews: Reviews,
    rebase: Rebase,
    pub(crate) run: String,
    /// Holds the folder of that run.
    runs: PathBuf,
    state_home: PathBuf,
    records_name: PathBuf,
    /// Shared with the other runs on the project, so that none renames what another is judging.
    lock: File,
    /// A write through one name changes what the others hold.
    links: HashMap<FileId, Vec<PathBuf>>,
    /// New files that have the name of a masked one.
    namesakes: Vec<PathBuf>,
    /// Those of the request at hand.
    copies: Copies,
}

impl Changes {
    pub(crate) fn new(config: BrokerConfig, tree: Arc<Tree>, recorder: Arc<Recorder>, views: Views) -> Result<Self> {
        Ok(Self {
            lock: config.held.lock_file()?,
            rebuildable: Rebuildable::new(&config, tree.clone()),
            reviews: Reviews::new(config.git, &config.held),
            run: config.run.0.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            runs: config.run.0.with_file_name(""),
            protected: config.protected,
            fence: config.task.map(Fence::new),
            state_home: config.state_home.0,
            records_name: config.records_name.0,
            rebase: Rebase::default(),
            links: HashMap::new(),
            namesakes: Vec::new(),
            copies: Copies::new(),
            tree,
            recorder,
            views,
        })
    }

    pub(crate) fn events(&self) -> BorrowedFd<'_> {
        self.views.events()
    }

    pub(crate) fn perform(&mut self, request: &Request, copies: &Copies) -> Result<Reply, Stop> {
        self.copies.clone_from(copies);
        self.locked(|changes| {
            changes.catch_up();
            changes.review_closed();
            request.names().for_each(|name| changes.views.look_at_name(name));
            let outcome = changes.dispatch(request).inspect(|_| changes.catch_up());
            // A file that the call made is the sandbox's own, also where no watch tells of it.
            request.names().for_each(|name| changes.views.look_at_name(name));
            changes.views.masks.forget_own();
            outcome
        })?
    }

    fn dispatch(&mut self, request: &Request) -> Result<Reply, Stop> {
        if let Some(reply) = self.judge_for_task(request)? {
            return Ok(reply);
        }
        match request {
            Request::Open { name, flags, mode } => return self.open(name, *flags, *mode),
            Request::Create { name, node } => self.create(name, node),
            Request::Link { from, to } => self.link(from, to),
            Request::Rename { from, to, flags, slashes } => self.rename(from, to, *flags, *slashes),
            Request::Remove { name, is_folder: true } => self.remove_folder(name),
            Request::Remove { name, is_folder: false } => self.remove_file(name),
            Request::Set { name, attribute } => self.set(name, attribute),
            Request::Access { name, access } => self.access(name, *access),
            Request::Execute => {
                self.follow_git();
                Err(Stop::LeaveToKernel)
            }
            Request::Step(call) => Ok(self.recorder.begin_step(call.clone())?),
            Request::IsHarmless(name) => {
                let is_harmless = match self.target(name)? {
                    target if target.is_masked => self.views.redacted(name).is_some(),
                    target => target.is_copied && target.real.is_some() || self.recorder.is_own(name),
                };
                if is_harmless { Ok(()) } else { Err(Errno::PERM.into()) }
            }
            Request::HasOnlyOwnChanges { name, base } => {
                // For a masked file, the answer would confirm a guess at its content.
                let is_real = self.target(name).map(|target| !target.is_masked && !target.is_copied)?;
                let ask = |run| self.recorder.has_only_own_changes(&run, name, base).unwrap_or(false);
                if is_real && Run::open(&self.runs.join(&self.run)).is_ok_and(ask) {
                    Ok(())
                } else {
                    Err(Errno::PERM.into())
                }
            }
        }
        .map(|()| Reply::Done)
    }

    /// Does what no call has prompted. Returns how soon more of that may fall due with no event.
    pub(crate) fn tidy(&mut self) -> Option<Timespec> {
        let is_searching = self.locked(|changes| {
            changes.catch_up();
            changes.review_closed();
            changes.follow_git();
            changes.views.masks.forget_own();
            changes.views.search_on()
        });
        match is_searching {
            Ok(true) => Some(Timespec::default()),
            _ => (self.views.overlay.len() > 0 || self.views.is_behind()).then_some(IDLE_LOOK),
        }
    }

    /// For when nothing of the sandbox runs any more.
    pub(crate) fn tidy_at_end(&mut self) {
        (self.rebase, self.reviews.is_over) = (Rebase::default(), true);
        self.tidy();
    }

    fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T, Stop> {
        self.lock.lock()?;
        let outcome = work(self);
        Ok(self.lock.unlock().map(|()| outcome)?)
    }

    fn catch_up(&mut self) {
        match self.views.catch_up() {
            Ok(has_held_news) => self.reviews.is_git_due |= has_held_news,
            Err(error) => {
                self.recorder.notify(format!("the sandbox may not see the latest changes to the project: {error}"))
            }
        }
        self.follow_git_config();
    }

    /// Saves what is at `target`, lets `change` alter it, and notes the result.
    fn journal<T>(
        &mut self,
        target: &Target,
        risk: Risk,
        change: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        self.prepare(target, risk)?;
        let is_logged = self.before(target, risk)?;
        let outcome = change();
        if is_logged {
            self.recorder.after(target.name(), Some(&target.place));
        }
        Ok(outcome?)
    }

    /// As [`Self::journal`], for a change to a file itself, which all of its names see.
    fn journal_in_place<T>(
        &mut self,
        target: &Target,
        risk: Risk,
        change: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let id = target.real.filter(|real| real.st_nlink > 1).map(|real| tree::id_of(&real));
        let others = id.and_then(|id| self.links.get(&id)).into_iter().flatten().filter(|name| *name != target.name());
        let others = others.filter_map(|name| self.target(name).ok());
        let others = Vec::from_iter(others.filter(|other| other.real.map(|real| tree::id_of(&real)) == id));
        let all = || [target].into_iter().chain(&others);
        all().try_for_each(|target| self.prepare(target, risk))?;
        let mut logged = Vec::new();
        let saved =
            all().try_for_each(|target| self.before(target, risk).map(|is| logged.extend(is.then_some(target))));
        let outcome = saved.and_then(|()| change());
        for target in logged {
            match target.place.status() {
                Ok(Some(now)) if risk == Risk::Content && outcome.is_ok() && tree::is_file(&now) => {
                    self.recorder.after_open(target.name(), &now);
                }
                _ => self.recorder.after(target.name(), Some(&target.place)),
            }
        }
        Ok(outcome?)
    }

    fn prepare(&mut self, target: &Target, risk: Risk) -> Result<(), Stop> {
        let Some(real) = target.real.as_ref().filter(|_| !self.is_skipped(target, risk)) else { return Ok(()) };
        self.recorder.prepare(&target.place, real, risk, &self.copies)
    }

    /// Returns whether `target` is in the journal at all.
    fn before(&mut self, target: &Target, risk: Risk) -> Result<bool, Errno> {
        self.notice_change(target.name());
        if self.is_skipped(target, risk) {
            return self.note_skipped(target.name()).map(|_| false);
        }
        // That answer is from before the change, which may be the tag that makes the folder skipped.
        self.rebuildable.notice_change(target.name());
        let found = target.real.as_ref().map(|real| (&target.place, real));
        self.recorder.before(target.name(), found, risk, &self.copies).map(|()| true)
    }

    /// A file that the run linked into a skipped folder may be the only copy of something.
    fn is_skipped(&mut self, target: &Target, risk: Risk) -> bool {
        let is_linked = |real| risk == Risk::Content && self.links.contains_key(&tree::id_of(real));
        !target.real.as_ref().is_some_and(is_linked) && self.rebuildable.skips(target.name())
    }

    /// Returns whether `name` is skipped, and lets the log say so.
    fn note_skipped(&mut self, name: &Path) -> Result<bool, Errno> {
        let Some(place) = self.rebuildable.skipped_through(name) else { return Ok(false) };
        self.recorder.note_skipped(place).map(|()| true)
    }

    fn notice_change(&mut self, name: &Path) {
        self.views.masks.expect_own(name);
        self.rebuildable.notice_change(name);
        self.rebase.notice_change(name);
        let may_matter = self.views.overlay.len() > 0 || self.reviews.has_stale_marks;
        self.reviews.is_git_due |=
            may_matter && ["index", "index.lock", "HEAD"].iter().any(|file| name.ends_with(file));
    }

    fn add_link(&mut self, id: FileId, names: [&Path; 2]) {
        if self.links.len() >= MOST_LINKED {
            self.links.clear();
        }
        let known = self.links.entry(id).or_default();
        known.retain(|name| !names.contains(&name.as_path()));
        known.extend(names.map(Path::to_owned));
    }
}
