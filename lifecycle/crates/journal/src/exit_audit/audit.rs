//! Compares a project with its baseline, and decides what may stay.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use palisade_project::tree::Tree;
use palisade_system::display;
use palisade_system::git::Git;
use palisade_system::operator::Operator;
use palisade_system::paths::resolve;

use super::committed::Tips;
use super::git_config;
use super::quarantine::Quarantine;
use super::snapshot::{Baseline, Body, Item, Role, Snapshot};

const FINDINGS_SHOWN: usize = 20;

pub(super) fn run(
    roots: &[PathBuf],
    baseline: &Baseline,
    git: &Git,
    records: &Path,
    when: &str,
    operator: Operator,
) -> Result<()> {
    let audit = Audit { roots, tree: walk_everything(roots), before: baseline.before(), tips: &baseline.tips, git };
    let quarantine = Quarantine::new(records);
    let shown =
        |path: &Path| display::path(roots.first().and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path));
    let (mut findings, mut failures) = (Vec::new(), Vec::new());
    for (path, item) in baseline.now(roots, &audit.tree) {
        let Some(finding) = audit.judge(&path, &item) else { continue };
        match quarantine.take(&path, &item.body, finding.replacement.as_ref()) {
            Ok(()) => findings.push(format!("  {}: {}", shown(&path), finding.what)),
            Err(error) => failures.push(format!("  {}: {} ({error})", shown(&path), finding.what)),
        }
    }
    if !findings.is_empty() {
        let more = findings.split_off(findings.len().min(FINDINGS_SHOWN)).len();
        findings.extend((more > 0).then(|| format!("  and {more} more")));
        operator.notify(format_args!(
            "quarantined what changed {when} and could run code on this machine:\n{}\n\
             If any of it is wanted, copy it back from {}",
            findings.join("\n"),
            display::path(quarantine.folder())
        ));
    }
    // What is someone else's and closed to us, the sandbox could not write and the operator's git cannot read.
    let hidden = audit.tree.unreadable.iter().filter(|path| access(*path, AccessFlags::X_OK) != Err(Errno::EACCES));
    failures.extend(hidden.map(|path| format!("  {}: a folder that cannot be inspected", shown(path))));
    if !failures.is_empty() {
        let failures = failures.join("\n");
        bail!("these could run code on this machine; remove them before you use git or an agent here:\n{failures}");
    }
    Ok(())
}

/// A folder of ours that cannot be searched is opened: the operator would do that sooner or later.
fn walk_everything(roots: &[PathBuf]) -> Tree {
    loop {
        let tree = Tree::walk(roots, |_| false);
        let opened = tree.unreadable.iter().filter(|path| {
            path.symlink_metadata().is_ok_and(|metadata| {
                let hides = metadata.is_dir() && metadata.mode() & 0o500 != 0o500;
                hides && fs::set_permissions(path, PermissionsExt::from_mode(metadata.mode() | 0o500)).is_ok()
            })
        });
        if opened.count() == 0 {
            return tree;
        }
    }
}

struct Audit<'a> {
    roots: &'a [PathBuf],
    tree: Tree,
    before: Snapshot,
    tips: &'a [Tips],
    git: &'a Git,
}

struct Finding {
    what: String,
    /// What goes in its place.
    replacement: Option<Body>,
}

impl Audit<'_> {
    fn judge(&self, path: &Path, item: &Item) -> Option<Finding> {
        let old = self.before.get(path);
        let untouched = old.is_some_and(|old| old.body == item.body);
        if untouched && (item.leads_to.is_none() || old.is_some_and(|old| old.leads_to == item.leads_to)) {
            return None;
        }
        let leads_to_inspected = item.leads_to.as_ref().is_some_and(|to| self.tree.git_directories.contains(&to.0));
        let what = match (item.role, &item.body) {
            (Role::GitPointer, _) if leads_to_inspected => return None,
            (Role::GitPointer, _) => "a pointer to a repository that could not be inspected",
            (Role::CommonDir, _) if leads_to_inspected && is_linked_worktree(path, item) => return None,
            (Role::CommonDir, _) => "a redirect of git's configuration and hooks",
            (Role::RebasePlan, Body::File { bytes, .. }) if !runs_commands(bytes) => return None,
            (Role::RebasePlan, _) => "an unfinished rebase that runs commands",
            // A new worktree or a copied folder brings the project's own settings and hooks along.
            (Role::AgentSettings | Role::Hook, Body::File { .. }) if old.is_none() && self.is_copy(path, item) => {
                return None;
            }
            (Role::AgentSettings | Role::Hook, Body::File { bytes, mode })
                if self.was_committed(path, bytes, *mode) =>
            {
                return None;
            }
            (Role::AgentSettings, _) => "an agent's or editor's settings",
            (Role::Hook, _) => "a git hook",
            (Role::GitConfig, body) => match self.judge_config(path, body) {
                Ok(finding) => return finding,
                Err(_) => "a git configuration that could not be checked",
            },
        };
        Some(Finding { what: what.into(), replacement: old.filter(|_| !untouched).map(|old| old.body.clone()) })
    }

    fn judge_config(&self, path: &Path, body: &Body) -> Result<Option<Finding>> {
        let Body::File { bytes, mode } = body else { bail!("not a plain file") };
        let old = match self.before.get(path).map(|old| &old.body) {
            Some(Body::File { bytes, .. }) => bytes.as_slice(),
            _ => &[],
        };
        let is_in_project = |work_tree: &str| {
            let place = resolve(&path.with_file_name(work_tree));
            self.roots.iter().any(|root| place.starts_with(root))
                && !self.tree.git_directories.iter().any(|git_directory| place.starts_with(git_directory))
        };
        Ok(git_config::clean(self.git, old, bytes, &is_in_project)?.map(|cleaned| Finding {
            what: display::short_list(&cleaned.keys, 8),
            replacement: Some(Body::File { bytes: cleaned.content, mode: *mode }),
        }))
    }

    /// A work tree that is new may be a checkout of any of the repositories.
    fn was_committed(&self, path: &Path, content: &[u8], mode: u32) -> bool {
        let Some(top) = path.ancestors().skip(1).find(|folder| folder.join(".git").exists()) else { return false };
        let Ok(name) = path.strip_prefix(top) else { return false };
        let is_new = !self.tips.iter().any(|tips| tips.top.0 == top);
        let mut sources = self.tips.iter().filter(|tips| is_new || tips.top.0 == top);
        !self.tree.git_directories.iter().any(|folder| path.starts_with(folder))
            && sources.any(|tips| tips.had(self.git, name, content, mode & 0o111 != 0))
    }

    fn is_copy(&self, path: &Path, item: &Item) -> bool {
        let is_tracked_place = !self.tree.git_directories.iter().any(|folder| path.starts_with(folder));
        is_tracked_place
            && self
                .before
                .iter()
                .any(|(original, old)| original.file_name() == path.file_name() && old.body == item.body)
    }
}

fn is_linked_worktree(commondir: &Path, item: &Item) -> bool {
    let worktrees = commondir.ancestors().nth(2).filter(|folder| folder.ends_with("worktrees"));
    worktrees.and_then(Path::parent).is_some_and(|common| item.leads_to.as_ref().is_some_and(|to| to.0 == common))
}

fn runs_commands(plan: &[u8]) -> bool {
    String::from_utf8_lossy(plan).lines().any(|line| matches!(line.split_whitespace().next(), Some("exec" | "x")))
}
