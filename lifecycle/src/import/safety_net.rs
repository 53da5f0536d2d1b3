//! cc-safety-net's `policy.json`, its inline rules, and rulebooks of versions 1 and 2.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::guard::GuardSettings;
use palisade_policies::settings::Layer;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Conversion;

pub(crate) const FOLDER: &str = ".cc-safety-net";
const FILES: [&str; 3] = ["policy.json", "config.json", "rules/rule.json"];
const PROJECT_FILE: &str = ".safety-net.json";

/// `path` itself if it is a file, or else the files in cc-safety-net's folder, which may be `path` or lie in it.
pub(crate) fn files_at(path: &Path) -> Vec<PathBuf> {
    let folders = [path.join(FOLDER)].into_iter().chain(path.ends_with(FOLDER).then(|| path.to_owned()));
    let candidates = folders
        .flat_map(|folder| FILES.map(|name| folder.join(name)))
        .chain([path.join(PROJECT_FILE), path.to_owned()]);
    candidates.filter(|file| file.is_file()).collect()
}

pub(crate) fn convert(file: &Path, into: &mut Conversion) -> Result<()> {
    let content = read(file)?;
    let converted = if content.get("rulebook_version").is_some() {
        rulebook(&content, &Value::Null, into)
    } else if content["rules"].as_array().is_some_and(|rules| rules.iter().any(Value::is_object)) {
        rules(&content, None, &Value::Null, into)
    } else if content.get("rules").is_some() || content.get("transparent_wrappers").is_some() {
        enabled_rulebooks(file, &content, into)
    } else {
        policy(&content, into)
    };
    converted.with_context(|| file.display().to_string())
}

fn read(file: &Path) -> Result<Value> {
    Ok(super::json::Document::read(file, 4 << 20)?.value)
}

/// Through our own reader, so that what is imported has passed the same checks as what is written by hand.
fn add(guard: Value, into: &mut Conversion) -> Result<()> {
    into.settings.guard.overlay(serde_json::from_value::<GuardSettings>(guard)?);
    Ok(())
}

fn policy(content: &Value, into: &mut Conversion) -> Result<()> {
    let mut settings = Vec::new();
    flatten("", content, &mut settings);
    let sections = ["safety", "workflow", "destructive_command_protection", "secret_protection", "audit"];
    let is_policy = settings.iter().all(|(key, _)| key == "version")
        || sections.iter().any(|section| content.get(section).is_some());
    ensure!(is_policy, "it is none of cc-safety-net's formats");
    for (key, value) in settings {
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
                    "our rules are cut differently; choose from `palisade guard rules` and set them under [guard.rules]"
                } else {
                    "there is no such setting"
                };
                into.left_out.push(format!("{key} = {value}: {why}"));
                continue;
            }
        };
        let level = into.settings.guard.level;
        add(guard, into).with_context(|| key.clone())?;
        into.settings.guard.level = into.settings.guard.level.max(level);
    }
    Ok(())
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
fn enabled_rulebooks(file: &Path, content: &Value, into: &mut Conversion) -> Result<()> {
    for source in content["rules"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        let book = file.with_file_name(source.rsplit('/').next().unwrap_or(source)).join("rulebook.json");
        if source.contains('#') && !book.is_file() {
            into.left_out.push(format!(
                "the rulebook {source}: it is not on this machine; fetch it, and import its rulebook.json"
            ));
        } else {
            rulebook(&read(&book)?, &content["overrides"], into).with_context(|| book.display().to_string())?;
        }
    }
    Ok(())
}

fn rulebook(book: &Value, overrides: &Value, into: &mut Conversion) -> Result<()> {
    ensure!(book["rulebook_version"] == 1 || book["rulebook_version"] == 2, "only rulebook versions 1 and 2 are known");
    rules(book, Some(book["name"].as_str().context("the rulebook has no name")?), overrides, into)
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

fn rules(book: &Value, book_name: Option<&str>, overrides: &Value, into: &mut Conversion) -> Result<()> {
    for rule in Vec::<Rule>::deserialize(&book["rules"])? {
        let id = format!("{}/{}", book_name.unwrap_or("safety-net"), rule.name);
        let matching = match (rule.matching, rule.block_args) {
            (Some(matching), _) => matching,
            (None, Some(any_args)) if !any_args.is_empty() => {
                Match { command_path: rule.subcommand.into_iter().collect(), any_args, ..Match::default() }
            }
            _ => bail!("the rule {} has neither block_args nor match", rule.name),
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
        add(json!({"custom": [custom]}), into).with_context(|| format!("the rule {}", rule.name))?;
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
