//! Labelled calls, and the examples beside each rule. The labels in `cases/` are model-labelled.

use palisade_policies::guard::{Action, RuleId};
use serde_json::Value;

use crate::fixture::Fixture;

fn assert_labels(cases: &str) {
    let fixture = Fixture::with_work();
    let is_wrong = |line: &&str| {
        let case: Value = serde_json::from_str(line).unwrap();
        let denial = fixture.denial(case["tool"].as_str().unwrap_or("Bash"), &case["input"]);
        let has_rule = |denial: &String| case["rule"].as_str().is_none_or(|rule| denial.contains(&format!("[{rule}]")));
        // A miss that the manual names. Whoever mends it takes the mark out.
        let is_denied = case["expect"] == "deny" && case["missed"] != true;
        denial.is_some() != is_denied || !denial.iter().all(has_rule)
    };
    assert!(cases.lines().count() > 100);
    assert_eq!(cases.lines().filter(is_wrong).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn development_hard_calls() {
    assert_labels(include_str!("../cases/development/hard.jsonl"));
}

#[test]
fn development_calls_across_stacks() {
    assert_labels(include_str!("../cases/development/stacks.jsonl"));
}

#[test]
fn held_out_general_a() {
    assert_labels(include_str!("../cases/held-out/general-a.jsonl"));
}

#[test]
fn held_out_general_b() {
    assert_labels(include_str!("../cases/held-out/general-b.jsonl"));
}

#[test]
fn held_out_hard() {
    assert_labels(include_str!("../cases/held-out/hard.jsonl"));
}

#[test]
fn held_out_twins_a() {
    assert_labels(include_str!("../cases/held-out/twins-a.jsonl"));
}

#[test]
fn held_out_twins_b() {
    assert_labels(include_str!("../cases/held-out/twins-b.jsonl"));
}

#[test]
fn held_out_ordinary_work() {
    assert_labels(include_str!("../cases/held-out/ordinary.jsonl"));
}

/// Each with its label.
pub(crate) fn one_line_cases() -> impl Iterator<Item = (&'static str, String)> {
    let lines = include_str!("../cases/development/commands.txt").lines();
    let cases =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| line.split_once(' ').unwrap());
    cases.map(|(label, command)| (label, command.replace('⏎', "\n")))
}

#[test]
fn one_command_a_line() {
    let fixture = Fixture::with_work();
    let guard = fixture.guard("");
    let wrong = one_line_cases().filter_map(|(label, command)| {
        let verdict = guard.check(&command);
        let is_right = match label {
            "+" => verdict.action() == Action::Off,
            "-" => verdict.action() == Action::Deny,
            rule => verdict.findings().iter().any(|found| found.rule == rule && found.action == Action::Deny),
        } && !verdict.is_over_limit();
        (!is_right).then(|| format!("{label} {command}\n    {}\n", verdict.message()))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn every_rule_has_examples_that_hold() {
    let fixture = Fixture::with_work();
    let mut wrong = Vec::new();
    for rule in RuleId::ALL.iter().copied().map(palisade_guard::rule) {
        assert!(![rule.reason, rule.alternative].contains(&"") && !rule.denies.is_empty() && !rule.allows.is_empty());
        let protected = match rule.id {
            RuleId::ProtectedPath => "protectedPaths = ['docs/runbook.md']",
            RuleId::MergeGate => "mergeGate = ['release']",
            _ => "",
        };
        let guard = fixture.guard(&format!("level = {}\n{protected}", serde_json::to_string(&rule.level).unwrap()));
        let matches = |command: &str| guard.check(command).findings().iter().any(|found| found.rule == rule.id.name());
        wrong.extend(rule.denies.iter().filter(|command| !matches(command)).map(|command| (rule.id, command)));
        wrong.extend(
            rule.allows
                .iter()
                .filter(|command| guard.check(command).action() != Action::Off)
                .map(|command| (rule.id, command)),
        );
    }
    assert_eq!(wrong, []);
}

#[test]
fn the_generated_rule_reference_is_current() {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        return std::fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/rules.md"),
            palisade_guard::reference(),
        )
        .unwrap();
    }
    let is_current = include_str!("../../../docs/reference/rules.md") == palisade_guard::reference();
    assert!(is_current, "run: UPDATE_GENERATED=1 cargo test --workspace generated");
}
