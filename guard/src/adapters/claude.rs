//! Claude Code.

use palisade_effects::effect::WriteMode;
use palisade_policies::guard::Action;
use serde_json::{Value as Json, json};

use super::input::{KnownTool, text};
use crate::answer::Answer;
use crate::tool::ToolCall;

pub(super) fn call(tool: &str, input: &Json) -> Option<KnownTool> {
    let call = match tool {
        // A monitor may watch a socket instead of a command.
        "Monitor" if input.is_object() && input["command"].is_null() => return Some(Ok(None)),
        "Bash" | "Monitor" => text(input, "command").map(ToolCall::Shell),
        "PowerShell" => text(input, "command").map(ToolCall::PowerShell),
        "Read" => text(input, "file_path").map(ToolCall::Read),
        "Write" => text(input, "file_path").map(|path| ToolCall::Write(path, WriteMode::Replace)),
        "Edit" | "MultiEdit" => text(input, "file_path").map(|path| ToolCall::Write(path, WriteMode::Edit)),
        "NotebookEdit" => text(input, "notebook_path").map(|path| ToolCall::Write(path, WriteMode::Edit)),
        "Grep" if matches!(input["output_mode"].as_str(), Some("files_with_matches" | "count")) => {
            return Some(Ok(None));
        }
        "Grep" => text(input, "pattern").map(|pattern| ToolCall::Search {
            pattern,
            path: text(input, "path").unwrap_or_else(|_| ".".into()),
            glob: text(input, "glob").ok(),
            ignores_case: input["-i"] == true,
        }),
        // These show names, or hand text to a model whose own calls are hooked.
        "Glob" | "Agent" | "Task" | "Skill" | "WebSearch" | "TodoWrite" => return Some(Ok(None)),
        _ => return None,
    };
    Some(call.map(Some))
}

pub(super) fn reply(action: Action, message: String) -> Answer {
    match action {
        Action::Off | Action::Warn => additional_context(message),
        Action::Ask => decision("ask", message),
        Action::Deny => decision("deny", message),
    }
}

/// A skill's inline command is only known to be stopped by exit status 2.
pub(super) fn reply_to_skill(action: Action, message: String) -> Answer {
    if action >= Action::Ask { Answer::Refusal(message) } else { Answer::Silent }
}

/// Codex runs the tool if the answer has one field more than this.
pub(super) fn decision(decision: &str, reason: String) -> Answer {
    let output =
        json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
    Answer::Json(json!({"hookSpecificOutput": output}).to_string())
}

pub(super) fn additional_context(message: String) -> Answer {
    Answer::Json(
        json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": message}}).to_string(),
    )
}
