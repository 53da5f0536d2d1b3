//! Runs an entry's commands: with the prefix's programs first, and with none of a project's.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::Prefix;
use crate::containers::nameless_file;
use crate::host::SearchPath;
use crate::interrupt;
use crate::programs::Programs;

const CHECK_LIMIT: Duration = Duration::from_secs(15);

impl Prefix {
    pub(crate) fn search_path(&self) -> SearchPath {
        let others = SearchPath::parse(&Programs::outside(&[]).search_path()).0;
        SearchPath([self.programs()].into_iter().chain(others).collect())
    }

    pub(super) fn fill(&self, word: &str) -> String {
        word.replace("{prefix}", &self.path().to_string_lossy())
    }

    /// It has no input, so an installer cannot wait for an answer.
    pub(crate) fn command(&self, words: &[impl AsRef<str>]) -> Result<Command> {
        let mut words = words.iter().map(|word| self.fill(word.as_ref()));
        let (name, search) = (words.next().context("a command is empty")?, self.search_path());
        let program = search.find(&name).with_context(|| format!("it needs {name}, which is not on the PATH"))?;
        let mut command = Command::new(program);
        command.args(words).env_clear().envs(Programs::outside(&[]).variables()).env("PATH", search.to_variable());
        command.current_dir("/").stdin(Stdio::null());
        Ok(command)
    }

    /// The first line that `words` print, if they succeed in time. Warnings are not taken for the version.
    pub(super) fn check(&self, words: &[String]) -> Result<String> {
        // Not pipes, which a process that it leaves behind could hold open.
        let (output, errors) = (nameless_file(b"")?, nameless_file(b"")?);
        let mut command = self.command(words)?;
        let status = wait(command.stdout(output.try_clone()?).stderr(errors.try_clone()?), Some(CHECK_LIMIT))?;
        let (output, errors) = (first_line(output)?, first_line(errors)?);
        ensure!(status.success(), "`{}` failed ({status}) {}", words.join(" "), errors.or(output).unwrap_or_default());
        Ok(output.or(errors).unwrap_or_default())
    }
}

fn first_line(mut file: File) -> io::Result<Option<String>> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(200).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).trim_start().lines().next().map(String::from))
}

/// All that it prints goes to standard error.
pub(super) fn run(command: &mut Command, what: &str) -> Result<()> {
    let status = wait(command.stdout(io::stderr()), None)?;
    ensure!(status.success(), "{what} failed ({status})");
    Ok(())
}

fn wait(command: &mut Command, limit: Option<Duration>) -> Result<ExitStatus> {
    let (name, start) = (command.get_program().display().to_string(), Instant::now());
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let slept = interrupt::sleep(Duration::from_millis(10));
        if slept.is_err() || limit.is_some_and(|limit| start.elapsed() > limit) {
            let _ = child.kill().and_then(|()| child.wait());
            slept?;
            bail!("{name} did not answer in time");
        }
    }
}
