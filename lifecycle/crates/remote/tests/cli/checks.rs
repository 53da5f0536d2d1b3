//! The check driver and the shipped checks, through an adapter whose machines are folders.

use std::ops::{Deref, DerefMut};

use nix::sys::signal::Signal;

use crate::remote::stand_ins::server::{Reply, Server};
use crate::remote::stand_ins::{end_processes_in, install_tools};
use crate::remote::support::{Done, Home, eventually, finish, signal, write_program};

const ADAPTER: &str = r#"
PATH=/usr/bin:/bin
lab_preflight() { [ ! -e ~/no-account ]; }
lab_create() { mkdir -p ~/vms/"$1"; echo "$MATRIX_TAG $IMAGE" > ~/ordered; while [ -e ~/slow ]; do sleep 0.05; done; [ ! -e ~/no-create ]; }
lab_exec() {
  [ ! -e ~/no-shell ] || return 255
  local tools=~/tools
  cd ~/vms/"$1" && shift && env -i HOME="$PWD" TMUX_TMPDIR="$PWD" PATH="$tools:$PATH" sh -c "$*"
}
lab_destroy() { [ ! -e ~/no-destroy ] && rm -r ~/vms/"${1:?}"; }
lab_list() { ls ~/vms | grep -c .; }
"#;
const WAITS: &str = "echo RESULT A PASS; until [ -e ~/../../go ]; do sleep 0.05; done; echo SUMMARY fails=0";

struct Lab(Home);

impl Lab {
    fn new() -> Self {
        let mut home = Home::new();
        install_tools(&home.path("tools"));
        home.write("adapters/lab.sh", ADAPTER);
        let adapters = home.shown("adapters");
        home.set("REMOTE_SANDBOX_ADAPTERS", adapters);
        Self(home)
    }

    fn check(&self, script: &str) -> Done {
        self.write("work/mine.sh", script);
        self.run("remote check lab mine.sh --yes")
    }

    fn start(&self) -> std::process::Child {
        self.write("work/mine.sh", WAITS);
        self.start_check("remote check lab mine.sh --yes", "RESULT A")
    }

    fn machines(&self) -> usize {
        std::fs::read_dir(self.path("vms")).map_or(0, Iterator::count)
    }

    #[track_caller]
    fn assert_clean(&self, done: &Done) {
        assert!(done.log().ends_with("remaining agro-matrix resources on lab: 0\nRUN DONE\n"), "{}", done.log());
        assert!(self.machines() == 0 && self.rows().is_empty());
    }
}

impl Deref for Lab {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Home {
        &mut self.0
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        end_processes_in(&self.path("vms"));
    }
}

#[test]
fn a_check_gets_the_named_variables_and_nothing_else() {
    let mut lab = Lab::new();
    lab.set("GITHUB_TOKEN", "canary").set("IMAGE", "debian").set("SANDBOX_IMAGE", "a b'$(x)");
    lab.set("INSTALL_URL", "https://a.test/install.sh").write("work/.env", "KEY=canary");
    lab.write("adapters/lab.sh", format!("\u{feff}{}", ADAPTER.replace('\n', "\r\n")));
    let script = "\u{feff}env | grep -v ^INSTALL; grep -r can[a]ry . ; echo \"${INSTALL_URL%=*}\"\r\n\
        printf '\\033[2J\\nRUN DONE\\n'; seq 30000; echo RESULT A PASS ok\r\nprintf 'SUMMARY fails=0'\r\n";
    let done = lab.check(script).exits(0, "1 passed, 0 skipped, 0 failed").logs(&[
        "TIMING create_return_s=",
        "SANDBOX_IMAGE=a b'$(x)",
        "https://a.test/install.sh",
        "T_FIRST_SHELL=",
        "\\u{1b}[2J",
        "== not a throwaway machine: it shares this computer's kernel",
    ]);
    let log = done.log();
    assert!(!log.contains("canary") && !log.contains("PALISADE_THROWAWAY"));
    assert_eq!(log.matches("RUN DONE").count(), 1);
    assert!(log.lines().filter_map(|line| line.parse::<u32>().ok()).eq(1..=30_000));
    let name =
        done.stdout.trim().strip_prefix(&format!("log: {}/lab-mine-", lab.shown("work/matrix-evidence"))).unwrap();
    assert_eq!(name.replace(|c: char| c.is_ascii_digit(), "0"), "00000000-000000.log");
    assert_eq!(lab.read("ordered"), "agro-matrix debian\n");
    lab.assert_clean(&done);
}

#[test]
fn a_home_that_outlives_its_machine_does_not_report_an_earlier_check() {
    let mut lab = Lab::new();
    lab.write("adapters/lab.sh", ADAPTER.replace(r#"cd ~/vms/"$1""#, "mkdir -p ~/lasting && cd ~/lasting"));
    // A kept machine keeps its check's folder too.
    lab.set("KEEP", "1");
    lab.check("echo RESULT A PASS; echo SUMMARY fails=0").exits(0, "1 passed");
    lab.set("KEEP", "0");
    lab.check("echo RESULT A FAIL; echo SUMMARY fails=1").fails("1 failed (A)");
    assert_eq!(std::fs::read_dir(lab.path("lasting/.palisade-checks")).unwrap().count(), 1);
}

#[test]
fn every_way_for_a_check_to_go_wrong_fails_and_destroys_the_machine() {
    for (script, complaint) in [
        ("echo RESULT A FAIL; echo SUMMARY fails=0", "1 failed (A)"),
        ("echo RESULT A BROKEN; echo SUMMARY", "1 failed (A)"),
        ("echo SUMMARY of the plan; sleep 0.5; echo RESULT A FAIL; echo SUMMARY", "1 failed (A)"),
        ("echo RESULT A PASS; printf working...; echo RESULT B FAIL; echo SUMMARY", "1 failed (B)"),
        ("echo RESULT A PASS; echo SUMMARY; exit 3", "exited with 3, and no row"),
        ("echo PROBE-END; exit 3", "exited with 3, and no row"),
        ("echo SUMMARY", "no RESULT line"),
        ("echo SUMMARY fails=2", "no row shows"),
        ("echo memory FAIL busy; echo PROBE-END", "1 of the probe's steps failed"),
        ("echo RESULT A PASS", "exited with 0 before its SUMMARY"),
        ("touch ~/../../no-shell; sleep 9", "6 calls in a row"),
        ("sleep 60", "did not end within"),
    ] {
        let mut lab = Lab::new();
        lab.set("MATRIX_TIMEOUT", if script == "sleep 60" { "0.2" } else { "" });
        lab.assert_clean(&lab.check(script).fails(complaint));
    }
}

#[test]
fn a_machine_keeps_its_row_until_it_is_surely_gone() {
    let outage = "lab_destroy() { false; }; lab_list() { echo 0; }";
    for (broken, complaint) in [(outage, "was not destroyed"), ("lab_destroy() { :; }", "outlasted its destroy")] {
        let lab = Lab::new();
        lab.write("vms/another/x", "");
        lab.write("adapters/more.sh", broken);
        lab.check("echo RESULT A PASS; echo SUMMARY").fails(complaint);
        assert_eq!(lab.rows().len(), 1);
    }
}

#[test]
fn an_adapter_gets_the_state_that_its_machine_was_made_with() {
    let mut lab = Lab::new();
    lab.write("adapters/more.sh", r#"lab_destroy() { echo "$MATRIX_TAG ${MATRIX_OUT##*/}" > ~/destroyed; }"#);
    lab.run("remote create lab --label job --yes").ok();
    lab.set("MATRIX_OUT", "elsewhere").run("remote rm job --box --yes").ok();
    assert_eq!(lab.read("destroyed"), "palisade matrix-evidence\n");
}

#[test]
fn a_machine_that_never_works_fails_r13_and_its_rows_are_skipped() {
    for (trouble, complaint) in [("no-create", "did not create"), ("no-shell", "never accepted a shell connection")] {
        let mut lab = Lab::new();
        lab.set("POLL_INTERVAL", "0.001").write(trouble, "");
        let done = lab.run("remote check lab --yes").fails(complaint);
        lab.assert_clean(
            &done.logs(&["RESULT R13-time-to-shell FAIL", "RESULT F1-new-login-shell SKIPPED did not run"]),
        );
    }
}

#[test]
fn nothing_is_created_for_a_run_that_cannot_work_or_was_not_approved() {
    let mut lab = Lab::new();
    assert_eq!(lab.run("remote check lab --preflight").exits(0, "restart a machine").stdout, "preflight ok: lab\n");
    lab.run("remote check lab").fails("add --yes");
    lab.run("remote check lab missing.sh --yes").exits(2, "cannot read the check");
    lab.run("remote check nobody --yes").exits(2, "ssh, lab");
    lab.run("remote restart-test lab sync --yes").exits(2, "lab cannot restart");
    for (name, value) in [
        ("KEEP", "yes"),
        ("POLL_INTERVAL", "-1"),
        ("MATRIX_TAG", "a b"),
        ("INSTALL_URL", "https://me:pw@a.test"),
        ("INSTALL_URL", "https://a.test/?signature=pw@"),
    ] {
        let done = finish(lab.command("remote check lab --yes").env(name, value)).exits(2, name);
        assert!(!done.stderr.contains("pw@"));
    }
    lab.write("no-account", "");
    lab.run("remote check lab --yes").fails("preflight failed: lab");
    lab.write("later/lab.sh", "lab_preflight() { true; }; half_create() { true; }");
    let folders = format!("{}:{}", lab.shown("adapters"), lab.shown("later"));
    lab.set("REMOTE_SANDBOX_ADAPTERS", folders).run("remote check lab --preflight").ok();
    lab.run("remote check half --yes").exits(2, "lacks half_preflight, half_exec, half_destroy, half_list");
    lab.write("later/broken.sh", "if then");
    lab.run("remote check lab --yes").exits(2, "does not load");
    assert!(!lab.path("vms").exists());
}

#[test]
fn sighup_is_ignored_and_other_signals_destroy_the_machine() {
    for (sent, code) in [(Signal::SIGHUP, 0), (Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let lab = Lab::new();
        let child = lab.start();
        signal(&child, sent);
        if sent == Signal::SIGHUP {
            lab.write("go", "");
        }
        lab.assert_clean(&Done::from(child.wait_with_output().unwrap()).exits(code, ""));
    }
}

#[test]
fn a_signal_during_the_create_waits_for_the_machine_and_destroys_it() {
    let lab = Lab::new();
    lab.write("slow", "");
    let child = lab.start_check("remote check lab --yes", "== create");
    eventually(|| lab.machines() == 1);
    signal(&child, Signal::SIGINT);
    std::fs::remove_file(lab.path("slow")).unwrap();
    lab.assert_clean(&Done::from(child.wait_with_output().unwrap()).exits(130, ""));
}

#[test]
fn gc_reaps_what_a_killed_or_thwarted_run_left_but_not_what_was_kept() {
    let mut lab = Lab::new();
    let statuses = |lab: &Lab| {
        lab.run("remote gc --json").ok().json()["candidates"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["sessionStatus"].to_string())
            .collect::<String>()
    };
    for keep in ["1", "0"] {
        lab.set("KEEP", keep);
        let mut child = lab.start();
        assert_eq!(statuses(&lab), "");
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert_eq!(statuses(&lab), r#""killed""#);
    lab.write("no-destroy", "");
    lab.check("echo RESULT A PASS; echo SUMMARY")
        .fails("palisade remote rm agro-mx-")
        .logs(&["remaining agro-matrix resources on lab: 3"]);
    assert_eq!(statuses(&lab), r#""error""killed""#);
    std::fs::remove_file(lab.path("no-destroy")).unwrap();

    lab.set("KEEP", "1");
    let log = lab.check("echo RESULT A PASS; echo SUMMARY").exits(0, "is kept").log();
    assert!(log.lines().last().unwrap().starts_with("== keep agro-mx-") && !log.contains("RUN DONE"));
    lab.run("remote gc --apply").ok();
    assert_eq!(lab.machines(), 2);
}

#[test]
fn each_row_of_the_fresh_install_can_fail() {
    let install = "mkdir -p ~/.local/bin; printf '#!/bin/sh\\n%s' \"$body\" > ~/.local/bin/palisade; chmod +x ~/.local/bin/palisade";
    let on_path = "echo 'PATH=~/.local/bin:$PATH' >";
    for (installer, failed) in [
        (format!("body=true; {install}; {on_path} ~/.bashrc"), "(F1-new-login-shell)"),
        (format!("body=true; {install}; {on_path} ~/.profile"), "(F2-new-interactive-shell)"),
        (
            format!("body='[ -n \"$TMUX_TMPDIR\" ]'; {install}; {on_path} ~/.profile; cp ~/.profile ~/.bashrc"),
            "(F4-empty-environment)",
        ),
        (format!("body=true; {install}; exit 3"), "4 failed"),
    ] {
        let (mut lab, origin) = (Lab::new(), Server::start(move |_| Reply::new(200, "text/plain", installer.clone())));
        lab.set("INSTALL_URL", &origin.url).run("remote check lab checks/fresh-install.sh --yes").fails(failed);
    }
}

#[test]
fn the_matrix_skips_what_a_failure_cuts_off_and_is_summarized() {
    let lab = Lab::new();
    write_program(&lab.path("work/build"), r#"[ "$1" = --version ] || { echo 'FAIL no | <way>'; echo ok; exit 1; }"#);
    lab.run("remote summarize work").fails("failed to read directory `work`: No such file");
    lab.write("work/matrix-evidence/lab-agro-rows-20200101-000000.log", "RESULT R01-docker PASS old\n");
    lab.write(
        "work/matrix-evidence/my-cloud-restart-sync-20200101-000000.log",
        "\u{feff}RESULT R08-vm-restart PASS mode=sync\r\n",
    );
    let done = lab.run("remote check lab palisade-rows --linux-binary build --yes").fails("R02-workspace").logs(&[
        "RESULT R01-docker FAIL exit 1: the engine does not answer",
        "RESULT R02b-noninteractive-cli PASS",
        "RESULT R05-sandbox-boot SKIPPED there is no engine",
        "RESULT R12-egress-tls SKIPPED there is no sandbox",
        "RESULT R11-https-port SKIPPED no adapter hook",
    ]);
    assert!(!done.log().contains("did not run") && done.log().matches("\nRESULT ").count() == 17);

    let table = lab.run("remote summarize").ok().stdout;
    for line in [
        "| Row | lab | my-cloud |\n| --- | --- | --- |\n| R01-docker | FAIL exit 1: the engine does not answer | SKIPPED did not run |\n",
        "| R02-workspace | FAIL exit 1: FAIL no \\| \\<way\\> | SKIPPED did not run |\n",
        "| R08-vm-restart (sync) | SKIPPED did not run | PASS mode=sync |\n",
        "- my-cloud-restart-sync-20200101-000000.log (the run did not finish)\n",
    ] {
        assert!(table.contains(line), "{line} in {table}");
    }
    assert_eq!(lab.run("remote summarize --json").ok().json()[0]["complete"], true);
}

#[test]
fn a_restart_that_changes_nothing_is_no_pass() {
    let mut lab = Lab::new();
    lab.write("adapters/restart.sh", "lab_restart() { true; }");
    write_program(&lab.path("work/build"), "true");
    lab.set("MATRIX_TIMEOUT", "3").set("MATRIX_SETTLE", "0.1");
    let done = lab.run("remote restart-test lab settled --linux-binary build --yes").fails("no restarted machine");
    lab.assert_clean(&done.logs(&["RESULT R08-vm-restart FAIL mode=settled"]));
}

#[test]
fn the_cgroup_probe_refuses_a_machine_that_is_not_throwaway() {
    let mut lab = Lab::new();
    let done = lab.run("remote check lab cg-probe --yes").fails("only on a throwaway machine");
    assert!(!done.log().contains("== upload"));
    lab.set("PALISADE_SSH_HOST", "host.test")
        .run("remote check ssh cg-probe --yes")
        .fails("ssh cannot give a throwaway");

    // By hand. Its PATH has nothing with which it could do harm.
    for program in ["cat", "dirname"] {
        std::os::unix::fs::symlink(format!("/usr/bin/{program}"), lab.path("bin").join(program)).unwrap();
    }
    for claim in ["", "1"] {
        let mut probe = lab.program("/bin/bash");
        probe
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/remote/data/checks/cg-probe.sh"))
            .env("PALISADE_THROWAWAY", claim);
        assert!(finish(&mut probe).exits(2, "").stdout.starts_with("refused: "));
    }
}

#[test]
fn a_failure_behind_other_output_has_its_row_in_the_summary() {
    let lab = Lab::new();
    lab.write("work/matrix-evidence/lab-rows-20200101-000000.log", "working...RESULT R01 FAIL bad\n");
    assert!(lab.run("remote summarize").ok().stdout.contains("| R01 | FAIL bad |"));
}

#[test]
fn the_variables_that_an_adapter_does_not_get_are_named_once() {
    let mut lab = Lab::new();
    let (key, here) = (lab.shown("work/key"), lab.shown("work"));
    lab.set("LAB_KEY", key).set("PWD", here);
    let said = lab.run("remote create lab --yes").ok().stderr;
    assert_eq!(said.matches("interpreter: LAB_KEY\n").count(), 1, "{said}");
}
