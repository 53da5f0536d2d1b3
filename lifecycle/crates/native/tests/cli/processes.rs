//! Environment, exit status, lifetime, and a kernel that says no.

use std::os::unix::process::ExitStatusExt;
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::fixture::{Done, Fixture, SECRET, as_each_user, finish};

#[test]
fn secret_variables_are_in_no_process() {
    as_each_user(|it| {
        let script = "echo $EDITOR; cat /proc/*/environ /proc/*/cmdline /proc/*/task/*/environ >&2 || true";
        let variables =
            [("API_TOKEN", SECRET), ("MIRROR", &format!("https://me:{SECRET}@a.example")), ("EDITOR", "ed")];
        finish(it.sandbox(&[], script).envs(variables))
            .ok()
            .prints("ed")
            .stderr_contains("dropped API_TOKEN, MIRROR")
            .never_shows(SECRET);
        finish(it.sandbox(&["--env", "API_TOKEN"], "echo $API_TOKEN $MIRROR").envs(variables)).ok().prints(SECRET);
        it.run(&["--env", &format!("API_TOKEN={SECRET}")], "true")
            .fails()
            .stderr_contains("a name only")
            .never_shows(SECRET);
    });
}

#[test]
fn status_and_streams_are_the_commands() {
    as_each_user(|it| {
        assert_eq!(it.run(&[], "exit 42").status.code(), Some(42));
        assert_eq!(it.run(&[], "kill -TERM $$").status.signal(), Some(libc::SIGTERM));
        assert_eq!(finish(&mut it.palisade(&["run", "--", "no-such-program"])).status.code(), Some(127));
        assert_eq!(finish(&mut it.palisade(&["run", "--", "./README"])).status.code(), Some(126));
        it.host("echo in | palisade run -- sh -c 'cat > /dev/stdout' > ~/out; cat ~/out").ok().prints("in");
        it.host("echo kept > ~/in; ! palisade run -- sh -c 'echo x > /dev/stdin' < ~/in && cat ~/in").prints("kept");
        it.host("palisade run -- sh -c 'cat <&7' 7< ~/.ssh/id_ed25519").fails().never_shows(SECRET);
    });
}

#[test]
fn signals_go_in_and_none_come_out() {
    as_each_user(|it| {
        let sandbox = it.start(&[], "trap 'exit 9' TERM; echo ready; sleep 100 & wait");
        kill(Pid::from_raw(sandbox.id().cast_signed()), Signal::SIGTERM).unwrap();
        assert_eq!(sandbox.wait_with_output().unwrap().status.code(), Some(9));
        it.host("setsid -w sh -c 'palisade run -- sh -c \"kill -KILL 0\"; echo survived'").prints("survived");
    });
}

/// The output pipe closes only when every process that holds it has ended, so a survivor would hang these.
#[test]
fn nothing_outlives_the_run() {
    as_each_user(|it| {
        let daemon = "setsid sh -c 'trap \"\" HUP TERM; sleep 30; echo outlived' & echo started";
        it.run(&[], daemon).ok().prints("started");
        let mut killed = it.start(&[], &format!("{daemon}; sleep 30"));
        killed.kill().unwrap();
        Done::from(killed.wait_with_output().unwrap()).prints("");
    });
}

#[test]
fn risky_kernel_interfaces_are_closed() {
    let calls = [(libc::SYS_keyctl, "0, -3, 0"), (libc::SYS_socket, "40, 1, 0"), (libc::SYS_ioctl, "0, 0x5412, 0")];
    as_each_user(|it| {
        for (call, arguments) in calls {
            it.run(&[], &format!("perl -e 'syscall({call}, {arguments}); print $! + 0'"))
                .ok()
                .prints(&libc::EPERM.to_string());
        }
        it.run(&[], "test ! -w /proc/sys/kernel/core_pattern; ! grep -q . /etc/shadow && ! cat /proc/1/environ").ok();
        it.run(&[], "palisade run -- true").fails().stderr_contains("on the host only");
    });
}

#[test]
fn a_refused_step_is_named_and_nothing_runs() {
    let it = Fixture::new(None);
    for (call, step, remedy) in [
        (libc::SYS_unshare, "create a user namespace", "palisade sandbox install docker"),
        (libc::SYS_fsopen, "mount a private /proc", "run palisade on the host"),
        (libc::SYS_pivot_root, "build the sandbox's root file system", "palisade sandbox install docker"),
        (libc::SYS_capset, "start the journal", "run palisade outside it"),
        (libc::SYS_landlock_create_ruleset, "apply the Landlock rules", "lsm="),
        (libc::SYS_seccomp, "apply the seccomp filter", "run palisade outside it"),
    ] {
        // A filter binds the thread that applies it, and what that thread starts.
        let refused = || {
            let (absent, architecture) = (SeccompAction::Errno(libc::ENOSYS.cast_unsigned()), std::env::consts::ARCH);
            let filter = SeccompFilter::new(
                [(call, vec![])].into(),
                SeccompAction::Allow,
                absent,
                architecture.try_into().unwrap(),
            );
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            it.run(&["--allow-no-journal"], "touch ran")
        };
        thread::scope(|scope| scope.spawn(refused).join().unwrap())
            .fails()
            .stderr_contains(&format!("cannot {step}"))
            .stderr_contains(remedy);
        assert!(!it.project.join("ran").exists());
    }
}
