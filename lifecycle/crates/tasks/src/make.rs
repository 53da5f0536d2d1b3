//! Makes a task, or gets one ready to go on.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use palisade_journal::held::protected::Role;
use palisade_journal::sandboxes::Running;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_system::host::Host;
use palisade_system::{disk, display};

use crate::carry::Ignored;
use crate::record::{Phase, Record};
use crate::stand_ins::Secrets;
use crate::{LockedTask, TaskName, Tasks, remove};

impl Tasks {
    /// `settings` are the checkout's.
    pub fn make_or_resume(&self, name: &TaskName, host: &Host, settings: &Settings) -> Result<LockedTask> {
        let head = self.require_usable_repository()?;
        self.state.project(&self.checkout)?;
        let lock = self.lock_name(name)?;
        let found = self.find(name)?;
        let is_new = found.is_none();
        let mut locked = LockedTask { task: found.unwrap_or_else(|| self.task(name, Record::new(head))), lock };
        if is_new {
            locked.require_free_place()?;
            locked.task.save()?;
        } else if let Phase::Dropping(_) = locked.task.record.phase {
            locked.finish_dropping()?;
            drop(locked);
            return self.make_or_resume(name, host, settings);
        }
        let secrets = if locked.task.record.phase == Phase::Making || !locked.task.root.exists() {
            locked.make(host, settings).with_context(|| format!("cannot make task {name}"))?
        } else {
            locked.resume()?;
            Secrets::find(self, host, settings)?
        };
        secrets.put_stand_ins(&mut locked.task)?;
        Ok(locked)
    }

    /// Returns the commit that is checked out.
    fn require_usable_repository(&self) -> Result<String> {
        let (repository, shown) = (self.repository(), display::path(&self.checkout));
        ensure!(
            self.checkout.join(".git").exists(),
            "a task is a git worktree, and {shown} is not a git repository; run: git init"
        );
        ensure!(
            !self.git_directory().join("reftable").exists(),
            "this repository keeps all its branches in one reftable, so a task cannot be confined to its own branch; \
             to convert it: git refs migrate --ref-format=files"
        );
        repository.commit("HEAD").map_or_else(
            || {
                repository.output(&["rev-parse", "--git-dir"])?;
                Err(anyhow!("a task starts from a commit, and this branch has none yet; make one: git commit"))
            },
            Ok,
        )
    }
}

impl LockedTask {
    pub(crate) fn require_free_place(&self) -> Result<()> {
        let (task, repository) = (&self.task, self.task.tasks.repository());
        let (name, branch) = (&task.name, task.branch());
        for taken in [branch.as_str(), "task"] {
            ensure!(
                repository.commit(&format!("refs/heads/{taken}")).is_none(),
                "task {name} needs the branch {branch}, and your branch {taken} is in the way; \
                 rename that: git branch -m {taken} NEW_NAME"
            );
        }
        let shown = display::path(&task.root);
        ensure!(task.root.symlink_metadata().is_err(), "{shown} is in the way of task {name}; move it away");
        Ok(())
    }

    /// Also for one whose folder is gone. Its branch then stays as it is.
    fn make(&mut self, host: &Host, settings: &Settings) -> Result<Secrets> {
        let tasks = self.task.tasks.clone();
        self.task.record.phase = Phase::Making;
        self.task.save()?;
        let survey = || anyhow::Ok((Ignored::find(&tasks)?, Secrets::find(&tasks, host, settings)?));
        let (surveyed, checked_out) = thread::scope(|scope| {
            let (survey, checked_out) = (scope.spawn(survey), self.check_out());
            (survey.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), checked_out)
        });
        let ((ignored, secrets), task) = (checked_out.and(surveyed)?, &mut self.task);
        let (name, branch, root) = (&task.name, task.branch(), display::path(&task.root));
        tasks.operator.notify(format_args!("task {name} has the branch {branch}, and its files are in {root}"));
        tasks.operator.notify_each(
            ignored.has_changes.then_some("the task starts from your last commit, without your uncommitted changes"),
        );
        tasks.operator.notify_each(
            task.root
                .join(".gitmodules")
                .exists()
                .then_some("the task's submodules are empty; in the task, run: git submodule update --init"),
        );
        ignored.carry_into(task, &secrets)?;
        task.record.stand_ins.clear();
        task.record.phase = Phase::Ready;
        // Which repository it belongs to is settled before any sandbox runs there.
        tasks.state.project(&task.root)?;
        task.save().map(|()| secrets)
    }

    fn check_out(&self) -> Result<()> {
        let (task, repository) = (&self.task, self.task.tasks.repository());
        let (branch, reason) = (task.branch(), format!("it is a task; to remove it: palisade task drop {}", task.name));
        // Git fails when it meets the record that another git is just making.
        let all = task.tasks.lock_all()?;
        task.git_record().iter().chain([&task.root]).try_for_each(|folder| remove(folder))?;
        self.remove_stale_locks()?;
        if repository.commit(&task.reference()).is_none() {
            repository.change(&["branch", "--no-track", &branch, &task.record.base], &self.lock)?;
        }
        let add = ["worktree", "add", "--quiet", "--no-checkout", "--lock", "--reason", &reason].map(OsStr::new);
        repository.change(&[&add[..], &[task.root.as_ref(), branch.as_ref()]].concat(), &self.lock)?;
        drop(all);
        // The task's stash is shown there.
        disk::shared_directory(&task.tasks.git_directory().join("logs/refs"))?;
        // A filter could run a script that the task has committed.
        let is_operators = repository.commit(&task.reference()).as_ref() == Some(&task.record.base);
        let fill = ["-c", "checkout.workers=0", "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"];
        task.repository().with_filters(is_operators).change(&fill, &self.lock)
    }

    fn resume(&self) -> Result<()> {
        self.mend_pointer()?;
        if !Running::any(&self.task.records()) {
            self.remove_stale_locks()?;
        }
        self.task.pin_private_references()
    }

    /// The checkout may have been moved.
    pub(crate) fn mend_pointer(&self) -> Result<()> {
        let task = &self.task;
        if Project::at(&task.root).git_directory() == task.tasks.git_directory() {
            return Ok(());
        }
        let (name, root) = (&task.name, display::path(&task.root));
        let record = task.git_record().with_context(|| {
            format!(
                "git no longer has the worktree of task {name}. Take what you need from {root}, then: palisade task \
                 drop {name}"
            )
        })?;
        let pointer = [b"gitdir: ", record.as_os_str().as_encoded_bytes(), b"\n"].concat();
        disk::write(&task.root.join(".git"), &pointer, 0o644)
    }

    /// Those of a git that was killed with its sandbox.
    pub(crate) fn remove_stale_locks(&self) -> Result<()> {
        let (task, held) = (&self.task, self.task.held());
        let is_lock = |path: &Path| path.extension().is_some_and(|end| end == "lock");
        let own = task.git_record().into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.path());
        let of_branch = |folder| task.tasks.git_directory().join(folder).join(task.reference() + ".lock");
        let locks: Vec<PathBuf> = own.filter(|path| is_lock(path)).chain(["", "logs"].map(of_branch)).collect();
        locks.iter().try_for_each(|lock| remove(lock))?;
        let mut copies = held.list().into_iter().filter(|it| it.role == Role::TaskCopy && is_lock(&it.path));
        Ok(copies.try_for_each(|copy| held.remove(&copy))?)
    }
}
