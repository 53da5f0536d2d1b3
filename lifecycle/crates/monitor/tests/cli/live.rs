//! A native run is a sandbox like any other.

use std::process::Stdio;

use super::{StopsAll, end, eventually};
use crate::support::fixture::{Fixture, MASKED, SECRET, as_each_user, free_port};
use crate::support::terminal::Terminal;

#[test]
fn ps_lists_a_run_and_shell_enters_it_within_its_boundary() {
    as_each_user(|it| {
        it.host("palisade ps").ok().prints("").stderr_contains("no sandbox runs in this project");
        let run = it.start(&["--name=one"], "echo mine > /tmp/note; echo up; read line || true");
        it.host("palisade ps").ok().stdout_contains("one   native   running");
        assert_eq!(it.host("cd /; palisade ps --all --json").json()[0]["name"], "one");
        it.host("palisade run --name one -- true").fails().stderr_contains("another sandbox is called one");

        let script = "cat /tmp/note .env -; echo new > README; echo oops >&2; cat ~/.ssh/*; exit 7";
        let done = it.host(&format!("echo piped | palisade shell -- sh -c '{script}'"));
        assert_eq!(done.status.code(), Some(7));
        done.prints(&format!("mine\n{MASKED}\npiped")).stderr_contains("oops").never_shows(SECRET);
        it.host("palisade shell one -- seq 200000 | tail -1; palisade diff one")
            .ok()
            .stdout_contains("200000\n")
            .stdout_contains("+new");
        assert_eq!(
            it.host("palisade shell -- no-such-program").stderr_contains("not found in the sandbox").status.code(),
            Some(127)
        );
        end(run).ok();
        it.host("palisade shell one -- true").fails().stderr_contains("one has ended");
    });
}

#[test]
fn a_shell_has_a_terminal_of_its_own_and_its_command_ends_with_it() {
    let it = Fixture::new(None);
    let run = it.start(&[], "echo up; read line || true");
    let mut terminal = Terminal::open(&it);
    terminal.send("palisade shell -- env PS1='in''side> ' bash --norc\n").see("inside> ").resize(30, 100);
    terminal
        .send("until test \"$(stty size)\" = '30 100'; do sleep 0.1; done; echo re''sized; sleep 600\n")
        .see("resized");
    eventually(
        &it,
        "palisade shell -- grep -qsx sleep /proc/[0-9]*/comm || palisade shell -- sh -c 'grep -qsx sleep /proc/*/comm'",
    );
    terminal.send("\x03").see("inside> ").send("exit 3\n").see("host> ").send("echo status $?\n").see("status 3");

    let mut shell =
        it.palisade(&["shell", "--", "sh", "-c", "trap '' HUP; echo $$ > pid; exec sleep 600"]).spawn().unwrap();
    eventually(&it, "test -s pid");
    shell.kill().and_then(|()| shell.wait()).unwrap();
    eventually(&it, "palisade shell -- test ! -e /proc/$(cat pid)");
    end(run).ok();
}

#[test]
fn a_run_is_paused_resumed_and_stopped_and_with_several_one_has_to_be_named() {
    let it = Fixture::new(None);
    let count = "trap 'echo bye > last; exit 3' TERM; echo up; while :; do echo >> count; sleep 0.02; done";
    let (first, second) = (it.start(&["--name=first"], count), it.start(&[], "echo up; read line || true"));
    it.host("palisade stop").fails().stderr_contains("name one: first, project-");
    end(second).ok();
    it.host("palisade pause; sleep 0.3; cp count ~; sleep 0.3; cmp count ~/count").ok().prints("first is paused");
    it.host("palisade shell -- true").fails().stderr_contains("palisade resume first");
    it.host("palisade resume").ok().prints("first is running");
    eventually(&it, "! cmp -s count ~/count");
    it.host("palisade pause >&2; palisade stop; cat last").ok().prints("first is stopped\nbye");
    assert_eq!(end(first).stderr_contains("first was stopped").status.code(), Some(3));
}

#[test]
fn a_timeout_ends_even_a_command_that_ignores_it() {
    let it = Fixture::new(None);
    let done = it.run(&["--timeout=1s"], "trap '' TERM; sleep 600");
    assert_eq!(done.stderr_contains("timed out").status.code(), Some(124));
    assert_eq!(it.host("palisade runs --json").json()[0]["state"], "timed out");
    it.run(&["--timeout=1h"], "true").ok();
    it.run(&["--timeout=soon"], "true").fails().stderr_contains("such as 90s");
}

#[test]
fn a_suspended_run_is_listed_and_can_be_stopped() {
    let it = Fixture::new(None);
    let mut terminal = Terminal::open(&it);
    terminal.send("palisade run -- sh -c 'echo re''ady; exec sleep 600'\n").see("ready").send("\x1a").see("host> ");
    it.host("palisade ps; palisade stop").ok().stdout_contains("suspended").stdout_contains("is stopped");
}

#[test]
fn a_detached_run_keeps_its_screen_and_its_output() {
    as_each_user(|it| {
        let _stops = StopsAll(it);
        let token = format!("ghp_{}", "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U");
        let script = format!(
            r#"stty -echo; printf '\033[6n'; read -rd R at; printf '\033[1mbold\033[m\033]0;title\007 %s\n' {token}
               while read line; do echo "got $line at $(stty size)"; done; exit 5"#
        );
        std::fs::write(it.project.join("script"), script).unwrap();
        it.host("palisade run --detach --name bg -- bash script").ok().prints("bg").stderr_contains("masked .env");
        eventually(it, "palisade logs | grep -q '^bold .redacted'");
        it.host("palisade logs bg").ok().never_shows("\x1b").never_shows(&token);
        it.host("palisade attach").fails().stderr_contains("needs a terminal");

        let mut terminal = Terminal::open(it);
        terminal
            .send("palisade attach\n")
            .see("bold")
            .send("one\n")
            .see("got one at 24 80")
            .send("\x1d")
            .see("bg keeps running");
        terminal.see("host> ").send("palisade attach bg; echo status $?\n").see("got one").send("\x04").see("status 5");
        it.host("palisade logs bg").ok().stdout_contains("got one");
    });
}

#[test]
fn a_detached_run_that_cannot_start_says_why() {
    let it = Fixture::new(None);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let publish = format!("palisade run -d --publish {} -- true", taken.local_addr().unwrap().port());
    it.host(&publish).fails().prints("").stderr_contains("cannot listen");
    it.host("palisade runs --json; ls ~/.palisade/projects/*/records").ok().prints("[]");
}

#[test]
fn ports_are_published_remapped_and_withdrawn_while_it_runs() {
    let it = Fixture::new(None);
    let [first, second, third] = [(); 3].map(|()| free_port());
    let servers = r#"exec perl -MIO::Socket::INET -e '$| = 1; @all = map IO::Socket::INET->new(LocalPort => $_, Listen => 9), 3000, 4000;
        for $l (@all) { fork or do { while ($c = $l->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n", $l->sockport; close $c } } }
        print "up\n"; <STDIN>'"#;
    let run = it.start(&[&format!("--publish={first}:3000")], servers);
    let after = |verb: &str, port: u16| it.host(&format!("palisade port {verb} >&2; curl -s 127.0.0.1:{port}"));
    after("list", first).ok().prints("3000").stderr_contains(&format!("is at 127.0.0.1:{first}"));
    after(&format!("publish {second}:3000"), second).ok().prints("3000");
    after(&format!("publish {second}:4000"), second).ok().prints("4000");
    assert_eq!(after(&format!("withdraw {first}"), first).status.code(), Some(7));
    after(&format!("publish {first}:3128"), first).fails().stderr_contains("its proxy's");
    assert_eq!(it.host("palisade port list --json").json(), serde_json::json!([{"host": second, "sandbox": 4000}]));

    let reload =
        |value: &str| format!("palisade config set --project access.publish '{value}' >&2; palisade egress reload >&2");
    it.host(&format!("{}; curl -s 127.0.0.1:{third}", reload(&format!("{third}:4000")))).ok().prints("4000");
    it.host(&format!("{}; ! curl -s 127.0.0.1:{third}", reload(""))).ok();
    it.palisade(&["stop"]).stdout(Stdio::null()).status().unwrap();
    end(run).fails();
}
