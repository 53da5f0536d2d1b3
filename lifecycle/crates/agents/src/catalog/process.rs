//! Runs an entry's commands: with the prefix's programs first, and with none of a project's.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use palisade_process::{Error, Process};
use palisade_system::programs::{Programs, SearchPath};

use super::Prefix;

impl Prefix {
    pub fn search_path(&self) -> SearchPath {
        let others = SearchPath::parse(&Programs::outside(&[]).search_path()).0;
        SearchPath([self.programs()].into_iter().chain(others).collect())
    }

    pub(super) fn expand_placeholders(&self, word: &str) -> String {
        word.replace("{prefix}", &self.path().to_string_lossy())
    }

    /// It has no input, so an installer cannot wait for an answer.
    pub fn command(&self, words: &[impl AsRef<str>]) -> Result<Command> {
        let mut words = words.iter().map(|word| self.expand_placeholders(word.as_ref()));
        let (name, search) = (words.next().context("a command is empty")?, self.search_path());
        let program =
            search.find(&name).with_context(|| format!("the install needs {name}, which is not on the PATH"))?;
        let mut command = Command::new(program);
        command.args(words).env_clear().envs(Programs::outside(&[]).variables()).env("PATH", search.to_variable());
        command.current_dir("/").stdin(Stdio::null());
        Ok(command)
    }

    /// The first line that `words` print, if they succeed in time. Warnings are not taken for the version.
    pub(super) fn check(&self, words: &[String]) -> Result<String> {
        let done = Process::new(self.command(words)?).timeout_secs(15).capture()?;
        let first_line = |text: &str| text.trim_start().lines().next().map(|line| format!("{line:.200}"));
        let (status, output, errors) = (done.status, first_line(&done.stdout_text()), first_line(&done.stderr_text()));
        ensure!(
            status == 0,
            "`{}` failed (exit status: {status}) {}",
            words.join(" "),
            errors.or(output).unwrap_or_default()
        );
        Ok(output.or(errors).unwrap_or_default())
    }
}

/// It may take any time. All that it prints goes to standard error.
pub(super) fn run(command: &mut Command, what: &str) -> Result<()> {
    let status = Process::new(command).stdout_to_stderr().interruptible().run().map_err(|error| match error {
        Error::Start { source, .. } => Error::Start { program: what.to_owned(), source },
        other => other,
    })?;
    ensure!(status.success(), "{what} failed ({status})");
    Ok(())
}
