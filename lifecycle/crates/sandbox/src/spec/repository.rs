//! Mounts a project that has no broker, so that daily work goes on while what the host runs stays as it is.

use std::fs;
use std::path::{Path, PathBuf};

use palisade_journal::held::protected::Protected;
use palisade_journal::roots::Roots;
use palisade_project::tree::{self, Tree};
use palisade_project::{self, Project};
use palisade_system::display;

use super::layout::{Content, Layout};

pub(super) const STAND_INS: &str = "/run/palisade/worktrees";

/// Nothing under `opened` is protected. Gives what is read-only.
pub(super) fn mount(
    layout: &mut Layout,
    project: &Project,
    tree: &Tree,
    places: &Protected,
    opened: &[PathBuf],
) -> Vec<PathBuf> {
    let roots = project.roots();
    for root in &roots {
        layout.bind(root, true);
    }
    let git_directory = project.git_directory();
    // A mount point cannot be renamed or replaced, which is all that this one is for.
    if git_directory.is_dir() && is_real(&git_directory) {
        layout.bind(&git_directory, true);
    }
    // Husky writes its hooks anew in every `npm install`, which a read-only mount would fail.
    let named = places.named().filter(|(name, _)| !name.iter().any(|step| step == ".husky"));
    let mut protected = Vec::from_iter(named.filter_map(|(name, _)| Roots::of(project).path_of(name)));
    protected.push(git_directory.join("hooks"));
    protected.extend(tree.settings.iter().cloned());
    protected.extend(Some(project.root.join(".git")).filter(|pointer| pointer.is_file()));
    protected.extend(tree::agent_settings().map(|path| project.root.join(path)));
    protected.retain(|path| is_real(path) && !opened.iter().any(|opened| path.starts_with(opened)));
    protected.sort();
    protected.dedup();
    for path in &protected {
        // `.claude` and its like are pinned too, or the protected file could be moved away with its folder.
        let folders = path.ancestors().skip(1).take_while(|folder| !roots.iter().any(|root| root == folder));
        for folder in folders.filter(|folder| !protected.iter().any(|outer| folder.starts_with(outer))) {
            layout.bind(folder, true);
        }
        layout.bind(path, false);
    }
    protected
}

/// A line for each of our settings files that is a link, and so cannot be protected.
pub(super) fn linked_settings_notices(tree: &Tree, opened: &[PathBuf]) -> Vec<String> {
    let links = tree.settings.iter().filter(|file| file.is_symlink() && !opened.iter().any(|it| file.starts_with(it)));
    let remedy =
        "so it cannot be made read-only, and the sandbox can weaken it; replace the symlink with the file itself";
    links.map(|link| format!("{} is a symlink, {remedy}", display::path(link))).collect()
}

/// Whether `path` exists, with no link on the way.
fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Their folders are out of sight, so `git worktree prune` would take their index and HEAD for rubbish.
/// `git gc` has to write there, so each record is made to name an empty stand-in.
pub(super) fn hide_other_worktrees(layout: &mut Layout, project: &Project) {
    let records = fs::read_dir(project.git_directory().join("worktrees")).into_iter().flatten().flatten();
    for record in records {
        let link = record.path().join("gitdir");
        let pointer = palisade_project::worktree_pointer(&record.path());
        if is_real(&link) && pointer.is_some_and(|pointer| pointer.exists() && !layout.shows(&pointer)) {
            let stand_in = format!("{STAND_INS}/{}/.git", record.file_name().to_string_lossy());
            // Pinned, or a link in its place could lead the host's git to another repository.
            record.path().ancestors().take(2).for_each(|folder| layout.bind(folder, true));
            layout.put(link, Content::File(format!("{stand_in}\n")));
            layout.put(stand_in, Content::File(String::new()));
        }
    }
}
