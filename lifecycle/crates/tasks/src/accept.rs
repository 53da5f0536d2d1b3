//! Merges a task into the operator's branch. The merge is worked out among git's objects, and checked, before a file
//! of the checkout changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_journal::held::Held;
use palisade_journal::held::protected::{Protected, Role};
use palisade_journal::roots::Roots;
use palisade_project::tree::{Tree, is_git_directory};
use palisade_project::{Project, masks};
use palisade_system::git_filters::Filters;
use palisade_system::{disk, display, git};

use crate::LockedTask;
use crate::repository::{Difference, Entry, Repository, zero_ended};
use crate::work::{self, Work};

const LFS_SETTINGS: &str = ".lfsconfig";

pub struct Merge<'a> {
    locked: &'a LockedTask,
    pub work: Work,
    /// The operator's branch, by its short name.
    pub into: String,
    tree: String,
    changes: Vec<Difference>,
    filters: Filters,
    pub protected: Vec<ProtectedChange>,
}

/// A change that the journal would hold if a sandbox made it in the checkout.
pub struct ProtectedChange {
    pub path: PathBuf,
    pub what: &'static str,
}

impl LockedTask {
    /// Changes nothing.
    pub fn plan_merge(&self) -> Result<Merge<'_>> {
        let (task, checkout) = (&self.task, self.task.tasks.repository());
        let (name, branch) = (&task.name, task.branch());
        if task.root.exists() {
            self.mend_pointer()?;
        }
        task.require_whole()?;
        let into = checkout.branch().and_then(|it| Some(it.strip_prefix("refs/heads/")?.to_owned()));
        let into = into.context("your checkout is on no branch; choose the one to merge into: git switch BRANCH")?;
        if let Some(what) = checkout.unfinished()? {
            bail!("your checkout is in the middle of {what}; finish or abort that first. See `git status`");
        } else if let Some(what) = task.repository().unfinished()? {
            bail!("task {name} is in the middle of {what}; finish or abort that in it: palisade run --task {name}");
        }
        ensure!(
            task.repository().branch() == Some(task.reference()),
            "task {name} has left its branch; to put it back: palisade run --task {name} -- git checkout -B {branch}"
        );
        self.remove_stale_locks()?;
        // Or a held file that was committed would look reverted.
        task.held().mark_in_index(&Roots::of(&Project::at(&task.root)), &task.tasks.git)?;
        let work = task.saved_work()?;
        ensure!(
            checkout.has_whole(&[&work.tip]),
            "nothing was changed: the repository lacks part of the history of task {name}, as after a shallow fetch in it. \
             To get the rest: palisade run --task {name} -- git fetch --unshallow"
        );
        let tree = self.merged_tree(&work, &into)?;
        let (changes, filters) =
            (checkout.differences(&work.head, &tree)?, task.tasks.git.filters(&task.tasks.checkout)?);
        let mut merge = Merge { locked: self, work, into, tree, changes, filters, protected: Vec::new() };
        merge.require_no_filter()?;
        merge.require_clear_way()?;
        merge.protected = merge.find_protected()?;
        Ok(merge)
    }

    fn merged_tree(&self, work: &Work, into: &str) -> Result<String> {
        let (checkout, name) = (self.task.tasks.repository(), &self.task.name);
        let all = checkout.helper_commit(&work.tree, &[&work.tip])?;
        let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", &work.head, &all];
        let merged = checkout.process(&merge)?.capture()?;
        let mut records = git::records(&merged.stdout).map(PathBuf::from);
        match (merged.status, records.next()) {
            (0, Some(tree)) => Ok(tree.to_string_lossy().into()),
            (1, Some(_)) => bail!(
                "nothing was changed: task {name} conflicts with {into} in {}.\nCommit in the task, run `git merge \
                 {}` there and resolve that, yourself or through its agent: palisade run --task {name}\nThen retry: \
                 palisade task accept {name}",
                display::paths(BTreeSet::from_iter(records)),
                display::quoted(into)
            ),
            (129, _) => bail!("this needs git 2.38. Upgrade it, or merge by hand: git merge {}", self.task.branch()),
            _ => bail!("nothing was changed; git: {}", display::lines(merged.stderr_text().trim())),
        }
    }
}

impl Merge<'_> {
    /// Whether the operator's branch has all of it already.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.locked.task.tasks.repository().is_ancestor(&self.work.tip, &self.work.head)
    }

    /// The operator's own commits that come along, since the task began from them and their branch lacks them now.
    pub fn earlier_commits(&self) -> Result<Vec<String>> {
        let (task, head) = (&self.locked.task, &self.work.head);
        let checkout = task.tasks.repository();
        let start = checkout.text(&["merge-base", &task.record.base, &self.work.tip]).unwrap_or(head.clone());
        Ok(checkout.text(&["rev-list", "--oneline", &format!("{head}..{start}")])?.lines().map(String::from).collect())
    }

    /// What it does to the checkout, as `git diff` prints that with `options`.
    pub fn diff(&self, options: &[&str], paths: &[PathBuf]) -> Result<Vec<u8>> {
        work::diff(&self.locked.task.tasks.repository(), [&self.work.head, &self.tree], options, paths)
    }

    /// The checkout with the merge as its index. Reading the tree also has git refuse paths such as `.git/hooks/x`.
    fn staged_in(&self, scratch: &Path) -> Result<Repository> {
        let merged = self.locked.task.tasks.repository().with("GIT_INDEX_FILE", scratch.join("index"));
        merged.output(&["-c", "core.splitIndex=false", "read-tree", &self.tree]).map(|_| merged)
    }

    fn written(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().filter(|it| it.new.is_some()).map(|it| &it.path)
    }

    /// Writes the files aside, since git leaves half a merge if a filter fails. That also fetches the large files that
    /// are missing, and from the operator's own server.
    fn rehearse(&self) -> Result<()> {
        let scratch = self.locked.task.scratch()?;
        let merged = self.staged_in(scratch.path())?;
        merged.output(&["-c", "core.splitIndex=false", "update-index", "--force-remove", LFS_SETTINGS])?;
        let aside = scratch.path().join("files/");
        let write = ["checkout-index", "-z", "--stdin", "--prefix"].map(Path::new);
        let names = zero_ended(self.written().filter(|name| *name != LFS_SETTINGS));
        merged.answer(&[&write[..], &[&aside]].concat(), &names).map(drop)
    }

    fn require_no_filter(&self) -> Result<()> {
        let (task, scratch) = (&self.locked.task, self.locked.task.scratch()?);
        let question = ["check-attr", "--cached", "-z", "--stdin", "filter"];
        let answers = self.staged_in(scratch.path())?.answer(&question, &zero_ended(self.written()))?;
        let uncommitted = BTreeSet::from_iter(self.work.uncommitted()?);
        for answer in Vec::from_iter(answers.split(|byte| *byte == 0)).chunks_exact(3) {
            let (path, filter) = (git::records(answer[0]).collect::<PathBuf>(), String::from_utf8_lossy(answer[2]));
            let filters = if uncommitted.contains(&path) { &self.filters.all } else { &self.filters.on_checkout };
            ensure!(
                !filters.contains(&*filter),
                "nothing was changed: {} needs your git filter {filter}, which could run the task's code. \
                 Commit in the task, read `palisade diff {}`, and merge by hand: git merge {}",
                display::path(&path),
                task.name,
                task.branch()
            );
        }
        Ok(())
    }

    /// Returns the changes that the checkout's files have already.
    fn require_clear_way(&self) -> Result<Vec<&Difference>> {
        let (survey, name) = (self.locked.task.tasks.survey(&self.changes)?, &self.locked.task.name);
        ensure!(
            survey.obstacles.is_empty(),
            "nothing was changed: task {name} would overwrite what you have not committed in {}.\nCommit, stash or \
             move those changes, and then retry: palisade task accept {name}",
            display::paths(&survey.obstacles)
        );
        Ok(survey.done)
    }

    fn find_protected(&self) -> Result<Vec<ProtectedChange>> {
        let tasks = &self.locked.task.tasks;
        let project = Project::at(&tasks.checkout);
        let tree = Tree::walk(&project.roots(), |_, _| false);
        let protected = Protected::find(&Roots::of(&project), &tree, &tasks.git, &tasks.home, &[]);
        let coming = self.changes.iter().filter(|it| it.new.is_some());
        let coming = BTreeSet::from_iter(coming.flat_map(|it| it.path.ancestors()));
        let has = |name: &Path| coming.contains(name) || tasks.checkout.join(name).symlink_metadata().is_ok();
        let folders = coming.iter().filter(|folder| is_git_directory(|entry| has(&folder.join(entry))));
        let repositories = Vec::from_iter(folders);
        let what = |Difference { path, old, new }: &Difference| {
            let is_link = [old, new].into_iter().flatten().any(Entry::is_link);
            // A new `.env.local` would lay its values over the operator's.
            let is_secret = old.is_none() && masks::is_secret_name(path);
            let role = protected.role(path, is_link, &has).or(is_secret.then_some(Role::Secret));
            let is_in_repository = repositories.iter().any(|folder| path.starts_with(folder));
            role.map(Role::description).or(is_in_repository.then_some("part of a git repository"))
        };
        Ok(self
            .changes
            .iter()
            .filter_map(|it| Some(ProtectedChange { what: what(it)?, path: it.path.clone() }))
            .collect())
    }

    /// Returns the operator's new commit. What the task had not committed becomes a commit in it too, so that it can go on.
    pub fn apply(&self) -> Result<String> {
        let (LockedTask { task, lock }, Work { head, tip, .. }) = (self.locked, &self.work);
        let (checkout, name, into) = (task.tasks.repository(), &task.name, format!("refs/heads/{}", self.into));
        self.rehearse().context("nothing was changed, since git cannot write the task's files")?;
        let all = match self.work.uncommitted()?.is_empty() {
            true => tip.clone(),
            false => checkout.operators_commit(
                &self.work.tree,
                &[tip],
                &format!("Add the uncommitted work of task {name}"),
            )?,
        };
        let new = match checkout.is_ancestor(head, &all) {
            _ if self.is_empty() => head.clone(),
            true => all.clone(),
            false => {
                checkout.operators_commit(&self.tree, &[head, &all], &format!("Merge branch '{}'", task.branch()))?
            }
        };
        // Sandboxes on the checkout wait meanwhile, and so do other merges.
        let project_lock = Held::of(&task.tasks.state.project(&task.tasks.checkout)?).lock_file()?;
        project_lock.lock()?;
        ensure!(
            checkout.branch().as_ref() == Some(&into) && checkout.commit("HEAD").as_ref() == Some(head),
            "nothing was changed, since your branch has just moved; retry with: palisade task accept {name}"
        );
        if new != *head {
            self.update_files()
                .with_context(|| format!("the merge is not finished; retry with: palisade task accept {name}"))?;
            let reason = format!("palisade task accept {name}");
            checkout.change(&["update-ref", "--no-deref", "ORIG_HEAD", head], lock)?;
            checkout.change(&["update-ref", "-m", &reason, "HEAD", &new, head], lock)?;
        }
        if all != *tip {
            let index = task.git_record().context("git no longer has the task's worktree")?.join("index");
            disk::write(&index, &fs_err::read(self.work.index())?, 0o644)?;
            checkout.change(&["update-ref", "--no-deref", &task.reference(), &all, tip], lock)?;
        }
        Ok(new)
    }

    /// It can be repeated.
    fn update_files(&self) -> Result<()> {
        let (checkout, lock) = (self.locked.task.tasks.repository(), &self.locked.lock);
        let line = |Difference { path, new, .. }: &Difference| {
            let Entry { mode, id } = new.as_ref()?;
            Some([format!("{mode} {id}\t").into_bytes(), zero_ended([path])].concat())
        };
        let done = Vec::from_iter(self.require_clear_way()?.into_iter().filter_map(line).flatten());
        if !done.is_empty() {
            checkout.answer(&["update-index", "--add", "--replace", "-z", "--index-info"], &done)?;
        }
        checkout.clone().with_filters(done.is_empty()).change(&["update-index", "-q", "--refresh"], lock)?;
        checkout.change(&["read-tree", "-m", "-u", "--no-recurse-submodules", &self.work.head, &self.tree], lock)
    }
}
