//! Hermes's `config.yaml`, edited as text so that its comments stay. An edit counts only if the result parses to
//! exactly what was meant.

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value, json};

use super::HookCommand;
use super::command::{TIMEOUT, hermes_wrapper, is_ours};
use super::json::{object_at, parse_object};

pub(super) const CONSENT_FILE: &str = "shell-hooks-allowlist.json";
const EVENT: &str = "pre_tool_call";

/// Hermes uses no shell and ignores the exit status, so a failure has to become an answer.
pub(super) fn command(hook: HookCommand) -> String {
    hermes_wrapper() + &hook.command_line()
}

/// With nothing empty under `hooks`, so that it does not matter how emptiness is spelt.
fn parse(text: &str) -> Result<Map<String, Value>> {
    // The parser's full message quotes lines, which may hold a key.
    let parsed = serde_saphyr::from_str::<Option<Map<String, Value>>>(text);
    let mut config = parsed
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?
        .unwrap_or_default();
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    if let Some(Value::Object(hooks)) = config.get_mut("hooks") {
        hooks.retain(|_, list| !is_empty(list));
    }
    config.retain(|key, value| key != "hooks" || !is_empty(value));
    Ok(config)
}

fn entries(config: &mut Map<String, Value>) -> Result<&mut Vec<Value>> {
    object_at(config, "hooks")?
        .entry(EVENT)
        .or_insert(json!([]))
        .as_array_mut()
        .context("`hooks.pre_tool_call` is not a list")
}

fn our_command(entry: &Value) -> Option<&str> {
    entry["command"].as_str().filter(|command| is_ours(command))
}

pub(super) fn find(text: &str) -> Result<Option<String>> {
    Ok(entries(&mut parse(text)?)?.iter().find_map(our_command).map(String::from))
}

pub(super) fn add(text: &str, command: &str) -> Result<String> {
    let entry = json!({"command": command, "timeout": TIMEOUT, "fail_closed": true});
    if entries(&mut parse(text)?)?.contains(&entry) {
        return Ok(text.to_owned());
    }
    let text = remove(text)?;
    let mut wanted = parse(&text)?;
    entries(&mut wanted)?.insert(0, entry.clone());

    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let text = if text.is_empty() || text.ends_with('\n') { text } else { text + newline };
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let mut candidates = vec![format!("{text}hooks:{newline}  {EVENT}:{newline}    - {entry}{newline}")];
    for (at, line) in lines.iter().enumerate() {
        let Some((key, rest)) = line.split_once(':').filter(|(key, _)| ["hooks", EVENT].contains(&key.trim())) else {
            continue;
        };
        let heading = if rest.trim_start().starts_with('#') || rest.trim().is_empty() {
            (*line).to_owned()
        } else {
            format!("{key}:{newline}")
        };
        for indent in (0..=8).map(|width| " ".repeat(width)) {
            let event = if key == "hooks" { format!("{indent}{EVENT}:{newline}") } else { String::new() };
            candidates.push(format!(
                "{}{heading}{event}{indent}- {entry}{newline}{}",
                lines[..at].concat(),
                lines[at + 1..].concat()
            ));
        }
    }
    first_parsing_to(candidates, &wanted)
        .with_context(|| format!("the file's layout cannot be edited safely; add this to hooks.{EVENT}: {entry}"))
}

pub(super) fn remove(text: &str) -> Result<String> {
    if find(text)?.is_none() {
        return Ok(text.to_owned());
    }
    let mut wanted = parse(text)?;
    entries(&mut wanted)?.retain(|entry| our_command(entry).is_none());
    let wanted = parse(&Value::Object(wanted).to_string())?;

    // Hermes rewrites the file in its own layout, so our entry may have grown to several lines. With it go the one or
    // two headings above it, if it was all that they held.
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut candidates = Vec::new();
    for (start, line) in lines.iter().enumerate().filter(|(_, line)| line.trim_start().starts_with("- ")) {
        let end = start
            + 1
            + lines[start + 1..].iter().take_while(|next| depth(next) > depth(line) && !next.trim().is_empty()).count();
        let headings = lines[..start]
            .iter()
            .rev()
            .zip([EVENT, "hooks"])
            .take_while(|(line, key)| line.trim() == format!("{key}:"))
            .count();
        if lines[start..end].concat().contains("alisade") {
            candidates.extend((start - headings..=start).map(|from| lines[..from].concat() + &lines[end..].concat()));
        }
    }
    first_parsing_to(candidates, &wanted)
        .context("the file's layout cannot be edited safely; remove Palisade's entry by hand")
}

fn first_parsing_to(candidates: Vec<String>, wanted: &Map<String, Value>) -> Option<String> {
    candidates.into_iter().find(|candidate| parse(candidate).is_ok_and(|parsed| parsed == *wanted))
}

/// Unattended, Hermes skips a hook that is not on its list of approved ones.
pub(super) fn set_consent(text: &str, command: Option<&str>) -> Result<String> {
    let original = parse_object(text)?;
    let mut consent = original.clone();
    let approvals =
        consent.entry("approvals").or_insert(json!([])).as_array_mut().context("`approvals` is not a list")?;
    approvals.retain(|approval| our_command(approval).is_none_or(|approved| Some(approved) == command));
    if let Some(command) = command.filter(|_| !approvals.iter().any(|approval| our_command(approval).is_some())) {
        approvals.push(json!({"event": EVENT, "command": command}));
    }
    Ok(match Value::Object(consent) {
        consent if consent == Value::Object(original) => text.to_owned(),
        consent if consent == json!({"approvals": []}) => String::new(),
        consent => format!("{consent:#}\n"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAND: &str = "'/a b/palisade' guard hook";

    #[test]
    fn adding_and_removing_leave_the_rest_alone() {
        for text in [
            "",
            "# Mine.\r\nmodel: a # chosen\r\n",
            "hooks: # mine\n    post_tool_call:\n    - command: a\nz: 1\n",
            "hooks:\n  pre_tool_call:\n  - command: a\n    matcher: b\n",
            "hooks:\n  pre_tool_call:\n    # first\n    - command: a\n",
        ] {
            let added = add(text, COMMAND).unwrap();
            assert_eq!(find(&added).unwrap().as_deref(), Some(COMMAND), "{added}");
            assert_eq!(add(&added, COMMAND).unwrap(), added);
            assert_eq!(remove(&added).unwrap(), text);
        }
    }

    #[test]
    fn hermess_own_layouts_are_understood() {
        assert!(find(&add("a: 1\nhooks: {}\nb: 2", COMMAND).unwrap()).unwrap().is_some());
        let dumped = "hooks:\n  pre_tool_call:\n  - command: /x/palisade guard\n      hook\n    timeout: 30\nb: 2\n";
        assert_eq!(remove(dumped).unwrap(), "b: 2\n");
    }

    #[test]
    fn what_cannot_be_edited_safely_is_refused() {
        for text in ["a: [", "- a\n", "hooks: 1\n", "hooks: {pre_tool_call: [{command: a}]}\n"] {
            assert!(add(text, COMMAND).is_err(), "{text}");
        }
    }
}
