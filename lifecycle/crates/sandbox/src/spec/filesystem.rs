//! A sandbox's file system, and the steps of planning one that are the same on the host's root and on an image's.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_hook::monitor;
use palisade_journal::held::git_config::add_entry;
use palisade_keys::Endpoint;
use palisade_project::TEMPORARY_FOLDERS;
use palisade_project::mask_plan::MaskPlan;
use palisade_secrets::Fingerprints;
use palisade_system::git::Git;
use palisade_system::sandbox_paths::HOOK_SOCKETS;
use palisade_system::{crypto, disk};

use super::inputs::{Notices, Purpose, Root, RunInputs, SpecInputs, Writes};
use super::layout::{Content, Layout, Mount, Overmount};
use super::tool_settings::{self, GitSettings};
use super::{excludes, guard_files, repository};

/// The targets of mounts are the sandbox's paths. Every other path is the host's.
#[derive(Default)]
pub struct FileSystem {
    pub mounts: Vec<Mount>,
    /// The mounts that the host can knock off by replacing a file.
    pub overmounts: Vec<Overmount>,
    /// The secrets that would otherwise have been in sight.
    pub masked: Vec<PathBuf>,
    /// What is read-only in a project that has no broker.
    pub protected: Vec<PathBuf>,
    /// What the broker has to hide in the project. No mount does.
    pub left_to_broker: MaskPlan,
    pub writable: Vec<PathBuf>,
    /// The folder that holds the temporary folders of a run.
    pub kept_tmp: Option<PathBuf>,
}

/// A generated file: its path in the sandbox, and its content.
pub(super) type GeneratedFile = (PathBuf, String);

/// `path`, with `to` in the place of `from`.
pub fn relocate(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |rest| to.iter().chain(rest).collect())
}

/// Mounts the checkout and what `--write` names. Returns what is read-only in the checkout.
pub(super) fn show_writable(layout: &mut Layout, inputs: &SpecInputs, notices: &mut Notices) -> Vec<PathBuf> {
    let Some(checkout) = &inputs.checkout else {
        inputs.opened.bind_writable(layout, &[], &[]);
        return Vec::new();
    };
    let Writes::Direct(protected) = checkout.writes else {
        checkout.project.roots().iter().for_each(|root| layout.bind(root, true));
        inputs.opened.bind_writable(layout, &checkout.project.roots(), &[]);
        return Vec::new();
    };
    let unprotected = inputs.opened.unprotected(checkout.project);
    notices.warnings.extend(repository::linked_settings_notices(checkout.tree, &unprotected));
    let protected = repository::mount(layout, checkout.project, checkout.tree, protected, &unprotected);
    inputs.opened.bind_writable(layout, &checkout.project.roots(), &protected);
    repository::hide_other_worktrees(layout, checkout.project);
    protected
}

/// Puts the temporary folders on disk, so that work which is left there outlasts the run.
pub(super) fn temporary_folders(kept_tmp: &Path) -> Result<Vec<Mount>> {
    let mount = |folder: &str| {
        let path = disk::private_directory(kept_tmp.join(folder[1..].replace('/', "-")))?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o1777))?;
        Ok(Mount { target: folder.into(), content: Content::Host { path, writable: true } })
    };
    TEMPORARY_FOLDERS.into_iter().map(mount).collect()
}

/// `show` tries to bring a path that the settings name into sight, and returns whether it is.
pub(super) fn git_settings(inputs: &SpecInputs, notices: &mut Notices, show: impl FnMut(&Path) -> bool) -> GitSettings {
    let SpecInputs { host, settings, network, .. } = inputs;
    let (git, root) = (Git::new(host, &inputs.writable()), inputs.project_root().unwrap_or(host.state.path()));
    let mut carried = tool_settings::git(&git, host, settings, root, network.credentials.as_ref(), show);
    notices.reminders.append(&mut carried.notices);
    if inputs.task().is_some() {
        // The broker refuses both.
        add_entry(&mut carried.config, "gc.auto", "0");
        add_entry(&mut carried.config, "maintenance.auto", "false");
    }
    if let Some(keys) = inputs.keys() {
        keys.git_settings.iter().for_each(|(key, value)| add_entry(&mut carried.config, key, value));
    }
    carried
}

/// The scripts through which git uses the operator's keys, if it does.
pub(super) fn key_helpers(inputs: &SpecInputs) -> Result<Option<Mount>> {
    let written = match (&inputs.purpose, inputs.proxy_address()) {
        (Purpose::Run(run), Some((_, port))) => run.keys.write(&run.scratch.join("keys"), Endpoint::Proxy(port))?,
        (Purpose::LongLived { keys: Some(keys), .. }, _) => keys.inside.write(keys.folder, Endpoint::Socket)?,
        _ => None,
    };
    let shown = |path| Mount { target: palisade_keys::FOLDER.into(), content: Content::Host { path, writable: false } };
    Ok(written.map(shown))
}

/// The folder in which the sandbox's monitor listens for the hook.
pub(super) fn hook_sockets(inputs: &SpecInputs) -> Option<Mount> {
    let path = match inputs.purpose {
        Purpose::Run(RunInputs { hook_sockets, .. }) => hook_sockets,
        Purpose::LongLived { hook_sockets, .. } => hook_sockets?,
        Purpose::Service { .. } => return None,
    };
    let shown = |target, path, writable| Mount { target, content: Content::Host { path, writable } };
    Some(match inputs.platform.root {
        // Landlock allows a connection only where it allows writing, and the folder must stay the monitor's.
        Root::Host => shown(Path::new(HOOK_SOCKETS).join(monitor::SOCKET), path.join(monitor::SOCKET), true),
        Root::Image(_) | Root::Foreign(_) => shown(HOOK_SOCKETS.into(), path.into(), false),
    })
}

/// The guard's files, git's settings and the login profile.
pub(super) fn generated_files(
    inputs: &SpecInputs,
    git: &GitSettings,
    masked: &[PathBuf],
    search_path: &str,
    notices: &mut Notices,
) -> Result<Vec<GeneratedFile>> {
    let root = inputs.project_root().unwrap_or(inputs.host.state.path());
    let secret_names = inputs.checkout.as_ref().map_or(&[][..], |checkout| &checkout.tree.secrets);
    let mut files = guard_files::generate(inputs, notices)?;
    files.extend([
        (Fingerprints::path(), Fingerprints::of(masked.iter().cloned(), crypto::random_key()?).into_json()),
        (tool_settings::PROFILE.into(), tool_settings::profile(search_path)),
        (tool_settings::GIT_CONFIG.into(), inputs.network.conceal(&git.config)),
        (tool_settings::GIT_ATTRIBUTES.into(), git.attributes.clone()),
        (tool_settings::GIT_EXCLUDES.into(), excludes::with_masks(&git.excludes, root, masked, secret_names)),
    ]);
    Ok(files)
}
