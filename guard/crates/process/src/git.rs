//! Builds every call of git.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use crate::Process;

/// Places where only root can put a program.
const SYSTEM_PROGRAMS: [&str; 4] =
    ["/usr/bin/git", "/usr/local/bin/git", "/opt/homebrew/bin/git", "/run/current-system/sw/bin/git"];

/// A FIFO in place of one of its files would hold git for ever.
const READ_SECONDS: u64 = 10;
/// Longer than the hook waits, so that there a slow git refuses the call and never changes an answer.
const GUARD_SECONDS: u64 = 30;
/// The names of two million files. A small object can unpack to any size.
const READ_BYTES: usize = 256 << 20;

/// Git hands these to a hook, and they would turn a command on another repository.
const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// A call of git, in one of two modes: [`read_only`](Self::read_only) or [`for_operator`](Self::for_operator).
#[must_use]
pub struct Git {
    /// Holds git's own options, which must come before `arguments`.
    command: Command,
    arguments: Vec<OsString>,
    /// The time limit, which only a read-only call has.
    seconds: Option<u64>,
}

impl Git {
    /// The system's git, for a caller whose `PATH` is the agent's to set.
    pub fn system_program() -> &'static Path {
        SYSTEM_PROGRAMS.into_iter().map(Path::new).find(|program| program.exists()).unwrap_or(Path::new("git"))
    }

    /// For a question about a repository that an agent may have written to.
    ///
    /// Git starts no hook, monitor or download, takes no optional lock, ignores replace refs, and sees only the
    /// variables that it is given. It has 10 seconds and 256 MiB of output, unless the [`Process`] is told otherwise.
    /// No switch turns off filters and diff drivers, so use only subcommands that run none.
    pub fn read_only(program: impl AsRef<OsStr>, directory: &Path) -> Self {
        let mut command = Command::new(program);
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "--no-replace-objects", "-C"]);
        command.arg(directory).env_clear();
        command.envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none"), ("GIT_OPTIONAL_LOCKS", "0")]);
        Self { command, arguments: Vec::new(), seconds: Some(READ_SECONDS) }
    }

    /// [`read_only`](Self::read_only) as the guard calls it: the system's git, with the user's settings.
    /// A pre-commit hook is told which index is about to be committed, so that is passed on too.
    pub fn for_guard(directory: &Path) -> Self {
        let kept = ["HOME", "XDG_CONFIG_HOME", "PATH", "GIT_CONFIG_SYSTEM", "GIT_INDEX_FILE"];
        Self {
            seconds: Some(GUARD_SECONDS),
            ..Self::read_only(Self::system_program(), directory).any_owner().inherit(&kept)
        }
    }

    /// For what the operator asked for, such as a clone or a push: it writes, reaches the network and has no limits.
    /// `git` names the program and its variables, and has no arguments yet.
    pub fn for_operator(mut git: Command, can_prompt: bool) -> Self {
        git.args(["-c", "protocol.ext.allow=never"]);
        for name in REPOSITORY_VARIABLES {
            git.env_remove(name);
        }
        if !can_prompt {
            git.env("GIT_TERMINAL_PROMPT", "0");
        }
        Self { command: git, arguments: Vec::new(), seconds: None }
    }

    /// Adds the subcommand, or more of its arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// Runs it in `directory`, where the operator's mode would use this process's own.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    /// Sets variables.
    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.command.envs(variables);
        self
    }

    /// Passes on those of these variables that this process has.
    pub fn inherit(self, names: &[&str]) -> Self {
        self.envs(names.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
    }

    /// Takes paths as names, never as patterns. `check-ignore` refuses this.
    pub fn literal_pathspecs(mut self) -> Self {
        self.command.arg("--literal-pathspecs");
        self
    }

    /// Answers about another user's repository too, which git would refuse.
    pub fn any_owner(mut self) -> Self {
        self.command.args(["-c", "safe.directory=*"]);
        self
    }

    /// The call, ready to run.
    pub fn process<'a>(mut self) -> Process<'a, Command> {
        self.command.args(self.arguments);
        let process = Process::new(self.command);
        if let Some(seconds) = self.seconds {
            process.timeout_secs(seconds).output_limit(READ_BYTES).with_alarm()
        } else {
            process
        }
    }
}
