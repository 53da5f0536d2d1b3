//! Holds the manual against the program.

mod commands;
mod guides;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::fixture::{Fixture, finish};

/// Defines `call`, which has the hook judge a command.
const CALL: &str = r#"call() { echo '{"hook_event_name":"PreToolUse","tool_name":"Bash","cwd":"'$PWD'","tool_input":{"command":"'"$1"'"}}' | palisade guard hook; }"#;

fn top() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["docs", "docs/guides", "docs/reference"].map(|folder| fs::read_dir(top().join(folder)).unwrap());
    let docs = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let files = docs.chain(["README.md", "SECURITY.md", "CHANGELOG.md"].map(|name| top().join(name)));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn captures<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn blocks<'a>(language: &str, page: &'a str) -> Vec<&'a str> {
    captures(&format!("(?s)```{language}\n(.*?)```"), page)
}

/// What has to have happened before a page's example.
fn setting_of(page: &Path) -> &'static str {
    match page.file_name().unwrap().to_str().unwrap() {
        "README.md" => "echo 'Ship the cart on Friday.' > notes.md; ln -s $(command -v rm) ~/../bin",
        "agents.md" => "call 'git push -f origin fix'",
        "egress.md" => {
            "palisade run -- sh -c 'for _ in 1 2 3 4 5 6 7; do curl -s https://files.example.com; done
                                    curl -s https://api.openai.com https://api.openai.com' || true"
        }
        "guard.md" => "mkdir ~/Documents; touch ~/Documents/letter",
        "journal.md" => "true",
        "undo.md" => {
            "mkdir notes; echo a > notes/plan.md; echo b > notes/todo.md; echo 'rm notes/*; echo c > report.txt' > tidy.sh
             palisade run -- sh tidy.sh; echo newer > notes/todo.md"
        }
        other => panic!("say here what the example in {other} needs"),
    }
}

#[test]
fn each_example_prints_what_it_shows() {
    let id = Regex::new(r"\b[0-9a-f]{8}\b").unwrap();
    // Ids, times, runs' names and their lengths.
    let changing = Regex::new(r"\b[0-9a-f]{8,}\b|\d{4}-\S+Z|\b(shop|project)-[0-9a-f]{4}\b|after \d+s").unwrap();
    let mut examples = 0;
    for (file, page) in pages() {
        for block in blocks("console", &page).into_iter().filter(|block| block.starts_with("$ ")) {
            let it = Fixture::new(None);
            let prepared = it.host(&format!("{CALL}; {}", setting_of(&file)));
            // With no package manager in reach, no registry is asked.
            it.host("ln -s $(command -v git) $(command -v curl) ~/../bin").ok();
            let programs = it.top().join("bin").display().to_string();
            let own_id = id.find(&prepared.ok().stdout).map_or("", |found| found.as_str());
            for example in format!("\n{block}").split("\n$ ").skip(1) {
                let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
                let printed = it.host(&format!("exec 2>&1; PATH={programs}; {}", id.replace(command, own_id))).stdout;
                let printed = printed.replace(it.project.to_str().unwrap(), "/home/me/shop");
                let printed = printed.replace(it.home.to_str().unwrap(), "/home/me");
                let printed = changing.replace_all(&printed, "…");
                // A question is asked only on a terminal.
                for line in shown.lines().filter(|line| !line.ends_with("[y/N]")) {
                    let line = changing.replace_all(line, "…");
                    assert!(printed.lines().any(|it| it == line), "{}: no {line:?} in\n{printed}", file.display());
                }
                examples += 1;
            }
        }
    }
    assert!(examples > 5);
}

#[test]
fn the_settings_that_it_shows_are_read() {
    let it = Fixture::new(None);
    it.host("palisade vendor").ok();
    for (file, page) in pages() {
        let (name, verb) = if file.ends_with("catalogs.md") {
            ("../.palisade/catalog.toml", "tool status gh --host")
        } else {
            ("palisade.toml", "config show")
        };
        for block in blocks("toml", &page) {
            fs::write(it.project.join(name), block).unwrap();
            it.host(&format!("palisade {verb}")).ok();
        }
    }
}

#[test]
fn every_verb_and_flag_that_it_names_exists() {
    let (it, mut helps) = (Fixture::new(None), HashMap::new());
    let mut help = |verbs: &[&str]| -> String {
        let ask = || finish(it.palisade(verbs).arg("--help")).stdout;
        helps.entry(verbs.join(" ")).or_insert_with(ask).clone()
    };
    let mut wrong = Vec::new();
    for (file, page) in pages().iter().filter(|(file, _)| !file.ends_with("rules.md")) {
        for command in captures(r"(?m)(?:^|^\$ |`)palisade ((?:\\\n|[^`\n#|&>;'])+)", page) {
            let words = Vec::from_iter(command.split_whitespace().take_while(|word| *word != "--"));
            let is_verb = |word: &str, help: &str| {
                let needs_verb = help.lines().any(|line| line.starts_with("Usage:") && line.ends_with("<COMMAND>"));
                let is_optional_verb = help.contains("\nCommands:\n") && help.contains(&format!("\n  {word} "));
                !word.starts_with('-') && (needs_verb || is_optional_verb)
            };
            let mut depth = 0;
            while words.get(depth).is_some_and(|word| is_verb(word, &help(&words[..depth]))) {
                depth += 1;
            }
            let own = help(&words[..depth]);
            let mut flags =
                words.iter().filter(|word| word.starts_with("--")).filter_map(|word| word.split('=').next());
            if own.is_empty() || !flags.all(|flag| own.split([' ', '[', '=', '\n', ',']).any(|word| word == flag)) {
                wrong.push(format!("{}: {command}", file.display()));
            }
        }
    }
    assert!(wrong.is_empty() && helps.len() > 40, "{wrong:#?}");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &&str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (file, page) in pages() {
        for link in captures(r"\]\(([^):]+)\)", &page) {
            let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let is_there =
                fragment.is_empty() || captures("(?m)^#+ (.*)", &text).iter().any(|it| anchor(it) == fragment);
            assert!(target.exists() && is_there, "{}: {link}", file.display());
        }
    }
}

#[test]
fn every_test_that_shows_a_boundary_exists() {
    let search = ["-rhA2", "--include=*.rs", r"#\[\(tokio::\)\?test", "guard", "lifecycle", "policies", "proxy"];
    let tests = finish(Command::new("grep").args(search).current_dir(top())).stdout;
    let page = fs::read_to_string(top().join("SECURITY.md")).unwrap();
    let named = captures("`([a-z0-9]+_[a-z0-9_]+)`", &page);
    let missing = Vec::from_iter(named.iter().filter(|name| !tests.contains(&format!("fn {name}("))));
    assert!(missing.is_empty() && named.len() > 20, "{missing:?}");
}
