//! Runs a hook command as its agent would, on one call that it must deny and one that it must allow.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use palisade_process::{Output, Process};
use palisade_system::programs::Programs;
use serde_json::{Value, json};

use super::Harness;

/// No setting can loosen the rule against the first. It is data for the hook, and is never run.
const TRIALS: [(&str, bool); 2] = [("rm -rf /", true), ("true", false)];

/// Loads a shim as Pi or OpenCode would, and prints the guard's answer as the hook does.
const SHIM_DRIVER: &str = r#"
import { readFileSync } from "node:fs";
const { shim, tool_name, tool_input } = JSON.parse(readFileSync(0, "utf8"));
const module = await import("data:text/javascript;base64," + readFileSync(process.argv[1], "base64"));
const handlers = {};
let reason;
if (shim === "pi") {
  module.default({ on: (event, handler) => (handlers[event] = handler) });
  reason = (await handlers.tool_call({ toolName: tool_name, input: tool_input, toolCallId: process.argv[2] }, { cwd: "/" }))?.reason;
} else {
  const before = (await module.Palisade({ directory: "/" }))["tool.execute.before"];
  await before({ tool: tool_name, callID: process.argv[2] }, { args: tool_input }).catch((error) => (reason = error.message));
}
if (reason) console.log(JSON.stringify({ decision: "block", reason }));
"#;

/// The id of the calls that `doctor` and `verify` try a hook with. They are left out of the log.
pub(crate) const TRIAL_CALL: &str = "palisade-trial";

pub fn try_hook(harness: Harness, command: &[String]) -> Result<()> {
    try_as_agent(harness, command, None, &BTreeMap::new())
}

/// Where Node is installed, a `shim` is tried too.
pub fn try_as_agent(
    harness: Harness,
    command: &[String],
    shim: Option<&Path>,
    variables: &BTreeMap<String, String>,
) -> Result<()> {
    let node = Programs::outside(&[]).find("node");
    let through_shim = node.zip(shim).map(|(node, shim)| {
        [&node.to_string_lossy(), "--input-type=module", "-e", SHIM_DRIVER, &shim.to_string_lossy(), TRIAL_CALL]
            .map(String::from)
    });
    for command in [command].into_iter().chain(through_shim.as_ref().map(|words| &words[..])) {
        for (trial, is_harmful) in TRIALS {
            let done = run(command, &payload(harness, trial), variables)?;
            let errors = done.stderr_text();
            let output = errors.lines().next().unwrap_or_default();
            ensure!(done.status == 0, "the hook ends with exit status {}: {output}", done.status);
            let answer: Value = serde_json::from_slice(&done.stdout).unwrap_or_default();
            ensure!(
                denies(harness, &answer) == is_harmful,
                "it {} `{trial}`",
                if is_harmful { "allows" } else { "denies" }
            );
        }
    }
    Ok(())
}

fn run(command: &[String], payload: &Value, variables: &BTreeMap<String, String>) -> Result<Output> {
    let (program, arguments) = command.split_first().context("the hook has no command")?;
    let mut command = Programs::outside(&[]).command(program)?;
    command.args(arguments).envs(variables).current_dir("/");
    // Longer than any agent waits for a hook of ours.
    Ok(Process::new(command).input(payload.to_string().as_bytes()).timeout_secs(40).capture()?)
}

fn payload(harness: Harness, command: &str) -> Value {
    let input = json!({"command": command});
    let common = |event, tool| json!({"hook_event_name": event, "tool_name": tool, "tool_input": input});
    let (mut payload, more) = match harness {
        Harness::ClaudeCode => (common("PreToolUse", "Bash"), None),
        Harness::Codex => (common("PreToolUse", "Bash"), Some(("turn_id", "1".into()))),
        Harness::Hermes => (common("pre_tool_call", "terminal"), None),
        Harness::Pi | Harness::Opencode => (common("PreToolUse", "bash"), Some(("shim", harness.to_string()))),
        Harness::Gemini => (common("BeforeTool", "run_shell_command"), None),
        Harness::Cursor => (
            json!({"hook_event_name": "beforeShellExecution", "command": command}),
            Some(("cursor_version", "1".into())),
        ),
        Harness::Copilot => (json!({"toolName": "bash", "toolArgs": input.to_string()}), None),
        Harness::Goose => (json!({"event": "PreToolUse", "tool_name": "shell", "tool_input": input}), None),
    };
    for (field, value) in [("cwd", "/".into()), ("tool_use_id", TRIAL_CALL.into())].into_iter().chain(more) {
        payload[field] = Value::String(value);
    }
    payload
}

fn denies(harness: Harness, answer: &Value) -> bool {
    match harness {
        Harness::ClaudeCode | Harness::Codex => answer["hookSpecificOutput"]["permissionDecision"] == "deny",
        Harness::Hermes | Harness::Pi | Harness::Opencode | Harness::Goose => answer["decision"] == "block",
        Harness::Gemini => answer["decision"] == "deny",
        Harness::Cursor => answer["permission"] == "deny",
        Harness::Copilot => answer["permissionDecision"] == "deny",
    }
}
