//! Settings and variables that turn a correctly installed hook off.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_hook::env_overrides::off_switch;
use palisade_hook::install::installer::{self, HookInstaller};
use palisade_hook::install::{Harness, HookFormat, Scope};
use palisade_system::paths;
use serde_json::Value;

use super::diagnosis::Fault;

/// Each JSON settings file that the agent reads here, from the weakest to the strongest.
pub(super) fn layers(installer: HookInstaller, project: &Path) -> Vec<(PathBuf, Result<Value>)> {
    let mut layers = Vec::new();
    for scope in [Scope::User, Scope::Project(project), Scope::Managed] {
        let Some(hook_file) = (HookInstaller { scope, ..installer }).hook_files().into_iter().next() else {
            continue;
        };
        let HookFormat::Json(hooks) = &hook_file.format else { continue };
        let mut files = vec![hook_file.path.clone()];
        match (installer.harness, scope) {
            (Harness::ClaudeCode, Scope::Project(_)) => {
                files.push(hook_file.path.with_file_name("settings.local.json"))
            }
            (Harness::ClaudeCode, Scope::Managed) => files.extend(palisade_agents::launch::claude_drop_ins()),
            _ => {}
        }
        let read = |file: &Path| installer::read(file).and_then(|(text, _)| hooks.value(&text));
        layers.extend(files.into_iter().map(|file| (file.clone(), read(&file))));
    }
    layers
}

/// What the agent adds to its hooks' environment.
pub(super) fn variables(installer: HookInstaller, project: &Path) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if installer.harness == Harness::ClaudeCode {
        for settings in layers(installer, project).into_iter().filter_map(|(_, settings)| settings.ok()) {
            let set = settings["env"].as_object().into_iter().flatten();
            variables.extend(set.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))));
        }
    }
    if installer.harness == Harness::Codex {
        let (text, _) = installer::read(&installer.harness.folder(installer.host).join(".env")).unwrap_or_default();
        let assigned = text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        variables
            .extend(assigned.map(|(name, value)| (name.trim().into(), value.trim().trim_matches(['"', '\'']).into())));
    }
    // The rest could make the trial run a project's code.
    variables.retain(|name, _| {
        ["PALISADE_GUARD", "CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"].contains(&name.as_str())
            || name.contains("SAFETY_NET_")
    });
    variables
}

pub(super) fn turned_off(installer: HookInstaller, project: &Path) -> Vec<Fault> {
    let managed = installer.scope == Scope::Managed;
    let added = variables(installer, project);
    let variable =
        |name: &str| added.get(name).cloned().or_else(|| Some(installer.host.variable(name)?.to_str()?.to_owned()));
    let is_on = |name: &&str| variable(name).is_some_and(|value| !matches!(value.as_str(), "0" | "false"));
    let own_switches: &[&str] = match installer.harness {
        Harness::ClaudeCode => &["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"],
        Harness::Hermes => &["HERMES_SAFE_MODE"],
        _ => &[],
    };
    let by_variable =
        off_switch(&variable).into_iter().chain(own_switches.iter().copied().filter(is_on)).filter(|_| !managed);
    let mut faults: Vec<Fault> =
        by_variable.map(|name| (format!("disabled by the variable {name}"), format!("unset {name}"))).collect();

    let managed_folder = installer.harness.managed_file().and_then(Path::parent);
    for (file, settings) in layers(installer, project) {
        let is_managed_file = managed_folder.is_some_and(|folder| file.starts_with(folder));
        let binds = !managed || is_managed_file;
        let settings = match settings {
            Ok(settings) => settings,
            Err(error) => {
                let message = format!("{} cannot be read, and may turn the hook off: {error:#}", file.display());
                faults.extend(binds.then(|| (message, "mend it".into())));
                continue;
            }
        };
        if installer.harness == Harness::ClaudeCode && !managed {
            faults.extend(moved_homes(installer, project, &file, &settings));
        }
        let disabled = settings["hooksConfig"]["disabled"].as_array();
        let found = [
            ("disableAllHooks", settings["disableAllHooks"] == true && binds),
            ("allowManagedHooksOnly", settings["allowManagedHooksOnly"] == true && !managed && is_managed_file),
            ("hooksConfig.enabled", settings["hooksConfig"]["enabled"] == false),
            ("hooksConfig.disabled", disabled.is_some_and(|names| names.contains(&"palisade".into()))),
        ];
        faults.extend(found.iter().filter(|(_, is_set)| *is_set).map(|(key, _)| by_setting(key, &file)));
    }
    if installer.harness == Harness::Codex {
        let file = installer.harness.folder(installer.host).join(".env");
        if installer::read(&file).is_ok_and(|(text, _)| text.contains("BASH_ENV")) {
            faults.push(by_setting("BASH_ENV", &file));
        }
    }
    faults
}

/// The hook trusts the settings and grants in its state home, so a project may neither choose nor hold that.
fn moved_homes(installer: HookInstaller, project: &Path, file: &Path, settings: &Value) -> Vec<Fault> {
    let host = installer.host;
    let moved = |(name, usual): (&str, &Path)| {
        let place = paths::resolve(&project.join(settings["env"][name].as_str()?));
        let is_projects = !host.home.starts_with(project) && (file.starts_with(project) || place.starts_with(project));
        (is_projects && place != paths::resolve(usual)).then(|| {
            let message = format!("env.{name} in {} lets the project choose the guard's settings", file.display());
            (message, format!("remove {name} from that file"))
        })
    };
    [("PALISADE_HOME", host.state.path()), ("HOME", host.home.as_path())].into_iter().filter_map(moved).collect()
}

fn by_setting(key: &str, file: &Path) -> Fault {
    (format!("disabled by {key} in {}", file.display()), format!("remove {key} from that file"))
}
