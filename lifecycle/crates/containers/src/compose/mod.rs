//! Compose projects: how one is described, generated, audited and run.
//!
//! When that is done for a sandbox is up to `long_lived`.

pub mod audit;
pub(crate) mod model;
pub mod services;
pub(crate) mod subnets;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use palisade_process::Process;
use palisade_system::operator::Operator;
use serde_json::Value;

pub use self::model::Mount;
use super::engine::program;
use super::podman_service::PodmanService;
use super::{Engine, EngineKind};

/// Runs Compose 1.29, 2.x or 5.x against either engine.
pub struct Compose {
    is_plugin: bool,
    podman: Option<PodmanService>,
}

/// A project's name and files, as Compose's flags give them.
pub struct Selection {
    pub name: String,
    /// Where relative paths start.
    pub directory: PathBuf,
    pub files: Vec<PathBuf>,
    /// An empty file, or Compose would read the secrets in the directory's `.env`.
    pub variables: PathBuf,
}

impl Compose {
    pub fn find(engine: Engine) -> Result<Self> {
        let is_plugin = Engine { kind: EngineKind::Docker }.output(&["compose", "version"]).is_ok();
        if !is_plugin {
            program("docker-compose").context("Docker Compose was not found; install it, as a plugin or by itself")?;
        }
        let podman = (engine.kind == EngineKind::Podman).then(|| PodmanService::start(engine)).transpose()?;
        Ok(Self { is_plugin, podman })
    }

    /// With no project chosen, so Compose looks in the current directory.
    pub(crate) fn bare_command(&self) -> Result<Command> {
        let mut command = program(if self.is_plugin { "docker" } else { "docker-compose" })?;
        command.args(self.is_plugin.then_some("compose")).stdin(Stdio::null());
        if let Some(podman) = &self.podman {
            command.env("DOCKER_HOST", podman.address());
            for name in ["DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"] {
                command.env_remove(name);
            }
        }
        Ok(command)
    }

    pub fn command(&self, project: &Selection) -> Result<Command> {
        let mut command = self.bare_command()?;
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"COMPOSE_")) {
            command.env_remove(name);
        }
        command.args(["--project-name", &project.name, "--project-directory"]).arg(&project.directory);
        command.arg("--env-file").arg(&project.variables).current_dir("/");
        command.args(project.files.iter().flat_map(|file| [Path::new("--file"), file]));
        Ok(command)
    }

    /// Compose holds `lock` too, so that nobody cleans up after us while it is still at work.
    pub fn change(&self, project: &Selection, arguments: &[&str], lock: &File) -> Result<()> {
        let changed = Process::new(self.command(project)?.args(arguments)).stdin(lock.try_clone()?).read();
        changed.map(drop).map_err(|said| anyhow!("Compose failed: {}", without_progress(&said.to_string())))
    }
}

fn without_progress(said: &str) -> String {
    const STEPS: [&str; 10] =
        ["Creating", "Created", "Recreate", "Recreated", "Starting", "Started", "Running", "...", "done", "driver"];
    let lines = said.lines().filter(|line| line.split_whitespace().last().is_some_and(|last| !STEPS.contains(&last)));
    lines.collect::<Vec<_>>().join("\n")
}

/// What `config` prints for the project that `command` has chosen.
pub fn resolve(command: &mut Command, operator: Operator) -> Result<Value> {
    let done = Process::new(command.arg("config")).capture().context("cannot run Compose")?;
    let (text, said) = (done.stdout_text(), done.stderr_text());
    ensure!(done.status == 0, "Compose cannot read the project: {}", said.trim());
    for name in said
        .split(" variable is not set")
        .filter(|_| said.contains(" variable is not set"))
        .filter_map(|before| before.rsplit_once("The "))
    {
        operator.notify(format_args!(
            "a Compose file uses {}, which is not exported, and so is empty",
            name.1.trim_matches(['\\', '"'])
        ));
    }
    // The parser's own error would quote the file, which may hold a secret.
    serde_saphyr::from_str(&text).ok().context("Compose's output is not YAML")
}
