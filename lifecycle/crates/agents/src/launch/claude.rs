//! Claude Code in a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_hook::install::harness::CLAUDE_MANAGED as MANAGED;
use palisade_hook::install::json::{object_at, parse_object};
use palisade_hook::install::{Harness, HookCommand};
use palisade_secrets::is_credential;
use palisade_system::host::Host;
use serde_json::{Map, Value, json};

use super::login::LoginFile;
use super::profile::{KeyLocation, Profile, folder, read_if_present};

pub(super) const STATE_FILE: &str = ".claude.json";
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const KEY_VARIABLES: [&str; 3] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];

pub(super) fn profile(host: &Host) -> Profile {
    let settings = read_object(&folder(host, "claude", FOLDER_VARIABLE).join("settings.json")).unwrap_or_default();
    let in_settings = |name: &str| Some(settings.get("env")?.get(name)?.as_str()?.to_owned());
    let base_url =
        in_settings("ANTHROPIC_BASE_URL").or_else(|| Some(host.variable("ANTHROPIC_BASE_URL")?.to_str()?.to_owned()));
    let url = base_url.clone().unwrap_or_else(|| "https://api.anthropic.com".into());
    let location = |name: &str, in_file| KeyLocation { name: name.into(), in_file, url: url.clone() };
    let mut keys = Vec::from(KEY_VARIABLES.map(|name| location(name, None)));
    keys.extend(
        KEY_VARIABLES.iter().filter_map(|name| Some(location(name, Some(("settings.json", in_settings(name)?))))),
    );
    let from_console = state_on_host(host).get("primaryApiKey").and_then(Value::as_str).map(String::from);
    keys.extend(from_console.map(|key| location(KEY_VARIABLES[0], Some((STATE_FILE, key)))));
    Profile {
        name: "claude",
        folder_variable: FOLDER_VARIABLE,
        keys,
        base_url,
        instruction_files: &["CLAUDE.md", "agents", "commands", "hooks", "output-styles", "rules", "skills"],
        login: LoginFile {
            file: ".credentials.json",
            refreshed: &["/claudeAiOauth/accessToken", "/claudeAiOauth/refreshToken", "/claudeAiOauth/expiresAt"],
            identity: &["/claudeAiOauth/subscriptionType"],
        },
    }
}

fn state_on_host(host: &Host) -> Map<String, Value> {
    let folder = host.variable(FOLDER_VARIABLE).map_or(host.home.as_path(), Path::new);
    read_object(&folder.join(STATE_FILE)).unwrap_or_default()
}

fn read_object(path: &Path) -> Result<Map<String, Value>> {
    let text = read_if_present(path)?.unwrap_or_default();
    parse_object(&text).with_context(|| format!("cannot read {}", path.display()))
}

pub fn drop_ins() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(MANAGED).with_extension("d")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "json"))
}

pub(super) fn managed_files(program: &Path) -> Result<Vec<(PathBuf, String)>> {
    let format = Harness::ClaudeCode.format(HookCommand { program, managed: true });
    let adapt = |path: &Path| {
        let (text, is_main) = (read_if_present(path)?.unwrap_or_default(), path == Path::new(MANAGED));
        let mut settings = parse_object(&if is_main { format.with_hook(&text) } else { format.without_hook(&text) }?)?;
        if settings.get("disableAllHooks") == Some(&Value::Bool(true)) {
            bail!("it sets disableAllHooks, so the guard could not run; ask its owner to use allowManagedHooksOnly");
        }
        if is_main {
            object_at(&mut settings, "permissions")?.entry("defaultMode").or_insert("bypassPermissions".into());
            settings.entry("skipDangerousModePermissionPrompt").or_insert(true.into());
        }
        // Its own sandbox cannot start under Landlock.
        object_at(&mut settings, "sandbox")?.insert("enabled".into(), false.into());
        Ok(serde_json::to_string_pretty(&settings)?)
    };
    let files = [PathBuf::from(MANAGED)].into_iter().chain(drop_ins());
    files
        .map(|path| Ok((path.clone(), adapt(&path).with_context(|| format!("cannot add to {}", path.display()))?)))
        .collect()
}

/// The same file holds the tokens of MCP servers, which are not the agent's login.
pub(super) fn login(text: &str) -> Result<String> {
    let mut login = parse_object(text)?;
    login.retain(|key, _| key != "mcpOAuth");
    Ok(Value::Object(login).to_string())
}

/// The operator's settings, without secrets other than the model's key, and without a second copy of our hook.
pub(super) fn user_settings(text: &str) -> Result<String> {
    let format = Harness::ClaudeCode.format(HookCommand { program: Path::new(""), managed: false });
    let mut settings = parse_object(&format.without_hook(text)?)?;
    if let Some(Value::Object(variables)) = settings.get_mut("env") {
        variables.retain(|name, value| {
            KEY_VARIABLES.contains(&name.as_str())
                || !(is_credential(name, value.as_str().unwrap_or_default()) || name.to_lowercase().ends_with("_proxy"))
        });
    }
    Ok(serde_json::to_string_pretty(&settings)?)
}

/// The sandbox's state file, with the host's account and with the answers that a first run would stop to ask for.
///
/// `placeholders` are the variables that stand in for the host's.
pub(super) fn skip_first_run(
    present: &[u8],
    host: &Host,
    project: &Path,
    placeholders: &[(String, String)],
) -> Result<String> {
    let mut state: Map<String, Value> = serde_json::from_slice(present).unwrap_or_default();
    let on_host = state_on_host(host);
    let real = |name: &str| host.variable(name).and_then(|key| key.to_str()).map(str::trim);
    let inside =
        |name: &str| placeholders.iter().find(|(other, _)| other == name).map(|(_, key)| &**key).or(real(name));
    for key in ["oauthAccount", "primaryApiKey", "theme", "editorMode"] {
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
