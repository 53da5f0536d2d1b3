//! Runs a program whose output a sandbox may have chosen.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use palisade_policies::text::printable;

use crate::os::process;

const ANSWER_LIMIT: u64 = 1 << 20;
const LINE_LIMIT: u64 = 64 * 1024;

/// The output of a short command, which the sandbox could stop or feed.
pub(crate) fn ask(command: &mut Command, input: &[u8]) -> Result<String> {
    process::feed(command, input, 60)?.success()
}

/// Shows what it prints, made safe.
pub(crate) fn show(mut command: Command) -> Result<ExitStatus> {
    let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
    let mut child = command.stdout(to_output).stderr(to_errors).spawn()?;
    drop(command);
    let copied = thread::scope(|scope| {
        scope.spawn(|| copy_printable(errors, io::stderr()));
        copy_printable(output, io::stdout()).inspect_err(|_| drop(child.kill()))
    });
    let status = child.wait()?;
    Ok(copied.map(|()| status)?)
}

/// Feeds it `input`, shows its errors, and gives its output. An install may take any time.
pub(crate) fn converse(mut command: Command, input: &str) -> Result<(ExitStatus, String)> {
    let ((source, mut feed), (output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let started = command.stdin(Stdio::from(source)).stdout(to_output).stderr(to_errors).spawn();
    let mut child = started.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    drop(command);
    let mut answer = Vec::new();
    thread::scope(|scope| {
        scope.spawn(move || feed.write_all(input.as_bytes()));
        scope.spawn(|| copy_printable(errors, io::stderr()));
        output.take(ANSWER_LIMIT + 1).read_to_end(&mut answer)
    })?;
    let status = child.wait()?;
    ensure!(answer.len() as u64 <= ANSWER_LIMIT, "it printed more than {} MiB", ANSWER_LIMIT >> 20);
    Ok((status, String::from_utf8_lossy(&answer).into_owned()))
}

/// Passes bytes on as they are, but to a terminal line by line and made safe.
pub(crate) struct Relay<W: Write> {
    to: W,
    is_terminal: bool,
    unfinished: Vec<u8>,
}

impl<W: Write + IsTerminal> Relay<W> {
    pub(crate) fn to(to: W) -> Self {
        Self { is_terminal: to.is_terminal(), to, unfinished: Vec::new() }
    }
}

impl<W: Write> Write for Relay<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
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
