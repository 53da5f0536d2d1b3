//! Codex in a sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_hook::install::codex::{REQUIREMENTS, table_at};
use palisade_hook::install::{Harness, HookCommand};
use palisade_secrets::drop_credentials;
use palisade_system::host::Host;
use toml_edit::{DocumentMut, value};

use super::login::LoginFile;
use super::profile::{KeyLocation, Profile, folder, read_if_present};

const FOLDER_VARIABLE: &str = "CODEX_HOME";
const OPENAI: &str = "https://api.openai.com";
/// It outranks the user's own configuration.
const MANAGED_CONFIG: &str = "/etc/codex/managed_config.toml";

pub(super) fn profile(host: &Host) -> Profile {
    let config = read_if_present(&folder(host, "codex", FOLDER_VARIABLE).join("config.toml")).ok().flatten();
    let config: toml::Table = config.and_then(|text| text.parse().ok()).unwrap_or_default();
    let provider = config.get("model_provider").and_then(|name| config.get("model_providers")?.get(name.as_str()?));
    let of_provider = |key: &str| Some(provider?.get(key)?.as_str()?.to_owned());
    let base_url = of_provider("base_url")
        .or_else(|| Some(config.get("openai_base_url")?.as_str()?.to_owned()))
        .or_else(|| Some(host.variable("OPENAI_BASE_URL")?.to_str()?.to_owned()));
    let url = base_url.as_deref().unwrap_or(OPENAI);
    let location = |name: &str, in_file, url: &str| KeyLocation { name: name.into(), in_file, url: url.into() };
    let mut keys = Vec::from_iter(of_provider("env_key").map(|name| location(&name, None, url)));
    let token = of_provider("experimental_bearer_token");
    keys.extend(token.map(|key| location("experimental_bearer_token", Some(("config.toml", key)), url)));
    // Another provider is not to be sent the key for OpenAI, unless it is set up to take that one.
    let takes_openais =
        provider.is_none_or(|it| it.get("requires_openai_auth").and_then(toml::Value::as_bool) == Some(true));
    let url = if takes_openais { url } else { OPENAI };
    keys.extend(["OPENAI_API_KEY", "CODEX_API_KEY"].map(|name| location(name, None, url)));
    keys.extend(key_in_login(host).map(|key| location("OPENAI_API_KEY", Some(("auth.json", key)), url)));
    Profile {
        name: "codex",
        folder_variable: FOLDER_VARIABLE,
        keys,
        base_url,
        instruction_files: &["AGENTS.md", "prompts", "rules"],
        login: LoginFile {
            file: "auth.json",
            refreshed: &["/tokens/id_token", "/tokens/access_token", "/tokens/refresh_token", "/last_refresh"],
            identity: &["/tokens/account_id"],
        },
    }
}

fn key_in_login(host: &Host) -> Option<String> {
    let login = read_if_present(&folder(host, "codex", FOLDER_VARIABLE).join("auth.json")).ok()??;
    Some(serde_json::from_str::<serde_json::Value>(&login).ok()?.get("OPENAI_API_KEY")?.as_str()?.to_owned())
}

pub(super) fn managed_files(program: &Path, workspace: &Path) -> Result<Vec<(PathBuf, String)>> {
    let format = Harness::Codex.format(HookCommand { program, managed: true });
    let hooked = extended(REQUIREMENTS, |text| format.with_hook(text))?;
    let unattended = extended(MANAGED_CONFIG, |text| {
        let mut config: DocumentMut = text.parse()?;
        config.entry("approval_policy").or_insert(value("never"));
        // Its own sandbox cannot start under Landlock.
        config["sandbox_mode"] = value("danger-full-access");
        config["check_for_update_on_startup"] = value(false);
        table_at(config.as_table_mut(), "analytics")?.entry("enabled").or_insert(value(false));
        let projects = table_at(config.as_table_mut(), "projects")?;
        table_at(projects, &workspace.to_string_lossy())?.entry("trust_level").or_insert(value("trusted"));
        Ok(config.to_string())
    })?;
    Ok(vec![hooked, unattended])
}

fn extended(path: &str, edit: impl FnOnce(&str) -> Result<String>) -> Result<(PathBuf, String)> {
    let text = read_if_present(Path::new(path))?.unwrap_or_default();
    Ok((path.into(), edit(&text).with_context(|| format!("cannot add to {path}"))?))
}

/// The operator's configuration, without secrets other than those of its model providers.
pub(super) fn user_settings(text: &str) -> Result<String> {
    // The parser's own message would quote the line, which may hold a key.
    let mut config: toml::Table =
        text.parse().map_err(|error: toml::de::Error| anyhow::anyhow!("{}", error.message()))?;
    let providers = config.remove("model_providers");
    drop_credentials(&mut config);
    config.extend(providers.map(|providers| ("model_providers".to_owned(), providers)));
    Ok(config.to_string())
}

/// Outside a repository, `codex exec` wants a flag to say that this is meant.
pub(super) fn allow_outside_git(command: &mut Vec<OsString>, start: usize) {
    const FLAG: &str = "--skip-git-repo-check";
    let exec = command.iter().skip(start).position(|word| word == "exec" || word == "e");
    if let Some(at) = exec.filter(|_| !command.iter().any(|word| word == FLAG)) {
        command.insert(start + at + 1, FLAG.into());
    }
}
