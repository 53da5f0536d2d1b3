//! The git operations that the guard denies, offered one at a time and each once what it changes is saved.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use palisade_journal::checkpoint::restore::Restorer;
use palisade_journal::feed::{self, Fate, Feed, Filter, Target};
use palisade_journal::inside;
use palisade_policies::paths::PathPattern;
use palisade_system::git::{self, Git};
use palisade_system::sandbox_paths::in_sandbox;
use palisade_system::{crypto, display, paths};

const KEPT_BRANCHES: [&str; 3] = ["development", "main", "master"];

#[derive(Subcommand)]
pub(crate) enum Operation {
    /// Run `git reset --hard REF`
    ResetHard {
        /// The commit, branch or tag to reset to
        #[arg(value_name = "REF", value_parser = one_name)]
        reference: String,
    },
    /// Run `git clean -fd`
    Clean,
    /// Run `git branch -D BRANCH`
    BranchDelete {
        /// The local branch to delete
        #[arg(value_parser = one_name)]
        branch: String,
    },
    /// Run `git worktree remove --force PATH`
    WorktreeRemove {
        /// The linked worktree's folder
        #[arg(value_parser = not_an_option)]
        path: String,
    },
    /// Run `git push --force-with-lease REMOTE BRANCH`
    PushForce {
        /// The remote to push to
        #[arg(value_parser = not_an_option)]
        remote: String,
        /// The branch to push
        #[arg(value_parser = one_name)]
        branch: String,
    },
    /// Run `git push REMOTE --delete BRANCH`; development, main and master are refused
    PushDelete {
        /// The remote to delete the branch from
        #[arg(value_parser = not_an_option)]
        remote: String,
        /// The branch to delete
        #[arg(value_parser = deletable)]
        branch: String,
    },
}

/// What was saved before an operation.
pub(crate) struct Saved {
    /// `None` if there was nothing to save, or if a broker does it.
    pub(crate) run: Option<String>,
    /// Of the project whose history has that run.
    pub(crate) root: PathBuf,
    /// Each with the commit that it was at.
    pub(crate) references: Vec<(String, String)>,
    pub(crate) session: String,
}

fn not_an_option(word: &str) -> Result<String, &'static str> {
    if word.is_empty() || word.starts_with('-') {
        Err("the value may not be empty or start with a dash")
    } else {
        Ok(word.into())
    }
}

/// A refspec could delete or force other branches than the one that is saved.
fn one_name(word: &str) -> Result<String, &'static str> {
    if word.starts_with('+') || word.contains([':', '*']) {
        Err("give one name, not a refspec")
    } else {
        not_an_option(word)
    }
}

fn deletable(word: &str) -> Result<String, &'static str> {
    if KEPT_BRANCHES.contains(&short(word)) || word == "HEAD" {
        Err("that branch is never deleted")
    } else {
        one_name(word)
    }
}

fn short(branch: &str) -> &str {
    branch.trim_start_matches("refs/").trim_start_matches("heads/")
}

impl Operation {
    pub(crate) fn arguments(&self) -> Vec<&str> {
        match self {
            Self::ResetHard { reference } => vec!["reset", "--hard", reference],
            Self::Clean => vec!["clean", "-fd"],
            Self::BranchDelete { branch } => vec!["branch", "-D", branch],
            Self::WorktreeRemove { path } => vec!["worktree", "remove", "--force", path],
            Self::PushForce { remote, branch } => vec!["push", "--force-with-lease", remote, branch],
            Self::PushDelete { remote, branch } => vec!["push", remote, "--delete", branch],
        }
    }

    /// Saves the files that it would change, and the reference that it would move.
    pub(crate) fn save(&self, top: &Path, directory: &Path, protected: &[PathPattern]) -> Result<Saved> {
        let git = Git::for_project(top);
        let references = self.moved_references(top, &git)?;
        let (root, lost) = self.lost_files(top, directory, &git)?;
        self.refuse_to_lose_protected(top, &lost, protected, &git)?;
        let moved: String = references.iter().map(|(name, commit)| format!(" # {name} was at {commit}")).collect();
        let call =
            palisade_hook::redaction::for_log(&format!("git {}", self.arguments().join(" ")), &Default::default())
                + &moved;
        let mut saved =
            Saved { run: None, root, references, session: format!("git-maintenance-{}", crypto::random_id(12)?) };
        if in_sandbox() && inside::begin_step(&call) && feed::is_brokers(&saved.root) {
            return Ok(saved);
        }
        let fate = if matches!(self, Self::ResetHard { .. }) { Fate::Written } else { Fate::Deleted };
        let whole = |path, fate| {
            let everything: Filter = Box::new(|_, _| true);
            Target { path, fate, takes: Path::is_dir(path).then_some(everything) }
        };
        // Git removes the folders that it empties.
        let folders =
            lost.iter().flat_map(|path| path.ancestors().skip(1).take_while(|it| it.starts_with(&saved.root)));
        let folders =
            BTreeSet::from_iter(folders).into_iter().map(|path| Target { path, fate: Fate::Written, takes: None });
        let gits = self.git_files(top, &saved.references, &git)?;
        let files = lost
            .iter()
            .map(|path| whole(path.as_path(), fate))
            .chain(gits.iter().map(|path| whole(path, Fate::Written)));
        let (session, managed) = (&saved.session, in_sandbox());
        let feed = Feed { root: &saved.root, session, agent: &call, call_id: None, managed };
        let run = feed.save(&Vec::from_iter(files.chain(folders)), &|| call.clone())?;
        saved.run = run;
        Ok(saved)
    }

    /// Where git keeps the `references`, and the index if that changes.
    fn git_files(&self, top: &Path, references: &[(String, String)], git: &Git) -> Result<Vec<PathBuf>> {
        let ask = |arguments: &[&str]| {
            let answer = git.output(top, arguments)?;
            std::io::Result::Ok(OsStr::from_bytes(answer.strip_suffix(b"\n").unwrap_or(&answer)).to_owned())
        };
        let mut names = Vec::new();
        for (name, _) in references {
            let name = ask(&["symbolic-ref", "--quiet", name]).map_or(name.clone(), |it| it.to_string_lossy().into());
            names.extend([format!("logs/{name}"), name, "packed-refs".into(), "reftable".into()]);
        }
        names.extend(matches!(self, Self::ResetHard { .. }).then(|| "index".into()));
        let place = |name: &String| Ok(paths::resolve(&top.join(ask(&["rev-parse", "--git-path", name])?)));
        names.iter().map(place).collect::<std::io::Result<_>>().context("cannot ask git where its files are")
    }

    /// Each with its commit.
    fn moved_references(&self, top: &Path, git: &Git) -> Result<Vec<(String, String)>> {
        let name = match self {
            Self::ResetHard { .. } => "HEAD".to_owned(),
            Self::BranchDelete { branch } => format!("refs/heads/{branch}"),
            Self::PushForce { remote, branch } | Self::PushDelete { remote, branch } => {
                format!("refs/remotes/{remote}/{}", short(branch))
            }
            Self::Clean | Self::WorktreeRemove { .. } => return Ok(Vec::new()),
        };
        match git.commit(top, &name) {
            Some(commit) => Ok(vec![(name, commit)]),
            // With no such reference, the lease lets it only make a new branch.
            None if matches!(self, Self::PushForce { .. }) => Ok(Vec::new()),
            None => bail!("{name} is not known here; check the name, or fetch first"),
        }
    }

    /// Also returns the root of the work tree that they are in.
    fn lost_files(&self, top: &Path, directory: &Path, git: &Git) -> Result<(PathBuf, Vec<PathBuf>)> {
        let paths = match self {
            // Whatever differs from the target is overwritten, untracked files in its way included.
            Self::ResetHard { reference } => listed(git, top, &["diff-index", "-z", "--name-only", reference, "--"])?,
            Self::Clean => listed(git, top, &["ls-files", "-z", "--others", "--exclude-standard"])?,
            Self::WorktreeRemove { path } => {
                let tree = paths::resolve(&directory.join(path));
                ensure!(
                    tree.join(".git").is_file(),
                    "{path} is not the folder of a linked worktree; see `git worktree list`"
                );
                return Ok((if tree.starts_with(top) { top.to_owned() } else { tree.clone() }, vec![tree]));
            }
            _ => Vec::new(),
        };
        Ok((top.to_owned(), paths))
    }

    /// `undo` never restores protected files, so what git does not hold of them would be gone for good.
    fn refuse_to_lose_protected(
        &self,
        top: &Path,
        lost: &[PathBuf],
        protected: &[PathPattern],
        git: &Git,
    ) -> Result<()> {
        let restorer = Restorer { project: top, home: &std::env::home_dir().unwrap_or_default(), protected, git };
        let protection = restorer.protection();
        let unsaved = match self {
            Self::ResetHard { .. } => listed(git, top, &["diff", "-z", "--name-only", "--no-ext-diff", "HEAD", "--"])?,
            _ => lost.to_vec(),
        };
        match unsaved.iter().filter_map(|path| path.strip_prefix(top).ok()).find(|name| protection.covers(name, false))
        {
            Some(name) => {
                bail!("the operation would lose {}, which is protected; commit or move that first", display::path(name))
            }
            None => Ok(()),
        }
    }
}

/// The paths that a git command prints.
fn listed(git: &Git, top: &Path, arguments: &[&str]) -> Result<Vec<PathBuf>> {
    let output = git.output(top, arguments).context("cannot ask git what would be lost")?;
    Ok(git::records(&output).map(|name| top.join(name)).collect())
}
