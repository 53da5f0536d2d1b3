//! The git operations that the guard denies, offered one at a time and each after a checkpoint.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;
use palisade_journal::checkpoint;
use palisade_journal::checkpoint::gather::DeleteTarget;
use palisade_journal::checkpoint::restore::Restorer;
use palisade_policies::paths::PathPattern;
use palisade_system::git::Git;
use palisade_system::paths;

const KEPT_BRANCHES: [&str; 3] = ["development", "main", "master"];

#[derive(Subcommand)]
pub(crate) enum Operation {
    /// git reset --hard REF
    ResetHard {
        #[arg(value_name = "REF", value_parser = one_name)]
        reference: String,
    },
    /// git clean -fd
    Clean,
    /// git branch -D BRANCH
    BranchDelete {
        #[arg(value_parser = one_name)]
        branch: String,
    },
    /// git worktree remove --force PATH
    WorktreeRemove {
        #[arg(value_parser = not_an_option)]
        path: String,
    },
    /// git push --force-with-lease REMOTE BRANCH
    PushForce {
        #[arg(value_parser = not_an_option)]
        remote: String,
        #[arg(value_parser = one_name)]
        branch: String,
    },
    /// git push REMOTE --delete BRANCH, but not development, main or master
    PushDelete {
        #[arg(value_parser = not_an_option)]
        remote: String,
        #[arg(value_parser = deletable)]
        branch: String,
    },
}

fn not_an_option(word: &str) -> Result<String, &'static str> {
    if word.is_empty() || word.starts_with('-') {
        Err("it may not be empty or start with a dash")
    } else {
        Ok(word.into())
    }
}

/// A refspec could delete or force other branches than the one that is checkpointed.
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

    /// Saves the files that it would lose and the commit of the reference that it would move. Gives the id, and the
    /// folder to run `undo` in.
    pub(crate) fn checkpoint(
        &self,
        top: &Path,
        directory: &Path,
        protected: &[PathPattern],
    ) -> Result<Option<(String, std::path::PathBuf)>> {
        let git = Git::for_project(top);
        let reference = match self {
            Self::ResetHard { .. } => Some("HEAD".to_owned()),
            Self::BranchDelete { branch } => Some(format!("refs/heads/{branch}")),
            Self::PushForce { remote, branch } | Self::PushDelete { remote, branch } => {
                Some(format!("refs/remotes/{remote}/{}", short(branch)))
            }
            Self::Clean | Self::WorktreeRemove { .. } => None,
        };
        let commit = |name: String| {
            let commit = git
                .commit(top, &name)
                .with_context(|| format!("{name} is not known here; check the name, or fetch first"))?;
            anyhow::Ok((name, commit))
        };
        let references = match (self, reference.map(commit).transpose()) {
            // With no such reference, the lease lets it only make a new branch.
            (Self::PushForce { .. }, Err(_)) => Vec::new(),
            (_, found) => Vec::from_iter(found?),
        };
        let names = |arguments: &[&str]| -> Result<Vec<_>> {
            Ok(palisade_system::git::records(&git.output(top, arguments).context("cannot ask git what would be lost")?)
                .map(|name| top.join(name))
                .collect())
        };
        let (root, paths) = match self {
            // Whatever differs from the target is overwritten, untracked files in its way included.
            Self::ResetHard { reference } => {
                (top.to_owned(), names(&["diff-index", "-z", "--name-only", reference, "--"])?)
            }
            Self::Clean => (top.to_owned(), names(&["ls-files", "-z", "--others", "--exclude-standard"])?),
            Self::WorktreeRemove { path } => {
                let tree = paths::resolve(&directory.join(path));
                anyhow::ensure!(
                    tree.join(".git").is_file(),
                    "{path} is not the folder of a linked worktree; see `git worktree list`"
                );
                (if tree.starts_with(top) { top.to_owned() } else { tree.clone() }, vec![tree])
            }
            _ => (top.to_owned(), Vec::new()),
        };
        // `undo` never restores these, so what git does not hold of them would be gone for good.
        let restorer = Restorer { project: top, home: &std::env::home_dir().unwrap_or_default(), protected, git: &git };
        let unsaved = if matches!(self, Self::ResetHard { .. }) {
            names(&["diff", "-z", "--name-only", "--no-ext-diff", "HEAD", "--"])?
        } else {
            paths.clone()
        };
        if let Some(name) = unsaved
            .iter()
            .filter_map(|path| path.strip_prefix(top).ok())
            .find(|name| restorer.is_protected(name, false))
        {
            anyhow::bail!(
                "it would lose {}, which is protected; commit or move that first",
                palisade_system::display::path(name)
            );
        }
        let targets: Vec<DeleteTarget> =
            paths.iter().map(|path| DeleteTarget { path, takes: Box::new(|_| true) }).collect();
        let id = checkpoint::take(
            &root,
            &targets,
            || palisade_hook::redaction::for_log(&format!("git {}", self.arguments().join(" ")), &Default::default()),
            references,
        )?;
        Ok(id.map(|id| (id, root)))
    }
}
