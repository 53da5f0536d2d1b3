//! Reads the fields of a tool's input.

use serde_json::Value as Json;

use crate::tool::ToolCall;

/// A tool that an adapter knows: its call if there is anything to judge, or what is wrong with its input.
pub(super) type KnownTool = Result<Option<ToolCall>, String>;

pub(super) fn text(input: &Json, field: &str) -> Result<String, String> {
    input[field].as_str().map(str::to_owned).ok_or_else(|| format!("its tool_input has no text named {field}"))
}

/// The line of shell that changes to a tool's working `directory`.
pub(super) fn enter(directory: &str) -> String {
    match directory.strip_prefix("~/").or((directory == "~").then_some(".")) {
        _ if directory.is_empty() => String::new(),
        Some(rest) => format!("cd ~/{} || exit\n", palisade_shell::quote(rest)),
        None => format!("cd {} || exit\n", palisade_shell::quote(directory)),
    }
}
