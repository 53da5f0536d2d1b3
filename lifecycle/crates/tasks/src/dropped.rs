//! Removes a task by putting it aside, whole, and brings it back.
//!
//! ```text
//! STATE/tasks/PROJECT/.dropped/ID/task.json
//! STATE/tasks/PROJECT/.dropped/ID/files/       the worktree
//! .git/palisade-dropped/ID/                    git's record of it
//! refs/palisade/dropped/ID                     keeps its commits from git's pruning
//! ```

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use palisade_journal::store::Run;
use palisade_policies::settings::Settings;
use palisade_system::host::Host;
use palisade_system::{disk, display, paths};

use crate::carry::{Ignored, is_installed, is_untouched};
use crate::pins::PINS;
use crate::record::{Phase, Record, Removal};
use crate::stand_ins::Secrets;
use crate::{LockedTask, TaskName, Tasks, remove};

const KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);
const RECORD: &str = "task.json";
const FILES: &str = "files";

pub struct Dropped {
    pub name: TaskName,
    pub created: Timestamp,
    removal: Removal,
}

impl Dropped {
    pub fn how(&self) -> &'static str {
        if self.was_accepted() { "accepted" } else { "dropped" }
    }

    pub fn was_accepted(&self) -> bool {
        self.removal.was_accepted
    }

    pub fn id(&self) -> &str {
        &self.removal.id
    }

    pub fn time(&self) -> Timestamp {
        self.removal.time
    }
}

/// Where the parts of a dropped task are.
struct Places {
    folder: PathBuf,
    git_record: PathBuf,
    pin: String,
}

impl Tasks {
    /// The latest first.
    pub fn dropped(&self) -> Vec<Dropped> {
        let folders = std::fs::read_dir(self.folder.join(".dropped")).into_iter().flatten().flatten();
        let read = |folder: PathBuf| {
            let Record { phase: Phase::Dropping(removal), created, .. } = Record::read(&folder.join(RECORD)).ok()??
            else {
                return None;
            };
            Some(Dropped { name: removal.name.parse().ok()?, created, removal })
        };
        let mut all = Vec::from_iter(folders.filter_map(|folder| read(folder.path())));
        all.sort_by_key(|it| std::cmp::Reverse(it.time()));
        all
    }

    pub fn last_dropped(&self, name: &TaskName) -> Option<Dropped> {
        self.dropped().into_iter().find(|it| it.name == *name)
    }

    /// Brings back the one with that `id`, or else the last that had `name`. `settings` are the checkout's.
    pub fn restore(&self, name: &TaskName, id: Option<&str>, host: &Host, settings: &Settings) -> Result<()> {
        ensure!(self.folder.exists(), "this project has had no tasks");
        let mut lock = self.lock_name(name)?;
        let find = || self.dropped().into_iter().find(|it| it.name == *name && id.is_none_or(|id| id == it.id()));
        if let Some(task) = self.find(name)? {
            let is_half_dropped = matches!(task.record.phase, Phase::Dropping(_));
            let wanted =
                find().map(|it| format!("; drop that first, then: palisade task restore {name} --id {}", it.id()));
            ensure!(is_half_dropped, "there is a task {name} already{}", wanted.unwrap_or_default());
            let locked = LockedTask { task, lock };
            locked.finish_dropping()?;
            lock = locked.lock;
        }
        let missing = || format!("no task {name} was dropped in the last 30 days; see `palisade task list --all`");
        let removal = find().with_context(missing)?.removal;
        let places = self.places(&removal);
        let record = Record::read(&places.folder.join(RECORD))?.with_context(missing)?;
        let mut locked = LockedTask { task: self.task(name, record), lock };
        locked.require_free_place()?;
        let git_record = removal.git_record.map(|last| self.git_directory().join("worktrees").join(last));
        let is_taken = git_record.as_ref().is_some_and(|it| it.exists());
        ensure!(!is_taken, "another worktree is called {name}; see `git worktree list`, and remove that first");
        // Until its phase changes, the next command drops it again.
        fs_err::rename(places.folder.join(RECORD), self.file_of(name, "json"))?;
        if let Some(tip) = &removal.tip {
            self.repository().change(&["branch", "--no-track", &locked.task.branch(), tip], &locked.lock)?;
        }
        move_if_there(&places.folder.join(FILES), &locked.task.root)?;
        git_record.iter().try_for_each(|record| move_if_there(&places.git_record, record))?;
        if locked.task.root.exists() {
            Ignored::find(self)?
                .installed_only(self)
                .carry_into(&mut locked.task, &Secrets::find(self, host, settings)?)?;
            locked.task.pin_private_references()?;
        }
        locked.task.record.phase = Phase::Ready;
        locked.task.save()?;
        self.forget(&places)
    }

    fn places(&self, Removal { id, .. }: &Removal) -> Places {
        Places {
            folder: self.folder.join(".dropped").join(id),
            git_record: self.git_directory().join("palisade-dropped").join(id),
            pin: format!("{PINS}/dropped/{id}"),
        }
    }

    fn forget(&self, places: &Places) -> Result<()> {
        self.repository().output(&["update-ref", "--no-deref", "-d", &places.pin])?;
        [&places.git_record, &places.folder.join(FILES), &places.folder].into_iter().try_for_each(|it| remove(it))
    }

    /// With their journals and their agents' homes.
    fn remove_expired(&self) -> Result<()> {
        for Dropped { removal, .. } in
            self.dropped().iter().filter(|it| Timestamp::now().duration_since(it.time()) > KEPT)
        {
            let project = removal.project.as_ref().map(|name| self.state.projects().join(name));
            // Where a project goes by its path, a later task of that name has the same folder.
            let is_in_use = |folder: &PathBuf| self.state.project_and_task_paths(&self.checkout).contains(folder);
            project.filter(|folder| !is_in_use(folder)).map_or(Ok(()), |folder| remove(&folder))?;
            self.forget(&self.places(removal))?;
        }
        Ok(())
    }
}

impl LockedTask {
    pub fn remove(mut self, was_accepted: bool) -> Result<()> {
        if !matches!(self.task.record.phase, Phase::Dropping(_)) {
            self.begin_dropping(was_accepted)?;
        }
        self.finish_dropping()?;
        self.task.tasks.operator.notify_on_error(self.task.tasks.remove_expired());
        Ok(())
    }

    fn begin_dropping(&mut self, was_accepted: bool) -> Result<()> {
        let (task, repository) = (&self.task, self.task.tasks.repository());
        if let Some(other) = repository.worktrees_on(&task.reference())?.iter().find(|other| **other != task.root) {
            let (name, other) = (&task.name, display::path(other));
            bail!(
                "task {name} stays, since {other} is on its branch; switch that to another branch, then: palisade \
                 task drop {name}"
            );
        }
        if task.record.phase == Phase::Making {
            task.git_record().iter().chain([&task.root]).try_for_each(|folder| remove(folder))?;
        }
        self.remove_stale_locks()?;
        let last = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let removal = Removal {
            id: Run::new_id()?,
            name: task.name.to_string(),
            time: Timestamp::now(),
            was_accepted,
            tip: repository.commit(&task.reference()),
            git_record: task.git_record().and_then(last),
            project: task.root.exists().then(|| task.records()).and_then(last),
        };
        // A task can have damaged its HEAD or its index, and must still be possible to drop.
        let own = task.require_whole().ok().map(|()| task.repository());
        let staged = own.as_ref().and_then(|own| own.helper_commit(&own.text(&["write-tree"]).ok()?, &[]).ok());
        let commits = [removal.tip.clone(), own.and_then(|own| own.commit("HEAD")), staged];
        task.pin(&task.tasks.places(&removal).pin, commits.into_iter().flatten().collect())?;
        self.task.record.phase = Phase::Dropping(removal);
        self.task.save()
    }

    /// It can be repeated.
    pub(crate) fn finish_dropping(&self) -> Result<()> {
        let (task, repository) = (&self.task, self.task.tasks.repository());
        let Phase::Dropping(removal) = &task.record.phase else { return Ok(()) };
        let (places, all) = (task.tasks.places(removal), task.tasks.lock_all()?);
        let files = disk::private_directory(places.folder.clone())?.join(FILES);
        task.git_record().iter().try_for_each(|record| move_if_there(record, &places.git_record))?;
        move_if_there(&task.root, &files)?;
        for reference in [task.reference(), task.pin_reference()] {
            repository.change(&["update-ref", "--no-deref", "-d", &reference], &self.lock)?;
        }
        drop(all);
        // They are large, and the checkout has them. The task may have put a link on the way to one.
        for (folder, copied) in task.record.carried.iter().map(|(name, copied)| (files.join(&name.0), *copied)) {
            if paths::resolve(&folder) == folder && is_installed(&folder) && is_untouched(&folder, copied) {
                remove(&folder)?;
            }
        }
        Ok(fs_err::rename(task.tasks.file_of(&task.name, "json"), places.folder.join(RECORD))?)
    }
}

fn move_if_there(from: &Path, to: &Path) -> Result<()> {
    if from.symlink_metadata().is_ok() {
        to.parent().map_or(Ok(()), disk::shared_directory)?;
        fs_err::rename(from, to)?;
    }
    Ok(())
}
