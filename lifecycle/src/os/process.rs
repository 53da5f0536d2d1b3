//! Runs a program, and takes what it prints.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::interrupt;

const MAX_CAPTURE: usize = 8 * 1024 * 1024;

/// Where a command's output goes, and how long it may take.
pub(crate) struct Streams<'a> {
    pub(crate) stdout: &'a mut dyn Write,
    pub(crate) stderr: &'a mut dyn Write,
    pub(crate) limit: Duration,
}

pub(crate) struct Captured {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Captured {
    pub(crate) fn of(limit: Duration, work: impl FnOnce(Streams) -> Result<i32>) -> Result<Self> {
        let (mut stdout, mut stderr) = (Bounded::default(), Bounded::default());
        let status = work(Streams { stdout: &mut stdout, stderr: &mut stderr, limit })?;
        let text = |bytes: Bounded| String::from_utf8_lossy(&bytes.0).into_owned();
        Ok(Self { status, stdout: text(stdout), stderr: text(stderr) })
    }

    /// What it printed, if it succeeded. Otherwise the error has its last words.
    pub(crate) fn success(self) -> Result<String> {
        let said = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(3)..].join("; ");
        ensure!(self.status == 0, "exit status {}{}{last:.600}", self.status, if last.is_empty() { "" } else { ": " });
        Ok(self.stdout)
    }
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_CAPTURE {
            return Err(io::Error::other(format!("it printed more than {} MiB", MAX_CAPTURE >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn capture(command: &mut Command, seconds: u64) -> Result<Captured> {
    feed(command, &[], seconds)
}

pub(crate) fn feed(command: &mut Command, input: &[u8], seconds: u64) -> Result<Captured> {
    Captured::of(Duration::from_secs(seconds), |streams| run(command, input, streams))
}

/// Gives the status that a shell would show.
pub(crate) fn run(command: &mut Command, input: &[u8], streams: Streams) -> Result<i32> {
    // The terminal's signals must not reach a create or a destroy that we mean to see through.
    supervise(command, input, streams, interrupt::is_caught())
}

/// At the `deadline`, the program is ended with everything that it started.
pub(crate) fn capture_until(command: &mut Command, deadline: Instant) -> Result<Captured> {
    Captured::of(deadline.saturating_duration_since(Instant::now()), |streams| supervise(command, &[], streams, true))
}

fn supervise(command: &mut Command, input: &[u8], streams: Streams, has_own_group: bool) -> Result<i32> {
    let name = command.get_program().display().to_string();
    if has_own_group {
        command.process_group(0);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
        let input = input.to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }
    let outcome = relay(&mut child, streams);
    if outcome.is_err() {
        if has_own_group {
            let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        }
        let _ = child.kill();
        let _ = child.wait();
    }
    outcome
}

/// It ends with the child and not with the pipes, which a daemon that the child started may hold open.
fn relay(child: &mut Child, streams: Streams) -> Result<i32> {
    let deadline = Instant::now() + streams.limit;
    let (mut stdout, mut stderr) = (child.stdout.take(), child.stderr.take());
    loop {
        let status = child.try_wait()?;
        let moved = pass_on(&mut stdout, streams.stdout)? | pass_on(&mut stderr, streams.stderr)?;
        match status {
            Some(status) if !moved => return Ok(shell_status(status)),
            _ if Instant::now() > deadline => bail!("it did not finish within {} s", streams.limit.as_secs()),
            _ if moved => interrupt::check()?,
            _ => interrupt::sleep(Duration::from_millis(5))?,
        }
    }
}

/// Whether `pipe` had anything to give. It never waits.
fn pass_on(pipe: &mut Option<impl Read + AsFd>, sink: &mut dyn Write) -> Result<bool> {
    let Some(open) = pipe else { return Ok(false) };
    match poll(&mut [PollFd::new(open.as_fd(), PollFlags::POLLIN)], 0u8) {
        Ok(0) => return Ok(false),
        Err(nix::Error::EINTR) => return Ok(true),
        ready => ready?,
    };
    let mut buffer = [0; 64 * 1024];
    match open.read(&mut buffer)? {
        0 => *pipe = None,
        count => sink.write_all(&buffer[..count]).and_then(|()| sink.flush())?,
    }
    Ok(true)
}

/// Standard output, trimmed, however long it takes. On failure, standard error is the error.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    if !done.status.success() {
        let said = [done.stderr, done.stdout].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        bail!("{}", said.into_iter().find(|text| !text.is_empty()).unwrap_or_else(|| done.status.to_string()));
    }
    Ok(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// The number that a shell would show for `status`.
pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    u8::try_from(shell_status(status)).map_or(ExitCode::FAILURE, ExitCode::from)
}
