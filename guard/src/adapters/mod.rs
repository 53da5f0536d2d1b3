//! Agents' payloads and answers. Nothing outside this module knows an agent's JSON.

mod claude;
mod codex;
mod mcp;

use std::path::PathBuf;

use palisade_policies::guard::Action;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::Answer;
use crate::tool::ToolCall;

pub(crate) struct Request {
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) calls: Vec<ToolCall>,
    /// Puts any action but `Off`, with its message, in the form that the agent obeys.
    pub(crate) reply: fn(Action, String) -> Answer,
}

/// The fields that Claude Code and Codex share.
#[derive(Deserialize)]
struct Payload {
    hook_event_name: Option<String>,
    cwd: Option<PathBuf>,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Json,
    /// Only Codex sends it.
    turn_id: Option<IgnoredAny>,
}

/// `None` for an event that is not the guard's to answer.
pub(crate) fn read(payload: &[u8]) -> Result<Option<Request>, String> {
    let payload = payload.strip_prefix(b"\xef\xbb\xbf").unwrap_or(payload);
    if !payload.trim_ascii_start().starts_with(b"{") {
        return Err("it is not a JSON object".into());
    }
    let payload: Payload = serde_json::from_slice(payload).map_err(|error| error.to_string())?;
    let reply = match (payload.hook_event_name.as_deref().unwrap_or("PreToolUse"), payload.turn_id) {
        ("PreToolUse", None) => claude::reply,
        ("PreToolUse", Some(_)) => codex::reply,
        ("PreSkillShellCommand", _) => claude::reply_to_skill,
        _ => return Ok(None),
    };
    let (tool, input) = (payload.tool_name.ok_or("it has no tool_name")?, &payload.tool_input);
    let calls = match claude::call(&tool, input).or_else(|| codex::call(&tool, input)) {
        Some(call) => Vec::from_iter(call?),
        None => mcp::calls(&tool, input)?,
    };
    Ok(Some(Request { cwd: payload.cwd, calls, reply }))
}

/// A tool that an adapter knows: its call if there is anything to judge, or what is wrong with its input.
type Known = Result<Option<ToolCall>, String>;

fn text(input: &Json, field: &str) -> Result<String, String> {
    input[field].as_str().map(str::to_owned).ok_or_else(|| format!("its tool_input has no text named {field}"))
}

/// Codex runs the tool if the answer has one field more than this.
fn decision(decision: &str, reason: String) -> Answer {
    let output =
        json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
    Answer::Json(json!({"hookSpecificOutput": output}).to_string())
}

fn context(message: String) -> Answer {
    Answer::Json(
        json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": message}}).to_string(),
    )
}
