//! Runs a package manager on the host, where no file or variable that an agent wrote can affect it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use palisade_process::{Output, Process};
use palisade_system::programs::Programs;
use tempfile::TempDir;

pub(super) struct ManagerRunner {
    variables: BTreeMap<OsString, OsString>,
    programs: Programs,
    scratch: PathBuf,
    deadline: Instant,
}

impl ManagerRunner {
    /// Its empty directories are made in `scratch`, which no sandbox can write to.
    pub(super) fn new(programs: Programs, scratch: &Path, deadline: Instant) -> Self {
        Self { variables: programs.variables(), programs, scratch: scratch.into(), deadline }
    }

    pub(super) fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Path> {
        self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(Path::new)
    }

    pub(super) fn find(&self, program: &str) -> Option<PathBuf> {
        self.programs.find(program)
    }

    pub(super) fn empty_directory(&self) -> Result<TempDir> {
        // Managers read settings from the folders above theirs.
        if self.programs.is_writable(&std::path::absolute(&self.scratch)?) {
            bail!("{} is inside the project; set PALISADE_HOME to a folder outside it", self.scratch.display());
        }
        let made = tempfile::tempdir_in(palisade_system::disk::private_directory(self.scratch.clone())?);
        made.with_context(|| format!("cannot write to {}", self.scratch.display()))
    }

    pub(super) fn command(&self, program: &Path, directory: &TempDir) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(directory.path()).env("PWD", directory.path());
        command.envs([("COLUMNS", "4096"), ("LC_ALL", "C"), ("NO_COLOR", "1"), ("RUSTUP_AUTO_INSTALL", "0")]);
        command
    }

    /// What the program prints in an empty directory. Its errors are not repeated, since they can quote a token.
    pub(super) fn output(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let directory = self.empty_directory()?;
        let output = self.run(self.command(program, &directory).args(arguments))?;
        if output.status != 0 {
            bail!("`{} {}` failed", program.display(), arguments.join(" "));
        }
        Ok(output.stdout_text().into_owned())
    }

    pub(super) fn run(&self, command: &mut Command) -> Result<Output> {
        let name = command.get_program().display().to_string();
        let left = self.deadline.saturating_duration_since(Instant::now());
        Process::new(command).own_group().timeout(left).capture().map_err(|error| match error {
            palisade_process::Error::TimedOut(_) => anyhow!("{name} did not answer in time"),
            other => other.into(),
        })
    }
}
