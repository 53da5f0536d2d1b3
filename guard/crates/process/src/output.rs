//! What a program printed, and how it ended.

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use crate::Error;

/// What a program printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    /// As a shell would show it: see [`shell_status`].
    pub status: i32,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// The bytes of each stream that are kept, unless the caller sets another limit.
    pub const DEFAULT_LIMIT: usize = 8 << 20;

    /// Keeps what `run` writes to the two streams, which fail past `limit` bytes each. `run` gives the status.
    pub fn collect<E>(
        limit: usize,
        run: impl FnOnce(&mut dyn Write, &mut dyn Write) -> Result<i32, E>,
    ) -> Result<Self, E> {
        let [mut stdout, mut stderr] = [(); 2].map(|()| Bounded { bytes: Vec::new(), limit });
        let status = run(&mut stdout, &mut stderr)?;
        Ok(Self { status, stdout: stdout.bytes, stderr: stderr.bytes })
    }

    /// Standard output, with what is not UTF-8 replaced.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    /// Standard error, with what is not UTF-8 replaced.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }

    /// Standard output, if the program succeeded. Otherwise the error has its status and its last three lines.
    pub fn success(self) -> Result<String, Error> {
        if self.status == 0 {
            return Ok(self.stdout_text().into_owned());
        }
        let complaint = self.complaint();
        let lines: Vec<&str> = complaint.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(3)..].join("; ");
        let colon = if last.is_empty() { "" } else { ": " };
        Err(Error::Failed(format!("exit status {}{colon}{last:.600}", self.status)))
    }

    /// Standard error, or standard output if that is blank.
    pub(crate) fn complaint(&self) -> String {
        let errors = self.stderr_text();
        if errors.trim().is_empty() { self.stdout_text() } else { errors }.trim().to_owned()
    }
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(Error::TooMuchOutput(self.limit).into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The exit code, or 128 plus the number of the signal that ended the program.
pub fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// The exit code that passes `status` on.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    u8::try_from(shell_status(status)).map_or(ExitCode::FAILURE, ExitCode::from)
}
