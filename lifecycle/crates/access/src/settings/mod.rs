//! Loads, edits and trusts settings. Unlike the hook, a sandbox does not start on settings that are in doubt.

mod edit;
mod field;
pub mod template;
pub mod trust;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_policies::settings::{AGENTFILE, FILE_NAME, Settings, Sources, TrustRequest};
use palisade_system::display;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

pub use self::edit::{add, change, changed, try_change, with_additions};
pub use self::field::{fields, set_field, with_field};

/// The operator's own settings for one project. They lie in the state home, out of the agent's reach.
pub fn remembered_file(state: &StateHome, root: &Path) -> PathBuf {
    state.find_project(root).settings_file()
}

/// The layers of `palisade run` in the project at `root`.
pub fn project_sources(state: &StateHome, root: &Path) -> Sources {
    let mut sources = Sources::discover(root);
    let project = state.find_project(root);
    (sources.own, sources.related) = (Some(project.settings_file()), project.related_settings_files());
    sources
}

/// Those without the project's own file, which an agent may have written.
pub fn operators_sources(state: &StateHome, root: &Path) -> Sources {
    let mut sources = project_sources(state, root);
    sources.project = None;
    sources
}

pub fn operators(state: &StateHome, root: &Path) -> Result<Settings> {
    load_trusted(&operators_sources(state, root), Settings::default())
}

/// As [`project_sources`], with every file of the project from the current directory upward. The nearest comes last. All of them
/// count, so that one which an agent adds cannot hide another.
pub fn nearby_sources(host: &Host, root: &Path) -> Sources {
    let start = if host.directory.starts_with(root) { &host.directory } else { root };
    let is_searched =
        |folder: &&Path| folder.starts_with(root) || palisade_project::why_not_shareable(folder, host).is_none();
    let folders = Vec::from_iter(start.ancestors().take_while(is_searched));
    let files = folders.iter().rev().flat_map(|folder| [AGENTFILE, FILE_NAME].map(|name| folder.join(name)));
    let mut sources = project_sources(&host.state, root);
    if let Some(project) = &mut sources.project {
        project.files = files.collect();
    }
    sources
}

/// Those that exist.
pub fn project_files(sources: &Sources) -> Vec<PathBuf> {
    sources.project.iter().flat_map(|project| &project.files).filter(|file| file.exists()).cloned().collect()
}

/// The project's files that would loosen something, and are not trusted.
pub fn requests(sources: &Sources, built_in: Settings) -> Result<Vec<TrustRequest>> {
    let loaded = sources.load(built_in);
    loaded.problems.first().map_or(Ok(loaded.requests), |problem| bail!("{problem}"))
}

/// Asks nothing: what the project's file would loosen is left out.
pub fn load_trusted(sources: &Sources, built_in: Settings) -> Result<Settings> {
    let loaded = sources.load(built_in);
    loaded.problems.first().map_or(Ok(loaded.settings), |problem| bail!("{problem}"))
}

/// Asks the `operator` about whatever the project's file would loosen.
pub fn load(mut sources: Sources, built_in: Settings, operator: Operator) -> Result<Settings> {
    let loaded = sources.load(built_in.clone());
    if let Some(problem) = loaded.problems.first() {
        bail!("{problem}");
    }
    let (Some(request), Some(project)) = (loaded.requests.first(), &mut sources.project) else {
        return Ok(loaded.settings);
    };
    let (asks, pin) = (trust::describe(request)?, request.pin());
    match operator.confirm(format_args!("{asks}\n`palisade trust` allows it permanently. Allow this for one run?"))? {
        // If the file has changed in the meantime, the pin does not fit, and the question comes again.
        Some(true) => {
            project.agreed.push(pin);
            load(sources, built_in, operator)
        }
        Some(false) => bail!("not started"),
        None => {
            let folder = request.file.parent().filter(|folder| std::env::current_dir().ok().as_deref() != Some(folder));
            let go = folder.map(|folder| format!("cd {} && ", display::quoted(&display::path(folder))));
            bail!("{asks}\nTo approve these settings: {}palisade trust", go.unwrap_or_default())
        }
    }
}
