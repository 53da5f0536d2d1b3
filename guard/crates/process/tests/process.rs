//! Runs small shell scripts through `Process`.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use palisade_process::interrupt::{self, Interrupted};
use palisade_process::{Error, Process};

fn sh(script: &str) -> Process<'static, Command> {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    Process::new(command)
}

#[test]
fn both_streams_and_the_status_are_captured() {
    let output = sh("echo out; echo err >&2; exit 3").capture().unwrap();
    assert_eq!((output.status, &*output.stdout_text(), &*output.stderr_text()), (3, "out\n", "err\n"));
    assert_eq!(output.success().unwrap_err().to_string(), "exit status 3: err");
    assert_eq!(sh("kill -TERM $$").capture().unwrap().status, 143);
    assert_eq!(sh("echo ' a '").read().unwrap(), "a");
    assert_eq!(sh("echo a; echo b >&2; false").read().unwrap_err().to_string(), "b");
    assert_eq!(sh("exit 4").run().unwrap().code(), Some(4));
}

#[test]
fn a_missing_program_is_named() {
    let error = Process::new(Command::new("/no/such/program")).capture().unwrap_err();
    assert_eq!(error.to_string(), "cannot run /no/such/program");
    assert_eq!(io::Error::from(error).kind(), io::ErrorKind::NotFound);
}

#[test]
fn input_larger_than_a_pipe_is_passed_or_left_unread() {
    let input = Vec::from_iter((0..3 << 20).map(|index: u32| (index % 251) as u8));
    assert!(sh("cat").input(&input).timeout_secs(60).capture().unwrap().stdout == input);
    assert_eq!(sh("echo done").input(&input).timeout_secs(60).read().unwrap(), "done");
}

#[test]
fn a_timeout_kills_the_group() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("cd '{}'; touch started; (sleep 2; touch survived) & wait", folder.path().display());
    let error = sh(&script).own_group().timeout_secs(1).capture().unwrap_err();
    assert!(matches!(error, Error::TimedOut(_)), "{error}");
    std::thread::sleep(Duration::from_secs(2));
    assert!(folder.path().join("started").exists() && !folder.path().join("survived").exists());
}

#[test]
fn a_timeout_holds_whatever_the_pipes_do() {
    for script in ["exec yes", "exec sleep 60 >&- 2>&-"] {
        let error = sh(script).timeout(Duration::from_millis(200)).stream(&mut io::sink(), &mut io::sink());
        assert!(matches!(error, Err(Error::TimedOut(_))), "{script}");
    }
}

#[test]
fn output_is_limited_on_each_stream() {
    for script in ["yes", "yes >&2", "printf 12345"] {
        assert!(matches!(sh(script).output_limit(4).capture(), Err(Error::TooMuchOutput(4))), "{script}");
    }
    assert_eq!(sh("printf 1234").output_limit(4).read().unwrap(), "1234");
}

#[test]
fn a_daemon_that_holds_the_pipe_is_not_waited_for() {
    let started = Instant::now();
    let daemon = sh("sleep 60 & echo $!").read().unwrap();
    assert!(started.elapsed() < Duration::from_secs(30));
    kill(Pid::from_raw(daemon.parse().unwrap()), Signal::SIGKILL).unwrap();
}

#[test]
fn output_is_parsed_as_it_comes() {
    let (status, lines) = sh("seq 100000").read_with(|output| Ok(io::BufRead::lines(output).count())).unwrap();
    assert_eq!((status.code(), lines), (Some(0), 100_000));
    let gives_up = sh("yes").read_with(|_| Err::<(), _>(io::Error::other("not this")));
    assert_eq!(gives_up.unwrap_err().to_string(), "not this");
}

/// A noted signal stays noted, so the test runs again in a process of its own.
#[test]
fn an_interrupt_ends_the_wait_unless_shielded() {
    if std::env::var_os("IS_ALONE").is_none() {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        alone.arg("an_interrupt_ends_the_wait").env("IS_ALONE", "1");
        return assert!(Process::new(alone).read().unwrap().contains("1 passed"));
    }
    interrupt::catch().unwrap();
    raise(Signal::SIGHUP).unwrap();
    assert_eq!(interrupt::check(), Ok(()));
    let error = sh("kill -TERM $PPID; sleep 60").timeout_secs(30).capture().unwrap_err();
    assert_eq!(Interrupted::behind(&error), Some(Interrupted(15)));
    assert_eq!(interrupt::shielded(|| sh("sleep 0.1; echo done").read()).unwrap(), "done");
}
