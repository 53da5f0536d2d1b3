//! A sandbox that nobody looks after: what changes while it runs, what ends with a shell, and what comes back by itself.

use crate::containers::one_off::rename_project;
use crate::support::fixture::{Fixture, MASKED, ORDINARY_USER, SECRET, free_port, serve};
use crate::support::lab::{Lab, with_an_account};
use crate::support::terminal::Terminal;

/// The operator's lock on the sandbox, which keeps its supervisor from mending it.
const LOCKED: &str = r#"exec 9>> "$PALISADE_HOME/sandboxes/.$NAME.lock"; flock 9"#;
const PROXY: &str = "$($ENGINE ps -aq --filter name=$NAME.proxy)";
/// As a crash does, and with no word to the engine.
const CRASH: &str = "kill -KILL $($ENGINE inspect -f '{{.State.Pid}}' $NAME)";
const IS_READY: &str = "palisade sandbox list | grep -w ready";

fn until(condition: &str) -> String {
    format!("tries=0; until {condition}; do [ $((tries += 1)) -lt 600 ]; sleep 0.5; done")
}

/// The id of this sandbox's process on the host that has that verb.
fn process(verb: &str) -> String {
    format!(r#"$(pgrep -f "^$(dirname "$HOME")/.* {verb} $NAME\$")"#)
}

#[test]
#[ignore = "needs root, Docker, Compose, systemd-analyze and static busybox"]
fn on_docker_a_sandbox_looks_after_itself() {
    let lab = &Lab::docker("fleet", Some(ORDINARY_USER));
    std::os::unix::fs::chown(lab.it.top().join("bin"), Some(ORDINARY_USER), None).unwrap();
    // It fails while there is a file `down`, or one that is named after the call.
    let is_up =
        format!(r#"[ ! -e {0}/down ] && [ ! -e "{0}/no-$1" ] && [ ! -e "{0}/no-$1-$2" ]"#, lab.it.home.display());
    lab.it.stand_in("docker", &format!(r#"{is_up} && PATH=${{PATH#*:}} exec docker "$@""#));
    rename_project(lab);
    lab.host(
        r#"printf 'sandbox:\n  image: {repository: %s}\n  agents: []\n' $NAME > agentfile.yaml
           palisade config set timezone America/Denver"#,
    )
    .ok();
    lab.install("--checkout .").fails().stderr_contains("palisade trust");
    lab.host("palisade trust --yes").ok();
    lab.install("--checkout . --memory 128M").ok();
    lab.host("palisade sandbox list").stdout_contains(&format!(" agent-{}-", lab.name));
    lab.inside("date -d @0 +%H").ok().prints("17");
    let subnets = "docker network inspect -f '{{range .IPAM.Config}}{{.Subnet}}{{end}}' palisade-${NAME}_inner palisade-${NAME}_outer";
    lab.host(&format!("{subnets} | cut -d/ -f2")).prints("26\n26");

    let port = changes_end_nothing(lab);
    lab.host("palisade restart --all").fails().stderr_contains(": httpd").stderr_contains("add --yes");
    lab.host(&format!(
        "touch ~/no-container-inspect; trap 'rm ~/no-container-inspect' EXIT; palisade shell {} -- true",
        lab.name
    ))
    .fails()
    .stderr_contains("did not say whether");
    a_command_ends_with_its_shell(lab);
    lab.inside("exec tail /dev/zero").fails().stderr_contains("has run out of memory");
    lab.host(&format!(
        "palisade shell --root -- sh -c 'echo root; exec sleep 705' > ~/said 2>&1 & {}; kill $!",
        until("grep -q root ~/said")
    ))
    .ok();
    lab.inside(&until("! ps | grep ' sleep 705$'").replace("sleep 0.5", "usleep 500000")).ok();
    let mut terminal = Terminal::with(lab.command("setsid"));
    terminal.send("palisade restart\n").see(": httpd").see("[y/N]").send("\n").see("was not restarted");
    terminal
        .send("palisade sandbox upgrade --image $NAME\n")
        .see("in it: httpd")
        .see("[y/N]")
        .send("n\n")
        .see("nothing was changed");
    terminal.send("palisade sandbox attach $NAME\n").see("has no tmux");
    files_go_in_and_out(lab);
    it_recovers(lab, port);
    it_comes_back_after_a_reboot(lab, port);
    an_unbound_key_stays_outside(lab);

    // What the operator stops stays so, by either program.
    let is_noted = r#"grep -q 'stoppedByHand":"' "$PALISADE_HOME"/sandboxes/$NAME/supervisor/intent.json"#;
    lab.host(&format!("docker stop $NAME; {}; palisade sandbox list | grep stopped", until(is_noted))).ok();
    // Also when the engine does not say at first who stopped it.
    let is_in_doubt = until("palisade sandbox recover 2>&1 | grep 'cannot tell whether you stopped the sandbox'");
    lab.host(&format!("palisade start; touch ~/no-events; docker stop $NAME; {is_in_doubt}; rm ~/no-events")).ok();
    lab.host("palisade sandbox recover; palisade stop --all; palisade sandbox recover")
        .ok()
        .prints(&format!("{} is stopped", lab.name));
    lab.host(&format!(r#"test -z "{}"; curl -s 127.0.0.1:{port} || echo $?"#, process("__supervise"))).prints("7");

    lab.host(r#"docker run -d --init --name $NAME-origin --network palisade-${NAME}_inner $NAME sleep 600"#).ok();
    lab.host(&format!(
        r#"docker start {PROXY}; cd "$PALISADE_HOME"; mv sandboxes/$NAME ~/lost; trap 'mv ~/lost sandboxes/$NAME' EXIT
           palisade sandbox gc; palisade sandbox gc --apply || echo refused; palisade sandbox gc --apply --yes"#
    ))
    .ok()
    .stdout_contains("2 containers are left, with 1 still running")
    .stdout_contains("refused")
    .stdout_contains("2 containers are removed")
    .stdout_contains("_home")
    .stderr_contains("-origin is taken off");
    lab.host("docker rm -f $NAME-origin; palisade sandbox rm $NAME --yes").ok();
    lab.leftovers().prints("");
}

#[test]
#[ignore = "needs root, Podman, Compose and static busybox"]
fn on_podman_a_sandbox_looks_after_itself() {
    with_an_account("fleet", "podman", |lab| {
        lab.install("--image=$NAME").ok();
        let port = changes_end_nothing(lab);
        a_command_ends_with_its_shell(lab);
        lab.host(&format!("podman kill {PROXY}; {}", until(IS_READY))).ok();
        lab.host(&format!("curl -sS 127.0.0.1:{port}")).prints("hello");
        lab.inside("mkdir -p ~/harness; touch ~/harness/work").ok();
        lab.install("--checkout . --restart").fails().stderr_contains("would hide");
    });
}

/// Leaves a detached server running, and returns its port on the host.
fn changes_end_nothing(lab: &Lab) -> u16 {
    let (port, other, local) = (free_port(), free_port(), serve("127.0.0.1", |_| Some(b"local".into())));
    lab.host("palisade shell --detach -- sh -c 'echo begun; exec httpd -f -h /www -p 127.0.0.1:3000'").ok();
    lab.install(&format!("--publish {port}:3000 --host-port {local}")).ok().never_shows("starting");
    lab.host(&until(&format!("curl -fs 127.0.0.1:{port}"))).ok().prints("hello");
    lab.inside(&format!("curl -sS localhost:{local}")).prints("local");
    lab.host(&format!(
        "palisade port publish {other}:3000 --sandbox $NAME >&2; curl -sS 127.0.0.1:{other}
         palisade port withdraw {other} --sandbox $NAME >&2; curl -s 127.0.0.1:{other} || echo $?
         palisade config set access.hostPorts '' --sandbox $NAME >&2"
    ))
    .prints("hello\n7");
    // Nor by the socket behind it.
    let socket = format!("--unix-socket /run/palisade/relay/host/{local} http://a");
    lab.inside(&format!("curl -s localhost:{local} || curl -s --noproxy a {socket} || echo closed")).prints("closed");

    lab.install("--memory 1G")
        .fails()
        .stderr_contains("limits.memory needs a restart")
        .stderr_contains("in it: httpd\n");
    lab.host("palisade config set git.userName Other --sandbox $NAME >&2; palisade sandbox list; palisade logs")
        .stdout_contains("running: httpd; pending: git.userName")
        .stdout_contains("begun");
    lab.host("palisade config set git.userName '' --sandbox $NAME").ok();
    port
}

fn an_unbound_key_stays_outside(lab: &Lab) {
    let file = r#""$PALISADE_HOME"/sandboxes/$NAME/palisade.toml"#;
    lab.host(&format!(
        "echo {SECRET} | palisade secret set OWN --host a.invalid --sandbox $NAME; palisade restart
         palisade config set access.env OWN --sandbox $NAME; sed -i '/^credentials/d' {file}"
    ))
    .ok();
    lab.inside("echo $OWN").ok().stderr_contains("OWN stays bound").never_shows(SECRET);
    lab.host("palisade config set access.env '' --sandbox $NAME").ok();
    lab.inside("echo $OWN").ok().never_shows("stays bound").never_shows(SECRET);
}

fn a_command_ends_with_its_shell(lab: &Lab) {
    // A child in a session of its own, one that is deaf, an orphan, and a daemon.
    let script = "setsid sleep 701 & (trap '' TERM HUP; exec sleep 702) & (sleep 703 &); (setsid sleep 704 &)
                  until [ $(pidof sleep | wc -w) = 4 ]; do :; done; echo ready; wait";
    std::fs::write(lab.it.home.join("script"), script).unwrap();
    let ready = until("grep -q ready ~/said");
    lab.host(&format!(r#"palisade shell -- sh -c "$(cat ~/script)" > ~/said 2>&1 & {ready}; kill -KILL $!"#)).ok();
    lab.inside(&format!(
        "{}; xargs -0 < /proc/$(pidof sleep)/cmdline; killall sleep",
        until("[ $(ps | grep -c ' sleep 70[0-9]$') = 1 ]").replace("sleep 0.5", "usleep 500000")
    ))
    .prints("sleep 704");
}

fn files_go_in_and_out(lab: &Lab) {
    lab.host(
        "mkdir -p ~/notes/deep; echo kept > ~/notes/deep/file; palisade cp ~/notes $NAME:~
         palisade sandbox backup $NAME ~/home.tar >&2; palisade shell -- rm -r ../notes
         palisade sandbox restore $NAME ~/home.tar --yes >&2; palisade cp $NAME:~/notes ~/back; cat ~/back/deep/file
         palisade cp $NAME:.env ~/env; cat ~/env; tar tf ~/home.tar | grep -c harness || true",
    )
    .ok()
    .prints(&format!("kept\n{MASKED}\n0"));
    lab.host("palisade cp $NAME:README ~/env").fails().stderr_contains("exists");
    lab.host("palisade cp $NAME:absent ~/new").fails().stderr_contains("No such file");
    lab.host(&format!("echo A={SECRET} > ~/notes/deep/.env; palisade cp ~/notes $NAME:/tmp"))
        .ok()
        .stderr_contains("notes/deep/.env; to copy one");
    lab.inside("ls -A /tmp/notes/deep; touch ~/closed; chmod 0 ~/closed").ok().prints("file");
    lab.host("palisade sandbox backup $NAME ~/part.tar")
        .fails()
        .stderr_contains("could not be read: /home/sandbox/closed");
    lab.host("tar tf ~/part.tar").ok().stdout_contains("notes/deep/file");
}

fn it_recovers(lab: &Lab, port: u16) {
    let dead = lab.host(&format!(
        "{LOCKED}; docker rm -f {PROXY}; kill -KILL {}; palisade sandbox list; palisade doctor || true",
        process("__monitor")
    ));
    dead.ok().stdout_contains("  degraded  ").stdout_contains("degraded: its proxy is down; it is not being recorded");
    lab.host(&format!("{}; curl -sS 127.0.0.1:{port}", until(IS_READY))).ok().stdout_contains("hello");
    lab.host("docker exec $NAME curl -s http://a.test; palisade sandbox metrics").stdout_contains("denied\"} 1\n");
    lab.host(&until(r#"palisade egress log --all | grep "^$NAME  DENIED""#)).ok();

    lab.host(&format!(
        "kill -KILL {}; {}",
        process("__supervise"),
        until(&format!("{IS_READY} && curl -fs 127.0.0.1:{port}"))
    ))
    .ok();

    lab.inside("touch Cargo.lock go.sum").ok();
    let lock_files = r#"grep -o '"lock_\?[fF]iles":[^]]*' "$PALISADE_HOME"/sandboxes/$NAME/generated/applied.json"#;
    let opened = lab.host(lock_files);
    let crashed = lab.host(&format!("{LOCKED}; {CRASH}; {}", until("palisade sandbox list | grep -w failed")));
    crashed.ok().stdout_contains("ended with the code 137");
    lab.host(&format!("{}; {LOCKED}; palisade sandbox list", until(IS_READY))).ok().stderr_contains("started anew");
    lab.host(lock_files).prints(opened.ok().stdout.trim_end());
    lab.inside("rm Cargo.lock go.sum").ok().stderr_contains("unattended: masked");
    lab.inside("true").ok().never_shows("unattended");
}

fn it_comes_back_after_a_reboot(lab: &Lab, port: u16) {
    lab.it.stand_in("systemctl", "true");
    lab.it.stand_in("loginctl", "true");
    lab.host("mkdir $XDG_RUNTIME_DIR; palisade sandbox autostart; systemd-analyze --user verify ~/.config/systemd/user/*.service 2>&1")
        .ok()
        .never_shows("service:");
    let (supervisor, monitor) = (process("__supervise"), process("__monitor"));
    lab.host(&format!("{LOCKED}; kill -KILL {supervisor} {monitor}; {CRASH}; docker kill {PROXY}; touch ~/down")).ok();

    // As systemd would, and before the engine is up.
    let unit = lab.host("cat ~/.config/systemd/user/*.service").stdout;
    let mut start = lab.command("sh");
    let variables =
        unit.lines().filter_map(|line| line.strip_prefix("Environment=")?.trim_matches('"').split_once('='));
    let script = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/bin/sh -c ")).unwrap();
    start.env_clear().env("HOME", &lab.it.home).envs(variables).current_dir("/");
    start.args(["-c", &script.trim_matches('\'').replace("$$", "$")]);
    crate::support::fixture::finish(&mut start).fails().stderr_contains("will be tried again");
    lab.host(&format!("rm ~/down; {}", until(IS_READY))).ok();

    // No command of the operator's has mended anything.
    let work = "echo back > README; httpd -h /www -p 3000; env -i curl -s http://after.test";
    lab.host(&format!(
        "docker exec $NAME palisade shell -- sh -c '{work}'; curl -sS 127.0.0.1:{port}; palisade diff README"
    ))
    .stdout_contains("is not on the allow list")
    .stdout_contains("hello")
    .stdout_contains("+back");
    lab.host(&until("palisade runs show $NAME | grep after.test")).ok();
    lab.host("palisade sandbox autostart --off >&2; ls ~/.config/systemd/user").ok().prints("");
}

/// A sandbox `a` that an earlier version started on `~/shared`, and an engine that has nothing.
fn with_a_released_sandbox() -> Fixture {
    let it = Fixture::new(None);
    it.stand_in("docker", r#"[ "$1" != info ] || echo {}"#);
    it.host(
        r#"mkdir -p ~/shared/bin ~/.palisade/sandboxes/a/generated; cd ~/.palisade/sandboxes/a
           echo "checkout = '$HOME/shared'" > palisade.toml"#,
    )
    .ok();
    let record = serde_json::json!({
        "version": 1, "engine": "docker", "container": "a", "image": "a", "imageId": "a", "helperImage": "a",
        "user": palisade_sandbox::user::User::for_folder(None), "published": [], "takesPassword": false,
        "passedVariables": [], "overrides": [], "writable": [it.home.join("shared")], "places": {},
        "additions": palisade_access::egress::CheckoutAdditions::new(None, &Default::default(), &Default::default()),
        "settings": {}, "files": {}, "containers": {},
    });
    std::fs::write(it.home.join(".palisade/sandboxes/a/generated/applied.json"), record.to_string()).unwrap();
    it
}

#[test]
fn no_program_or_link_is_taken_from_a_folder_that_any_sandbox_writes() {
    let it = with_a_released_sandbox();
    it.host(
        r#"mkdir -p ~/.palisade/tasks/p/t/bin; printf '#!/bin/sh\ntouch ~/planted\n' > ~/shared/bin/docker
           chmod +x ~/shared/bin/docker; cp ~/shared/bin/docker ~/.palisade/tasks/p/t/bin
           cd /; PATH=~/shared/bin:~/.palisade/tasks/p/t/bin:$PATH
           palisade sandbox list; palisade stop --all; palisade sandbox autostart --print; test ! -e ~/planted"#,
    )
    .ok()
    .never_shows("shared/bin");
    it.host("mkdir ~/keys; touch ~/keys/one; ln -s ~/keys ~/shared/data").ok();
    for words in
        ["cp data a:", "cp data/one a:", "cp a:file data", "sandbox backup a data/a.tar", "sandbox restore a data/one"]
    {
        let words = words.replace("data", "~/shared/data");
        it.host(&format!("cd /; palisade {words}"))
            .fails()
            .stderr_contains("data is a symlink that a sandbox may have made");
    }
}

#[test]
fn a_released_sandbox_keeps_its_image_and_is_named_as_not_recovered() {
    let it = with_a_released_sandbox();
    it.host(r"printf 'sandbox:\n  image: {repository: other}\n' > ~/shared/agentfile.yaml").ok();
    it.host("palisade config show --sandbox a").ok().never_shows("agentfile");
    it.host("palisade config set image.agentfile true --sandbox a; palisade config show --sandbox a")
        .ok()
        .stdout_contains("agentfile.yaml");
    for verb in ["autostart --print", "recover"] {
        it.host(&format!("palisade sandbox {verb}")).ok().stderr_contains("palisade restart a\n");
    }
}

#[test]
fn a_key_that_would_be_passed_in_is_not_unbound() {
    for (bound, passed) in [("--sandbox a", "--sandbox a"), ("--sandbox a", ""), ("", "--sandbox a"), ("--project", "")]
    {
        let it = Fixture::new(None);
        it.stand_in("docker", r#"[ "$1" != info ] || echo {}"#);
        it.host(&format!(
            "mkdir -p ~/.palisade/sandboxes/a; touch ~/.palisade/sandboxes/a/palisade.toml
             palisade config set access.credentials KEY=a.test {bound}; palisade config set access.env KEY {passed}"
        ))
        .ok();
        let replace = format!("palisade config set access.credentials OTHER=a.test {bound}");
        it.host(&replace).fails().stderr_contains("real value of KEY");
        it.host(&format!("palisade config set access.env '' {passed}; {replace}")).ok();
    }
}

#[test]
fn a_verb_takes_several_names_and_checks_them_all_first() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir ~/bin; printf '#!/bin/sh\n[ $1 != info ] || echo {}\n' > ~/bin/docker; chmod +x ~/bin/docker
           for name in a b c d; do mkdir -p ~/.palisade/sandboxes/$name; touch ~/.palisade/sandboxes/$name/palisade.toml; done
           echo nonsense > ~/.palisade/sandboxes/c/palisade.toml"#,
    )
    .ok();
    let palisade = |words: &str| it.host(&format!("PATH=~/bin:$PATH palisade {words}"));
    palisade("destroy a typo --yes").fails().prints("").stderr_contains("named typo, so nothing was done");
    palisade("stop b a b").ok().prints("b is stopped\na is stopped");
    palisade("destroy --all").fails().prints("").stderr_contains("this failed for: a b c d");
    palisade("destroy --all --yes")
        .fails()
        .prints("a is destroyed\nb is destroyed\nd is destroyed")
        .stderr_contains("this failed for: c\n");
}
