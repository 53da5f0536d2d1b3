//! What a container sees of the host: a checkout under the same masks as in a native sandbox, and what was lifted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_access::credentials::Credentials;
use palisade_guard::Fingerprints;
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_project::tree::Tree;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::{crypto, terminal};

use super::hiding::Hiding;
use super::layout::{Content, Layout, Mount};
use super::{OpenedPaths, excludes, repository, tool_settings};

pub(crate) struct Checkout<'a> {
    pub(crate) project: &'a Project,
    pub(crate) tree: &'a Tree,
    pub(crate) secrets: &'a BTreeSet<PathBuf>,
    pub(crate) hooks: Vec<PathBuf>,
    /// Where the container finds it.
    pub(crate) inside: &'a Path,
}

/// Only the mounts' targets are the container's paths.
pub(crate) struct Shared {
    pub(crate) mounts: Vec<Mount>,
    pub(crate) masked: Vec<PathBuf>,
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
}

/// `path`, with `to` in the place of `from`.
pub(crate) fn relocate(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |rest| to.iter().chain(rest).collect())
}

pub(crate) fn plan(
    host: &Host,
    settings: &Settings,
    git: &Git,
    opened: &OpenedPaths,
    credentials: Option<&Credentials>,
    checkout: Option<Checkout>,
) -> Result<Shared> {
    let mut layout = Layout::default();
    let (no_tree, no_secrets) = Default::default();
    let root = checkout.as_ref().map_or(host.state.path(), |checkout| &checkout.project.root);
    let (tree, secrets) =
        checkout.as_ref().map_or((&no_tree, &no_secrets), |checkout| (checkout.tree, checkout.secrets));
    let roots = checkout.as_ref().map(|checkout| checkout.project.roots()).unwrap_or_default();
    let mount = |it: &Checkout| {
        repository::mount(&mut layout, it.project, it.tree, it.hooks.clone(), &opened.unprotected(it.project))
    };
    let protected = checkout.as_ref().map(mount).unwrap_or_default();
    opened.open(&mut layout, &roots, &protected);
    checkout.iter().for_each(|checkout| repository::stand_in_for_other_worktrees(&mut layout, checkout.project));
    opened.exposed.iter().for_each(|(spelt, _)| layout.show(spelt));
    let masked = Hiding { host, settings, opened, root, secrets, tree }.apply(&mut layout);

    let mut git = tool_settings::git(git, host, settings, root, credentials, |_| false);
    git.notices.iter().for_each(terminal::say);
    if let Some(checkout) = &checkout {
        tool_settings::add_entry(&mut git.config, "safe.directory", &checkout.inside.to_string_lossy());
    }
    if let Some(credentials) = credentials {
        git.config = credentials.conceal(&git.config);
        let (path, content) = credentials.trust_bundle(&git.roots);
        layout.put(path, Content::File(content));
    }
    layout.put(tool_settings::GIT_CONFIG, Content::File(git.config));
    layout.put(
        tool_settings::GIT_EXCLUDES,
        Content::File(excludes::with_masks(&git.excludes, root, &masked, &tree.secrets)),
    );
    layout.put(
        Fingerprints::path(),
        Content::File(Fingerprints::of(masked.iter().cloned(), crypto::random_key()?).to_json()),
    );
    let mut mounts = layout.into_mounts();
    if let Some(Checkout { project, inside, .. }) = checkout {
        mounts.iter_mut().for_each(|mount| mount.target = relocate(&mount.target, root, inside));
        // A linked worktree's record names it by the host's path, and `git worktree prune` looks there.
        let pointer = project.outside_git_directory.as_ref().map(|_| root.join(".git"));
        mounts.extend(pointer.map(|target| Mount { target, content: Content::File(String::new()) }));
    }
    Ok(Shared { mounts, masked, protected, writable: [roots, opened.writable.clone()].concat() })
}
