//! Machines that lack something: a sandbox is refused there with the way on, and `doctor` says the same.

use crate::support::fixture::{Done, Fixture, finish};

const PLANT: &str = "git config core.fsmonitor planted";

/// As on Linux 5.15: Landlock says that it has its first version, and seccomp does not know the journal's flag.
fn on_linux_5_15(it: &Fixture, arguments: &str) -> Done {
    let script = format!(
        r#"sub step {{ pack 'SCCL', @_ }} sub load {{ step 0x20, 0, 0, @_ }} sub give {{ step 6, 0, 0, @_ }}
           $steps = join '', load(0), step(0x15, 0, 3, {landlock}), load(32), step(0x15, 0, 5, 1), give({notify}),
               step(0x15, 0, 3, {seccomp}), load(24), step(0x45, 0, 1, {flag}), give({invalid}), give({allow});
           syscall {prctl}, 38, 1, 0, 0, 0; $filter = pack 'S x6 P', length($steps) / 8, $steps;
           $listener = syscall {seccomp}, 1, 8, $filter; $listener > 0 or die;
           $answerer = fork or do {{
               while ($call = "\0" x 80, syscall({ioctl}, $listener, {receive}, $call) == 0) {{
                   $answer = pack 'a8 q l L', $call, 1, 0, 0; syscall {ioctl}, $listener, {send}, $answer;
               }}
               exit;
           }};
           system @ARGV; kill 'KILL', $answerer; exit $? >> 8"#,
        landlock = libc::SYS_landlock_create_ruleset,
        seccomp = libc::SYS_seccomp,
        prctl = libc::SYS_prctl,
        ioctl = libc::SYS_ioctl,
        flag = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        notify = libc::SECCOMP_RET_USER_NOTIF,
        invalid = libc::SECCOMP_RET_ERRNO | libc::EINVAL.cast_unsigned(),
        allow = libc::SECCOMP_RET_ALLOW,
        receive = libc::SECCOMP_IOCTL_NOTIF_RECV,
        send = libc::SECCOMP_IOCTL_NOTIF_SEND,
    );
    finish(it.command("perl").args(["-e", &script, "palisade"]).args(arguments.split(' ')))
}

#[test]
fn landlocks_first_version_is_refused_before_a_build_can_fail() {
    let it = Fixture::new(None);
    for arguments in ["run touch ran", "run --allow-no-journal touch ran", "verify"] {
        on_linux_5_15(&it, arguments)
            .fails()
            .stderr_contains("before Linux 5.19 it forbids moving a file")
            .stderr_contains("linux-generic-hwe-22.04")
            .stderr_contains("--runtime docker --allow-no-journal");
    }
    assert!(!it.project.join("ran").exists());
    on_linux_5_15(&it, "doctor")
        .stdout_contains("the journal needs Linux 5.19 or later")
        .stdout_contains("runtime native: not available: cannot apply the Landlock rules: before Linux 5.19");
}

#[test]
fn without_the_journal_a_sandbox_starts_only_if_the_operator_says_so() {
    let it = Fixture::new(None);
    it.under_a_listener().run(&[], PLANT).fails().stderr_contains("networkingMode=NAT").stderr_contains("--allow-no");
    it.host("echo 'journal.required = false' > palisade.toml").ok();
    it.run(&[], PLANT).fails().stderr_contains("palisade trust");
    it.host("! git config core.fsmonitor; rm palisade.toml").ok();

    it.run(&["--allow-no-journal"], "echo ran").ok().prints("ran").stderr_contains("there is no journal");
    it.without_broker().run(&[], "echo ran").ok().prints("ran").stderr_contains("there is no journal");
    it.host("echo 'journal.required = true' > palisade.toml").ok();
    it.run(&[], "echo ran").fails().prints("");
}

#[test]
fn the_way_on_takes_no_journal_away() {
    let it = Fixture::new(None);
    it.run(&["--allow-no-journal"], PLANT).ok().never_shows("no journal");
    it.host("git config core.fsmonitor").fails().prints("");
}

#[test]
fn verify_and_doctor_name_a_missing_journal() {
    let it = Fixture::new(None);
    finish(&mut it.under_a_listener().palisade(&["verify"]))
        .fails()
        .stdout_contains("is saved first: another program, such as WSL2's init")
        .never_shows("FAIL  sandbox");
    finish(&mut it.palisade(&["doctor"]))
        .stdout_contains("fix: On WSL2, set networkingMode=NAT")
        .stdout_contains("every boundary but the journal holds");
}
