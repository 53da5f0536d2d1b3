//! Claude Code's `hooks` setting.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{Hook, TIMEOUT, is_ours, object_at};

/// Shell commands in a skill's file raise the second event only.
const EVENTS: [&str; 2] = ["PreToolUse", "PreSkillShellCommand"];

pub(crate) fn add(settings: &mut Map<String, Value>, hook: &Hook) -> Result<()> {
    // With `args` no shell is involved, so `CLAUDE_CODE_SHELL_PREFIX` cannot replace the hook.
    let handler = json!({
        "type": "command", "command": hook.program, "args": hook.arguments(), "timeout": TIMEOUT, "onFailure": "block",
    });
    let hooks = object_at(settings, "hooks")?;
    for event in EVENTS {
        let groups = hooks.entry(event).or_insert(json!([])).as_array_mut();
        groups
            .with_context(|| format!("`hooks.{event}` is not a list"))?
            .push(json!({"matcher": "*", "hooks": [handler]}));
    }
    Ok(())
}

pub(crate) fn remove(settings: &mut Map<String, Value>) {
    let words = |handler: &Value| {
        let arguments = handler["args"].as_array().into_iter().flatten();
        [&handler["command"]].into_iter().chain(arguments).filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    let events = settings.get_mut("hooks").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    for group in events.filter_map(Value::as_array_mut).flatten() {
        if let Some(Value::Array(handlers)) = group.get_mut("hooks") {
            handlers.retain(|handler| !is_ours(&words(handler)));
        }
    }
}
