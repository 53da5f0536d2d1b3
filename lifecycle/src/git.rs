//! Asks the host's git about repositories that a sandbox may have written to.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::host::{Host, SearchPath};

pub(crate) struct Git {
    program: Option<PathBuf>,
    environment: Vec<(&'static str, std::ffi::OsString)>,
}

/// One line of a configuration. A key without a value is true.
pub(crate) type ConfigEntry = (String, String);

impl Git {
    pub(crate) fn new(host: &Host, programs: &SearchPath) -> Self {
        let kept = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM"];
        let mut environment: Vec<_> =
            kept.iter().filter_map(|&name| Some((name, host.variable(name)?.into()))).collect();
        environment.push(("PATH", programs.to_variable()));
        Self { program: programs.find("git"), environment }
    }

    /// Standard output of a git command that reads only. It runs nothing that the repository names.
    pub(crate) fn output<A: AsRef<OsStr>>(&self, directory: &Path, arguments: &[A]) -> io::Result<Vec<u8>> {
        let program = self.program.as_ref().ok_or_else(|| io::Error::other("git is not installed"))?;
        let done = Command::new(program)
            .args(["--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false"])
            .args(arguments)
            .current_dir(directory)
            .env_clear()
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .output()?;
        if done.status.success() {
            Ok(done.stdout)
        } else {
            Err(io::Error::other(String::from_utf8_lossy(&done.stderr).trim().to_owned()))
        }
    }

    /// The entries that `git config SCOPE --list` gives in `directory`.
    pub(crate) fn config(&self, directory: &Path, scope: &[&OsStr]) -> io::Result<Vec<ConfigEntry>> {
        let arguments = [&["config".as_ref()], scope, &["--list".as_ref(), "-z".as_ref()]].concat();
        let listed = self.output(directory, &arguments)?;
        let entry = |record: &OsStr| {
            let record = record.to_string_lossy();
            let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
            (key.to_owned(), value.to_owned())
        };
        Ok(records(&listed).map(entry).collect())
    }
}

/// The records of `-z` output.
pub(crate) fn records(output: &[u8]) -> impl Iterator<Item = &OsStr> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty()).map(OsStr::from_bytes)
}

/// A key's section, subsection and name.
pub(crate) fn split_key(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    rest.rsplit_once('.').map_or((section, None, rest), |(subsection, name)| (section, Some(subsection), name))
}

/// Whether no value of `key` can make git run a program. Git gains such keys from time to time, and other tools add
/// their own, so only known keys pass.
pub(crate) fn is_inert_key(key: &str) -> bool {
    let (section, _, name) = split_key(key);
    let mut known =
        crate::data::words(include_str!("../data/inert-git-keys.txt")).filter_map(|key| key.split_once('.'));
    known.any(|known| known.0 == section && (known.1 == "*" || known.1 == name))
}
