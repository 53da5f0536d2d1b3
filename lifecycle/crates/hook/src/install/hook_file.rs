//! A file that holds the hook, and the editor for each format.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{codex, hermes, json};

/// Marks each file that only Palisade writes.
pub(super) const SIGNATURE: &str = "Written by `palisade guard install`";

fn require_ours(text: &str) -> Result<()> {
    ensure!(
        text.is_empty() || text.contains(SIGNATURE),
        "the file exists, but Palisade did not write it; move it away"
    );
    Ok(())
}

/// One of the files that install the hook for an agent.
pub struct HookFile {
    pub path: PathBuf,
    pub format: HookFormat,
}

impl HookFile {
    /// Whether only Palisade writes this file.
    pub fn is_palisade_only(&self) -> bool {
        self.path.iter().any(|name| Path::new(name).file_stem().is_some_and(|stem| stem == "palisade"))
    }
}

pub enum HookFormat {
    Json(json::JsonHooks),
    /// Codex's `requirements.toml`, with this shell command.
    Requirements(String),
    /// Hermes's `config.yaml` and its list of approved hooks, with this command.
    HermesConfig(String),
    HermesConsent(String),
    /// The whole text of a file that only Palisade writes.
    PalisadeOnly(String),
}

impl HookFormat {
    /// `text` with our hook in it once. An absent file is empty text.
    pub fn with_hook(&self, text: &str) -> Result<String> {
        match self {
            Self::Json(hooks) => hooks.add(text),
            Self::Requirements(command) => codex::add(text, command),
            Self::HermesConfig(command) => hermes::add(text, command),
            Self::HermesConsent(command) => hermes::set_consent(text, Some(command)),
            Self::PalisadeOnly(content) => require_ours(text).map(|()| content.clone()),
        }
    }

    /// Empty if nothing else is left.
    pub fn without_hook(&self, text: &str) -> Result<String> {
        match self {
            Self::Json(hooks) => hooks.remove(text),
            Self::Requirements(_) => codex::remove(text),
            Self::HermesConfig(_) => hermes::remove(text),
            Self::HermesConsent(_) => hermes::set_consent(text, None),
            Self::PalisadeOnly(_) => require_ours(text).map(|()| String::new()),
        }
    }

    /// The program and arguments that the agent would start before a tool call, if `text` has our hook.
    pub fn installed(&self, text: &str) -> Result<Option<Vec<String>>> {
        let in_shell = |command: String| vec!["/bin/sh".into(), "-c".into(), command];
        Ok(match self {
            Self::Json(hooks) => hooks.find(text)?.map(|handler| match json::words(&handler) {
                words if handler["args"].is_array() => words,
                words => in_shell(words.join(" ")),
            }),
            Self::Requirements(_) => codex::find(text)?.map(in_shell),
            Self::HermesConfig(_) => hermes::find(text)?.map(|command| in_shell(format!("exec {command}"))),
            Self::HermesConsent(_) => None,
            Self::PalisadeOnly(_) => text.lines().find_map(|line| {
                let words: Value = serde_json::from_str(line.strip_prefix("const HOOK = ")?.strip_suffix(';')?).ok()?;
                serde_json::from_value(words).ok()
            }),
        })
    }
}
