//! Codex skips a user's or project's hook, without a word, until it is trusted. Only Codex can compute the hash that
//! trust is recorded under, so we ask its app server.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palisade_process::Process;
use palisade_system::host::Host;
use palisade_system::programs::Programs;
use serde_json::{Map, Value, json};

use super::Harness;
use super::command::is_ours;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub enum Trust {
    Trusted,
    Untrusted,
    Disabled,
    /// Codex does not read the file: hooks are off, or the project is not trusted.
    NotLoaded,
}

pub struct CodexAppServer {
    child: Child,
    answers: Receiver<Value>,
}

impl CodexAppServer {
    pub fn start(host: &Host) -> Result<Self> {
        let program = Programs::among(host.search_path(), &[]).command(Harness::Codex.program());
        let mut command =
            program.ok().context("cannot find codex on PATH, outside the project and virtual environments")?;
        command.args(["--disable", "plugins", "--disable", "apps", "app-server"]).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = Process::new(command).spawn().context("cannot run codex")?;
        let (output, (sender, answers)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || {
            let lines = output.into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
            lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|answer| sender.send(answer))
        });
        let mut server = Self { child, answers };
        server.call("initialize", json!({"clientInfo": {"name": "palisade", "version": env!("CARGO_PKG_VERSION")}}))?;
        server.send(&json!({"method": "initialized"}))?;
        Ok(server)
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        writeln!(self.child.stdin.as_mut().context("cannot write to codex's standard input")?, "{message}")
            .context("codex's app server ended")
    }

    fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.send(&json!({"id": method, "method": method, "params": parameters}))?;
        loop {
            let mut answer =
                self.answers.recv_timeout(TIMEOUT).with_context(|| format!("codex did not answer {method}"))?;
            match answer.get("error") {
                _ if answer["id"] != method => {}
                Some(error) => bail!("codex refused {method}: {}", error["message"]),
                None => return Ok(answer["result"].take()),
            }
        }
    }

    /// Our handlers in `file`, as Codex sees them from `directory`.
    fn ours(&mut self, file: &Path, directory: &Path) -> Result<Vec<Value>> {
        let listed = self.call("hooks/list", json!({"cwds": [directory.to_string_lossy()]}))?;
        let real = |path: &Path| path.canonicalize().ok();
        let in_file =
            |hook: &Value| hook["sourcePath"].as_str().is_some_and(|source| real(Path::new(source)) == real(file));
        let hooks = listed["data"][0]["hooks"].as_array().into_iter().flatten();
        Ok(hooks.filter(|hook| in_file(hook) && hook["command"].as_str().is_some_and(is_ours)).cloned().collect())
    }

    pub fn status(&mut self, file: &Path, directory: &Path) -> Result<Trust> {
        let ours = self.ours(file, directory)?;
        Ok(if ours.is_empty() {
            Trust::NotLoaded
        } else if ours.iter().any(|hook| hook["enabled"] == false) {
            Trust::Disabled
        } else if ours.iter().all(|hook| hook["trustStatus"] == "trusted") {
            Trust::Trusted
        } else {
            Trust::Untrusted
        })
    }

    /// Trusts the handlers that run `command`, and no others: a cloned project's file may imitate ours.
    pub(super) fn trust(&mut self, file: &Path, directory: &Path, command: &str) -> Result<()> {
        let state = |hook: &Value| {
            Some((hook["key"].as_str()?.to_owned(), json!({"trusted_hash": hook["currentHash"], "enabled": true})))
        };
        let states: Map<String, Value> =
            self.ours(file, directory)?.iter().filter(|hook| hook["command"] == command).filter_map(state).collect();
        ensure!(!states.is_empty(), "Codex does not read {}. {NOT_LOADED_REMEDY}", file.display());
        let edit = json!({"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": states});
        self.call("config/batchWrite", json!({"edits": [edit]}))?;
        ensure!(self.status(file, directory)? == Trust::Trusted, "Codex did not record its trust");
        Ok(())
    }
}

pub const NOT_LOADED_REMEDY: &str = "Remove `hooks = false` from its config.toml, and for a project's hook start codex there once and trust the project";

impl Drop for CodexAppServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
