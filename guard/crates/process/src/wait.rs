//! Waits for a child while moving its input and output, in one `poll` loop.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ChildStdin, ExitStatus};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{Error, interrupt, sys};

const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe holds. Whatever comes after that is not from a child that has ended.
const PIPE_BYTES: usize = 1 << 20;

/// Our ends of a child's pipes. Each is dropped when it closes.
pub(crate) struct Pipes<'a> {
    stdin: Option<ChildStdin>,
    input: &'a [u8],
    outputs: [(Option<File>, &'a mut dyn Write); 2],
    buffer: Vec<u8>,
}

impl<'a> Pipes<'a> {
    pub(crate) fn of(child: &mut Child, input: &'a [u8], [stdout, stderr]: [&'a mut dyn Write; 2]) -> io::Result<Self> {
        let stdin = child.stdin.take();
        let from_stdout = child.stdout.take().map(OwnedFd::from).map(File::from);
        let from_stderr = child.stderr.take().map(OwnedFd::from).map(File::from);
        for pipe in
            [&from_stdout, &from_stderr].into_iter().flatten().map(File::as_fd).chain(stdin.iter().map(AsFd::as_fd))
        {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self { stdin, input, outputs: [(from_stdout, stdout), (from_stderr, stderr)], buffer: vec![0; CHUNK_BYTES] })
    }

    /// A child need not read its input, so a failed write only closes the pipe.
    fn feed(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(self.input) {
            Ok(count) if count < self.input.len() => self.input = &self.input[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.stdin = None,
        }
    }

    /// Passes on what each output pipe holds now, stopping after `most` bytes of each.
    fn drain(&mut self, most: usize) -> io::Result<()> {
        for (pipe, sink) in &mut self.outputs {
            let mut moved = 0;
            while let Some(open) = pipe.as_mut().filter(|_| moved < most) {
                match open.read(&mut self.buffer) {
                    Ok(0) => *pipe = None,
                    Ok(count) => {
                        sink.write_all(&self.buffer[..count]).and_then(|()| sink.flush())?;
                        moved += count;
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Sleeps until a pipe or `pidfd` is ready, or for `longest`.
    fn poll(&self, pidfd: Option<&OwnedFd>, longest: Duration) -> io::Result<()> {
        let readable = self.outputs.iter().filter_map(|(pipe, _)| pipe.as_ref()).map(File::as_fd);
        let readable = readable.chain(pidfd.map(AsFd::as_fd)).map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let writable = self.stdin.iter().map(|stdin| PollFd::new(stdin.as_fd(), PollFlags::POLLOUT));
        let timeout = PollTimeout::try_from(longest.max(Duration::from_millis(1))).unwrap_or(PollTimeout::MAX);
        match poll(&mut Vec::from_iter(readable.chain(writable)), timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Ends with the child and not with the pipes, which a daemon that the child started may hold open.
/// After an error the child may still be running.
pub(crate) fn wait(
    child: &mut Child,
    mut pipes: Pipes,
    timeout: Option<Duration>,
    is_interruptible: bool,
) -> Result<ExitStatus, Error> {
    let (started, pidfd) = (Instant::now(), sys::pidfd(child));
    loop {
        if let Some(status) = child.try_wait()? {
            pipes.drain(PIPE_BYTES)?;
            return Ok(status);
        }
        if is_interruptible {
            interrupt::check()?;
        }
        let (elapsed, limit) = (started.elapsed(), timeout.unwrap_or(Duration::MAX));
        let mut longest = limit.checked_sub(elapsed).ok_or(Error::TimedOut(limit))?;
        if pidfd.is_none() {
            // Nothing announces the child's end, so look for it: often while the child is young.
            longest = longest.min(elapsed / 8).min(interrupt::CHECK_INTERVAL);
        } else if is_interruptible {
            longest = longest.min(interrupt::CHECK_INTERVAL);
        }
        pipes.poll(pidfd.as_ref(), longest)?;
        pipes.feed();
        pipes.drain(CHUNK_BYTES)?;
    }
}
