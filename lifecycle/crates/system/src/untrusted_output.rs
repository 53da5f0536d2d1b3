//! Runs a program whose output a sandbox may have chosen.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::Result;
use palisade_policies::text::printable;
use palisade_process::{Output, Process, shell_status};

const ANSWER_LIMIT: usize = 1 << 20;
const LINE_LIMIT: u64 = 64 * 1024;

/// The output of a short command, which the sandbox could stop or feed.
pub fn capture(command: &mut Command, input: &[u8]) -> Result<String> {
    Ok(Process::new(command).input(input).timeout_secs(60).capture()?.success()?)
}

/// Shows what it prints, made safe.
pub fn show(command: Command) -> Result<ExitStatus> {
    let (mut stdout, mut stderr) = (Relay::printable(io::stdout()), Relay::printable(io::stderr()));
    Ok(Process::new(command).stdin(Stdio::inherit()).stream(&mut stdout, &mut stderr)?)
}

/// Feeds it `input`, shows its errors, and gives its output. An install may take any time.
pub fn capture_showing_errors(command: Command, input: &str) -> Result<(ExitStatus, String)> {
    let mut status = ExitStatus::default();
    let answer = Output::collect(ANSWER_LIMIT, |stdout, _| {
        status = Process::new(command).input(input.as_bytes()).stream(stdout, &mut Relay::printable(io::stderr()))?;
        anyhow::Ok(shell_status(status))
    })?;
    Ok((status, answer.stdout_text().into_owned()))
}

/// Passes on what a program prints: as it is, or line by line and made safe.
pub struct Relay<W: Write> {
    to: W,
    makes_safe: bool,
    unfinished: Vec<u8>,
}

impl<W: Write + IsTerminal> Relay<W> {
    /// Makes it safe for a terminal only, so that a file or a pipe gets the very bytes.
    pub fn to(to: W) -> Self {
        Self { makes_safe: to.is_terminal(), to, unfinished: Vec::new() }
    }

    fn printable(to: W) -> Self {
        Self { makes_safe: true, to, unfinished: Vec::new() }
    }
}

impl<W: Write> Write for Relay<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.makes_safe {
            return self.to.write(bytes);
        }
        self.unfinished.extend(bytes);
        let whole = match self.unfinished.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => last + 1,
            None if self.unfinished.len() as u64 >= LINE_LIMIT => self.unfinished.len(),
            None => 0,
        };
        copy_printable(self.unfinished.drain(..whole).as_slice(), &mut self.to).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

impl<W: Write> Drop for Relay<W> {
    fn drop(&mut self) {
        let _ = copy_printable(self.unfinished.as_slice(), &mut self.to);
    }
}

fn copy_printable(from: impl Read, mut to: impl Write) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    while from.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut line)? > 0 {
        writeln!(
            to,
            "{}",
            printable(&String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).replace('\t', "    "))
        )?;
        line.clear();
    }
    Ok(())
}
