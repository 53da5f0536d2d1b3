//! Runs `docker` and Compose.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::programs::Programs;

pub(super) const DOCKER: &str = "docker";

pub(super) struct Engine {
    /// The plugin, or else the separate program.
    compose: &'static [&'static str],
}

impl Engine {
    pub(super) fn connect() -> Result<Self> {
        docker(&["version", "--format", "{{.Server.Version}}"]).map_err(|error| {
            let said = format!("{error:#}").to_lowercase();
            let remedy = if said.contains("permission denied") {
                "you may not use Docker's socket; join its group (`sudo usermod -aG docker $USER`, then log in again)"
            } else if said.contains("is it installed") {
                "Docker was not found; install it"
            } else {
                "Docker does not answer; start it"
            };
            error.context(format!("{remedy}, or use `palisade run`, which needs no engine"))
        })?;
        let has_plugin = docker(&["compose", "version"]).is_ok();
        Ok(Self { compose: if has_plugin { &[DOCKER, "compose"] } else { &["docker-compose"] } })
    }

    pub(super) fn compose(&self, project: &str, file: &Path, arguments: &[&str]) -> Result<()> {
        let mut command = command(self.compose[0])?;
        command.args(&self.compose[1..]).args(["--project-name", project, "--file"]).arg(file).args(arguments);
        // Compose would take variables from a `.env` in the current directory.
        output(command.current_dir("/")).map(drop).context("Docker Compose failed")
    }
}

/// Standard output, trimmed.
pub(super) fn docker(arguments: &[&str]) -> Result<String> {
    output(command(DOCKER)?.args(arguments))
}

pub(super) fn command(program: &str) -> Result<Command> {
    Programs::outside(&[]).command(program).with_context(|| format!("cannot run {program}; is it installed?"))
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}; is it installed?"))?;
    if !done.status.success() {
        bail!("{}", String::from_utf8_lossy(&done.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}
