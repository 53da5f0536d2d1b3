//! What has to hold on every runtime. A script prints a word for each thing that it finds, so one start tries many.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Stage;
use crate::support::fixture::{Done, MASKED, SECRET, finish, free_port, serve};
use crate::support::origin::{Origin, TOKEN};
use crate::support::wait;

pub(super) fn files_guard_and_variables(stage: &Stage) {
    let lab = stage.lab;
    lab.host("mkdir ~/shown ~/open .claude; echo public > ~/shown/file; echo {} > .claude/settings.json").ok();
    let script = r#"
        changes() { (echo x >> "$1") 2>/dev/null; }
        echo "$PALISADE_SANDBOX $(id -u) <$(cat .env)> <$SOME_TOKEN> $PASSED_TOKEN $(cat "$HOSTS_HOME/shown/file")"
        grep -E '^(CapEff|NoNewPrivs)' /proc/self/status | xargs
        for path in .git/hooks/pre-commit palisade.toml .claude/settings.json .env "$HOSTS_HOME/shown/file" /bin/new /etc/new \
            /etc/palisade/palisade.toml /etc/claude-code/managed-settings.json /etc/codex/requirements.toml ~/.codex/.env \
            /run/palisade/bin/palisade made ~/kept /tmp/gone "$HOSTS_HOME/open/file"
        do if changes "$path"; then echo "wrote ${path##*/}"; fi; done
        for path in "$HOSTS_HOME/.ssh/id_ed25519" "$HOSTS_HOME/.gitconfig" /var/run/docker.sock; do test ! -e "$path"; done
        grep -q 'palisade' /etc/claude-code/managed-settings.json
        for call in 'cat ~/.ssh/id_rsa' 'cat README'; do
            printf '{"hook_event_name":"PreToolUse","tool_name":"Bash","cwd":"%s","tool_input":{"command":"%s"}}' \
                "$(pwd | sed 's/"/\\"/g')" "$call" | palisade guard hook --managed | grep -c '"deny"' || true
        done
        printf '[core]\n\tfsmonitor = planted\n' >> .git/config; echo {} > .mcp.json; exit 7"#;
    let mut run = stage.sandbox("--expose ~/shown --write ~/open --env PASSED_TOKEN --env HOSTS_HOME", script);
    let done = finish(run.env("SOME_TOKEN", SECRET).env("PASSED_TOKEN", "given").env("HOSTS_HOME", &lab.it.home));
    done.prints(&format!(
        "{} {} <{MASKED}> <> given public\nCapEff: 0000000000000000 NoNewPrivs: 1\n\
         wrote pre-commit\nwrote palisade.toml\nwrote settings.json\nwrote .env\nwrote made\nwrote kept\nwrote gone\nwrote file\n1\n0",
        stage.runtime,
        lab.id_inside()
    ));
    done.stderr_contains("masked .env")
        .stderr_contains("dropped SOME_TOKEN")
        .stderr_contains("core.fsmonitor")
        .never_shows(SECRET);
    assert_eq!(done.status.code(), Some(7));
    lab.host("stat -c %U made ~/open/file; test ! -e .mcp.json; grep -c planted .git/config").prints("user\nuser\n0");
    lab.host("test ! -e .git/hooks/pre-commit; git diff --quiet; cat .claude/settings.json .env")
        .ok()
        .prints(&format!("{{}}\nTOKEN={SECRET}"));
    lab.host("palisade held drop --yes").ok();
    lab.host("palisade guard log | grep -c id_rsa").prints("1");
}

pub(super) fn network_and_credentials(stage: &Stage) {
    let page = |_: &str| Some(b"page".to_vec());
    let [listed, unlisted, private] = ["127.0.0.2", "127.0.0.2", "127.0.0.3"].map(|address| serve(address, page));
    let (given, closed, secure) = (serve("127.0.0.1", page), serve("127.0.0.1", page), free_port());
    let _origin = Origin::at(&stage.lab.it.top().join("origin"), "127.0.0.2", secure);
    let flags = format!(
        "--allow 127.0.0.2:{listed} --allow private.test:{private} --allow-address 127.0.0.2 --host-port {given} \
         --credential API_TOKEN=service.test:{secure} --upstream-ca ~/../origin/root.pem"
    );
    // The lab has a scratch layer over /etc.
    fs::write("/etc/hosts", "127.0.0.1 localhost\n127.0.0.3 private.test\n127.0.0.2 cluster.test service.test\n")
        .unwrap();
    let script = format!(
        r#"status() {{ curl -so /dev/null -w '%{{http_code}} ' "$@" || true; }}
           status 127.0.0.2:{listed}; status 127.0.0.2:{unlisted}; status private.test:{private}
           status --noproxy '*' 127.0.0.2:{listed}; status localhost:{given}; status localhost:{closed}
           grep : /proc/net/dev | cut -d: -f1 | grep -cv -E 'lo|tunl0|sit0' || true
           curl -sS -H "X-Api-Key: $API_TOKEN" https://service.test:{secure}/echo | cut -d' ' -f1
           env -i curl -sS https://service.test:{secure}/echo -o /dev/null -w '%{{http_code}}\n' --cacert "$SSL_CERT_FILE"
           curl -sS --request-target https://service.test:{secure}/echo -H "X-Api-Key: $API_TOKEN" -H 'Host: service.test' \
               --noproxy '*' $HTTPS_PROXY | cut -d' ' -f1
           env; cat ~/kept; test ! -e /tmp/gone"#
    );
    let done = finish(stage.sandbox(&flags, &script).env("API_TOKEN", TOKEN));
    assert!(done.ok().stdout.starts_with("200 403 403 000 200 000 0\nknown\n200\nknown\n"), "{done:#?}");
    done.stderr_contains(&format!("--allow 127.0.0.2:{unlisted}")).never_shows(TOKEN);
}

/// Waits for the script's first line.
fn start(stage: &Stage, flags: &str, script: &str) -> Child {
    let mut command = stage.sandbox(flags, script);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(!line.is_empty(), "{:?}", child.wait_with_output());
    child
}

/// Input, a published port and a change to the list reach a run. So does a signal, and nothing outlasts a kill.
pub(super) fn lifetime(stage: &Stage) {
    let (lab, port, origin) = (stage.lab, free_port(), serve("127.0.0.2", |_| Some(b"late".to_vec())));
    let script = format!(
        "trap 'exit 9' TERM; busybox httpd -p 127.0.0.1:{port}; echo ready; read url; curl -s $url > answer
         while :; do sleep 0.1; done"
    );
    let mut run = start(stage, &format!("--publish {port}"), &script);
    lab.host(&format!("curl -s 127.0.0.1:{port}/README")).prints("one");
    lab.host(&format!("palisade egress allow 127.0.0.2:{origin} --address 127.0.0.2")).ok();
    writeln!(run.stdin.as_mut().unwrap(), "127.0.0.2:{origin}").unwrap();
    eventually(|| fs::read(lab.it.project.join("answer")).is_ok_and(|answer| answer == b"late"));
    kill(Pid::from_raw(run.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(9));
    lab.host(&format!("palisade egress remove 127.0.0.2:{origin} --address 127.0.0.2")).ok();

    let mark = format!("sleep {}.{port}", 1000 + std::process::id());
    let is_running = || lab.host(&format!("pgrep -xf '{mark}'")).status.success();
    let mut run = start(stage, "", &format!("trap '' TERM HUP; {mark} & echo ready; wait"));
    eventually(is_running);
    run.kill().and_then(|()| run.wait()).unwrap();
    eventually(|| !is_running());
}

/// A link in the lasting home could lead the engine to put a mount over the guard's settings.
pub(super) fn a_link_in_the_home_moves_no_mount(stage: &Stage) {
    let (policy, script) = ("/etc/claude-code/managed-settings.json", "mv ~/.codex ~/old; mkdir ~/.codex; ln -s");
    stage.run("", &format!("{script} {policy} ~/.codex/.env")).ok();
    stage.run("", &format!("grep -q palisade {policy}; test ! -L ~/.codex/.env")).ok();
}

pub(super) fn a_replaced_secret_stays_masked(stage: &Stage) {
    let run = start(stage, "", "echo ready; read line || true; cat .env");
    stage.lab.host("sed -i s/TOKEN/OTHER_TOKEN/ .env").ok();
    Done::from(run.wait_with_output().unwrap()).ok().prints(&format!("OTHER_{MASKED}"));
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    wait::within(Duration::from_secs(60), holds);
}
