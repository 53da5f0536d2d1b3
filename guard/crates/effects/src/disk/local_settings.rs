//! Claude Code's `settings.local.json`, which keeps each approved command word for word, with any credential in it.

use serde_json::{Map, Value};

use crate::text::is_one_of;

const INERT_KEYS: &str =
    "$schema model outputStyle enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers";

pub(super) fn holds_only_plain_permissions(text: &str) -> bool {
    let Ok(mut settings) = serde_json::from_str::<Map<String, Value>>(text) else { return false };
    let Some(Value::Object(permissions)) = settings.remove("permissions") else { return false };
    let mut entries =
        permissions.values().flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
    settings.keys().all(|key| is_one_of(key, INERT_KEYS)) && entries.all(|entry| entry.as_str().is_some_and(is_plain))
}

/// Other tools' rules name paths and domains. A command is plain with three short words at most, and no option.
fn is_plain(rule: &str) -> bool {
    let Some(command) = rule.strip_prefix("Bash(").or_else(|| rule.strip_prefix("PowerShell(")) else {
        return !rule.contains(['@', '?', '=']) && !rule.contains("://");
    };
    let is_word = |word: &str| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 24
            && !word.starts_with('-')
            && stem.chars().all(|c| c.is_ascii_lowercase() || "./_-:".contains(c))
    };
    let words = command.trim_end_matches([')', '*', ':', ' ']).split(' ');
    words.clone().count() <= 3 && words.clone().all(is_word)
}
