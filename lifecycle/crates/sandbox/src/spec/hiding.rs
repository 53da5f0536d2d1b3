//! Chooses what a sandbox of any runtime must not find in what it is shown.

use std::collections::BTreeSet;
use std::path::PathBuf;

use palisade_secrets::home_secret_paths;

use super::host_programs;
use super::inputs::SpecInputs;
use super::layout::Layout;

/// Returns the secrets that would otherwise have been in sight.
pub(super) fn mask_secrets(layout: &mut Layout, inputs: &SpecInputs) -> Vec<PathBuf> {
    let is_masked = |path: &PathBuf| !inputs.opened.unmasks(path) && layout.mask(path);
    let masked = secrets(inputs).into_iter().filter(is_masked).collect();
    for path in sockets_and_unsearched_folders(inputs).chain([inputs.host.state.path().to_owned()]) {
        layout.mask(&path);
    }
    host_programs::mask_private_settings(layout, |path| inputs.opened.unmasks(path));
    masked
}

/// Those of the checkout, those of the home, and those that `guard.secretPaths` names elsewhere.
fn secrets(inputs: &SpecInputs) -> BTreeSet<PathBuf> {
    let (home, root) = (&inputs.host.home, inputs.project_root().unwrap_or(inputs.host.state.path()));
    let listed = inputs.settings.guard.secret_paths.iter().filter_map(|pattern| pattern.literal(home, root));
    let elsewhere = home_secret_paths().map(|path| home.join(path)).chain(listed.filter(|it| !it.starts_with(root)));
    let in_checkout = inputs.checkout.iter().flat_map(|checkout| checkout.secrets.iter().cloned());
    elsewhere.filter_map(|path| path.canonicalize().ok()).chain(in_checkout).collect()
}

/// Before Linux 7.1, Landlock cannot stop a connection to a socket that is in sight. And a folder that we could not
/// search may hold secrets, and the sandbox could change its mode.
fn sockets_and_unsearched_folders<'a>(inputs: &'a SpecInputs) -> impl Iterator<Item = PathBuf> + 'a {
    let variables = ["SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST"].into_iter();
    let named = variables.filter_map(|name| inputs.host.variable(name)?.to_str());
    let named = named.map(|value| PathBuf::from(value.trim_start_matches("unix://")));
    let found = inputs.checkout.iter().flat_map(|it| it.tree.sockets.iter().chain(&it.tree.unreadable).cloned());
    named.chain(found).filter_map(|path| path.canonicalize().ok())
}
