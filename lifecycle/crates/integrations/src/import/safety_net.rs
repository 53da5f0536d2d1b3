//! cc-safety-net's `policy.json`, its inline rules, and rulebooks of versions 1 and 2.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::guard::{Action, GuardSettings};
use palisade_policies::settings::Layer;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Conversion;
use super::json::{Document, dotted_segment};

pub(crate) const FOLDER: &str = ".cc-safety-net";
const FILES: [&str; 3] = ["policy.json", "config.json", "rules/rule.json"];
const PROJECT_FILE: &str = ".safety-net.json";
const SECTIONS: [&str; 5] = ["safety", "workflow", "destructive_command_protection", "secret_protection", "audit"];
const SWITCHES: [&str; 4] = [
    "safety.overrides.fail_closed",
    "safety.overrides.paranoid_rm",
    "safety.overrides.paranoid_interpreters",
    "workflow.worktree_mode",
];

/// `path` itself if it is a file, or else the files in cc-safety-net's folder, which may be `path` or lie in it.
pub fn files_at(path: &Path) -> Vec<PathBuf> {
    let folders = [path.join(FOLDER)].into_iter().chain(path.ends_with(FOLDER).then(|| path.to_owned()));
    let candidates = folders
        .flat_map(|folder| FILES.map(|name| folder.join(name)))
        .chain([path.join(PROJECT_FILE), path.to_owned()]);
    candidates.filter(|file| file.is_file()).collect()
}

pub fn convert(file: &Path, into: &mut Conversion) -> Result<()> {
    convert_parts(file, &read(file)?, into)
}

/// One file may hold both rules and a policy.
fn convert_parts(file: &Path, document: &Document, into: &mut Conversion) -> Result<()> {
    let content = &document.value;
    let mut rest = content.as_object().cloned().unwrap_or_default();
    let listed = rest.remove("rules");
    ensure!(listed.as_ref().is_none_or(Value::is_array), "{}: `rules` must be a list", document.location("rules"));
    if rest.contains_key("rulebook_version") {
        rulebook(document, &Value::Null, into)?;
        rest.retain(|key, _| SECTIONS.contains(&key.as_str()));
    } else if content["rules"].as_array().is_some_and(|rules| !rules.iter().all(Value::is_string)) {
        rules(document, None, &Value::Null, into)?;
    } else if listed.is_some() || rest.contains_key("transparent_wrappers") {
        enabled_rulebooks(file, document, into)?;
        rest.retain(|key, _| key != "overrides" && key != "transparent_wrappers");
    } else {
        let has_section = SECTIONS.iter().any(|section| rest.contains_key(*section));
        if let Some(key) = rest.keys().find(|key| *key != "version" && !has_section) {
            bail!("{}: with {key}, it is none of cc-safety-net's formats", document.location(&dotted_segment(key)));
        }
    }
    policy(&Value::Object(rest), document, into)
}

fn read(file: &Path) -> Result<Document> {
    Document::read(file, 4 << 20)
}

/// Parses `guard` as our own settings, so that an import passes the same checks as a file.
fn add(guard: Value, into: &mut Conversion) -> Result<()> {
    into.settings.guard.overlay(serde_json::from_value::<GuardSettings>(guard)?);
    Ok(())
}

fn policy(content: &Value, document: &Document, into: &mut Conversion) -> Result<()> {
    let mut settings = Vec::new();
    flatten("", content, &mut settings);
    for (key, value) in settings {
        let location = || format!("{}: {key}", document.location(&key));
        ensure!(
            value.is_boolean() || !SWITCHES.contains(&key.as_str()),
            "{} must be true or false, not {value}",
            location()
        );
        let rule = |name: &str| json!({"rules": {name: if *value == true { "deny" } else { "off" }}});
        let guard = match key.as_str() {
            "version" | "$schema" => continue,
            "destructive_command_protection.enabled" | "secret_protection.enabled" if *value == true => continue,
            _ if value.as_array().is_some_and(Vec::is_empty) => continue,
            "safety.level" => json!({"level": value}),
            "safety.overrides.fail_closed" if *value == true && content["safety"]["level"] != "paranoid" => {
                json!({"level": "strict"})
            }
            "safety.overrides.paranoid_rm" => rule("delete-recursive"),
            "safety.overrides.paranoid_interpreters" => rule("inline-code"),
            "workflow.worktree_mode" => json!({"worktreeDiscards": value}),
            "destructive_command_protection.allow_paths" => json!({"disposablePaths": value}),
            "secret_protection.deny_paths" => json!({"secretPaths": value}),
            _ => {
                let why = if key.contains(".overrides.") || key.ends_with(".enabled") {
                    "Palisade's rules do not map one to one; choose from `palisade guard rules` and set them under \
                     [guard.rules]"
                } else {
                    "there is no such setting"
                };
                into.left_out.push(format!("{key} = {value}: {why}"));
                continue;
            }
        };
        let level = into.settings.guard.level;
        add(guard, into).with_context(location)?;
        into.settings.guard.level = into.settings.guard.level.max(level);
    }
    Ok(())
}

/// An import adds to `present`, and lowers nothing that is set there.
pub fn keep_stricter(present: &GuardSettings, conversion: &mut Conversion) {
    let (guard, left_out) = (&mut conversion.settings.guard, &mut conversion.left_out);
    if let Some(level) = guard.level.take_if(|level| Some(*level) < present.level) {
        left_out.push(format!("safety.level = {}: guard.level is {} already", json!(level), json!(present.level)));
    }
    guard.rules.retain(|name, action| {
        let lowers = *action == Action::Off && present.rules.get(name).is_some_and(|set| *set != Action::Off);
        left_out.extend(lowers.then(|| format!("turning {} off: it is on under [guard.rules] already", json!(name))));
        !lowers
    });
}

fn flatten<'a>(prefix: &str, value: &'a Value, settings: &mut Vec<(String, &'a Value)>) {
    match value.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(key, value)| flatten(format!("{prefix}.{key}").trim_start_matches('.'), value, settings)),
        None => settings.push((prefix.to_owned(), value)),
    }
}

/// Wrappers need no listing: the guard looks behind any that it does not know.
fn enabled_rulebooks(file: &Path, document: &Document, into: &mut Conversion) -> Result<()> {
    let content = &document.value;
    for (at, source) in content["rules"].as_array().into_iter().flatten().filter_map(Value::as_str).enumerate() {
        let book = file.with_file_name(source.rsplit('/').next().unwrap_or(source)).join("rulebook.json");
        if source.contains('#') && !book.is_file() {
            into.left_out.push(format!(
                "the rulebook {source}: it is not on this machine; fetch it, and import its rulebook.json"
            ));
        } else {
            let book = read(&book).with_context(|| document.location(&format!("rules.{at}")))?;
            rulebook(&book, &content["overrides"], into)?;
        }
    }
    Ok(())
}

fn rulebook(book: &Document, overrides: &Value, into: &mut Conversion) -> Result<()> {
    let version = &book.value["rulebook_version"];
    ensure!(
        version == 1 || version == 2,
        "{}: only rulebook versions 1 and 2 are known",
        book.location("rulebook_version")
    );
    let name =
        book.value["name"].as_str().with_context(|| format!("{}: the rulebook has no name", book.location("name")))?;
    rules(book, Some(name), overrides, into)
}

#[derive(Deserialize)]
struct Rule {
    name: String,
    command: String,
    reason: String,
    intent: Option<String>,
    subcommand: Option<String>,
    block_args: Option<Vec<String>>,
    #[serde(rename = "match")]
    matching: Option<Match>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Match {
    command_path: Vec<String>,
    any_args: Vec<String>,
    exclude_args: Vec<String>,
}

fn rules(document: &Document, book_name: Option<&str>, overrides: &Value, into: &mut Conversion) -> Result<()> {
    let book = &document.value;
    let listed =
        book["rules"].as_array().with_context(|| format!("{}: `rules` must be a list", document.location("rules")))?;
    for (at, rule) in listed.iter().enumerate() {
        let location = || document.location(&format!("rules.{at}"));
        let rule = Rule::deserialize(rule).with_context(location)?;
        let id = format!("{}/{}", book_name.unwrap_or("safety-net"), rule.name);
        let matching = match (rule.matching, rule.block_args) {
            (Some(matching), _) => matching,
            (None, Some(any_args)) if !any_args.is_empty() => {
                Match { command_path: rule.subcommand.into_iter().collect(), any_args, ..Match::default() }
            }
            _ => bail!("{}: the rule {} has neither block_args nor match", location(), rule.name),
        };
        let changed = &overrides[&id];
        let is_off = *changed == "off";
        // Only version 2's tests were ever run, so only those are known to hold.
        let tests = book["tests"].as_array().filter(|_| book["rulebook_version"] == 2 && !is_off).into_iter().flatten();
        let examples = |expect: &str| -> Vec<&Value> {
            let applies =
                |test: &&Value| test["expect"] == expect && (expect == "allowed" || test["rule"] == rule.name.as_str());
            tests.clone().filter(applies).map(|test| &test["command"]).collect()
        };
        let custom = json!({
            "id": id,
            "program": rule.command.to_lowercase(),
            "subcommand": matching.command_path,
            "anyArgs": matching.any_args,
            "unlessArgs": matching.exclude_args,
            "action": if is_off { "off" } else { "deny" },
            "reason": changed["reason"].as_str().unwrap_or(&rule.reason),
            "alternative": changed["intent"].as_str().or(rule.intent.as_deref()).and_then(advice),
            "denies": examples("blocked"),
            "allows": examples("allowed"),
        });
        add(json!({"custom": [custom]}), into).with_context(|| format!("{}: the rule {}", location(), rule.name))?;
    }
    Ok(())
}

fn advice(intent: &str) -> Option<&'static str> {
    Some(match intent {
        "hard_stop" => "Do not do this in any other way.",
        "use_alternative" => "Use a safer command.",
        "scope_down" => "Narrow what it acts on.",
        "manual_only" => "Ask the operator to run it.",
        "stop_and_explain" => "Stop, and tell the operator why you need it.",
        _ => return None,
    })
}
