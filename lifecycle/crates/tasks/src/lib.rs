//! Tasks: for each agent a git worktree and a branch of its own, in one repository.
//!
//! This crate makes, compares, merges and removes them, on the host. The broker keeps a sandbox within one.
//! Each step can be killed: a task's record says what was under way, and the next command takes it from there.

mod accept;
mod carry;
mod copy;
mod dropped;
mod enter;
mod make;
mod name;
mod nested;
mod obstacles;
mod pins;
mod record;
mod repository;
mod scratch_index;
mod stand_ins;
mod work;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use palisade_journal::held::{Change, Held};
use palisade_journal::sandboxes::Running;
use palisade_monitor::running;
use palisade_project::Project;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;
use palisade_system::{disk, tasks};

pub use self::accept::{Merge, ProtectedChange};
pub use self::dropped::Dropped;
pub use self::name::TaskName;
use self::record::{Phase, Record};
use self::repository::Repository;
pub use self::work::{ChangedFile, Summary, Work};

/// A command that was killed may leave a git behind that has yet to finish.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LOOK: Duration = Duration::from_millis(20);

/// Those of one checkout.
#[derive(Clone)]
pub struct Tasks {
    pub checkout: PathBuf,
    folder: PathBuf,
    state: StateHome,
    home: PathBuf,
    git: Git,
    operator: Operator,
}

pub struct Task {
    pub name: TaskName,
    /// Its worktree.
    pub root: PathBuf,
    tasks: Tasks,
    record: Record,
}

/// A task that no other command and no `palisade run` is using.
pub struct LockedTask {
    pub task: Task,
    lock: File,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Stopped,
    /// It is being made or dropped, that was cut short, or its folder has been removed.
    Incomplete,
}

impl Tasks {
    /// In a task's own folder, they are those of its checkout.
    pub fn around(host: &Host) -> Self {
        let root = host.state.task_around(&host.directory).unwrap_or_else(|| palisade_project::root_around(host));
        Self::of(host, &host.state.checkout_of(root))
    }

    pub fn of(host: &Host, checkout: &Path) -> Self {
        let writable = [Project::at(checkout).roots(), vec![host.state.tasks()]].concat();
        Self {
            checkout: checkout.into(),
            folder: host.state.tasks_of(checkout),
            state: host.state.clone(),
            home: host.home.clone(),
            git: Git::new(host, &writable),
            operator: host.operator,
        }
    }

    /// The task whose worktree is `root`, if there is one.
    pub fn at(host: &Host, root: &Path) -> Option<Task> {
        let name = host.state.task_at(root)?.parse().ok()?;
        Self::of(host, &host.state.checkout_of(root)).find(&name).ok()?
    }

    pub fn names(&self) -> Vec<TaskName> {
        let files = std::fs::read_dir(self.folder.join(tasks::RECORDS)).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok()));
        names.sort();
        names
    }

    pub fn find(&self, name: &TaskName) -> Result<Option<Task>> {
        Ok(Record::read(&self.file_of(name, "json"))?.map(|record| self.task(name, record)))
    }

    pub fn get(&self, name: &TaskName) -> Result<Task> {
        self.find(name)?.with_context(|| match self.last_dropped(name) {
            Some(dropped) => {
                format!("task {name} was {}; to bring it back: palisade task restore {name}", dropped.how())
            }
            None => format!("this project has no task {name}; see `palisade task list`"),
        })
    }

    pub fn lock(&self, name: &TaskName) -> Result<LockedTask> {
        self.get(name)?;
        let lock = self.lock_name(name)?;
        if Running::any(&self.state.project_path(&self.root_of(name))) {
            let sandbox = self.sandbox_on(name).unwrap_or("SANDBOX".into());
            bail!("a long-lived sandbox is running on task {name}; stop it first: palisade stop {sandbox}");
        }
        Ok(LockedTask { task: self.get(name)?, lock })
    }

    pub fn root_of(&self, name: &TaskName) -> PathBuf {
        self.folder.join(name.as_str())
    }

    fn task(&self, name: &TaskName, record: Record) -> Task {
        Task { name: name.clone(), root: self.root_of(name), tasks: self.clone(), record }
    }

    fn file_of(&self, name: &TaskName, extension: &str) -> PathBuf {
        self.folder.join(tasks::RECORDS).join(name.as_str()).with_extension(extension)
    }

    fn lock_name(&self, name: &TaskName) -> Result<File> {
        disk::private_directory(self.folder.join(tasks::RECORDS))?;
        let (lock, since) = (disk::lock_file(&self.file_of(name, "lock"))?, Instant::now());
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => {}
                outcome => return Ok(outcome.map(|()| lock)?),
            }
            if let Some(run) = self.sandbox_on(name) {
                bail!("task {name} is running. To join it: palisade shell {run}. To end it: palisade stop {run}");
            } else if since.elapsed() > LONGEST_WAIT {
                bail!("another command is using task {name}; let that end, and try again");
            }
            std::thread::sleep(LOOK);
        }
    }

    /// For what two tasks cannot do at once.
    fn lock_all(&self) -> Result<File> {
        disk::lock(&self.folder.join(tasks::RECORDS).join("lock"))
    }

    fn sandbox_on(&self, name: &TaskName) -> Option<String> {
        let root = self.root_of(name);
        running::all(&self.state).into_iter().find(|it| it.run.root() == Some(&root)).map(|it| it.run.name)
    }

    fn repository(&self) -> Repository {
        Repository::new(&self.git, &self.checkout)
    }

    fn git_directory(&self) -> PathBuf {
        Project::at(&self.checkout).git_directory()
    }
}

impl Task {
    pub fn branch(&self) -> String {
        tasks::branch_of(self.name.as_str())
    }

    pub fn state(&self) -> State {
        match self.tasks.sandbox_on(&self.name) {
            Some(_) => State::Running,
            None if self.record.phase == Phase::Ready && self.root.join(".git").exists() => State::Stopped,
            None => State::Incomplete,
        }
    }

    pub fn created(&self) -> jiff::Timestamp {
        self.record.created
    }

    /// What its sandboxes changed that waits for the operator's word.
    pub fn held_changes(&self) -> Vec<Change> {
        self.held().waiting()
    }

    /// Its folder in the state home, as a project.
    fn records(&self) -> PathBuf {
        self.tasks.state.project_path(&self.root)
    }

    fn held(&self) -> Held {
        Held::of(&self.records())
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    fn repository(&self) -> Repository {
        Repository::new(&self.tasks.git, &self.root)
    }

    /// Git's record of the worktree.
    fn git_record(&self) -> Option<PathBuf> {
        let (records, pointer) =
            (std::fs::read_dir(self.tasks.git_directory().join("worktrees")), self.root.join(".git"));
        let mut records = records.into_iter().flatten().flatten().map(|record| record.path());
        records.find(|record| palisade_project::worktree_pointer(record).as_ref() == Some(&pointer))
    }

    fn save(&self) -> Result<()> {
        disk::write_json(&self.tasks.file_of(&self.name, "json"), &self.record)
    }

    fn require_whole(&self) -> Result<()> {
        let name = &self.name;
        match &self.record.phase {
            Phase::Ready if Project::at(&self.root).outside_git_directory.is_some() => Ok(()),
            Phase::Dropping(_) => {
                bail!("task {name} was only partly dropped; to bring it back: palisade task restore {name}")
            }
            _ => bail!("task {name} is incomplete; to repair it: palisade run --task {name} -- true"),
        }
    }
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Incomplete => "incomplete",
        }
    }
}

/// As [`disk::remove_tree`], for what need not exist.
fn remove(path: &Path) -> Result<()> {
    match disk::remove_tree(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", palisade_system::display::path(path))),
    }
}
