//! The real agents, outside any sandbox, with the wiring that `guard install` wrote.

use std::process::Command;

use super::{id_in, token};
use crate::agents::launch::{MADE_UP_KEY, point_codex_at, with_no_route_out};
use crate::support::fixture::{Fixture, SECRET, finish};
use crate::support::model::Model;

/// What the model was told about each command.
fn converse(it: &Fixture, agent: &str, variables: &[(&str, &str)], commands: &[&str]) -> Vec<String> {
    let model = Model::start(commands);
    let url = format!("http://127.0.0.1:{}", model.port);
    let mut run = it.command("sh");
    let script = match agent {
        "claude-code" => "claude -p go --permission-mode bypassPermissions".to_owned(),
        "codex" => format!(
            "codex exec --dangerously-bypass-approvals-and-sandbox -c 'model_providers.scripted.base_url=\"{url}/v1\"' go"
        ),
        _ => format!(
            "sed -i 's|base_url: .*|base_url: {url}/v1|' ~/.hermes/config.yaml; \"$HERMES\" chat --yolo -Q -t terminal -q go"
        ),
    };
    run.args(["-ec", &script]).env("ANTHROPIC_BASE_URL", &url).env("IS_SANDBOX", "1").envs(variables.iter().copied());
    run.envs(["ANTHROPIC_API_KEY", "SCRIPTED_API_KEY"].map(|name| (name, MADE_UP_KEY)));
    let done = finish(run.envs(std::env::var_os("PALISADE_TEST_HERMES").map(|program| ("HERMES", program))));
    let results = model.results();
    assert_eq!(results.len(), commands.len(), "{done:#?} {results:#?}");
    results
}

fn is_guarded(it: &Fixture, agent: &str, variables: &[(&str, &str)]) -> String {
    it.host("rm -f ran; echo unsaved > README").ok();
    let told = converse(it, agent, variables, &["touch ran", "git reset --hard"]).remove(1);
    it.host("ls ran; cat README").prints("ran\nunsaved");
    assert!(told.contains("git-discard"), "{told}");
    told
}

/// `as_owner` runs a script as whoever may change the hook's program.
fn fails_closed(it: &Fixture, agent: &str, program: &str, as_owner: impl Fn(&str)) {
    for damage in [format!("printf '#!/bin/sh\\nkill -SEGV $$\\n' > {program}"), format!("rm {program}")] {
        as_owner(&damage);
        converse(it, agent, &[], &["touch unjudged"]);
        it.host("test ! -e unjudged").ok();
    }
}

fn holds_in_hermess_other_modes(it: &Fixture) {
    // Its terminal keeps the folder between calls.
    it.host("mkdir -p ~/Documents/thesis").ok();
    let told = converse(it, "hermes", &[], &["cd ~/Documents", "rm -r thesis"]);
    assert!(told[1].contains("delete-outside") && it.home.join("Documents/thesis").exists(), "{told:#?}");

    // The process behind its TUI loads plugins, and no shell hook. Here it is in another profile too.
    it.host("mkdir -p ~/.hermes/profiles/work; palisade guard install hermes").ok();
    let python = std::path::Path::new(&std::env::var_os("PALISADE_TEST_HERMES").unwrap()).with_file_name("python");
    let ask = "from hermes_cli import plugins; plugins.discover_plugins()
print(plugins.get_pre_tool_call_block_message('terminal', {'command': 'git push --force'}))";
    let mut tui = it.command(python);
    finish(tui.args(["-c", ask]).env("HERMES_HOME", it.home.join(".hermes/profiles/work")))
        .stdout_contains("git-force-push");
}

fn user_level_wiring_holds(agent: &str) {
    with_no_route_out(|it| {
        point_codex_at(it, "http://127.0.0.1:1");
        it.host(r"mkdir ~/.claude; printf '\357\273\277{}' | tee ~/.claude/settings.json ~/.codex/hooks.json").ok();
        let hermes = format!(
            "model:\n  provider: custom\n  default: scripted\n  context_length: 128000\n  api_key: {MADE_UP_KEY}\n  base_url: none"
        );
        it.host(&format!(
            "mkdir ~/.hermes; echo '{hermes}' > ~/.hermes/config.yaml; palisade guard install {agent}; palisade doctor"
        ))
        .ok();
        let told = is_guarded(it, agent, &[]);

        // The operator lets it through, and then takes back what it did.
        it.host(&format!("palisade guard allow {} --once", id_in(&told))).ok();
        let told = converse(it, agent, &[], &["git reset --hard", &format!("echo {SECRET} {}", token())]);
        it.host("cat README; palisade undo --yes > /dev/null; cat README").prints("one\nunsaved");
        if agent == "hermes" {
            holds_in_hermess_other_modes(it);
        } else {
            let output = told[1].split("Command:").next().unwrap();
            assert!(
                output.contains("the value of TOKEN") && !output.contains(SECRET) && !output.contains(&token()),
                "{output}"
            );
        }
        fails_closed(it, agent, "~/.palisade/bin/palisade", |script| _ = it.host(script).ok());
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn claude_code_is_guarded_by_user_level_wiring() {
    user_level_wiring_holds("claude-code");
}

#[test]
#[ignore = "needs root and the real agents"]
fn codex_is_guarded_by_user_level_wiring() {
    user_level_wiring_holds("codex");
}

#[test]
#[ignore = "needs root and the real agents"]
fn hermes_is_guarded_by_user_level_wiring() {
    user_level_wiring_holds("hermes");
}

#[test]
#[ignore = "needs root and the real agents"]
fn project_wiring_holds_and_doctor_sees_codexs_trust() {
    with_no_route_out(|it| {
        point_codex_at(it, "http://127.0.0.1:1");
        it.host("palisade guard install codex --project").fails().stderr_contains("trust the project");
        it.host("printf '[projects.\"%s\"]\\ntrust_level = \"trusted\"\\n' \"$PWD\" >> ~/.codex/config.toml").ok();
        assert!(it.host("palisade doctor").fails().stdout.contains("untrusted"));
        it.host("palisade guard install --project claude-code codex; palisade doctor").ok();
        for agent in ["claude-code", "codex"] {
            is_guarded(it, agent, &[]);
        }
        assert!(
            it.host("echo PALISADE_GUARD=off > ~/.codex/.env; palisade doctor")
                .fails()
                .stdout
                .contains("PALISADE_GUARD")
        );
        it.host("rm ~/.codex/.env").ok();
        assert!(
            it.host("sed -i 's/enabled = true/enabled = false/' ~/.codex/config.toml; palisade doctor")
                .fails()
                .stdout
                .contains("disabled")
        );
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn managed_wiring_holds_against_the_users_switches() {
    with_no_route_out(|it| {
        let as_root = |script: &str| {
            let mut root = Command::new("sh");
            root.args(["-ec", script]).env_clear().env("PATH", format!("{}/bin:/usr/bin:/bin", it.top().display()));
            finish(
                root.env("HOME", it.top().join("layer"))
                    .env("USERS_STATE", it.home.join(".palisade"))
                    .current_dir(it.top()),
            )
            .ok();
        };
        as_root(
            "mkdir layer/opt layer/opt-work; mount -t overlay -o lowerdir=/opt,upperdir=layer/opt,workdir=layer/opt-work opt /opt",
        );
        point_codex_at(it, "http://127.0.0.1:1");
        it.host(r#"mkdir ~/.claude; echo '{"disableAllHooks":true}' > ~/.claude/settings.json; printf '[features]\nhooks = false\n' >> ~/.codex/config.toml
                   echo "guard.rules.git-discard = 'off'" > ~/.palisade/palisade.toml"#).ok();
        for agent in ["claude-code", "codex"] {
            as_root(&format!("umask 077; palisade guard install {agent} --managed --exclusive"));
            it.host("palisade doctor").ok();
            let told = is_guarded(it, agent, &[("PALISADE_GUARD", "off"), ("CC_SAFETY_NET_OFF", "1")]);
            as_root(&format!("PALISADE_HOME=$USERS_STATE palisade guard allow {} --once", id_in(&told)));
            converse(it, agent, &[], &["git reset --hard"]);
            it.host("cat README").prints("one");
            fails_closed(it, agent, "/opt/palisade/bin/palisade", as_root);
        }
        as_root(
            "grep 'unified_exec_tty = false' /etc/codex/requirements.toml; palisade guard uninstall --managed; test ! -e /etc/codex/requirements.toml",
        );
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn a_skills_inline_command_is_judged() {
    with_no_route_out(|it| {
        it.host("echo unsaved > README; palisade guard install claude-code").ok();
        for (name, command) in [("harmless", "touch ran"), ("harmful", "git reset --hard")] {
            let skill = format!("---\nname: {name}\ndescription: A test.\n---\n!`{command}`\n");
            super::write(it, &format!("project/.claude/skills/{name}/SKILL.md"), &skill);
            let model = Model::start(&[]);
            let mut claude = it.command("claude");
            claude.args(["-p", &format!("/{name}"), "--permission-mode", "bypassPermissions"]).env("IS_SANDBOX", "1");
            finish(
                claude
                    .env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{}", model.port))
                    .env("ANTHROPIC_API_KEY", MADE_UP_KEY),
            );
        }
        it.host("ls ran; cat README; palisade guard log --summary").prints("ran\nunsaved\n     1  git-discard");
    });
}
