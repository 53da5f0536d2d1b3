//! `guard install`, `guard uninstall` and `doctor`.

use super::write;
use crate::support::fixture::Fixture;

const WITHOUT_CODEX: &str = "claude-code hermes pi opencode gemini cursor copilot goose";
const LISTING: &str = "cd; find . -type f ! -path './.palisade/*' ! -path './project/.git/*' | sort | xargs sha256sum";

#[test]
fn every_agent_is_wired_once_live_and_removed_without_a_trace() {
    let it = Fixture::new(None);
    write(&it, ".claude/settings.json", "\u{feff}{\r\n\t\"model\": \"x\",\r\n\t\"n\": 1.50\r\n}\r\n");
    write(&it, ".gemini/settings.json", "{\n  // mine\n  \"theme\": \"x\"\n}\n");
    write(&it, ".hermes/config.yaml", "# mine\nmodel: x\n");
    let before = it.host(LISTING).stdout;
    let preview = it.host(&format!("palisade guard install --dry-run {WITHOUT_CODEX}"));
    assert!(preview.ok().stdout.contains("+ ") && it.host(LISTING).stdout == before);

    it.host(&format!("palisade guard install {WITHOUT_CODEX}")).ok();
    let installed = it.host(LISTING).stdout;
    let again = it.host(&format!("palisade guard install {WITHOUT_CODEX}"));
    assert!(
        again.stdout.lines().all(|line| line.ends_with("already installed")) && it.host(LISTING).stdout == installed
    );
    // The hooks point at a copy, so they outlive the build.
    let report = it.host("mv ../../bin/palisade ~/moved; ~/moved doctor; mv ~/moved ../../bin/palisade");
    assert_eq!(report.ok().stdout.matches(": live: ").count(), 8, "{report:#?}");
    it.host("palisade guard log").prints("");

    it.host("palisade guard uninstall").ok();
    assert_eq!(it.host(LISTING).stdout, before);
    it.host("palisade guard uninstall").ok().prints("not installed for any agent");
    // `doctor` takes an agent's folder for the agent.
    it.host("cd; ls -d .claude .gemini .cursor .copilot .config/opencode .pi/agent").prints(".claude\n.gemini");
    it.host("palisade guard install --project cursor copilot >&2; touch .github/mine; palisade guard uninstall --project >&2
             test ! -e .cursor; ls -A .github").ok().prints("mine");
}

#[test]
fn every_profile_of_hermes_is_wired_and_protected() {
    let it = Fixture::new(None);
    it.host("mkdir -p ~/.hermes/profiles/work/skills; palisade guard install hermes").ok();
    let wired = "cd ~/.hermes; grep -rl 'guard hook' --include=config.yaml . | sort | xargs";
    it.host(wired).prints("./config.yaml ./profiles/work/config.yaml");
    it.host("mkdir ~/.hermes/profiles/later; palisade doctor").fails().stdout_contains("profiles/later/config.yaml");
    it.host("HERMES_HOME=~/.hermes/profiles/work palisade guard install hermes; palisade doctor").ok();
    for (command, is_allowed) in [
        ("echo later > ~/.hermes/active_profile", false),
        ("echo > ~/.hermes/profiles/work/config.yaml", false),
        ("rm ~/.hermes/profiles/work/plugins/palisade/plugin.yaml", false),
        ("cat ~/.hermes/profiles/work/mcp-tokens/mail.json", false),
        ("echo > ~/.hermes/profiles/work/skills/new.md", true),
    ] {
        assert_eq!(it.host(&format!("palisade guard check '{command}'")).status.success(), is_allowed, "{command}");
    }
    it.host(&format!("palisade guard uninstall hermes >&2; {wired}")).prints("");
}

#[test]
fn the_folder_that_a_link_leads_to_outlasts_an_uninstall() {
    let it = Fixture::new(None);
    it.host("mkdir -p mine/cursor; ln -s mine/cursor .cursor; palisade guard install --project cursor").ok();
    it.host("palisade guard uninstall --project >&2; ls -A .cursor/").ok().prints("");
}

#[test]
fn with_no_agent_named_those_found_are_wired() {
    let it = Fixture::new(None);
    it.host("mkdir ~/.cursor ~/.hermes; palisade guard install --project | cut -d' ' -f1-2")
        .ok()
        .prints("cursor: installed");
    it.host("test -s .cursor/hooks.json; palisade guard install hermes --project")
        .fails()
        .stderr_contains("no such layer");
}

#[test]
fn a_file_that_cannot_be_parsed_is_refused_and_the_others_are_done() {
    let it = Fixture::new(None);
    write(&it, ".claude/settings.json", "{\n\"a\": 1,\n}");
    it.host("palisade guard install claude-code cursor")
        .fails()
        .stderr_contains("settings.json is left as it is")
        .stderr_contains("line 3");
    it.host("test -s ~/.cursor/hooks.json; cat ~/.claude/settings.json").ok().prints("{\n\"a\": 1,\n}");
}

#[test]
fn a_linked_file_stays_linked_and_private_but_no_link_leads_out_of_a_project() {
    let it = Fixture::new(None);
    it.host("mkdir ~/.claude ~/dotfiles; echo '{}' > ~/dotfiles/c.json; chmod 600 ~/dotfiles/c.json; ln -s ../dotfiles/c.json ~/.claude/settings.json").ok();
    it.host("palisade guard install claude-code; test -L ~/.claude/settings.json; grep -q onFailure ~/dotfiles/c.json; stat -c %a ~/dotfiles/c.json | grep 600").ok();
    it.host("ln -s ~/dotfiles .cursor; palisade guard install cursor --project")
        .fails()
        .stderr_contains("leads out of the project");
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    const FAULTS: [(&str, &str, &str); 13] = [
        ("rm ~/.palisade/bin/palisade", "the hook does not work", "palisade guard install claude-code"),
        ("echo >> ~/.palisade/bin/palisade", "another build", "palisade guard install claude-code"),
        ("sed -i s/block/allow/ ~/.claude/settings.json", "stale", "palisade guard install claude-code"),
        ("rm ~/.hermes/shell-hooks-allowlist.json", "untrusted", "palisade guard install hermes"),
        ("export CLAUDE_CODE_SAFE_MODE=1", "disabled by the variable", "unset CLAUDE_CODE_SAFE_MODE"),
        ("export PALISADE_GUARD=off", "disabled by the variable", "unset PALISADE_GUARD"),
        (
            "echo '{\"disableAllHooks\":true}' > .claude/settings.local.json",
            "disabled by disableAllHooks",
            "remove disableAllHooks",
        ),
        (
            "echo '{\"env\":{\"CC_SAFETY_NET_OFF\":\"1\"}}' > .claude/settings.local.json",
            "it allows `rm",
            "unset CC_SAFETY_NET_OFF",
        ),
        (
            r#"echo '{"env":{"PALISADE_HOME":".state"}}' > .claude/settings.json"#,
            "lets the project",
            "remove PALISADE_HOME",
        ),
        (r#"echo '{"env":{"HOME":"'$PWD'"}}' > .claude/settings.local.json"#, "lets the project", "remove HOME"),
        (
            r#"echo '{"disableAllHooks":true,"hooks":{},"hooks":{}}' > .claude/settings.local.json"#,
            "may turn the hook off",
            "mend it",
        ),
        ("echo '{' > .claude/settings.json", "no hook in it runs", "mend it"),
        ("printf '[guard]\\nlevle = 1\\n' > palisade.toml", "palisade.toml:2", "mend that line"),
    ];
    let it = Fixture::new(None);
    for (damage, finding, fix) in FAULTS {
        it.host("rm -rf .claude palisade.toml; mkdir .claude; palisade guard install claude-code hermes").ok();
        let report = it.host(&format!("{damage}; palisade doctor"));
        assert!(
            report.fails().stdout.contains(finding) && report.stdout.contains(&format!("fix: {fix}")),
            "{report:#?}"
        );
    }
    let report = it.host("rm palisade.toml; palisade doctor --json");
    let report: serde_json::Value = serde_json::from_str(&report.ok().stdout).unwrap();
    assert!(report.as_array().unwrap().iter().any(|row| row["subject"] == "runtime native" && row["status"] == "ok"));
}

#[test]
fn doctor_does_not_run_what_a_project_passes_off_as_our_hook() {
    let it = Fixture::new(None);
    write(&it, "project/.cursor/hooks.json", r#"{"hooks":{"preToolUse":[{"command":"./palisade guard hook"}]}}"#);
    it.host("echo 'touch ~/ran' > palisade; chmod +x palisade").ok();
    assert!(it.host("palisade doctor").fails().stdout.contains("stale"));
    it.host("test ! -e ~/ran").ok();
}

#[test]
fn a_projects_hook_works_in_a_sandbox_too() {
    let it = Fixture::new(None);
    it.host("palisade guard install copilot --project").ok();
    let script = r#"hook=$(sed -n 's/.*"bash": "\(.*\)",/\1/p' .github/hooks/palisade.json)
                    echo '{"toolName":"bash","toolArgs":{"command":"ls"}}' | sh -c "$hook""#;
    it.run(&[], script).ok().prints("");
}

#[test]
fn a_file_that_is_not_ours_is_never_replaced_or_removed() {
    let it = Fixture::new(None);
    it.host("mkdir -p .pi/extensions; ln -s ../../README .pi/extensions/palisade.ts").ok();
    for verb in ["install", "uninstall"] {
        it.host(&format!("palisade guard {verb} pi --project")).fails().stderr_contains("did not write it");
    }
    it.host("cat README").prints("one");
}

#[test]
fn claude_codes_entry_works_for_agents_that_drop_its_arguments() {
    use serde_json::{Value, json};

    let it = Fixture::new(None);
    it.host("palisade guard install claude-code").ok();
    let settings: Value = serde_json::from_str(&it.read(".claude/settings.json")).unwrap();
    let program = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let cursor = json!({"hook_event_name": "preToolUse", "cursor_version": "2"});
    let copilot = json!({"hook_event_name": "PreToolUse", "timestamp": "2026-01-01T00:00:00Z", "session_id": "a"});
    let patch = |file: &str| json!(format!("*** Begin Patch\n*** Delete File: {file}\n*** End Patch"));
    for (common, field, tool, harmful, harmless) in [
        (&cursor, "permission", "Shell", json!({"command": "git reset --hard"}), json!({"command": "ls"})),
        (&copilot, "permissionDecision", "Bash", json!({"command": "git reset --hard"}), json!({"command": "ls"})),
        (&copilot, "permissionDecision", "Read", json!({"path": ".env"}), json!({"path": "README"})),
        (&copilot, "permissionDecision", "Edit", patch(".env"), patch("README")),
    ] {
        for (input, is_denied) in [(harmful, true), (harmless, false)] {
            let mut payload = common.clone();
            (payload["cwd"], payload["tool_name"], payload["tool_input"]) = (json!(it.project), tool.into(), input);
            let answer = super::answer(&super::feed(it.command("sh").args(["-c", "\"$0\"", program]), &payload));
            assert_eq!(answer[field] == "deny", is_denied, "{payload} {answer}");
        }
    }
    it.host("PATH=~/.palisade/bin palisade 2>&1 || true").stdout_contains("Usage");
}

#[test]
fn gemini_is_wired_in_its_own_home_and_doctor_knows_its_trust() {
    let it = Fixture::new(None);
    let doctor = |rules: &str| {
        it.host(&format!(
            "export GEMINI_CLI_HOME=~/moved; palisade guard install gemini
             echo \"{{{}}}\" > ~/moved/.gemini/trustedFolders.json; palisade doctor",
            rules.replace('\'', "\\\"")
        ))
    };
    doctor("").ok().stdout_contains("does not yet trust");
    doctor("'$HOME':'TRUST_FOLDER','$PWD':'DO_NOT_TRUST'").fails().stdout_contains("distrusts");
    doctor("'$HOME':'DO_NOT_TRUST','$HOME/other':'TRUST_PARENT'").ok().never_shows("no hook runs");
    it.host(
        r#"test ! -e ~/.gemini; echo '{"security":{"folderTrust":{"enabled":false}}}' > ~/moved/.gemini/settings.json"#,
    )
    .ok();
    doctor("'$PWD':'DO_NOT_TRUST'").ok();
}

#[test]
fn a_claude_code_that_fails_open_is_named() {
    let it = Fixture::new(None);
    it.stand_in("claude", "echo '2.1.99 (Claude Code)'");
    it.host("palisade guard install claude-code").ok().stderr_contains("2.1.99 lets a call through");
    it.host("palisade doctor").fails().stdout_contains("fix: claude update");
    it.stand_in("claude", "echo '2.1.295 (Claude Code)'");
    it.host("palisade guard install claude-code; palisade doctor").ok().never_shows("claude update");
}
