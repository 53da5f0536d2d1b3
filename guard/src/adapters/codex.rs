//! Codex. It calls its shell tool `Bash`, as Claude Code does.

use palisade_policies::guard::Action;
use serde_json::Value as Json;

use super::claude::{additional_context, decision};
use super::input::{KnownTool, text};
use crate::answer::Answer;
use crate::tool::ToolCall;

pub(super) fn call(tool: &str, input: &Json) -> Option<KnownTool> {
    let call = match tool {
        "apply_patch" => text(input, "command").map(ToolCall::Patch),
        "view_image" => text(input, "path").map(ToolCall::Read),
        _ => return None,
    };
    Some(call.map(Some))
}

/// Codex cannot ask, and would run the tool if told to.
pub(super) fn reply(action: Action, message: String) -> Answer {
    if action >= Action::Ask { decision("deny", message) } else { additional_context(message) }
}
