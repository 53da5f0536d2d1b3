//! A scratch home from which no provider can be reached.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const PALISADE: &str = env!("CARGO_BIN_EXE_palisade");
pub(crate) const LEDGER: &str = ".agentproto/sandboxes.json";
/// Nothing listens there.
pub(crate) const NOWHERE: &str = "http://127.0.0.1:1";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

pub(crate) fn write_program(path: &Path, script: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // By another process: one of our own that is forked meanwhile would hold the file open, and it could not be run.
    let write = r#"printf '#!/bin/bash\n%s\n' "$1" > "$0""#;
    finish(Command::new("/bin/sh").args(["-c", write]).arg(path).arg(script)).ok();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

#[derive(Debug)]
pub(crate) struct Done {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn finish(command: &mut Command) -> Done {
    command.stdin(Stdio::null()).output().unwrap().into()
}

impl From<Output> for Done {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Done {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0, "")
    }

    #[track_caller]
    pub(crate) fn fails(self, complaint: &str) -> Self {
        self.exits(1, complaint)
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32, complaint: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(complaint),
            "wanted {code}, `{complaint}`: {self:#?}\n{}",
            self.log()
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Of a check.
    pub(crate) fn log(&self) -> String {
        self.stdout.trim().strip_prefix("log: ").map(|path| fs::read_to_string(path).unwrap()).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn logs(self, lines: &[&str]) -> Self {
        let log = self.log();
        for wanted in lines {
            assert!(log.lines().any(|line| line.starts_with(wanted)), "no `{wanted}` in:\n{log}");
        }
        self
    }
}

pub(crate) struct Home {
    top: TempDir,
    variables: BTreeMap<String, String>,
}

impl Home {
    /// Its PATH has no `ssh` or `vercel`, and whatever is not on loopback goes to a proxy that is not there.
    pub(crate) fn new() -> Self {
        let mut home = Self { top: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        for folder in ["bin", "work"] {
            fs::create_dir(home.path(folder)).unwrap();
        }
        for program in ["bash", "grep", "sed"] {
            symlink(Path::new("/bin").join(program), home.path("bin").join(program)).unwrap();
        }
        let (top, bin) = (home.top.path().display().to_string(), home.shown("bin"));
        home.set("HOME", top).set("PATH", bin);
        home.set("HTTPS_PROXY", NOWHERE).set("POLL_INTERVAL", "0.05").set("MATRIX_OFFLINE", "1");
        home
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<String>) -> &mut Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    pub(crate) fn shown(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    pub(crate) fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(&self.variables).current_dir(self.path("work"));
        command
    }

    /// `arguments` are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(PALISADE);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Done {
        finish(&mut self.command(arguments))
    }

    pub(crate) fn exec(&self, machine: &str, script: &str) -> Done {
        finish(self.command(&format!("remote exec {machine} -- sh -c")).arg(script))
    }

    /// Starts a check, and waits until its log has `line`.
    pub(crate) fn start_check(&self, arguments: &str, line: &str) -> Child {
        let _ = fs::remove_dir_all(self.path("work/matrix-evidence"));
        let child = self.command(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        eventually(|| {
            let logs = fs::read_dir(self.path("work/matrix-evidence")).into_iter().flatten().flatten();
            logs.into_iter().any(|log| fs::read_to_string(log.path()).is_ok_and(|log| log.contains(line)))
        });
        child.unwrap()
    }

    pub(crate) fn set_rows(&self, rows: &[Value]) {
        self.write(LEDGER, json!({"savedAt": "2026-01-01T00:00:00.000Z", "sandboxes": rows}).to_string());
    }

    pub(crate) fn rows(&self) -> Vec<Value> {
        self.run("remote list --json").ok().json()["sandboxes"].as_array().unwrap().clone()
    }

    pub(crate) fn state_of(&self, id: &str) -> String {
        let row = self.rows().into_iter().find(|row| row["sandboxId"] == id);
        row.map_or("no row".into(), |row| row["state"].as_str().unwrap().into())
    }
}

pub(crate) fn row(provider: &str, id: &str, state: &str, more: Value) -> Value {
    let time = "2026-01-01T00:00:00.000Z";
    let mut row = json!({"sandboxId": id, "provider": provider, "state": state, "createdAt": time, "updatedAt": time});
    row.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    row
}
