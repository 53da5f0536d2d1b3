//! What earlier releases stored must still open. `tests/formats/1` is a home as the first release left it,
//! with another in `second`.

use std::fs;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::fixture::{Done, Fixture, finish};

/// Each notes its arguments in `~/calls`.
const STAND_INS: [(&str, &str); 4] = [
    ("docker", r#"case "$*" in info*) echo {} ;; *inspect*) echo 'No such object' >&2; exit 1 ;; esac"#),
    ("npm", "exit 1"),
    (
        "openshell",
        r#"case $1 in --version) echo openshell 0.1.7 ;; status) echo '{"status": "connected"}' ;;
                      *) echo '{"phase": "Ready"}' ;; esac"#,
    ),
    (
        "kubectl",
        r#"echo '{"clusters": [{"cluster": {"server": "https://cluster.test"}}], "contexts": [{}], "items": []}'"#,
    ),
];

struct Sample(Fixture);

impl Sample {
    fn new() -> Self {
        let it = Fixture::new(None);
        for (name, script) in STAND_INS {
            fs::write(it.top().join(name), format!("#!/bin/sh\necho \"$*\" >> ~/calls\n{script}\n")).unwrap();
        }
        // Git stores neither a `.git` nor a private mode.
        let script = r#"cp -R "$0/tests/formats/1/." ~; rm .gitignore; chmod 600 ~/.palisade/.env
                        cd ~/..; install docker npm openshell kubectl bin"#;
        finish(it.command("sh").args(["-ec", script, env!("CARGO_MANIFEST_DIR")])).ok();
        Self(it)
    }

    /// Records are found by their project's path, so the script sees the home where it was written.
    fn run(&self, script: &str) -> Done {
        let script = format!(
            r#"mount -t tmpfs sample /mnt; mkdir /mnt/sample; mount --bind "$0" /mnt/sample
               export HOME=/mnt/sample/home PATH=/mnt/sample/bin:/usr/bin:/bin; cd ~/project; exec 2>&1
               judge() {{ printf '{{"cwd": "%s", "hook_event_name": "PreToolUse", "tool_name": "Bash",
                                   "tool_input": {{"command": "%s"}}}}' $PWD "$1" | palisade guard hook; }}
               {script}"#
        );
        finish(self.0.command("unshare").args(["-rm", "sh", "-ec", &script]).arg(self.0.top()))
    }

    #[track_caller]
    fn second_gives(&self, script: &str, expected: &[&str]) {
        let start = r#"HOME=~/second; cd ~/shop; chmod 600 ~/.palisade/.env ~/.config/palisade/* ~/.codex/*.json
                       [ -e .git ] || git init -qb main --template=
                       stand_in() { printf '#!/bin/sh\n%s\n' "$2" > /mnt/sample/bin/$1; chmod +x /mnt/sample/bin/$1; }"#;
        self.gives(&format!("{start}\n{script}"), expected);
    }

    #[track_caller]
    fn gives(&self, script: &str, expected: &[&str]) {
        let done = self.run(script);
        expected.iter().for_each(|text| assert!(done.stdout.contains(text), "no {text:?} from {script}: {done:#?}"));
    }
}

#[test]
fn the_operators_settings_and_records_open() {
    let sample = Sample::new();
    for (script, expected) in [
        // The user's file, the project's with its pin and its shared rules, and the operator's for that project.
        ("palisade config show", &["Europe/Oslo", "trusted.test", "no-releases/npm", "mine.test"][..]),
        ("palisade secret get PLAIN", &["made up # value\n"]),
        ("palisade vendor --dry-run", &["0.1.0"]),
        ("palisade guard log", &["2026-12-25T12:33:41Z  738573ab  deny     git-force-push  git push --force"]),
        ("judge 'git push --force'; judge 'git push -f'; palisade guard log", &["granted  git-force-push", "-f\n"]),
        ("palisade guard uninstall claude-code; test ! -e ~/.claude/settings.json; echo gone", &["gone"]),
        ("palisade undo --yes; cat notes/a.txt", &["before: rm -r notes", "an idea\n"]),
        ("palisade egress log --project", &["DENIED  2026-12-25T12:33:44Z 403 GET denied.test:80/"]),
        // An answer holds only for the settings that it came from, and those include this machine's /etc.
        (
            r#"PALISADE_HOME=~/fresh palisade proxy presets @npm
               sed -i "s/.*\"settings\".*/$(grep '"settings"' ~/fresh/presets/npm.json)/" ~/.palisade/presets/npm.json
               palisade proxy presets --json @npm | tr -d ' \n'"#,
            &["http://127.0.0.1:38813/", "\"127.0.0.1=127.0.0.1\""],
        ),
        ("palisade tool status demo --host; palisade tool uninstall demo --host", &["demo  installed", "is removed"]),
        ("palisade auth token", &["made-up-token\n"]),
        ("palisade remote list", &["palisade-1225-123342-78a2  fake      sample  booted"]),
        (
            r#"echo 'fake_exec() { echo "$MATRIX_OUT"; }' >> ~/adapters/fake.sh
               REMOTE_SANDBOX_ADAPTERS=~/adapters palisade remote exec sample -- true"#,
            &["/mnt/sample/home/out"],
        ),
    ] {
        sample.gives(script, expected);
    }
}

#[test]
fn a_run_takes_up_the_masks_placeholders_and_audit_of_one_that_was_killed() {
    // Only the record keeps a file masked that git tracks.
    Sample::new().gives(
        "git add -f .env; palisade run -- sh -c 'echo \"$API_TOKEN [$(grep -v placeholder .env)]\"'
         echo again: $(palisade run -- true 2>&1 | grep -c audited)",
        &["was never audited", "again: 0", "foJcpoehxGSoUzbKV4U2pPST []"],
    );
}

#[test]
fn the_registry_opens() {
    let sample = Sample::new();
    let listed = ["formats-box  docker ", "pods         kubernetes ", "shell        openshell   ready"];
    sample.gives("palisade sandbox list", &listed);
    // The journal's marker has a first install undone, and the cluster's record picks the objects.
    sample.gives(
        "test ! -e ~/.palisade/sandboxes/formats-cut; cat ~/calls",
        &["project=palisade-formats-cut", "--context=sample --namespace=team", "owner=15eee0430d3b0935"],
    );
    sample.gives("palisade egress check --sandbox formats-box no.box.test", &["denied by the entry !no.box.test"]);
    // Without its record of what was applied, a sandbox has no container to ask about.
    sample.gives("rm ~/calls; palisade sandbox list; cat ~/calls", &["container inspect -- formats-box\n"]);
    sample.gives(
        "cd ~/.palisade/sandboxes/formats-box/generated/lists
         palisade proxy serve --listen ~/socket --allow-file allow.txt --intercept intercepted > ~/said 2>&1 &
         timeout 20 sh -c 'until grep -qs listening ~/said; do sleep 0.05; done' || true; kill -9 $!; cat ~/said",
        &["2 allow, 1 deny; credentials: 1"],
    );
    sample.gives(
        "palisade config set access.credentials ''; palisade config set image.pullPolicy ''
         install='palisade sandbox install openshell --yes --name shell'
         $install --allow new.test; $install --image images.test/other",
        &["It may reach: shell.test new.test", "only its hosts and request rules can change"],
    );
}

#[test]
fn what_was_applied_is_read_whole() {
    let sample = Sample::new();
    let record = |path: &str| {
        let text = fs::read(sample.0.home.join(path).join("generated/applied.json")).unwrap();
        let mut record: Value = serde_json::from_slice(&text).unwrap();
        // A reload makes the lists anew.
        record["files"].as_object_mut().unwrap().retain(|name, _| !name.starts_with("lists/"));
        record
    };
    let entries = [".palisade/sandboxes/formats-box", "second/.palisade/sandboxes/formats-shop"];
    let before = entries.map(record);
    // It stores the record again from what it has read, and that leaves out a field that it does not know.
    let reload = r#"cd ~/.palisade/sandboxes/formats-$0/generated; sed -i 's/^{/{"unknown":1,/' applied.json
                    palisade egress reload formats-$0; cat lists/allow.txt"#;
    sample.gives(&reload.replace("$0", "box"), &["\n!no.box.test\n"]);
    // What the checkout added at the start comes from the record alone.
    sample.second_gives(&reload.replace("$0", "shop"), &["\n!no.shop.test\n"]);
    assert_eq!(entries.map(record), before);
}

#[test]
fn the_audit_that_a_sandbox_left_undone_is_named_once() {
    Sample::new().second_gives(
        "palisade stop formats-shop; echo again: $(palisade stop formats-shop 2>&1 | grep -c audited)",
        &["was never audited", ".git/config, .git/hooks", "again: 0"],
    );
}

#[test]
fn an_agents_home_keeps_what_it_saved_and_follows_the_hosts_login() {
    let sample = Sample::new();
    // Without the record, the host's settings would be copied in again, and a logout would go unnoticed.
    sample.second_gives(
        "stand_in codex 'cat ~/.codex/config.toml ~/.codex/auth.json || echo logged out'
         palisade run -- codex; rm ~/.codex/auth.json; palisade run -- codex",
        &["model = \"agents\"\n{\"tokens\":{\"account_id\":\"me\",\"id_token\":", "logged out"],
    );
}

#[test]
fn a_gateways_records_open() {
    let sample = Sample::new();
    sample.second_gives("stand_in tmux true; palisade gateway status --host --json > ~/status", &[]);
    let status: Value = serde_json::from_slice(&fs::read(sample.0.home.join("second/status")).unwrap()).unwrap();
    assert_eq!((&status[0]["status"], &status[0]["restarts"]), (&"recovering".into(), &1.into()), "{status}");
    let age = UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(1_798_209_974);
    assert!(status[0]["heartbeatAge"].as_u64().unwrap().abs_diff(age) < 3600, "{status}");
}

#[test]
fn the_records_of_the_other_verbs_open() {
    let sample = Sample::new();
    for (script, expected) in [
        // Of two grants for one use, the first has been used.
        (
            "judge 'git push -f'; judge 'git push --force' | grep -o '\"deny\"'; palisade guard log",
            &["granted  git-force-push  git push -f\n", "\"deny\""][..],
        ),
        ("palisade undo --list --json | tr -d ' \n'", &["\"files\":1,", "\"undone\":true"]),
        // Codex's file has to be written again, to keep the account's address out of traces.
        (
            "palisade langfuse status --host | grep -v ^current | sed 's, /.*second/, ,'",
            &["https://traces.test", "user -\ndrifted    .codex/langfuse.json\n"],
        ),
        // The run that kept its machine is left out.
        (
            "palisade remote gc --json | tr -d ' \n'",
            &["{\"candidates\":[{\"sandboxId\":\"agro-mx-1225-144615-d41d\"", "\"error\"}],"],
        ),
        // What the project added to an overlay's lists comes from the record alone.
        (
            "cd ~/composed; palisade egress reload --project; cat ~/.palisade/projects/composed-*/egress/overlay/lists/a*.txt",
            &["mirror.test=127.0.0.2\n", "\n!no.composed.test\n"],
        ),
        ("palisade remote summarize", &["| R1-sample | PASS as recorded |", "144616.log\n"]),
        // That release recorded no publisher's key.
        (
            "PALISADE_RELEASE_KEY=RWQAAQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHyAhIiMkJSYn unshare -n palisade self-upgrade --dry-run",
            &["127.0.0.1:28432"],
        ),
        // The image that was built from the same ingredients gets the new name, and nothing is built.
        (
            r#"stand_in docker 'case $1 in info) echo {} ;; tag) echo $3 > ~/tagged ;; image) [ -e ~/tagged ] ||
                   { echo No such image >&2; exit 1; }; echo "[{\"Id\": \"$(cat ~/tagged)\"}]" ;; esac'
               cd ~/imaged; palisade build --runtime docker; cat ~/tagged"#,
            &["agent-imaged-", "\nsha256:26212396bf7341f7c04ac6826dc2e547c2ae794fd85b50dff4543bb9a3cd405d\n"],
        ),
        // A record that a kill has kept from being written is made up for.
        (
            "cd ~/imaged; rm ~/.palisade/projects/*/image-docker.json; palisade build --runtime docker
             cat ~/.palisade/projects/*/image-docker.json",
            &["\"ingredients\":\"62910f8f98af18c4", "\"id\":\"sha256:26212396bf7341f7"],
        ),
    ] {
        sample.second_gives(script, expected);
    }
}

#[test]
fn a_clusters_proof_and_copied_log_open() {
    let sample = Sample::new();
    let object = |kind: &str, part: &str| {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"state": {"running": {}}}]});
        json!({"kind": kind, "metadata": {"labels": {"app.kubernetes.io/component": part}}, "status": status})
    };
    let items = ["Deployment", "Pod"].map(|kind| ["sandbox", "proxy"].map(|part| object(kind, part))).concat();
    fs::write(sample.0.home.join("second/objects"), json!({"items": items}).to_string()).unwrap();
    sample.second_gives(
        r#"stand_in kubectl 'echo "$*" >> ~/calls; case "$*" in *" get "*) cat ~/objects ;; esac'
           palisade config set limits.cpus 2 --sandbox proven; palisade start proven
           palisade egress log --sandbox proven; cat ~/calls"#,
        &["without your change to limits.cpus;", "GET denied.test:80/", "--since-time=2026-12-25T10:00:07Z"],
    );
}
