//! A record of every file in a project that git or an agent on the host takes commands from.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palisade_project::tree::Tree;
use palisade_project::{self, Project};
use palisade_system::beneath::Beneath;
use palisade_system::git::{self, Git};
use palisade_system::paths::resolve;
use palisade_system::raw_path::{self, RawPath};
use serde::{Deserialize, Serialize};

use super::committed::Tips;

/// A larger file is known by its size and change time, and cannot be put back.
const CONTENT_LIMIT: u64 = 1024 * 1024;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) enum Role {
    Hook,
    GitConfig,
    CommonDir,
    GitPointer,
    RebasePlan,
    AgentSettings,
}

const IN_A_GIT_DIRECTORY: [(&str, Role); 5] = [
    ("hooks", Role::Hook),
    ("config", Role::GitConfig),
    ("config.worktree", Role::GitConfig),
    ("commondir", Role::CommonDir),
    ("rebase-merge/git-rebase-todo", Role::RebasePlan),
];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) enum Body {
    File { bytes: Vec<u8>, mode: u32 },
    Link(#[serde(with = "raw_path")] PathBuf),
    Opaque { size: u64, changed: (i64, i64) },
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Item {
    pub(super) role: Role,
    pub(super) body: Body,
    /// For a link or a pointer, which can be turned elsewhere without being touched.
    pub(super) leads_to: Option<RawPath>,
}

pub(super) type Snapshot = BTreeMap<PathBuf, Item>;

#[derive(Deserialize, Serialize)]
pub(super) struct Baseline {
    items: Vec<(RawPath, Item)>,
    /// Places that the configuration or a link named at the start.
    named: Vec<(RawPath, Role)>,
    exempt: Vec<RawPath>,
    #[serde(default)]
    pub(super) tips: Vec<Tips>,
}

impl Baseline {
    pub(super) fn take(project: &Project, tree: &Tree, git: &Git) -> Self {
        let roots = project.roots();
        let inside = |path: &Path| roots.iter().any(|root| path.starts_with(root) && path != root);
        let mut named = named_by_configuration(project, tree, git);
        named.retain(|(path, _)| inside(path));
        let mut places = usual_places(tree);
        places.extend(named.iter().cloned());
        let mut items = Snapshot::new();
        while let Some((path, role)) = places.pop() {
            capture(&roots, &path, role, &mut items, &mut |through| {
                let target = (resolve(through), role);
                if inside(&target.0) && role != Role::GitPointer && !named.contains(&target) {
                    named.push(target.clone());
                    places.push(target);
                }
            });
        }
        Self {
            items: items.into_iter().map(|(path, item)| (RawPath(path), item)).collect(),
            named: named.into_iter().map(|(path, role)| (RawPath(path), role)).collect(),
            exempt: Vec::new(),
            tips: work_trees(tree)
                .filter(|top| top.starts_with(&project.root))
                .map(|top| Tips::take(top, git))
                .collect(),
        }
    }

    pub(super) fn exempt(&mut self, paths: &[PathBuf]) {
        self.exempt.extend(paths.iter().cloned().map(RawPath));
    }

    pub(super) fn before(&self) -> Snapshot {
        self.items.iter().map(|(path, item)| (path.0.clone(), item.clone())).collect()
    }

    pub(super) fn now(&self, roots: &[PathBuf], tree: &Tree) -> Snapshot {
        let mut items = Snapshot::new();
        let named = self.named.iter().map(|(path, role)| (path.0.clone(), *role));
        // A relative hook path holds in a new worktree too.
        let relative = self
            .named
            .iter()
            .filter(|(_, role)| *role == Role::Hook)
            .filter_map(|(path, _)| path.0.strip_prefix(roots.first()?).ok());
        let is_new = |pointer: &&PathBuf| !self.items.iter().any(|(path, _)| path.0 == **pointer);
        let in_new_trees = relative.flat_map(|hooks| {
            tree.git_pointers.iter().filter(is_new).map(move |pointer| (pointer.with_file_name(hooks), Role::Hook))
        });
        for (path, role) in usual_places(tree).into_iter().chain(named).chain(in_new_trees) {
            capture(roots, &path, role, &mut items, &mut |_| ());
        }
        items.retain(|path, _| !self.exempt.iter().any(|exempt| path.starts_with(&exempt.0)));
        items
    }

    /// Husky's are left out: it writes them anew in every `npm install`, which a read-only mount would fail.
    pub(super) fn hooks_in_work_tree(&self) -> Vec<PathBuf> {
        let hooks = self.named.iter().filter(|(_, role)| *role == Role::Hook).map(|(path, _)| path.0.clone());
        hooks.filter(|path| !path.iter().any(|name| name == ".husky")).collect()
    }
}

fn usual_places(tree: &Tree) -> Vec<(PathBuf, Role)> {
    let in_git =
        tree.git_directories.iter().flat_map(|git| IN_A_GIT_DIRECTORY.map(|(name, role)| (git.join(name), role)));
    let pointers = tree.git_pointers.iter().map(|path| (path.clone(), Role::GitPointer));
    let settings = tree.agent_settings.iter().map(|path| (path.clone(), Role::AgentSettings));
    in_git.chain(pointers).chain(settings).collect()
}

/// The folders that have a `.git`.
fn work_trees(tree: &Tree) -> impl Iterator<Item = &Path> {
    tree.git_directories
        .iter()
        .chain(&tree.git_pointers)
        .filter(|path| path.ends_with(".git"))
        .filter_map(|path| path.parent())
}

/// The hook folder and the included files of each repository.
fn named_by_configuration(project: &Project, tree: &Tree, git: &Git) -> Vec<(PathBuf, Role)> {
    let mut named = Vec::new();
    for top in work_trees(tree).filter(|top| top.starts_with(&project.root)) {
        let git_directory = if top == project.root {
            Some(project.git_directory())
        } else {
            palisade_project::follow_pointer(&top.join(".git"))
        };
        for (key, value) in git.config(top, &[]).unwrap_or_default() {
            match git::split_key(&key) {
                // Our own call turns hooks off with this value, and git lists that too.
                ("core", None, "hookspath") if value != "/dev/null" => {
                    let hooks = resolve(&top.join(value));
                    // Husky's hooks in `.husky/_` only call the scripts one folder up.
                    let scripts = hooks.parent().filter(|_| hooks.ends_with(".husky/_")).unwrap_or(&hooks);
                    named.push((scripts.to_owned(), Role::Hook));
                }
                ("include" | "includeif", _, "path") => {
                    named.extend(git_directory.iter().map(|folder| (resolve(&folder.join(&value)), Role::GitConfig)));
                }
                _ => {}
            }
        }
    }
    named
}

/// Records what is at `path` and below it. A link on the way is recorded in its stead, and `on_link` gets the path
/// that goes through it.
fn capture(roots: &[PathBuf], path: &Path, role: Role, items: &mut Snapshot, on_link: &mut impl FnMut(&Path)) {
    let below_root = path.ancestors().take_while(|step| !roots.iter().any(|root| root == step));
    let first_link = below_root.filter(|step| step.is_symlink()).last();
    let mut pending = vec![first_link.unwrap_or(path).to_owned()];
    while let Some(found) = pending.pop() {
        let Ok(metadata) = found.symlink_metadata() else { continue };
        if metadata.is_dir() {
            if matches!(role, Role::Hook | Role::AgentSettings) {
                pending.extend(fs::read_dir(&found).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            continue;
        }
        if role == Role::Hook && found.extension().is_some_and(|extension| extension == "sample") {
            continue;
        }
        let opaque = Body::Opaque { size: metadata.len(), changed: (metadata.ctime(), metadata.ctime_nsec()) };
        let body = if metadata.is_symlink() {
            on_link(if first_link.is_some() { path } else { &found });
            fs::read_link(&found).map_or(opaque, Body::Link)
        } else {
            let bytes = Beneath::open(Path::new("/")).and_then(|top| top.read(&found, CONTENT_LIMIT));
            bytes.map_or(opaque, |bytes| Body::File { bytes, mode: metadata.mode() & 0o777 })
        };
        let leads_to = match role {
            Role::GitPointer => palisade_project::follow_pointer(&found),
            Role::CommonDir => palisade_project::path_in_file(&found, b"").map(|to| resolve(&found.with_file_name(to))),
            _ => metadata.is_symlink().then(|| found.canonicalize().ok()).flatten(),
        };
        items.insert(found, Item { role, body, leads_to: leads_to.map(RawPath) });
    }
}
