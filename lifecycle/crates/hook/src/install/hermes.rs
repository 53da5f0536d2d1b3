//! Hermes's files. `config.yaml` is edited as text so that its comments stay, and an edit counts only if the result
//! parses to exactly what was meant.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value, json};

use super::command::{TIMEOUT, hermes_wrapper, is_ours};
use super::hook_file::SIGNATURE;
use super::json::{object_at, parse_object};
use super::{HookCommand, HookFile, HookFormat};

pub const CONSENT_FILE: &str = "shell-hooks-allowlist.json";
const PLUGIN: &str = "palisade";
const EVENT: &str = "pre_tool_call";

/// Hermes uses no shell and ignores the exit status, so a failure has to become an answer.
pub(super) fn command(hook: HookCommand) -> String {
    hermes_wrapper() + &hook.command_line()
}

/// `folder`, and the folder of each other profile. `hermes profile use` moves Hermes to one, whatever its variables say.
pub(super) fn homes(folder: PathBuf) -> Vec<PathBuf> {
    let profiles = folder.parent().filter(|parent| parent.ends_with("profiles"));
    let root = profiles.and_then(Path::parent).unwrap_or(&folder);
    // A relative one is in a sandbox's home, and not on this machine.
    let listed = root.is_absolute().then(|| fs::read_dir(root.join("profiles")).ok()).flatten();
    let profiles = listed.into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    let others = BTreeSet::from_iter(profiles.chain([root.to_owned()]).filter(|other| *other != folder));
    [folder].into_iter().chain(others).collect()
}

pub(super) fn hook_files(home: &Path, hook: HookCommand) -> [HookFile; 4] {
    let manifest = format!("name: {PLUGIN}\nversion: 1.0.0\ndescription: {}\n", json!(SIGNATURE));
    let plugin = home.join("plugins").join(PLUGIN);
    [
        (home.join("config.yaml"), HookFormat::HermesConfig(command(hook))),
        (home.join(CONSENT_FILE), HookFormat::HermesConsent(command(hook))),
        (plugin.join("plugin.yaml"), HookFormat::PalisadeOnly(manifest)),
        (plugin.join("__init__.py"), HookFormat::PalisadeOnly(include_str!("../../data/shims/hermes.py").into())),
    ]
    .map(|(path, format)| HookFile { path, format })
}

/// With nothing empty in the sections that we edit, so that it does not matter how emptiness is spelt.
fn parse(text: &str) -> Result<Map<String, Value>> {
    // The parser's full message quotes lines, which may hold a key.
    let parsed = serde_saphyr::from_str::<Option<Map<String, Value>>>(text);
    let mut config = parsed
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?
        .unwrap_or_default();
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    for section in [HOOKS.section, PLUGINS.section] {
        if let Some(Value::Object(lists)) = config.get_mut(section) {
            lists.retain(|_, list| !is_empty(list));
        }
        config.retain(|key, value| key != section || !is_empty(value));
    }
    Ok(config)
}

fn our_command(entry: &Value) -> Option<&str> {
    entry["command"].as_str().filter(|command| is_ours(command))
}

pub(super) fn find(text: &str) -> Result<Option<String>> {
    Ok(HOOKS.entries(&mut parse(text)?)?.iter().find_map(our_command).map(String::from))
}

pub(super) fn add(text: &str, command: &str) -> Result<String> {
    let text = HOOKS.add(text, &json!({"command": command, "timeout": TIMEOUT, "fail_closed": true}))?;
    PLUGINS.add(&text, &json!(PLUGIN))
}

pub(super) fn remove(text: &str) -> Result<String> {
    HOOKS.remove(&PLUGINS.remove(text)?)
}

/// A list at `section.key` that has one entry of ours.
struct List {
    section: &'static str,
    key: &'static str,
    is_ours: fn(&Value) -> bool,
}

const HOOKS: List = List { section: "hooks", key: EVENT, is_ours: |entry| our_command(entry).is_some() };
const PLUGINS: List = List { section: "plugins", key: "enabled", is_ours: |entry| entry == PLUGIN };

impl List {
    fn entries<'a>(&self, config: &'a mut Map<String, Value>) -> Result<&'a mut Vec<Value>> {
        let list = object_at(config, self.section)?.entry(self.key).or_insert(json!([]));
        list.as_array_mut().with_context(|| format!("`{}.{}` is not a list", self.section, self.key))
    }

    fn add(&self, text: &str, entry: &Value) -> Result<String> {
        let Self { section, key: list, .. } = *self;
        if self.entries(&mut parse(text)?)?.contains(entry) {
            return Ok(text.to_owned());
        }
        let text = self.remove(text)?;
        let mut wanted = parse(&text)?;
        self.entries(&mut wanted)?.insert(0, entry.clone());

        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let text = if text.is_empty() || text.ends_with('\n') { text } else { text + newline };
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let mut candidates = vec![format!("{text}{section}:{newline}  {list}:{newline}    - {entry}{newline}")];
        for (at, line) in lines.iter().enumerate() {
            let Some((key, rest)) = line.split_once(':').filter(|(key, _)| [section, list].contains(&key.trim()))
            else {
                continue;
            };
            let (before, after) = (lines[..at].concat(), lines[at + 1..].concat());
            let heading = if rest.trim_start().starts_with('#') || rest.trim().is_empty() {
                (*line).to_owned()
            } else {
                format!("{key}:{newline}")
            };
            for indent in (0..=8).map(|width| " ".repeat(width)) {
                let inner = if key == section { format!("{indent}{list}:{newline}") } else { String::new() };
                candidates.push(format!("{before}{heading}{inner}{indent}- {entry}{newline}{after}"));
            }
            if entry.is_string() {
                candidates.push(format!("{before}{}{after}", line.replacen('[', &format!("[{entry}, "), 1)));
            }
        }
        first_parsing_to(candidates, &wanted).with_context(|| {
            format!("the file's layout cannot be edited safely; add this to {section}.{list}: {entry}")
        })
    }

    fn remove(&self, text: &str) -> Result<String> {
        let mut wanted = parse(text)?;
        let entries = self.entries(&mut wanted)?;
        let Some(entry) = entries.iter().find(|entry| (self.is_ours)(entry)) else { return Ok(text.to_owned()) };
        let mut candidates = vec![text.replacen(&format!("[{entry}, "), "[", 1)];
        entries.retain(|entry| !(self.is_ours)(entry));
        let wanted = parse(&Value::Object(wanted).to_string())?;

        // Hermes rewrites the file in its own layout, so our entry may have grown to several lines. With it go the one
        // or two headings above it, if it was all that they held.
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let depth = |line: &str| line.len() - line.trim_start().len();
        for (start, line) in lines.iter().enumerate().filter(|(_, line)| line.trim_start().starts_with("- ")) {
            let continues = |next: &&&str| depth(next) > depth(line) && !next.trim().is_empty();
            let end = start + 1 + lines[start + 1..].iter().take_while(continues).count();
            let headings = lines[..start]
                .iter()
                .rev()
                .zip([self.key, self.section])
                .take_while(|(line, key)| line.trim() == format!("{key}:"))
                .count();
            if lines[start..end].concat().contains("alisade") {
                candidates
                    .extend((start - headings..=start).map(|from| lines[..from].concat() + &lines[end..].concat()));
            }
        }
        first_parsing_to(candidates, &wanted)
            .context("the file's layout cannot be edited safely; remove Palisade's entry by hand")
    }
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
            "plugins:\n  enabled:\n  - other\n  disabled: []\n",
            "plugins:\n  enabled: [other] # mine\n",
            "tts:\n  enabled: true\nplugins:\n  disabled:\n  - other\n",
            "hooks:\n  pre_tool_call:\n    # first\n    - command: a\n",
        ] {
            let added = add(text, COMMAND).unwrap();
            assert_eq!(find(&added).unwrap().as_deref(), Some(COMMAND), "{added}");
            assert_eq!(parse(&added).unwrap()["plugins"]["enabled"][0], PLUGIN);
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
