//! Runs a package manager on the host, where nothing that an agent wrote can steer it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::os::programs::Programs;

const MAX_OUTPUT: u64 = 1024 * 1024;

pub(super) struct Shell {
    variables: BTreeMap<OsString, OsString>,
    programs: Programs,
    scratch: PathBuf,
    deadline: Instant,
}

pub(super) struct Said {
    pub(super) succeeded: bool,
    pub(super) output: String,
    pub(super) errors: String,
}

impl Shell {
    /// Its empty directories are made in `scratch`, which no sandbox can write to.
    pub(super) fn new(programs: Programs, scratch: &Path, deadline: Instant) -> Self {
        Self { variables: programs.variables(), programs, scratch: scratch.into(), deadline }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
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
        let made = tempfile::tempdir_in(crate::os::disk::private_directory(self.scratch.clone())?);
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
        let said = self.run(self.command(program, &directory).args(arguments))?;
        if !said.succeeded {
            bail!("`{} {}` failed", program.display(), arguments.join(" "));
        }
        Ok(said.output)
    }

    /// At the deadline, the program is ended with everything that it started.
    pub(super) fn run(&self, command: &mut Command) -> Result<Said> {
        let name = command.get_program().display().to_string();
        // Files rather than pipes, which a stray grandchild could hold open.
        let (output, errors) = (tempfile::tempfile_in(&self.scratch)?, tempfile::tempfile_in(&self.scratch)?);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if Instant::now() >= self.deadline {
                killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
                child.wait()?;
                bail!("{name} did not answer in time");
            }
            thread::sleep(Duration::from_millis(2));
        };
        let read = |mut file: fs::File| -> Result<String> {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Said { succeeded: status.success(), output: read(output)?, errors: read(errors)? })
    }
}
