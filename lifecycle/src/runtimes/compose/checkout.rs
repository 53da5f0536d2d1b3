//! A sandbox's live checkout: its masks, its read-only files, and the audit of what was planted in it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use palisade_access::credentials::Credentials;
use palisade_journal::exit_audit::{self, LongLivedAudit};
use palisade_policies::settings::Settings;
use palisade_project::Project;
use palisade_project::masks::{self, Masks};
use palisade_project::tree::Tree;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::raw_path::RawPath;
use palisade_system::sandbox_paths::{CHECKOUT, PROGRAM};
use palisade_system::terminal::say;
use palisade_system::{disk, display, hostile};
use serde::{Deserialize, Serialize};

use super::{Applied, Sandbox, applied};
use crate::containers::{EngineKind, User};
use crate::plan::shared::{self, Shared};
use crate::plan::{Content, OpenedPaths};
use crate::sandboxes::{SandboxEntry, SettingsLayers, blueprint};

pub(crate) const UNCOVERED_VERB: &str = "__uncovered";

/// With the project's own, so that what was quarantined outlasts the sandbox.
fn records(host: &Host, entry: &SandboxEntry, root: &Path) -> Result<PathBuf> {
    disk::private_directory(host.state.project(root)?.join(exit_audit::SANDBOXES).join(entry.name.as_str()))
}

/// What the sandbox sees of the host. Nothing of it may be running: it could swap a path between our look and the engine's.
pub(crate) fn share(
    host: &Host,
    entry: &SandboxEntry,
    root: Option<&Path>,
    settings: &Settings,
    credentials: Option<&Credentials>,
    user: User,
) -> Result<(Shared, Option<applied::Checkout>)> {
    let Some(root) = root else { return Ok((blueprint::without_checkout(host, entry, settings, credentials)?, None)) };
    let project = Project::at(root);
    host.operator.notify_each(project.repository_notice());
    let opened = OpenedPaths::resolve(settings, host, &project)?;
    let git = Git::new(host, &[project.roots(), opened.writable.clone()].concat());
    if std::os::unix::fs::MetadataExt::uid(&root.metadata()?) != user.id {
        let shown = display::quoted(&display::path(root));
        say(format_args!(
            "{shown} is not the sandbox user's, who may be unable to write it; to hand it over: chown -R {user} {shown}"
        ));
    }
    let tree = Tree::walk(&project.roots(), masks::secret_test(settings, host, root));
    // The sandbox cannot write that folder, so what changes there over the days is the operator's doing.
    let hooks = Some(project.git_directory().join("hooks")).filter(|hooks| hooks.is_dir() && !hooks.is_symlink());
    let exempt = Vec::from_iter(opened.unprotected(&project).into_iter().chain(hooks));
    let hooks = LongLivedAudit::at(&project, &records(host, entry, root)?, &git, host.operator).open(&tree, &exempt)?;
    let project_records = host.state.project(root)?;
    let masks = Masks::choose(&project, &tree, &git, &project_records)?;
    masks.follow(&project_records)?;
    let checkout =
        shared::Checkout { project: &project, tree: &tree, secrets: &masks.files, hooks, inside: Path::new(CHECKOUT) };
    let shared = shared::plan(host, settings, &git, &opened, credentials, Some(checkout))?;
    let expose =
        format!("palisade sandbox install {} --name {} --yes --expose", EngineKind::of(settings.runtime)?, entry.name);
    host.operator.notify_each(masks::notices(&shared.masked, &masks.tracked, &host.directory, &expose));
    let sources = shared.mounts.iter().filter_map(|mount| match &mount.content {
        Content::Host { path, .. } => Some(path.clone()),
        _ => None,
    });
    let (root, protected) = (root.into(), shared.protected.clone());
    let record = applied::Checkout { root, sources: sources.collect(), protected, exempt, masks: masks.mark() };
    Ok((shared, Some(record)))
}

fn with_watch(
    host: &Host,
    entry: &SandboxEntry,
    root: &Path,
    work: impl FnOnce(&LongLivedAudit) -> Result<()>,
) -> Result<()> {
    let project = Project::at(root);
    work(&LongLivedAudit::at(&project, &records(host, entry, root)?, &Git::new(host, &project.roots()), host.operator))
}

fn follow_masks(host: &Host, applied::Checkout { root, masks, .. }: &applied::Checkout) -> Result<()> {
    let git = Git::new(host, &Project::at(root).roots());
    masks::find_again(masks, root, &git, &host.state.project(root)?, host)
}

/// Quarantines what has been planted so far.
pub(crate) fn audit(host: &Host, entry: &SandboxEntry, applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    with_watch(host, entry, &checkout.root, |watch| watch.audit()).and(follow_masks(host, checkout))
}

/// The last audit, once nothing of the sandbox runs.
pub(super) fn close(host: &Host, entry: &SandboxEntry, applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    close_at(host, entry, &checkout.root).and(follow_masks(host, checkout))
}

pub(super) fn close_at(host: &Host, entry: &SandboxEntry, root: &Path) -> Result<()> {
    with_watch(host, entry, root, |watch| watch.close())
}

/// Before earlier mounts are used again.
pub(super) fn reopen(host: &Host, entry: &SandboxEntry, applied: &Applied) -> Result<()> {
    let Some(checkout) = &applied.checkout else { return Ok(()) };
    for source in &checkout.sources {
        ensure!(source.canonicalize().is_ok_and(|real| real == *source), "{} has moved", display::path(source));
    }
    ensure!(checkout.masks.iter().all(masks::MaskedInode::is_in_place), "a masked file has moved");
    let tree = Tree::walk(&Project::at(&checkout.root).roots(), |_| false);
    with_watch(host, entry, &checkout.root, |watch| watch.open(&tree, &checkout.exempt).map(drop))
}

/// Paths in the sandbox.
#[derive(Default, Deserialize, Serialize)]
struct Covers {
    masked: Vec<RawPath>,
    read_only: Vec<RawPath>,
}

/// A line on the secrets and protected files that lie open in the running sandbox, if any do.
///
/// A mount stands on a file, so it is lost when an editor replaces that, and a new secret has none.
pub(crate) fn uncovered(sandbox: &Sandbox, applied: &Applied, host: &Host) -> Result<Option<String>> {
    let Some(checkout) = &applied.checkout else { return Ok(None) };
    let (project, settings) = (Project::at(&checkout.root), SettingsLayers::of(&sandbox.entry)?.load_trusted()?);
    let opened = OpenedPaths::resolve(&settings, host, &project)?;
    let tree = Tree::walk(&project.roots(), masks::secret_test(&settings, host, &project.root));
    let masks = Masks::choose(&project, &tree, &Git::new(host, &project.roots()), &host.state.project(&project.root)?)?;
    let inside = |path: &PathBuf| RawPath(shared::relocate(path, &project.root, Path::new(CHECKOUT)));
    let covers = Covers {
        masked: masks.files.iter().filter(|path| !opened.unmasks(path)).map(inside).collect(),
        read_only: checkout.protected.iter().map(inside).collect(),
    };
    let mut exec = sandbox.engine.command()?;
    exec.args(["exec", "--interactive", &applied.container, PROGRAM, UNCOVERED_VERB]);
    let answer = hostile::ask(&mut exec, &serde_json::to_vec(&covers)?).context("cannot look at the masks")?;
    let open: Vec<RawPath> = serde_json::from_str(&answer).context("cannot look at the masks")?;
    let names: Vec<String> = open.iter().map(|path| display::typed(&path.0, Path::new(CHECKOUT))).collect();
    Ok((!names.is_empty())
        .then(|| format!("new or replaced since the start, and so not covered: {}", display::some_of(&names, 8))))
}

/// In the sandbox.
pub(crate) fn list_uncovered() -> Result<()> {
    let Covers { masked, read_only } = serde_json::from_reader(io::stdin())?;
    let shows = |path: &RawPath| path.0.metadata().is_ok_and(|found| found.len() > 0) && File::open(&path.0).is_ok();
    let is_writable = |path: &RawPath| statvfs(&path.0).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY));
    let open: Vec<_> =
        masked.iter().filter(|path| shows(path)).chain(read_only.iter().filter(|path| is_writable(path))).collect();
    Ok(serde_json::to_writer(io::stdout(), &open)?)
}
