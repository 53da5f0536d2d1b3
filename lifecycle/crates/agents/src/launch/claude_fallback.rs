//! Keeps Claude Code guarded and unattended where an organisation's policy makes it skip the managed file.
//!
//! The same hook goes into layers that it still reads. It runs equal hooks once, however many layers name them.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_hook::install::json::{object_at, parse_object};
use palisade_hook::install::server_policy::{ADMINS_REMEDY, ServerPolicy};
use palisade_hook::install::{Harness, HookCommand};
use palisade_policies::text::decode;
use palisade_system::beneath::Beneath;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{CLAUDE_POLICY, PINNED, PROGRAM};
use serde_json::{Map, Value};

use super::claude;
use super::profile::SETTINGS_LIMIT;

/// For `--settings`, which outranks every file that a sandbox can write.
pub(super) const FLAG_SETTINGS: &str = "/etc/claude-code/palisade.json";
const USER_SETTINGS: &str = ".claude/settings.json";
/// Each has an `env` that Claude Code applies to itself.
const STATE_FILES: [&str; 2] = [claude::STATE_FILE, ".claude/.config.json"];
/// With one of these it would read another copy of the policy than the read-only one.
const MOVING_VARIABLES: [&str; 2] = ["CLAUDE_CONFIG_DIR", "HOME"];
/// These turn off all hooks but the managed ones.
const SWITCH_VARIABLES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

pub(super) fn policy_on(host: &Host) -> Option<ServerPolicy> {
    ServerPolicy::cached_in(&Harness::ClaudeCode.folder(host)).filter(|it| !host.state.passes_sandboxs_link(&it.path))
}

/// The read-only files of a sandbox's home, by their paths in it.
pub fn pinned_files(host: &Host) -> Result<Vec<(PathBuf, String)>> {
    let policy = policy_on(host).map(|policy| claude::without_secrets(policy.settings, &[])).transpose()?;
    let content = |file| policy.as_ref().filter(|_| file == CLAUDE_POLICY).map(|it| it.text.clone());
    Ok(PINNED.map(|file| (file.into(), content(file).unwrap_or_default())).into())
}

pub(super) fn flag_settings(program: &Path) -> Result<String> {
    let mut settings = with_guard("", program)?;
    settings.insert("disableAllHooks".into(), false.into());
    object_at(&mut settings, "env")?.extend(SWITCH_VARIABLES.map(|name| (name.into(), "0".into())));
    Ok(serde_json::to_string_pretty(&settings)?)
}

/// Under a policy, adds `--settings` after the program's name, which is at `start`.
pub(super) fn add_flag(command: &mut Vec<OsString>, start: Option<usize>, host: &Host) {
    let Some(policy) = policy_on(host) else { return };
    if let Some(obstacle) = policy.obstacle() {
        return host.operator.notify(format_args!("the guard is OFF in Claude Code: {obstacle}; {ADMINS_REMEDY}"));
    }
    if !policy.skips_managed_file() {
        return;
    }
    let is_given = |name: &str| command.iter().any(|word| word.to_string_lossy().split('=').next() == Some(name));
    let is_exported = |name: &str| host.variable(name).is_some_and(|value| value != "0" && value != "false");
    let switches = ["--bare", "--safe-mode"].into_iter().chain(SWITCH_VARIABLES);
    for switch in switches.filter(|name| is_given(name) || is_exported(name)) {
        host.operator.notify(format_args!("{switch} turns the guard OFF: {}", policy.skipping_notice()));
    }
    if let Some(start) = start.filter(|_| !is_given("--settings")) {
        command.splice(start + 1..start + 1, ["--settings", FLAG_SETTINGS].map(OsString::from));
    }
}

fn with_guard(text: &str, program: &Path) -> Result<Map<String, Value>> {
    let format = Harness::ClaudeCode.format(HookCommand { program, managed: true });
    let mut settings = parse_object(&format.with_hook(&format.without_hook(text)?)?)?;
    object_at(&mut settings, "permissions")?.remove("defaultMode");
    claude::make_unattended(&mut settings, &format)?;
    object_at(&mut settings, "sandbox")?.insert("enabled".into(), false.into());
    Ok(settings)
}

/// Puts the hook in the user's settings of a sandbox's `home`, and takes out what an earlier run may have left there to
/// turn it off. It does so also with no policy in sight, since the first may come during this run.
///
/// Returns the files that it wrote.
pub fn restore_guard(home: &Beneath, has_policy: bool) -> Result<Vec<&'static Path>> {
    let switches = if has_policy { &SWITCH_VARIABLES[..] } else { &[] };
    let mut written = Vec::new();
    for file in [USER_SETTINGS].into_iter().chain(STATE_FILES).map(Path::new) {
        let text = match home.read(file, SETTINGS_LIMIT) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            // It is as unusable as a file that is not JSON.
            Err(_) => "null".into(),
            Ok(bytes) => decode(&bytes).text.into_owned(),
        };
        let before = parse_object(&text).ok();
        let mut settings = if file == Path::new(USER_SETTINGS) {
            let mut settings = with_guard(&text, Path::new(PROGRAM)).or_else(|_| {
                let _ = home.rename(file, "settings.json.broken".as_ref());
                with_guard("", Path::new(PROGRAM))
            })?;
            settings.retain(|key, _| !(has_policy && key == "disableAllHooks"));
            settings
        } else {
            let Some(state) = before.clone() else { continue };
            state
        };
        if let Some(variables) = settings.get_mut("env").and_then(Value::as_object_mut) {
            variables.retain(|name, _| !MOVING_VARIABLES.iter().chain(switches).any(|it| it == name));
        }
        if before.as_ref() != Some(&settings) {
            home.write(file, serde_json::to_string_pretty(&settings)?.as_bytes(), 0o600).with_context(|| {
                format!(
                    "cannot write {} in the sandbox's home; remove the file or folder that is in its way",
                    file.display()
                )
            })?;
            written.push(file);
        }
    }
    Ok(written)
}
