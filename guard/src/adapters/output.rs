//! Replaces what a tool printed, as far as each agent allows.

use serde_json::{Value as Json, json};

use super::agent::Agent;
use crate::answer::Answer;

/// `change` gives the replacement of a text, if it needs one.
pub(super) fn rewrite(agent: Agent, mut output: Json, change: &dyn Fn(&str) -> Option<String>) -> Answer {
    if !change_texts(&mut output, change) {
        return Answer::Silent;
    }
    let as_text = |output: &Json| output.as_str().map_or_else(|| output.to_string(), str::to_owned);
    let answer = match agent {
        // It ignores a replacement that has another shape than the original.
        Agent::Claude => json!({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}),
        // These two can only withhold the result, and show the reason in its place.
        Agent::Codex => json!({"decision": "block", "reason": as_text(&output)}),
        Agent::Gemini => json!({"decision": "deny", "reason": as_text(output.get("llmContent").unwrap_or(&output))}),
        _ => json!({"output": output}),
    };
    Answer::Json(answer.to_string())
}

fn change_texts(value: &mut Json, change: &dyn Fn(&str) -> Option<String>) -> bool {
    let any_of = |values: &mut dyn Iterator<Item = &mut Json>| {
        values.map(|value| change_texts(value, change)).filter(|&changed| changed).count() > 0
    };
    match value {
        Json::String(text) => change(text).map(|changed| *text = changed).is_some(),
        Json::Array(items) => any_of(&mut items.iter_mut()),
        Json::Object(fields) => any_of(&mut fields.values_mut()),
        _ => false,
    }
}
