//! Edits the `hooks` of a JSON settings file, and leaves every other byte as it is.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use palisade_system::display::quoted;
use serde_json::{Map, Value, json};

use super::command::is_ours;

pub struct JsonHooks {
    /// The first is the one before a shell command.
    pub(super) events: &'static [&'static str],
    /// What goes in each event's list: a handler, or a group of them under `hooks`.
    pub(super) entry: Value,
    pub(super) allows_comments: bool,
    /// The file must say `"version": 1`.
    pub(super) versioned: bool,
    /// The agent knows a trusted hook by its place in the list, so no other hook may move.
    pub(super) keeps_positions: bool,
}

impl JsonHooks {
    pub(super) fn new(events: &'static [&'static str], entry: Value) -> Self {
        Self { events, entry, allows_comments: false, versioned: false, keeps_positions: false }
    }

    /// Refuses whatever the agent itself would not read.
    fn parse(&self, text: &str) -> Result<(CstRootNode, CstObject)> {
        let text = if text.trim().is_empty() { "{}\n" } else { text };
        if !self.allows_comments {
            parse_object(text)?;
        }
        let root = CstRootNode::parse(text, &ParseOptions::default())?;
        let top = root.object_value().context("the file is not a JSON object")?;
        // Parsers disagree on which of two equal keys counts.
        let copies = top.properties().iter().filter(|field| field.decoded_name().as_deref() == Some("hooks")).count();
        let hooks = top.get("hooks").and_then(|field| field.value());
        ensure!(
            copies <= 1 && !hooks.as_ref().is_some_and(repeats_a_key),
            "the file has `hooks`, or a key inside it, twice"
        );
        Ok((root, top))
    }

    pub(super) fn add(&self, text: &str) -> Result<String> {
        let (root, top) = self.parse(text)?;
        if self.versioned && top.get("version").is_none() {
            top.insert(0, "version", 1.into());
        }
        let hooks = top.object_value_or_create("hooks").context("`hooks` is not an object")?;
        for event in self.events {
            let list = hooks.array_value_or_create(event).with_context(|| format!("`hooks.{event}` is not a list"))?;
            let ours: Vec<Value> = list.elements().iter().map(value_of).filter(holds_ours).collect();
            if ours != std::slice::from_ref(&self.entry) {
                self.remove_ours(&list);
                list.append(to_cst(&self.entry));
            }
        }
        Ok(root.to_string())
    }

    pub fn remove(&self, text: &str) -> Result<String> {
        let (root, top) = self.parse(text)?;
        let Some(hooks) = top.object_value("hooks") else { return Ok(text.to_owned()) };
        let mut changed = false;
        for event in hooks.properties() {
            let Some(list) = event.array_value().filter(|list| self.remove_ours(list)) else { continue };
            changed = true;
            if list.elements().is_empty() {
                event.remove();
            }
        }
        if !changed {
            return Ok(text.to_owned());
        }
        if let Some(field) = top.get("hooks").filter(|_| hooks.properties().is_empty()) {
            field.remove();
        }
        let left: String = root.to_string().split_whitespace().collect();
        Ok(if left == "{}" || left == r#"{"version":1}"# { String::new() } else { root.to_string() })
    }

    /// Whether there was anything of ours.
    fn remove_ours(&self, list: &CstArray) -> bool {
        let mut found = false;
        for entry in list.elements().into_iter().rev().filter(|entry| holds_ours(&value_of(entry))) {
            found = true;
            let handlers = entry.as_object().and_then(|group| group.array_value("hooks"));
            let elements = || handlers.iter().flat_map(CstArray::elements);
            elements().filter(|handler| holds_ours(&value_of(handler))).for_each(CstNode::remove);
            let is_last = entry.element_index().is_some_and(|index| index + 1 == list.elements().len());
            if elements().next().is_none() && (is_last || !self.keeps_positions) {
                entry.remove();
            }
        }
        found
    }

    pub(super) fn find(&self, text: &str) -> Result<Option<Value>> {
        let settings = self.value(text)?;
        let entries = self.events.iter().flat_map(|event| settings["hooks"][event].as_array().into_iter().flatten());
        Ok(entries.flat_map(handlers).find(|handler| runs_ours(handler)).cloned())
    }

    pub fn value(&self, text: &str) -> Result<Value> {
        let (_root, top) = self.parse(text)?;
        Ok(top.to_serde_value().unwrap_or_default())
    }

    /// `text` with a field at its top set.
    pub(super) fn set(&self, text: &str, key: &str, value: &Value) -> Result<String> {
        let (root, top) = self.parse(text)?;
        match top.get(key) {
            Some(field) => field.set_value(to_cst(value)),
            None => drop(top.append(key, to_cst(value))),
        }
        Ok(root.to_string())
    }
}

/// `text` with `fields` set at its top, or else in the object `within`. A null takes its field out.
pub fn with_fields(text: &str, within: Option<&str>, fields: &[(&str, Value)]) -> Result<String> {
    let text = if text.trim().is_empty() { "{}\n" } else { text };
    parse_object(text)?;
    let root = CstRootNode::parse(text, &ParseOptions::default())?;
    ensure!(!root.value().as_ref().is_some_and(repeats_a_key), "the file has a key twice");
    let mut object = root.object_value().context("the file is not a JSON object")?;
    if let Some(key) = within {
        object = object.object_value_or_create(key).with_context(|| format!("`{key}` is not an object"))?;
    }
    for (key, value) in fields {
        match object.get(key) {
            Some(field) if value.is_null() => field.remove(),
            Some(field) if field.value().as_ref().map(value_of).as_ref() != Some(value) => {
                field.set_value(to_cst(value))
            }
            None if !value.is_null() => drop(object.append(key, to_cst(value))),
            _ => {}
        }
    }
    Ok(root.to_string())
}

fn repeats_a_key(node: &CstNode) -> bool {
    let names: Vec<_> =
        node.as_object().iter().flat_map(CstObject::properties).map(|field| field.decoded_name()).collect();
    names.iter().collect::<BTreeSet<_>>().len() < names.len() || node.children().iter().any(repeats_a_key)
}

fn value_of(node: &CstNode) -> Value {
    node.to_serde_value().unwrap_or_default()
}

fn handlers(entry: &Value) -> &[Value] {
    entry["hooks"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice)
}

fn holds_ours(entry: &Value) -> bool {
    handlers(entry).iter().any(runs_ours)
}

fn runs_ours(handler: &Value) -> bool {
    // With `args` no shell reads the words.
    let as_typed = |word: String| if handler["args"].is_array() { quoted(&word) } else { word };
    is_ours(&Vec::from_iter(words(handler).into_iter().map(as_typed)).join(" "))
}

pub(super) fn words(handler: &Value) -> Vec<String> {
    let arguments = handler["args"].as_array().into_iter().flatten();
    [&handler["command"], &handler["bash"]]
        .into_iter()
        .chain(arguments)
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), to_cst(value))).collect())
        }
    }
}

/// An empty file is an empty object.
pub fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    if text.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(text) }
}

pub fn object_at<'a>(parent: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Map<String, Value>> {
    parent.entry(key).or_insert(json!({})).as_object_mut().with_context(|| format!("`{key}` is not an object"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hooks(command: &str) -> JsonHooks {
        JsonHooks::new(&["Before"], json!({"hooks": [{"command": command}]}))
    }

    #[test]
    fn adding_and_removing_leave_the_rest_alone() {
        let hooks = hooks("/x/palisade guard hook");
        for text in [
            "{\r\n\t\"z\": 1.50,\r\n\t\"a\": [\"\\u00e9\", 2]\r\n}",
            "{\n  \"hooks\": {\n    \"Before\": [\n      {\"hooks\": [{\"command\": \"theirs\"}]}\n    ]\n  }\n}\n",
            "",
        ] {
            let added = hooks.add(text).unwrap();
            assert!(hooks.find(&added).unwrap().is_some());
            assert_eq!(hooks.add(&added).unwrap(), added);
            assert_eq!(hooks.remove(&added).unwrap(), text);
        }
    }

    #[test]
    fn a_stale_hook_is_replaced_and_no_other_moves() {
        let text = r#"{"hooks":{"Before":[{"hooks":[{"command":"'/o ld/palisade' guard hook"}]},{"hooks":[{"command":"theirs"}]}]}}"#;
        let hooks = JsonHooks { keeps_positions: true, ..hooks("/new/palisade guard hook") };
        let after = hooks.value(&hooks.add(text).unwrap()).unwrap();
        assert_eq!(after["hooks"]["Before"], json!([{"hooks": []}, {"hooks": [{"command": "theirs"}]}, hooks.entry]));
    }

    #[test]
    fn what_the_agent_would_not_read_is_refused() {
        for text in [
            "{",
            "[]",
            "{\"a\":1,}",
            "// note\n{}",
            "{\"hooks\":[]}",
            "{\"hooks\":{\"Before\":{}}}",
            "{\"hooks\":{},\"hooks\":{}}",
            "{\"hooks\":{\"Before\":[],\"Before\":[]}}",
        ] {
            assert!(hooks("palisade guard hook").add(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_bare_hook_and_our_own_forms_are_claimed() {
        let hook = crate::install::HookCommand { program: "/o'ld; (x)/palisade".as_ref(), managed: true };
        let is_taken_out =
            |handler: Value| hooks("").remove(&json!({"hooks": {"Before": [handler]}}).to_string()).unwrap().is_empty();
        assert!(is_taken_out(json!({"command": hook.program, "args": ["guard", "hook"]})));
        for ours in [
            "palisade  guard hook",
            "\"$HOME/a b/palisade\" guard hook",
            &hook.shell_command(),
            &crate::install::hermes::command(hook),
        ] {
            assert!(is_taken_out(json!({"command": ours})), "{ours}");
        }
        for theirs in [
            "tee -a ~/audit.log | palisade guard hook",
            "log;/bin/palisade guard hook",
            "palisade guard hook | tee log",
            "A=1 palisade guard hook",
            "my-palisade guard hook",
        ] {
            assert!(!is_taken_out(json!({"command": theirs})), "{theirs}");
        }
    }
}
