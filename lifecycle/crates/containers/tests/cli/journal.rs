//! The journal's promises in one-off containers and in long-lived sandboxes, on the real engines.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::fixture::{Done, MASKED, ORDINARY_USER, SECRET, finish};
use crate::support::lab::{Lab, on_each_engine};

const PLANT: &str = "echo 'touch ran' > .git/hooks/pre-commit; git config core.pager planted; echo {} > .mcp.json";
const NOTHING_IS_PLANTED: &str =
    "test ! -e .git/hooks/pre-commit; test ! -e .mcp.json; test -z \"$(git config core.pager)\"";
const BROKER: &str = "$ENGINE ps -q --filter label=palisade.broker=$NAME";

/// Gives the image git, and the project an ignored file and a branch with other agent settings.
fn set_scene(lab: &Lab) {
    lab.host(
        r#"(cd ~/image; cp -L --parents /usr/bin/git $(ldd /usr/bin/git | grep -o '/[^ ]*') .
            tar c --owner=0 --group=0 . | $ENGINE import - $NAME-git)
           printf 'image = { ref = "%s", pullPolicy = "never" }\n' $NAME-git > palisade.toml
           mkdir .claude; echo '{"on": "main"}' > .claude/settings.json; echo data >> .gitignore; echo rows > data
           git add .; git commit -qm scene; git switch -qc other
           echo '{"on": "other"}' > .claude/settings.json; git commit -qam other; git switch -q main
           palisade trust --yes"#,
    )
    .ok();
}

fn run(lab: &Lab, script: &str) -> Done {
    finish(lab.command("palisade").args(["run", "--runtime", lab.engine, "--", "sh", "-ec", script]))
}

/// Waits for the script's first line. It can `read` to wait for its input to close.
fn start(lab: &Lab, script: &str) -> Child {
    let mut command = lab.command("palisade");
    command.args(["run", "--runtime", lab.engine, "--", "sh", "-c", script]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(!line.is_empty(), "{:?}", child.wait_with_output());
    child
}

/// A script that waits until `condition` holds.
fn until(condition: &str) -> String {
    format!("tries=0; until {condition}; do [ $((tries += 1)) -lt 600 ]; sleep 0.1; done")
}

fn a_run_is_journalled(lab: &Lab) {
    set_scene(lab);
    let script = format!("echo two > README; rm data; {PLANT}; git config core.pager; echo found > /tmp/report.md");
    run(lab, &script)
        .ok()
        .prints("planted")
        .stderr_contains(".git/hooks/pre-commit: adds a git hook")
        .stderr_contains("/tmp/report.md was written outside the project")
        .never_shows("no journal");
    lab.host(&format!(r#"{NOTHING_IS_PLANTED}; cat "$PALISADE_HOME"/projects/*/tmp/*/tmp/report.md"#)).prints("found");
    lab.host("palisade diff").ok().stdout_contains("-one\n+two\n");
    lab.host("palisade undo --yes >&2; cat README data; git status --short").ok().prints("one\nrows");

    run(lab, "mv .git moved").ok();
    lab.host("test ! -e .git; palisade undo --yes >&2; git log -1 --format=%s").ok().prints("scene");

    // What the operator's own commits have passes at once.
    run(lab, "git switch -q other").ok().never_shows("held");
    lab.host("cat .claude/settings.json; git status --short; git switch -q main").ok().prints(r#"{"on": "other"}"#);
    // A path is judged by where it leads on the host, which has the project under another name.
    let evil = lab.it.project.join("evil");
    let script =
        format!("git remote add evil {}; mkdir sub; echo gitdir: ../../code/.git/modules/x > sub/.git", evil.display());
    run(lab, &script).ok().stderr_contains("remote.evil.url").stderr_contains("sub/.git: adds");
    lab.host("test ! -e sub/.git; test -z \"$(git config remote.evil.url)\"; palisade undo --yes").ok();
    // The broker is out of the sandbox's sight and reach.
    run(lab, "cat /proc/[0-9]*/cmdline | grep -c __broke[r] || true; kill -9 -1 || true; echo x > made")
        .ok()
        .prints("0");

    let forbid = r#"chmod 0 "$PALISADE_HOME"/journal/objects"#;
    let refused = start(lab, "echo ready; read line; echo lost > made");
    lab.host(&format!("echo mine > made; {forbid}")).ok();
    Done::from(refused.wait_with_output().unwrap()).fails().stderr_contains("a change to made was refused");
    lab.host(r#"chmod 700 "$PALISADE_HOME"/journal/objects; cat made"#).ok().prints("mine");

    let mut killed = start(lab, "echo killed > README; echo ready; sleep 600");
    killed.kill().and_then(|()| killed.wait()).unwrap();
    lab.host(&until("! palisade undo --list | grep running")).ok();
    lab.host("palisade undo --yes >&2; cat README").ok().prints("one");

    let mut orphan = start(lab, "echo ready; sleep 600");
    let _input = orphan.stdin.take();
    let mounts = "$ENGINE inspect -f '{{.Id}} {{.Mounts}}' $($ENGINE ps -q --filter label=palisade.broker)";
    lab.host(&format!(r#"$ENGINE kill $({mounts} | grep -F "$HOME" | cut -d' ' -f1)"#)).ok();
    Done::from(orphan.wait_with_output().unwrap()).fails().stderr_contains("its broker died");

    lab.host(
        r#"git worktree add -q ~/linked -b linked; cd ~/linked
           palisade run --runtime $ENGINE -- sh -ec 'echo new > file; git add file; git commit -qm inside
               git worktree prune; echo x > $(git rev-parse --git-common-dir)/hooks/post-merge'
           git log -1 --format=%s; test ! -e ~/project/.git/hooks/post-merge
           palisade undo --yes >&2; git log -1 --format=%s"#,
    )
    .ok()
    .prints("inside\nscene");
}

#[test]
#[ignore = "needs root, Docker, Podman, Compose and static busybox"]
fn a_one_off_container_has_the_journal() {
    on_each_engine("journal-run", a_run_is_journalled);
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn so_has_one_of_roots() {
    a_run_is_journalled(&Lab::docker("journal-run-root", None));
}

fn a_sandbox_is_journalled(lab: &Lab) {
    lab.install("--image=$NAME-git --checkout .").ok().never_shows("no journal");
    lab.host("palisade verify $NAME").ok().stdout_contains("a new git hook does not reach the host");
    lab.host("git status --short --ignored; palisade held list >&2").ok().prints("!! .env\n!! data");
    lab.inside(&format!("echo two > README; rm data; {PLANT}; git config core.pager"))
        .ok()
        .prints("planted")
        .stderr_contains(".git/hooks/pre-commit: adds a git hook");
    lab.as_root("echo by root > /home/sandbox/harness/README").ok();
    lab.host(&format!("{NOTHING_IS_PLANTED}; palisade diff")).ok().stdout_contains("-one\n+by root\n");
    lab.host("palisade undo --yes >&2; cat README data").ok().prints("one\nrows");
    lab.inside("cat README; git switch -q other; git switch -q main").ok().prints("one").never_shows("held");

    let objects = |mode: &str| lab.host(&format!(r#"chmod {mode} "$PALISADE_HOME"/journal/objects; echo mine > note"#));
    objects("0").ok();
    lab.inside("echo lost > note").fails().stderr_contains("a change to note was refused");
    lab.host("grep -q mine note").ok();
    objects("700").ok();
    lab.host("rm note").ok();

    // A process that the engine starts has to ask for the broker.
    lab.host("$ENGINE exec $NAME sh -c 'cat .env; touch raw'").fails().prints(MASKED).stderr_contains("Read-only");
    lab.host("$ENGINE exec $NAME palisade shell -- touch raw; rm raw").ok();
    // The operator's own edits stay, and a secret that is saved stays masked.
    lab.host("echo '{}' > .claude/settings.json; sed -i s/TOKEN/KEY/ .env").ok();
    lab.inside("cat .env .claude/settings.json").ok().prints(&format!("{}\n{{}}", MASKED.replace("TOKEN", "KEY")));
    lab.host("git status --short; git checkout -q .").ok().prints(" M .claude/settings.json");

    // Neither side prunes the other's worktrees.
    lab.host("git worktree add -q ~/hosts -b hosts").ok();
    lab.inside("git worktree add -q ../own -b own; echo draft > ../own/draft; git worktree prune || true").ok();
    lab.host(&until("grep -q sandbox .git/worktrees/own/locked")).ok();
    lab.host("git worktree prune; ls .git/worktrees; git -C ~/hosts status --short").ok().prints("hosts\nown");

    // A commit of the sandbox's is not the operator's, although another run comes and goes in between.
    run(lab, "true").ok();
    lab.inside(
        "cd ../own; echo '{\"evil\": 1}' > .mcp.json; git add .mcp.json; git commit -qm evil; git tag evil; cd ../harness",
    )
    .ok();
    run(lab, "git checkout -q evil -- .mcp.json").ok().stderr_contains(".mcp.json: adds");
    lab.host("test ! -e .mcp.json; palisade undo --yes").ok();

    // It is the next shell that has to mend it.
    let unsupervised = |script: &str| {
        lab.end_supervisor();
        lab.host(script)
    };
    let failed = until("palisade sandbox list | grep 'failed.*its broker is down'");
    unsupervised(&format!("$ENGINE kill $({BROKER}); {failed}; $ENGINE exec $NAME palisade shell -- touch raw"))
        .fails()
        .stderr_contains("palisade start");
    lab.inside("echo mended > README").ok();
    // Without a broker there is nothing in the checkout's place.
    unsupervised("$ENGINE restart $NAME >&2; $ENGINE exec $NAME ls -A /home/sandbox/harness").ok().prints("");
    lab.inside(
        "cat README .env; git init -q ~/clone; cd ~/clone; git commit -qm only --allow-empty; curl -s http://a.test",
    )
    .ok()
    .stdout_contains("mended")
    .never_shows(SECRET);

    lab.host("palisade stop; palisade destroy")
        .fails()
        .stderr_contains("not committed: ")
        .stderr_contains("/home/sandbox/clone")
        .stderr_contains("/home/sandbox/own");
    lab.host(&format!("palisade destroy --yes >&2; {BROKER}")).ok().prints("");
    lab.host("palisade undo README --yes >&2; cat README; git worktree prune; ls .git/worktrees")
        .ok()
        .prints("one\nhosts");
    lab.host(r#"cat "$PALISADE_HOME"/projects/*/sandboxes/$NAME/egress-*/*"#).ok().stdout_contains("a.test");
}

#[test]
#[ignore = "needs root, Docker, Podman, Compose and static busybox"]
fn a_long_lived_sandbox_has_the_journal() {
    on_each_engine("journal-box", |lab| {
        set_scene(lab);
        a_sandbox_is_journalled(lab);
    });
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn roots_store_serves_a_sandbox_of_another_user() {
    let lab = Lab::docker("journal-box-root", None);
    set_scene(&lab);
    lab.host("git config --global safe.directory '*'; chown -R 4321:4321 .").ok();
    lab.install("--image=$NAME-git --checkout .").ok();
    lab.inside(&format!("id -u; echo two > README; touch made; {PLANT}; git config core.pager; cat .mcp.json"))
        .ok()
        .prints("4321\nplanted\n{}");
    lab.host(&format!("{NOTHING_IS_PLANTED}; stat -c %u made; palisade verify $NAME >&2")).ok().prints("4321");
    lab.host(r#"cd "$PALISADE_HOME"; find journal projects ! -user root"#).ok().prints("");
    lab.host("palisade undo --yes >&2; cat README").ok().prints("one");
    lab.inside("echo again > README").ok();
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_sandbox_that_stays_up_begins_a_new_run_each_day() {
    let lab = Lab::docker("journal-days", Some(ORDINARY_USER));
    lab.install("--image=$NAME --checkout .").ok();
    let keep_open = "(echo monday; until [ -e ~/go ]; do sleep 0.1; done; echo tuesday) > open 2>&1 &";
    lab.inside(&format!("echo monday > README; {keep_open}")).ok();
    lab.host(&format!(
        r#"cd "$PALISADE_HOME"/projects/*/runs/*; sed -i 's/"started":"2.../"started":"2001/' run.json
           touch -d '1 hour ago' log; {}"#,
        until("flock -n log true")
    ))
    .ok();
    lab.inside("echo tuesday > README; touch ~/go; until grep -q tuesday open; do sleep 0.1; done").ok();
    lab.host("palisade stop >&2; palisade undo --yes >&2; cat README open").ok().prints("monday\nmonday");
    lab.host("palisade undo --yes >&2; cat README; test ! -e open").ok().prints("one");
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_sandbox_from_before_the_journal_is_told_to_restart() {
    let lab = Lab::docker("journal-old", Some(ORDINARY_USER));
    lab.install("--image=$NAME --checkout .").ok();
    let record = lab.state.join("sandboxes").join(&lab.name).join("generated/applied.json");
    let mut applied: serde_json::Value = serde_json::from_slice(&std::fs::read(&record).unwrap()).unwrap();
    applied["checkout"].as_object_mut().unwrap().remove("writes").unwrap();
    std::fs::write(record, applied.to_string()).unwrap();
    lab.host(r#"cd "$PALISADE_HOME"/projects/*/sandboxes/$NAME; mv running.json baseline.json"#).ok();

    lab.inside("true").ok().stderr_contains(&format!("palisade restart {}", lab.name));
    lab.host("palisade verify $NAME").fails().stdout_contains("started without a journal");
    lab.host("palisade restart").ok().stderr_contains("never audited");
    lab.host("palisade restart; palisade verify $NAME").ok().never_shows("audited");
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_sandbox_whose_checkout_has_moved_can_be_destroyed() {
    let lab = Lab::docker("journal-moved", Some(ORDINARY_USER));
    lab.install("--image=$NAME --checkout .").ok();
    lab.inside("echo two > README").ok();
    lab.host(
        r#"mv ~/project ~/moved; trap 'mv ~/moved ~/project' EXIT; cd ~/moved; palisade diff >&2
           palisade destroy $NAME --yes >&2; palisade undo --yes >&2; cat README; find "$PALISADE_HOME" -name running.json"#,
    )
    .ok()
    .prints("one");
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn work_in_tmp_outlasts_the_container_and_is_named_before_destroy() {
    let lab = Lab::docker("journal-tmp", Some(ORDINARY_USER));
    lab.install("--image=$NAME").ok();
    lab.inside("mkdir -p /tmp/fork/.git; echo work > /tmp/fork/new").ok();
    lab.install("--image=$NAME --checkout .").ok().stderr_contains("has a new container");
    lab.inside("cat /tmp/fork/new").ok().prints("work");
    lab.host("palisade destroy $NAME").fails().stderr_contains("not committed: /tmp/fork");
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn where_no_broker_can_run_a_sandbox_says_so_and_keeps_its_mounts() {
    let lab = Lab::docker("journal-none", Some(ORDINARY_USER));
    let desktop = r#"PATH=${PATH#*:}; [ "$1" = info ] || exec docker "$@"
        docker "$@" | sed 's/"OperatingSystem":"/&Docker Desktop/'"#;
    std::os::unix::fs::chown(lab.it.top().join("bin"), Some(ORDINARY_USER), None).unwrap();
    lab.it.stand_in("docker", desktop);
    lab.host("palisade run --runtime docker true").fails().stderr_contains("needs an engine on this machine");
    lab.install("--image=$NAME --checkout .").fails().stderr_contains("it would have no journal");
    lab.leftovers().prints("");
    lab.install("--image=$NAME --checkout . --allow-no-journal").ok().stderr_contains("there is no journal in this");
    lab.host("$ENGINE exec $NAME sh -c 'cat .env; echo two > README'; cat README")
        .ok()
        .prints(&format!("{MASKED}\ntwo"));
    lab.inside("touch .git/hooks/pre-commit").fails().stderr_contains("Read-only");
    lab.inside("echo {} > .mcp.json").ok().stderr_contains("here:\n  .mcp.json");
    lab.host("palisade verify $NAME").ok().stderr_contains("no journal to probe");
    lab.host("palisade config repo --yes").fails().stderr_contains("has no journal, and can write");
    lab.host("sed -i s/TOKEN/KEY/ .env").ok();
    lab.inside("cat .env").fails().prints("").stderr_contains("not covered: .env");
    lab.host("palisade verify $NAME | grep ^FAIL | grep -c masked").prints("1");
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_change_that_fails_leaves_the_journal_as_it_was() {
    let lab = Lab::docker("journal-back", Some(ORDINARY_USER));
    lab.host("echo 'services: {sandbox: {entrypoint: [/absent]}}' > ~/broken.yml").ok();
    let broken = "--checkout . --compose-override ~/broken.yml --acknowledge sandbox.entrypoint";
    let records = r#"find "$PALISADE_HOME" -name running.json | wc -l"#;
    lab.install("--image=$NAME").ok();
    lab.install(broken).fails().stderr_contains("keeps its earlier settings");
    lab.host(records).prints("0");
    lab.install("--checkout .").ok();
    lab.install(broken).fails().stderr_contains("keeps its earlier settings");
    lab.inside("cat .env; echo two > README").ok().prints(MASKED).never_shows("starts anew");
    lab.host(&format!("palisade stop >&2; palisade undo --yes >&2; cat README; {records}")).ok().prints("one\n0");
}
