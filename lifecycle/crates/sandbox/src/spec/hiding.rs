//! Chooses what a sandbox of any runtime must not find in what it is shown.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use palisade_agents::launch::Extensions;
use palisade_journal::roots::Roots;
use palisade_policies::text;
use palisade_project::mask_plan::MaskPlan;
use palisade_project::masks::is_secret_name;
use palisade_project::tree::Tree;
use palisade_project::{git_settings, unmatched};
use palisade_secrets::environment_file::{SIZE_LIMIT, TEMPLATES, is_environment_file};
use palisade_secrets::home_secret_paths;
use palisade_system::beneath::Beneath;
use palisade_system::display;
use palisade_system::raw_path::RawPath;

use super::inputs::{Checkout, Notices, SpecInputs};
use super::layout::{Content, Layout};
use super::{host_programs, opened_paths, task};

/// Returns the secrets that would otherwise have been in sight.
pub(super) fn mask_secrets(layout: &mut Layout, inputs: &SpecInputs, notices: &mut Notices) -> Vec<PathBuf> {
    let more = [misspelt(inputs, notices), task::hide_checkout(layout, inputs)].concat();
    let is_masked = |path: &PathBuf| !inputs.opened.unmasks(path) && layout.mask(path);
    let masked: Vec<_> = secrets(inputs).into_iter().chain(more).filter(is_masked).collect();
    for path in masked.iter().filter(|_| !inputs.has_broker()) {
        redacted(inputs, path).into_iter().for_each(|text| layout.put(path, Content::File(text)));
    }
    let sockets = Vec::from_iter(inputs.opened.writable.iter().filter(|path| opened_paths::is_socket(path)));
    notices.warnings.extend(sockets.iter().map(|socket| {
        format!(
            "{} is open to the sandbox: the program that listens there acts outside the sandbox, and Palisade does \
             not check what it does",
            display::path(socket)
        )
    }));
    let is_opened_pipe =
        |path: &PathBuf| inputs.opened.unmasks(path) && path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    let others =
        sockets_and_unsearched_folders(inputs).filter(|path| !is_opened_pipe(path) && !sockets.contains(&path));
    for path in others.chain([inputs.host.state.path().to_owned()]) {
        layout.mask(&path);
    }
    host_programs::mask_private_settings(layout, |path| inputs.opened.unmasks(path));
    masked
}

/// A skill or a hook often keeps its key in a `.env` beside it, and a clone its token in its git settings.
pub(super) fn mask_secrets_of_agent(layout: &mut Layout, inputs: &SpecInputs, extensions: &Extensions) -> Vec<PathBuf> {
    let roots =
        Vec::from_iter(extensions.shown.iter().filter_map(|it| it.canonicalize().ok()).filter(|it| it.is_dir()));
    let tree = Tree::walk(&roots, |path, is_own| is_own && is_secret_name(path));
    let configs = tree.git_directories.iter().map(|folder| folder.join("config"));
    configs
        .filter(|config| git_settings::may_have_credentials(config))
        .chain(tree.secrets)
        .chain(extensions.with_secrets.iter().filter_map(|it| it.canonicalize().ok()))
        .filter(|path| !path.is_symlink() && !inputs.opened.unmasks(path) && layout.mask(path))
        .collect()
}

/// What a broker would show of the environment file at `path`, or git's settings, if it is the checkout's.
fn redacted(inputs: &SpecInputs, path: &Path) -> Option<String> {
    let project = &inputs.checkout.as_ref()?.project;
    let root = project.roots().into_iter().find(|root| path.starts_with(root))?;
    let patterns = &inputs.settings.guard.secret_paths;
    let read = |path: &Path| {
        let bytes = Beneath::open(&root).ok()?.read(path.strip_prefix(&root).ok()?, SIZE_LIMIT).ok()?;
        let is_listed = patterns.iter().any(|pattern| pattern.covers(path, &inputs.host.home, &project.root));
        (!is_listed).then(|| text::decode(&bytes).text.into_owned())
    };
    if let Some(shown) = read(path).and_then(|real| git_settings::without_credentials(path, &real)) {
        return Some(shown);
    }
    let real = Some(path).filter(|path| is_environment_file(path)).and_then(read)?;
    let template = TEMPLATES.iter().find_map(|name| read(&path.with_file_name(name)));
    Some(inputs.network.redaction().apply(&real, &template.unwrap_or_default()))
}

/// Leaves the checkout to the broker, if there is one. Call it once everything is masked.
pub(super) fn leave_to_broker(layout: &mut Layout, inputs: &SpecInputs) -> MaskPlan {
    let Some(Checkout { project, tree, masks, .. }) = inputs.checkout.as_ref().filter(|_| inputs.has_broker()) else {
        return MaskPlan::default();
    };
    let roots = Roots::of(project);
    let names = |paths: Vec<PathBuf>| Vec::from_iter(paths.iter().filter_map(|path| roots.name_of(path)).map(RawPath));
    let with_secrets = tree.secrets.iter().filter_map(|path| path.parent()).map(Path::to_owned);
    let mut likely = Vec::from_iter(BTreeSet::from_iter(with_secrets.chain(tree.apps.iter().cloned())));
    likely.sort_by_key(|folder| folder.iter().count());
    MaskPlan {
        masked: names(project.roots().iter().flat_map(|root| layout.bind_bare(root)).collect()),
        opened: names(inputs.opened.all().cloned().collect()),
        tracked: names(masks.tracked.clone()),
        likely_folders: names(likely),
        redaction: inputs.network.redaction(),
    }
}

/// Those of the checkout, those of the home, and those that `guard.secretPaths` names elsewhere.
fn secrets(inputs: &SpecInputs) -> BTreeSet<PathBuf> {
    let (home, root) = (&inputs.host.home, inputs.project_root().unwrap_or(inputs.host.state.path()));
    let listed = inputs.settings.guard.secret_paths.iter().filter_map(|pattern| pattern.literal(home, root));
    let elsewhere = home_secret_paths().map(|path| home.join(path)).chain(listed.filter(|it| !it.starts_with(root)));
    let in_checkout = inputs.checkout.iter().flat_map(|checkout| checkout.masks.files.iter().cloned());
    elsewhere.filter_map(|path| path.canonicalize().ok()).chain(in_checkout).collect()
}

/// Names the entries of `guard.secretPaths` that match nothing, and returns what they probably mean.
fn misspelt(inputs: &SpecInputs, notices: &mut Notices) -> Vec<PathBuf> {
    let Some(Checkout { project, tree, .. }) = &inputs.checkout else { return Vec::new() };
    let entries = unmatched::find(&inputs.settings.guard.secret_paths, &tree.secrets, &inputs.host.home, &project.root);
    for entry in &entries {
        if entry.near.is_empty() { &mut notices.reminders } else { &mut notices.warnings }.push(entry.notice());
    }
    let near = entries.into_iter().flat_map(|entry| entry.near);
    near.filter_map(|path| path.canonicalize().ok()).filter(|path| path.starts_with(&project.root)).collect()
}

/// Before Linux 7.1, Landlock cannot stop a connection to a socket that is in sight. And a folder that we could not
/// search may hold secrets, and the sandbox could change its mode.
fn sockets_and_unsearched_folders<'a>(inputs: &'a SpecInputs) -> impl Iterator<Item = PathBuf> + 'a {
    let variables = ["SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST"].into_iter();
    let named = variables.filter_map(|name| inputs.host.variable(name)?.to_str());
    let named = named.map(|value| PathBuf::from(value.trim_start_matches("unix://")));
    let found = inputs.checkout.iter().flat_map(|it| it.tree.channels.iter().chain(&it.tree.unreadable).cloned());
    named.chain(found).filter_map(|path| path.canonicalize().ok())
}
