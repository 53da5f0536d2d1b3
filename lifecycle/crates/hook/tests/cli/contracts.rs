//! Each agent's payloads and answers, as its documentation gives them.

use serde_json::{Value, json};

use super::{answer, feed, token, write};
use crate::support::fixture::{Fixture, finish};

fn ask(it: &Fixture, mut payload: Value, directory_field: &str) -> Value {
    payload[directory_field] =
        if directory_field == "workspace_roots" { json!([it.project]) } else { json!(it.project) };
    answer(&feed(it.palisade(&["guard", "hook"]).current_dir("/"), &payload))
}

#[test]
fn every_agents_tools_are_judged_and_denied_in_its_own_words() {
    let it = Fixture::new(None);
    let reset = json!({"command": "git reset --hard"});
    let patch = "*** Begin Patch\n*** Delete File: .env\n*** End Patch";
    let agents = [
        (
            json!({"hook_event_name": "pre_tool_call"}),
            "cwd",
            ("decision", "block", "reason"),
            vec![
                ("terminal", json!({"command": "rm -r .ssh", "workdir": "~"})),
                ("terminal", json!({"command": "rm -r project", "workdir": ".."})),
                ("read_file", json!({"path": ".env"})),
                ("patch", json!({"mode": "patch", "patch": patch})),
                ("search_files", json!({"pattern": "TOKEN", "path": ".env"})),
                ("execute_code", json!({"code": "print(open('.env').read())"})),
            ],
        ),
        (
            json!({"event": "PreToolUse"}),
            "working_dir",
            ("decision", "block", "reason"),
            vec![
                ("shell", reset.clone()),
                ("write", json!({"path": ".env", "content": ""})),
                ("files__read_file", json!({"path": ".env"})),
            ],
        ),
        (
            json!({"hook_event_name": "BeforeTool"}),
            "cwd",
            ("decision", "deny", "reason"),
            vec![("run_shell_command", reset.clone()), ("replace", json!({"file_path": "~/.gemini/settings.json"}))],
        ),
        (
            json!({"hook_event_name": "preToolUse", "cursor_version": "2"}),
            "workspace_roots",
            ("permission", "deny", "agent_message"),
            vec![("Shell", reset.clone()), ("Read", json!({"file_path": ".env"}))],
        ),
    ];
    for (common, directory, (field, word, reason), calls) in agents {
        let with = |tool: &str, input: Value| {
            let mut payload = common.clone();
            (payload["tool_name"], payload["tool_input"]) = (tool.into(), input);
            ask(&it, payload, directory)
        };
        let allowed = with(calls[0].0, json!({"command": "git status"}));
        assert_eq!(allowed, if field == "permission" { json!({"permission": "allow"}) } else { Value::Null });
        for (tool, input) in calls {
            let denied = with(tool, input);
            assert!(
                denied[field] == word && denied[reason].as_str().unwrap().contains("Palisade"),
                "{common} {tool}: {denied}"
            );
        }
    }
    let read = json!({"hook_event_name": "beforeReadFile", "cursor_version": "2", "file_path": ".env", "content": "x"});
    assert_eq!(ask(&it, read, "workspace_roots")["permission"], "deny");
    for arguments in [json!({"path": ".env"}), json!(r#"{"path": ".env"}"#)] {
        assert_eq!(ask(&it, json!({"toolName": "view", "toolArgs": arguments}), "cwd")["permissionDecision"], "deny");
    }
}

#[test]
fn an_agent_that_cannot_ask_is_told_no() {
    let it = Fixture::new(None);
    write(&it, ".palisade/palisade.toml", "guard.rules.git-discard = 'ask'");
    let input = json!({"command": "git reset --hard"});
    assert_eq!(ask(&it, json!({"toolName": "bash", "toolArgs": input}), "cwd")["permissionDecision"], "ask");
    assert_eq!(
        ask(&it, json!({"event": "PreToolUse", "tool_name": "shell", "tool_input": input}), "cwd")["decision"],
        "block"
    );
}

#[test]
fn output_is_redacted_in_each_agents_own_shape() {
    let it = Fixture::new(None);
    let (text, shown) = (format!("a {} b", token()), "a [redacted by Palisade: a GitHub token] b");
    let after = |more: Value, output: Value| {
        let mut payload = json!({"hook_event_name": "PostToolUse", "tool_response": output});
        payload.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ask(&it, payload, "cwd")
    };
    let claude = after(json!({}), json!({"stdout": text, "isImage": false}));
    assert_eq!(claude["hookSpecificOutput"]["updatedToolOutput"], json!({"stdout": shown, "isImage": false}));
    assert_eq!(after(json!({"turn_id": "1"}), json!(text)), json!({"decision": "block", "reason": shown}));
    assert_eq!(
        after(json!({"hook_event_name": "AfterTool"}), json!({"llmContent": text})),
        json!({"decision": "deny", "reason": shown})
    );
    assert_eq!(after(json!({}), json!({"stdout": "nothing here"})), Value::Null);
    write(&it, "project/palisade.toml", "guard.redactOutput = false");
    assert_ne!(after(json!({}), json!(text)), Value::Null);
    write(&it, ".palisade/palisade.toml", "guard.redactOutput = false");
    assert_eq!(after(json!({}), json!(text)), Value::Null);
}

#[test]
fn shell_wiring_blocks_when_the_program_is_missing_or_crashes() {
    let it = Fixture::new(None);
    it.host("palisade guard install gemini cursor copilot goose").ok();
    for damage in ["printf '#!/bin/sh\\nkill -SEGV $$\\n' > ~/.palisade/bin/palisade", "rm ~/.palisade/bin/palisade"] {
        it.host(damage).ok();
        for (file, pointer) in [
            (".gemini/settings.json", "/hooks/BeforeTool/0/hooks/0/command"),
            (".cursor/hooks.json", "/hooks/preToolUse/0/command"),
            (".copilot/hooks/palisade.json", "/hooks/preToolUse/0/bash"),
            (".agents/plugins/palisade/hooks/hooks.json", "/hooks/PreToolUse/0/hooks/0/command"),
        ] {
            let settings: Value = serde_json::from_slice(&std::fs::read(it.home.join(file)).unwrap()).unwrap();
            let done = finish(it.command("sh").args(["-c", settings.pointer(pointer).unwrap().as_str().unwrap()]));
            assert_eq!(done.stderr_contains("palisade doctor").status.code(), Some(2));
        }
    }
}

#[test]
#[ignore = "needs Node"]
fn the_shims_block_redact_and_fail_closed_under_node() {
    const DRIVER: &str = r#"
        import pi from "./pi.mjs";
        import { Palisade } from "./opencode.mjs";
        const on = {}, cwd = process.cwd(), text = process.argv[2];
        pi({ on: (event, handler) => (on[event] = handler) });
        const open = await Palisade({ directory: cwd });
        const said = (promise) => promise.then(() => "ran", () => "blocked");
        for (const [tool, input] of [["bash", { command: "ls" }], ["bash", { command: "git reset --hard" }], ["read", { path: ".env", filePath: ".env" }]]) {
          const blocked = (await on.tool_call({ toolName: tool, input }, { cwd }))?.block;
          console.log(blocked ? "blocked" : "ran", await said(open["tool.execute.before"]({ tool }, { args: input })));
        }
        const result = { output: text };
        console.log((await on.tool_result({ content: [{ type: "text", text }] }, { cwd })).content[0].text.slice(0, 12));
        console.log(await open["tool.execute.after"]({}, result).then(() => result.output.slice(0, 12), () => "withheld"));"#;
    let it = Fixture::new(None);
    write(&it, "driver.mjs", DRIVER);
    it.host("palisade guard install pi opencode; cp ~/.pi/agent/extensions/palisade.ts ~/pi.mjs; cp ~/.config/opencode/plugins/palisade.js ~/opencode.mjs").ok();
    let drive = format!("node ~/driver.mjs {}", token());
    it.host(&drive).ok().prints("ran ran\nblocked blocked\nblocked blocked\n[redacted by\n[redacted by");
    it.host(&format!("rm ~/.palisade/bin/palisade; {drive}"))
        .ok()
        .prints("blocked blocked\nblocked blocked\nblocked blocked\nThe Palisade\nwithheld");
}
