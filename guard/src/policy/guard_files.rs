//! The files on which the guard itself depends: its settings, its binary and agents' hook settings.

use std::env;
use std::path::Path;

use palisade_effects::disk::Disk;
use palisade_policies::paths::{hook_settings_paths, without_private, without_profile};
use palisade_policies::settings::{FILE_NAME, MANAGED_DIRECTORY, SANDBOX_DIRECTORY, SYSTEM_DIRECTORY};
use palisade_shell::limits::cost;

/// Whether changing `path` changes the guard. With `whole_tree`, everything beneath it changes too.
pub(super) fn is_guard_file(path: &Path, whole_tree: bool, disk: &mut Disk) -> bool {
    let context = disk.context;
    let (short, fixed) = (without_private(path), [SYSTEM_DIRECTORY, SANDBOX_DIRECTORY, MANAGED_DIRECTORY]);
    let fixed = fixed.map(Path::new).into_iter();
    let mut own = fixed.chain(context.state_homes().iter().map(|home| without_private(home)));
    // Sandboxes and workspaces live in the state home, so a project can lie beneath it.
    if own.any(|own| {
        let is_in_home = own.parent() == Some(without_private(&context.home));
        (short.starts_with(own) && !(context.in_project(path) && without_private(&context.root).starts_with(own)))
            || (whole_tree && !is_in_home && own.starts_with(short) && path.parent().is_some())
    }) {
        return true;
    }
    match path.file_name().and_then(|name| name.to_str()) {
        Some(FILE_NAME) => return path.parent().is_some_and(|directory| is_agent_directory(directory, disk)),
        Some("palisade" | "cc-safety-net") => {
            let is_installed =
                path.parent().is_some_and(|directory| directory.ends_with("bin")) && !context.in_project(path);
            if is_installed || env::current_exe().is_ok_and(|running| running == path) {
                return true;
            }
        }
        _ => {}
    }
    let is_systems = short.starts_with("/etc") || path.starts_with("/Library");
    if !is_systems && !path.as_os_str().as_encoded_bytes().windows(2).any(|pair| pair == b"/.") {
        return false;
    }
    disk.budget.spend(40 * path.iter().count());
    let path = without_profile(path);
    hook_settings_paths().map(Path::new).any(|settings| {
        if settings.is_absolute() {
            return short.starts_with(settings);
        }
        path.ancestors().skip(1).any(|base| {
            let Ok(rest) = path.strip_prefix(base) else { return false };
            let holds = whole_tree && settings.starts_with(rest) && disk.on_disk(&base.join(settings)).is_some();
            (rest.starts_with(settings) || holds) && is_agent_directory(base, disk)
        })
    })
}

/// Palisade's and agents' settings files that would count if they lay beneath `directory`, relative to it.
pub(super) fn guard_files_beneath(directory: &Path, disk: &mut Disk) -> Vec<&'static Path> {
    let files = || hook_settings_paths().chain([FILE_NAME]).map(Path::new);
    let mut found: Vec<_> = files().filter_map(|file| file.strip_prefix(without_private(directory)).ok()).collect();
    for base in directory.ancestors().take(4) {
        let within = directory.strip_prefix(base).unwrap_or(directory);
        let mut rests =
            files().filter(|file| file.is_relative()).filter_map(|file| file.strip_prefix(within).ok()).peekable();
        if disk.budget.spend(cost::PATH) && rests.peek().is_some() && is_agent_directory(base, disk) {
            found.extend(rests);
        }
    }
    found
}

/// Whether an agent would read settings from `directory`.
fn is_agent_directory(directory: &Path, disk: &mut Disk) -> bool {
    let context = disk.context;
    context.cwd.starts_with(directory)
        || context.in_home(directory).is_some_and(|relative| relative.as_os_str().is_empty())
        || (!context.is_disposable(directory) && disk.on_disk(&directory.join(".git")).is_some())
}
