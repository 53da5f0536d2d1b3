//! Chooses what a sandbox of any runtime must not find in what it is shown.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use palisade_policies::secrets::home_secret_paths;
use palisade_policies::settings::Settings;
use palisade_project::tree::Tree;
use palisade_system::host::Host;

use super::layout::Layout;
use super::{OpenedPaths, system};

pub(super) struct Hiding<'a> {
    pub(super) host: &'a Host,
    pub(super) settings: &'a Settings,
    pub(super) opened: &'a OpenedPaths,
    pub(super) root: &'a Path,
    /// Those in the project.
    pub(super) secrets: &'a BTreeSet<PathBuf>,
    pub(super) tree: &'a Tree,
}

impl Hiding<'_> {
    /// Gives the secrets that would otherwise have been in sight.
    pub(super) fn apply(&self, layout: &mut Layout) -> Vec<PathBuf> {
        let Self { host, root, .. } = *self;
        let listed = self.settings.guard.secret_paths.iter().filter_map(|pattern| pattern.literal(&host.home, root));
        let elsewhere =
            home_secret_paths().map(|path| host.home.join(path)).chain(listed.filter(|path| !path.starts_with(root)));
        let secrets: BTreeSet<PathBuf> =
            elsewhere.filter_map(|path| path.canonicalize().ok()).chain(self.secrets.clone()).collect();
        let masked = secrets.into_iter().filter(|path| !self.opened.unmasks(path) && layout.mask(path)).collect();

        // Before Linux 7.1, Landlock cannot stop a connection to a socket that is in sight. And a folder that we
        // could not search may hold secrets, and the sandbox could change its mode.
        let named = ["SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST"]
            .into_iter()
            .filter_map(|name| host.variable(name)?.to_str());
        let sockets = named
            .map(|value| PathBuf::from(value.trim_start_matches("unix://")))
            .chain(self.tree.sockets.iter().chain(&self.tree.unreadable).cloned());
        for path in sockets.filter_map(|path| path.canonicalize().ok()).chain([host.state.path().to_owned()]) {
            layout.mask(&path);
        }
        system::mask_private_settings(layout, |path| self.opened.unmasks(path));
        masked
    }
}
