//! What differs in a sandbox whose project is a task.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use palisade_project::masks;
use palisade_project::tree::Tree;
use palisade_system::{display, tasks};

use super::inputs::{Root, SpecInputs};
use super::layout::{Content, Layout};

/// For a sandbox that has no broker, for the reason `why`.
pub fn why_no_task(why: &str) -> String {
    format!(
        "a task cannot run here: only the journal's broker can confine it to its own branch, and {why}. Give the \
         agent a clone of its own instead"
    )
}

/// What stands for the checkout's `path` in the task at `root`.
fn twin(path: &Path, checkout: &Path, root: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(checkout).ok().filter(|_| checkout != root)?;
    rest.components().all(|step| step != Component::ParentDir).then(|| root.iter().chain(rest).collect())
}

/// The checkout's folders are shown where they are. So is a secret file, which the task has a link to.
pub(super) fn exposed(path: PathBuf, checkout: &Path, root: &Path) -> PathBuf {
    let is_own =
        |twin: &PathBuf| twin == root || twin.canonicalize().is_ok_and(|it| it.starts_with(root) && !it.is_dir());
    twin(&path, checkout, root).filter(is_own).unwrap_or(path)
}

/// `None` if the task does not have it.
pub(super) fn writable(path: PathBuf, checkout: &Path, root: &Path) -> Option<PathBuf> {
    twin(&path, checkout, root).map_or(Some(path), |twin| twin.exists().then_some(twin))
}

/// Puts the checkout out of sight, also where a folder above it is shown. Returns the secrets in what stays in sight.
pub(super) fn hide_checkout(layout: &mut Layout, inputs: &SpecInputs) -> Vec<PathBuf> {
    let Some(root) = inputs.task().and(inputs.project_root()) else { return Vec::new() };
    let checkout = inputs.host.state.checkout_of(root);
    layout.mask(&checkout);
    if matches!(inputs.platform.root, Root::Host) {
        // Or what an agent writes to that path would go into its private home, unnoticed.
        layout.put(&checkout, Content::EmptyDirectory);
        // A manifest names such a package as `../NAME`.
        for path in inputs.opened.all().filter(|path| path.parent() == checkout.parent() && path.is_dir()) {
            let place = path.file_name().map(|name| root.with_file_name(name)).filter(|place| place != root);
            let content = Content::Host { path: path.clone(), writable: inputs.opened.writable.contains(path) };
            place.into_iter().for_each(|place| layout.put(place, content.clone()));
        }
    }
    let mut shown = Vec::from_iter(inputs.opened.all().filter(|it| it.starts_with(&checkout)).cloned());
    shown.iter().for_each(|path| layout.show(path));
    shown.retain(|path| path.is_dir());
    let tree = Tree::walk(&shown, masks::secret_filter(inputs.settings, inputs.host, &checkout));
    tree.secrets.iter().chain(&tree.channels).filter_map(|path| path.canonicalize().ok()).collect()
}

pub(super) fn require_confinement(inputs: &SpecInputs) -> Result<()> {
    let (Some(name), Some(root), state) = (inputs.task(), inputs.project_root(), &inputs.host.state) else {
        return Ok(());
    };
    let Some(checkout) = inputs.checkout.as_ref().filter(|_| inputs.has_broker()) else {
        bail!("{}", why_no_task("this sandbox has none"))
    };
    ensure!(
        matches!(inputs.platform.root, Root::Host) || !nix::unistd::geteuid().is_root(),
        "task {name} is owned by root, and a container's user could not write it. Run palisade as an ordinary user \
         who owns the checkout, or use the task natively: palisade run --task {name}"
    );
    let closed = [state.checkout_of(root), checkout.project.git_directory(), state.tasks()];
    let worktrees = std::fs::read_dir(closed[1].join("worktrees")).into_iter().flatten().flatten();
    let worktrees = worktrees.filter_map(|it| Some(palisade_project::worktree_pointer(&it.path())?.parent()?.into()));
    let closed = Vec::from_iter(closed.into_iter().chain(worktrees));
    for path in inputs.opened.writable.iter().filter(|path| !path.starts_with(root)) {
        ensure!(
            !closed.iter().any(|folder| folder.starts_with(path) || path.starts_with(folder)),
            "--write {}: task {name} could change your checkout, its repository or another worktree through it; \
             name something narrower",
            display::path(path)
        );
    }
    Ok(())
}

pub(super) fn briefing(inputs: &SpecInputs) -> Option<String> {
    let name = inputs.task()?;
    Some(format!(
        "You are in the task `{name}`: a git worktree of your own, on the branch `{}`. Other agents may be at work in \
         other tasks. Commit on this branch and stay on it. You can rebase, merge, fetch and stash, but you cannot make, \
         move or delete any other branch, add a worktree or run `git gc`: those fail with \"Operation not permitted\". \
         The operator reviews your work with `palisade diff {name}`, and merges it with `palisade task accept {name}`.",
        tasks::branch_of(name)
    ))
}
