//! What earlier releases stored must still open. `tests/formats/1` is a home as the first release left it.

use std::fs;

use crate::fixture::{Done, Fixture, finish};

/// Each notes its arguments in `~/calls`.
const STAND_INS: [(&str, &str); 4] = [
    ("docker", r#"case "$*" in *inspect*) echo 'No such object' >&2; exit 1 ;; esac"#),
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
        ("palisade proxy presets --json @npm | tr -d ' \n'", &["http://127.0.0.1:38813/", "\"127.0.0.1/32\""]),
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
        "git add -f .env; git config core.pager planted; palisade run -- sh -c 'echo \"$API_TOKEN [$(cat .env)]\"'",
        &["since an earlier run that was cut short", ".git/config: core.pager\nIf any", "foJcpoehxGSoUzbKV4U2pPST []"],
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
