//! Commands that fail, are killed, or run at once.

use std::os::unix::process::CommandExt;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::lab::{Lab, on_each_engine};

/// Every file of the entry that a start writes, and what its container runs on.
const STATE: &str = r#"cd "$PALISADE_HOME"/sandboxes/$NAME; ls -A; cat palisade.toml generated/compose.json generated/lists/*
                       cksum generated/bin/palisade; $ENGINE inspect -f '{{.Image}} {{.State.Status}}' $NAME"#;

/// Kills `command`, with all that it has started in its group, as soon as the script `moment` succeeds.
fn kill_when(lab: &Lab, command: &str, moment: &str, signal: Signal) {
    let mut child =
        lab.command("sh").args(["-c", &format!("exec {command} > ~/said 2>&1")]).process_group(0).spawn().unwrap();
    while !lab.host(moment).status.success() {
        assert!(child.try_wait().unwrap().is_none(), "ended before {moment}: {}", lab.host("cat ~/said").stdout);
        thread::sleep(Duration::from_millis(5));
    }
    killpg(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
    assert!(!child.wait().unwrap().success());
}

fn wait_for_the_watchdog(lab: &Lab) {
    lab.host(r#"timeout 240 sh -c 'while [ -e "$PALISADE_HOME/sandboxes/$NAME/.pending.json" ]; do sleep 0.05; done'"#)
        .ok();
}

const HAS_WRITTEN: &str = r#"grep -q new.test "$PALISADE_HOME"/sandboxes/$NAME/generated/lists/allow.txt"#;

#[test]
#[ignore = "needs root, Docker, Podman, Compose and static busybox"]
fn an_install_or_upgrade_that_is_killed_leaves_nothing_half_made() {
    on_each_engine("killed", |lab| {
        let install = "palisade sandbox install $ENGINE --yes --name $NAME --image=$NAME --allow new.test";
        for (moment, signal) in [(HAS_WRITTEN, Signal::SIGINT), ("$ENGINE container inspect $NAME", Signal::SIGKILL)] {
            kill_when(lab, install, moment, signal);
            wait_for_the_watchdog(lab);
            lab.leftovers().prints("");
        }

        lab.install("--image=$NAME").ok();
        lab.inside("echo kept > ~/file").ok();
        lab.host("cd ~/image; touch newer; tar c . | $ENGINE import - $NAME:2.0.0").ok();
        let before = lab.host(STATE);
        let is_new = "$ENGINE container inspect -f '{{.Config.Image}}' $NAME | grep -q 2.0.0";
        kill_when(lab, "palisade sandbox upgrade --version 2.0.0", is_new, Signal::SIGKILL);
        // The next command waits for the watchdog, and finds no lock left behind.
        lab.inside("cat ~/file; test ! -e /newer").ok().prints("kept");
        lab.host(STATE).prints(before.ok().stdout.trim_end());
        lab.host("palisade verify $NAME; palisade sandbox upgrade --version 2.0.0").ok();
        lab.inside("cat ~/file /newer").ok().prints("kept");
    });
}

#[test]
#[ignore = "needs Docker, Compose and static busybox"]
fn a_change_that_fails_is_undone() {
    let lab = Lab::docker("failure", None);
    lab.host("palisade config set image.pullPolicy never").ok();
    lab.install("--image=$NAME:absent").fails().stderr_contains("pullPolicy is never");
    lab.install("--no-build --base $NAME").fails().stderr_contains("not built yet");
    lab.install("--image=$NAME --checkout ~").fails().stderr_contains("your whole home");
    lab.host("mkdir ~/theirs; touch ~/theirs/file").ok();
    lab.install("--image=$NAME --home-mount ~/theirs").fails().stderr_contains("chown -R");
    lab.install("--image=$NAME --egress open --deny a.test").fails().stderr_contains("no proxy to apply");
    lab.install("--image=$NAME --ssh").fails().stderr_contains("nobody could log in");
    // Static, so it gets as far as starting the containers, but it is not Palisade.
    lab.install("--image=$NAME --linux-binary /bin/busybox").fails().stderr_contains("did not become ready");
    lab.leftovers().prints("");
    lab.host("docker create --name $NAME $NAME true").ok();
    let refused = lab.install("--image=$NAME");
    lab.host("docker rm $NAME").ok();
    refused.fails().stderr_contains("is not this sandbox's");

    lab.install("--image=$NAME").ok();
    let before = lab.host(STATE);
    lab.install("--allow new.test --linux-binary /bin/busybox").fails().stderr_contains("keeps its earlier settings");
    lab.host("palisade sandbox upgrade --version 9.9.9").fails().stderr_contains("has no image");
    lab.host("mkdir ~/bare; tar c -C ~/bare . | docker import - $NAME:3.0.0; palisade sandbox upgrade --version 3.0.0")
        .fails()
        .stderr_contains("has no shell")
        .never_shows("starting");
    lab.host(STATE).prints(before.ok().stdout.trim_end());
    assert_eq!(lab.status_of("http://new.test/"), "403");

    // After a power cut there is no watchdog and no supervisor, only the marker.
    lab.end_supervisor();
    let watchdog = "pkill -KILL -f \"^$(command -v palisade) __recover $NAME\"";
    kill_when(
        &lab,
        "palisade sandbox install docker --yes --name $NAME --allow new.test --memory 1G",
        &format!("{HAS_WRITTEN}; {watchdog}"),
        Signal::SIGKILL,
    );
    lab.host(HAS_WRITTEN).ok();
    lab.inside("true").ok().stderr_contains("keeps its earlier settings");
    lab.host(STATE).prints(before.stdout.trim_end());

    // Another operator's sandbox of the same name is neither adopted nor removed.
    lab.host("export PALISADE_HOME=~/.palisade; palisade sandbox install docker --yes --name $NAME --image=$NAME")
        .fails()
        .stderr_contains("is not this sandbox's");
    lab.host("palisade verify $NAME").ok();
}

#[test]
#[ignore = "needs Docker, Compose and static busybox"]
fn commands_at_once_lose_nothing() {
    let lab = Lab::docker("together", None);
    let install = "palisade sandbox install docker --yes --name $NAME --image=$NAME";
    let wait = "for job in $jobs; do wait $job; done";
    lab.host(&format!("for host in a b; do {install} --allow $host.test & jobs=\"$jobs $!\"; done; {wait}")).ok();
    lab.host(&format!(
        r#"for host in c d e; do palisade egress allow $host.test & jobs="$jobs $!"; done
           palisade restart & jobs="$jobs $!"; palisade config set acknowledge x --sandbox $NAME & jobs="$jobs $!"
           {wait}"#
    ))
    .ok();
    lab.host(r#"cd "$PALISADE_HOME"/sandboxes/$NAME; sort generated/lists/allow.txt; grep acknowledge palisade.toml"#)
        .prints("a.test\nb.test\nc.test\nd.test\ne.test\nacknowledge = [\"x\"]");
    lab.host("palisade restart; palisade verify $NAME").ok();
}
