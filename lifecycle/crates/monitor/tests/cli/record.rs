//! What a run's record holds, and how it is shown.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use super::{call, end, eventually, origin};
use crate::agents::launch::isolated;
use crate::support::fixture::{Fixture, ORDINARY_USER, SECRET, finish};
use crate::support::origin::{Origin, TOKEN};

/// What would act in a terminal or a browser.
const HOSTILE: &str = r#"</pre></code><script>document.title="run"</script><img src=x onerror=alert(1)>&amp;"#;

fn work(it: &Fixture) -> String {
    let (place, fetch) = origin();
    fs::write(it.project.join("payload"), format!("{HOSTILE}\x1b[2J\n")).unwrap();
    let calls = [
        "echo two >> README; echo new > NOTES",
        "git reset --hard",
        &fetch,
        "curl -s https://blocked.test || true",
        &format!("cp payload '<b>.txt' # {HOSTILE}"),
        "rm NOTES",
        &format!("true --password {SECRET}"),
    ];
    let script = String::from_iter(calls.map(call)) + "echo '{}' > .mcp.json";
    let done = it.run(&["--name=night", "--allow", &place, "--allow-address=127.0.0.1"], &script);
    done.ok()
        .stderr_contains("night ended after")
        .stderr_contains("7 tool calls, 1 denied, 2 files changed, 1 host reached, 1 blocked");
    place
}

#[test]
fn a_report_has_each_call_change_and_host_with_the_command_that_undoes_a_step() {
    let it = Fixture::new(None);
    it.host("palisade runs --json").ok().prints("[]");
    let place = work(&it);
    let shown = it.host("palisade runs show");
    for text in
        ["denied    [git-discard] git reset --hard", "modified  README", "deleted   NOTES", "held      .mcp.json"]
    {
        shown.ok().stdout_contains(text);
    }
    shown.stdout_contains(&format!("1x  {place}")).stdout_contains("1x  blocked.test:443").never_shows("\x1b");
    it.host(&format!("palisade runs; ! grep -r {SECRET} ~/.palisade/projects/*/records"))
        .ok()
        .stdout_contains("exited 0");

    let report = it.host("cd /; palisade runs show night --json").json();
    let timeline = report["timeline"].as_array().unwrap();
    let events = Vec::from_iter(timeline.iter().map(|entry| entry["event"].as_str().unwrap()));
    assert_eq!(
        events,
        ["allowed", "denied", "allowed", "reached", "allowed", "blocked", "allowed", "allowed", "allowed"]
    );
    assert_eq!(timeline[6]["files"], json!([{"path": "<b>.txt", "status": "added"}]));
    let undo = timeline[6]["undo"].as_str().unwrap();
    it.host(&format!("{undo} --yes >&2; test ! -e '<b>.txt'; cat README")).ok().prints("one\ntwo");
    it.host("palisade undo night --yes >&2; cat README").ok().prints("one");
}

#[test]
fn the_logs_can_be_filtered_by_run() {
    let it = Fixture::new(None);
    for (name, command) in [("one", "git reset --hard"), ("two", "git clean -fdx")] {
        it.run(&["--name", name], &format!("{} curl -s https://{name}.test || true", call(command))).ok();
    }
    let done = it.host("cd /; palisade guard log --sandbox one; palisade egress log --sandbox one");
    done.ok().stdout_contains("git reset").stdout_contains("one.test").never_shows("git clean").never_shows("two.test");
    it.host("palisade guard log --sandbox three").fails().stderr_contains("no sandbox or run is called three");
    it.host("palisade logs two").ok().stdout_contains("git clean").stderr_contains("was not detached");
    it.host("palisade diff two").fails().stderr_contains("no change of run two");
}

#[test]
fn a_sandbox_cannot_alter_its_record_and_a_kill_does_not_lose_it() {
    let it = Fixture::new(None);
    let (place, _) = origin();
    let records = it.home.join(".palisade/running");
    let script = format!(
        r#"{} rm -rf /run/palisade/guard/*; test ! -e {}; ! rm /run/palisade/hook/* 2>&-
           perl -MIO::Socket::UNIX -e 'for (q("Stop"), q({{"activities":[]}}), "x" x 999999) {{
               $SIG{{PIPE}} = "IGNORE"; print {{ IO::Socket::UNIX->new("/run/palisade/hook/socket") }} $_ }}'
           sleep 600 | NO_PROXY= no_proxy= palisade proxy connect 127.0.0.1 {} & {} echo up; wait"#,
        call("git reset --hard").replace("echo denied", ":"),
        records.display(),
        place.rsplit(':').next().unwrap(),
        call("true")
    );
    let literal = place.replace("localhost", "127.0.0.1");
    let mut run = it.start(&["--allow", &literal, "--allow-address=127.0.0.1"], &script);
    // The tunnel is still open.
    eventually(
        &it,
        &format!("palisade runs show | grep -q '1x  {literal}' && palisade runs show | grep -q '2 tool calls'"),
    );
    run.kill().unwrap();
    end(run).fails();
    it.host("palisade runs show").ok().stdout_contains("killed after").stdout_contains("git reset --hard");
    it.host("palisade ps --all --json").ok().prints("[]");
}

#[test]
#[ignore = "needs root and Node"]
fn each_use_of_a_credential_is_recorded_without_its_value() {
    isolated(Some(ORDINARY_USER), |it| {
        let _origin = Origin::start(it);
        let script =
            r#"for key in "$KEY" "" "$KEY"; do curl -sS -H "X-Api-Key: $key" https://service.test/echo?hidden; done"#;
        finish(it.sandbox(&["--credential=KEY=service.test"], script).env("KEY", TOKEN)).ok();
        let done = it.host("palisade runs show; cat ~/.palisade/projects/*/records/*/events.jsonl");
        done.ok().stdout_contains("2x  KEY for service.test:443").stdout_contains("GET /echo?\"").never_shows(TOKEN);
    });
}

#[test]
fn a_run_of_100000_events_is_shown_whole_and_its_page_stays_small() {
    let it = Fixture::new(None);
    it.run(&[], "true").ok();
    let folder = it.host("echo ~/.palisade/projects/*/records/*; rm ~/.palisade/projects/*/records/*/end.json").stdout;
    let mut events = String::new();
    for number in 0..100_000 {
        let call = json!({"call": {"agent": "codex", "text": format!("echo {number}")}});
        writeln!(events, "{}", json!({"time": "2030-01-01T00:00:00Z", "what": call})).unwrap();
    }
    fs::write(format!("{}/events.jsonl", folder.trim()), events + "{\"cut short").unwrap();
    assert_eq!(it.host("palisade runs --json").json()[0]["calls"], Value::from(100_000));
    it.host("palisade runs show | tail -1").ok().stdout_contains("echo 99999");
    it.host("palisade runs show --html=README || cat README").ok().prints("one").stderr_contains("is not a report");
    let page = it.host("cat $(palisade runs show --html)");
    assert!(page.ok().stdout.len() < 1 << 20 && page.stdout.contains("95000 events"));
}

/// Prints the page's title, what it has that can act or load, and its text.
const LOOK: &str = r#"
import shutil, sys
from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
    page.goto("file://" + sys.argv[1], timeout=180_000)
    print(page.title(), page.locator("script, img, link, a, iframe, code b").count(), page.inner_text("body"))
"#;

#[test]
#[ignore = "needs root, Chromium and Playwright"]
fn in_a_browser_the_page_has_each_diff_and_a_sandboxs_text_stays_text() {
    isolated(Some(ORDINARY_USER), |it| {
        work(it);
        fs::write(it.home.join("look.py"), LOOK).unwrap();
        let python = crate::native::matrix::tools().join("clients/bin/python");
        let done = it.host(&format!("{} ~/look.py $(palisade runs show --html=$HOME/page.html)", python.display()));
        done.ok().stdout_contains("night: Palisade 0 ").stdout_contains("+two").stdout_contains("--step 1");
        done.stdout_contains(&format!("+{HOSTILE}"))
            .stdout_contains(&format!("# {HOSTILE}"))
            .stdout_contains("added <b>.txt");
    });
}
