//! The guard: its payloads, its shell and its settings. Nothing in an input is run.

use std::collections::BTreeMap;
use std::path::Path;

use palisade_guard::{Answer, Environment, Guard, SettingsSource};
use palisade_policies::guard::{Action, GuardSettings};
use palisade_policies::settings::Layer;

fn environment() -> Environment {
    Environment::Fixed(BTreeMap::from([("HOME".into(), "/nonexistent/home".into())]))
}

fn guard(settings: GuardSettings) -> Guard {
    Guard::new(Path::new("/nonexistent/home/project"), environment(), SettingsSource::Given(settings))
}

/// Any payload gets an answer in a form that both agents obey.
pub(crate) fn payload(input: &[u8]) {
    match palisade_guard::answer(input, environment(), SettingsSource::Given(GuardSettings::default())) {
        Answer::Silent => {
            let text = palisade_policies::text::decode(input).text;
            assert!(text.trim().starts_with('{'), "allowed what is no payload");
        }
        Answer::Json(json) => {
            let answer: serde_json::Value = serde_json::from_str(&json).expect("the answer is JSON");
            let output = &answer["hookSpecificOutput"];
            assert_eq!(output["hookEventName"], "PreToolUse");
            let message = output["permissionDecisionReason"].as_str().or(output["additionalContext"].as_str());
            assert!(message.is_some_and(|message| !message.is_empty()));
        }
        Answer::Refusal(reason) => assert!(!reason.is_empty()),
    }
}

/// No text hides the denial of a line before it, or gets a control character into the message.
pub(crate) fn shell(input: &[u8]) {
    let verdict =
        guard(GuardSettings::default()).explain(&format!("git reset --hard\n{}", String::from_utf8_lossy(input)));
    assert_eq!(verdict.action(), Action::Deny);
    assert!(!verdict.message().contains(|c: char| c.is_control() && c != '\n'));
    assert!(verdict.steps().all(|step| !step.effect.contains(char::is_control)));
}

/// Settings round-trip, and a project's never lift a denial.
pub(crate) fn policy(input: &[u8]) {
    let Ok(project) = toml::from_slice::<GuardSettings>(input) else { return };
    let written = toml::to_string(&project).expect("settings can be written");
    assert_eq!(toml::from_str::<GuardSettings>(&written).as_ref(), Ok(&project));
    let mut settings = GuardSettings::default();
    settings.tighten(project);
    let guard = guard(settings);
    for command in ["rm -rf ~/work", "git clean -fd", "cat .env", "npm publish --tag=next -f; terraform destroy"] {
        assert_eq!(guard.check(command).action(), Action::Deny, "{command}");
    }
}
