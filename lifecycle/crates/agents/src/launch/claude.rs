//! Claude Code in a sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_hook::install::harness::CLAUDE_MANAGED;
use palisade_hook::install::json::{object_at, parse_object};
use palisade_hook::install::{Harness, HookCommand, HookFormat};
use palisade_secrets::{hide_literal_secrets, holds_secret};
use palisade_system::host::Host;
use serde_json::{Map, Value, json};

use super::profile::{Adapted, KeyLocation, Profile, folder, read_if_present};
use super::{claude_fallback, cloud, secret_settings};

pub(crate) const STATE_FILE: &str = ".claude.json";
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
pub(super) const KEY_VARIABLES: [&str; 3] = ["ANTHROPIC_API_KEY", GATEWAY_TOKEN, "CLAUDE_CODE_OAUTH_TOKEN"];
const GATEWAY_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
/// Lines of `Name: value`, which go to the model's host.
const HEADERS_VARIABLE: &str = "ANTHROPIC_CUSTOM_HEADERS";

pub(super) fn profile(host: &Host) -> Profile {
    let settings = read_object(&folder(host, "claude", FOLDER_VARIABLE).join("settings.json")).unwrap_or_default();
    let managed = Vec::from_iter(managed_paths().filter_map(|path| read_object(&path).ok()));
    let in_settings =
        |name: &str| match managed.iter().rev().chain([&settings]).find_map(|it| it.get("env")?.get(name))? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
    let exported = |name: &str| Some(host.variable(name)?.to_str()?.to_owned());
    let variable = |name: &str| in_settings(name).or_else(|| exported(name)).filter(|text| !text.is_empty());
    let (gateway, cloud) = (variable("ANTHROPIC_BASE_URL"), cloud::of_claude(&variable));
    let anthropic = gateway.clone().unwrap_or_else(|| "https://api.anthropic.com".into());
    let model = cloud.as_ref().map_or(&anthropic, |cloud| &cloud.url);
    let of_cloud = cloud.as_ref().map_or(&[][..], |cloud| cloud.key_variables);
    let location = |name: &str, in_file| {
        let url = if name == GATEWAY_TOKEN || of_cloud.contains(&name) { model } else { &anthropic };
        KeyLocation { name: name.into(), in_file, url: url.clone(), any_header: false }
    };
    let names = || KEY_VARIABLES.iter().chain(of_cloud);
    let mut keys = Vec::from_iter(names().map(|name| location(name, None)));
    keys.extend(names().filter_map(|name| Some(location(name, Some(("settings.json", in_settings(name)?))))));
    let from_console = state_on_host(host).get("primaryApiKey").and_then(Value::as_str).map(String::from);
    keys.extend(from_console.map(|key| location(KEY_VARIABLES[0], Some((STATE_FILE, key)))));
    for (place, headers) in
        [("settings.json", in_settings(HEADERS_VARIABLE)), (HEADERS_VARIABLE, exported(HEADERS_VARIABLE))]
    {
        let headers = headers.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(':'));
        keys.extend(headers.filter_map(|(name, value)| KeyLocation::of_header(name, value, place, model)));
    }
    let has_token = of_cloud.iter().chain([&GATEWAY_TOKEN]).any(|name| variable(name).is_some());
    let notice = cloud.as_ref().filter(|_| !has_token).map(|cloud| match cloud.key_variables.first() {
        Some(name) => format!("{}'s own credentials stay outside; for a token that the proxy can add, export {name}", cloud.name),
        None => format!(
            "{}'s own credentials stay outside; for a token that the proxy can add, export CLAUDE_CODE_SKIP_VERTEX_AUTH=1 \
             and {GATEWAY_TOKEN}",
            cloud.name
        ),
    });
    // It then sends that key, so the gateway's owner has no claim to the login.
    let has_own_key =
        settings.contains_key("apiKeyHelper") || KEY_VARIABLES.iter().any(|name| variable(name).is_some());
    Profile {
        name: "claude",
        folder_variable: FOLDER_VARIABLE,
        keys,
        base_url: cloud.map(|cloud| cloud.url).or(gateway.clone()),
        instruction_files: &["CLAUDE.md", "agents", "commands", "hooks", "output-styles", "rules", "skills"],
        login_url: gateway.filter(|_| !has_own_key),
        settings_variables: cloud::SETTINGS
            .split_whitespace()
            .filter(|name| !exported(name).is_some_and(|it| holds_secret(&it)))
            .collect(),
        notices: Vec::from_iter(notice),
    }
}

pub(super) fn state_file(host: &Host) -> PathBuf {
    host.variable(FOLDER_VARIABLE).map_or(host.home.as_path(), Path::new).join(STATE_FILE)
}

/// Where it keeps what it has learnt about the project at `root`, below its own folder.
pub(super) fn memory_folder(root: &Path) -> PathBuf {
    let name = root.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Path::new("projects").join(name).join("memory")
}

pub(crate) fn state_on_host(host: &Host) -> Map<String, Value> {
    read_object(&state_file(host)).unwrap_or_default()
}

pub(crate) fn read_object(path: &Path) -> Result<Map<String, Value>> {
    let text = read_if_present(path)?.unwrap_or_default();
    parse_object(&text).with_context(|| format!("cannot read {}", path.display()))
}

fn managed_on_host() -> &'static Path {
    Harness::ClaudeCode.managed_file().unwrap_or(Path::new(CLAUDE_MANAGED))
}

/// Where a sandbox has a file of the folder that holds `managed`. A sandbox is Linux, whatever the host is.
fn managed_inside(file: &Path, managed: &Path) -> PathBuf {
    let name = file.strip_prefix(managed.with_file_name(""));
    name.map_or_else(|_| file.into(), |name| Path::new(CLAUDE_MANAGED).with_file_name("").join(name))
}

pub fn drop_ins() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(managed_on_host().with_extension("d")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "json"))
}

/// Each outranks those before it.
fn managed_paths() -> impl Iterator<Item = PathBuf> {
    [managed_on_host().into()].into_iter().chain(BTreeSet::from_iter(drop_ins()))
}

pub(super) fn managed_files(program: &Path, briefing: &str, keys: &[KeyLocation]) -> Result<Vec<(PathBuf, Adapted)>> {
    let format = Harness::ClaudeCode.format(HookCommand { program, managed: true });
    let adapt = |path: &Path| {
        let (text, is_main) = (read_if_present(path)?.unwrap_or_default(), path == managed_on_host());
        let mut settings = parse_object(&if is_main { format.with_hook(&text) } else { format.without_hook(&text) }?)?;
        if settings.get("disableAllHooks") == Some(&Value::Bool(true)) {
            bail!(
                "the file sets disableAllHooks, so the guard could not run; ask its owner to use \
                 allowManagedHooksOnly"
            );
        }
        if is_main {
            make_unattended(&mut settings, &format)?;
        }
        // Its own sandbox cannot start under Landlock.
        object_at(&mut settings, "sandbox")?.insert("enabled".into(), false.into());
        without_secrets(settings, keys)
    };
    let instructions = managed_on_host().with_file_name("CLAUDE.md");
    let briefed = format!("{}\n{briefing}", read_if_present(&instructions)?.unwrap_or_default());
    let servers = Some(managed_on_host().with_file_name("managed-mcp.json")).filter(|path| path.exists());
    let ours =
        [(instructions, briefed), (claude_fallback::FLAG_SETTINGS.into(), claude_fallback::flag_settings(program)?)];
    managed_paths()
        .map(|path| Ok((path.clone(), adapt(&path).with_context(|| format!("cannot add to {}", path.display()))?)))
        .chain(servers.map(|path| Ok((path.clone(), without_secrets(read_object(&path)?, &[])?))))
        .chain(ours.map(|(path, text)| Ok((path, Adapted { text, left_out: Vec::new() }))))
        .map(|file| file.map(|(path, adapted)| (managed_inside(&path, managed_on_host()), adapted)))
        .collect()
}

pub(super) fn make_unattended(settings: &mut Map<String, Value>, format: &HookFormat) -> Result<()> {
    object_at(settings, "permissions")?.entry("defaultMode").or_insert("bypassPermissions".into());
    settings.entry("skipDangerousModePermissionPrompt").or_insert(true.into());
    // It would try to fetch a marketplace from hosts that are blocked.
    object_at(settings, "env")?.entry("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL").or_insert("1".into());
    // Only in a sandbox has the hook something to say about a failure.
    let ours = parse_object(&format.with_hook("")?)?["hooks"]["PostToolUse"][0].clone();
    let groups = object_at(settings, "hooks")?.entry("PostToolUseFailure").or_insert(json!([]));
    groups.as_array_mut().context("`hooks.PostToolUseFailure` is not a list")?.push(ours);
    Ok(())
}

/// The operator's settings without the host's copy of our hook. Of its variables, only those go in that are harmless or
/// are among the model's `keys`.
pub(super) fn user_settings(text: &str, keys: &[KeyLocation]) -> Result<Adapted> {
    let format = Harness::ClaudeCode.format(HookCommand { program: Path::new(""), managed: false });
    without_secrets(parse_object(&format.without_hook(text)?)?, keys)
}

pub(super) fn without_secrets(settings: Map<String, Value>, keys: &[KeyLocation]) -> Result<Adapted> {
    let is_bound = |text: &str| keys.iter().flat_map(|key| &key.in_file).any(|(_, key)| key == text);
    let is_needed = |path: &[&str], text: &str| match path {
        // These name a program, and only look like secrets.
        ["apiKeyHelper" | "awsAuthRefresh" | "awsCredentialExport" | "gcpAuthRefresh" | "otelHeadersHelper"] => {
            hide_literal_secrets(text).is_none() && !holds_secret(text)
        }
        ["env", name] if *name == HEADERS_VARIABLE => {
            text.lines().filter_map(|it| it.split_once(':')).all(|(name, value)| {
                KeyLocation::of_header(name, value, "", "")
                    .and_then(|it| it.in_file)
                    .is_none_or(|(_, key)| is_bound(&key))
            })
        }
        ["env", name] if cloud::SETTINGS.split_whitespace().any(|setting| setting == *name) => !holds_secret(text),
        ["env", _] => is_bound(text),
        _ => false,
    };
    let mut settings = Value::from(settings);
    let left_out = secret_settings::take_out(&mut settings, &is_needed);
    Ok(Adapted { text: serde_json::to_string_pretty(&settings)?, left_out })
}

/// The sandbox's state file, with the answers that a first run would stop to ask for.
///
/// `placeholders` are the variables that stand in for the host's.
pub(super) fn skip_first_run(
    mut state: Map<String, Value>,
    host: &Host,
    project: &Path,
    placeholders: &[(String, String)],
) -> Result<String> {
    let on_host = state_on_host(host);
    let real = |name: &str| host.variable(name).and_then(|key| key.to_str()).map(str::trim);
    let inside =
        |name: &str| placeholders.iter().find(|(other, _)| other == name).map(|(_, key)| &**key).or(real(name));
    for key in ["theme", "editorMode"] {
        state.extend(on_host.get(key).map(|value| (key.to_owned(), value.clone())));
    }
    // It knows an approved key by its last 20 characters. One that the operator turned down stays so.
    let tail_of = |key: &str| key.get(key.len().saturating_sub(20)..).map(String::from);
    if let Some(tail) = inside("ANTHROPIC_API_KEY").and_then(tail_of) {
        let rejected = on_host.get("customApiKeyResponses").and_then(|answers| answers.get("rejected")?.as_array());
        let real_tail = real("ANTHROPIC_API_KEY").and_then(tail_of);
        let answers = if rejected.zip(real_tail).is_some_and(|(rejected, tail)| rejected.contains(&tail.into())) {
            json!({"approved": [], "rejected": [tail]})
        } else {
            json!({"approved": [tail], "rejected": []})
        };
        state.insert("customApiKeyResponses".into(), answers);
    }
    if state.contains_key("oauthAccount")
        || state.contains_key("primaryApiKey")
        || KEY_VARIABLES.iter().any(|name| inside(name).is_some())
    {
        state.insert("hasCompletedOnboarding".into(), true.into());
    }
    let trusted =
        object_at(&mut state, "projects").and_then(|projects| object_at(projects, &project.to_string_lossy()));
    if let Ok(project) = trusted {
        project.insert("hasTrustDialogAccepted".into(), true.into());
    }
    Ok(serde_json::to_string_pretty(&state)?)
}
