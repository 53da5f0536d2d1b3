//! Runs `docker` or `podman`, whose command lines agree in all that is used here.

use std::fmt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::sys::utsname::uname;
use palisade_policies::settings::Runtime;
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::user::User;
use palisade_system::programs::Programs;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::docker_info::DockerInfo;

/// Names the folder of the state home that a container or volume belongs to.
pub const OWNER_LABEL: &str = "palisade.entry";

/// Engines fill these in from the operator's own settings, passwords and all.
pub(crate) const HOSTS_PROXIES: [&str; 10] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "all_proxy",
    "no_proxy",
];

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    /// Docker, with Compose
    Docker,
    /// Podman, rootless or not, with Docker Compose
    Podman,
}

impl EngineKind {
    /// Unset means Docker.
    pub fn of(runtime: Option<Runtime>) -> Result<Self> {
        match runtime {
            None | Some(Runtime::Docker) => Ok(Self::Docker),
            Some(Runtime::Podman) => Ok(Self::Podman),
            Some(_) => bail!("the sandbox's runtime is neither docker nor podman"),
        }
    }

    pub fn runtime(self) -> Runtime {
        match self {
            Self::Docker => Runtime::Docker,
            Self::Podman => Runtime::Podman,
        }
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runtime().fmt(f)
    }
}

#[derive(Clone, Copy)]
pub struct Engine {
    pub kind: EngineKind,
}

impl Engine {
    /// Fails with the remedy if the engine cannot hold a sandbox.
    pub fn connect(kind: EngineKind) -> Result<Self> {
        let engine = Self { kind };
        if kind == EngineKind::Podman && !cfg!(target_os = "linux") {
            bail!("the podman runtime needs Linux; use: palisade sandbox install docker");
        }
        let answer = match kind {
            EngineKind::Docker => DockerInfo::get().map(Some),
            EngineKind::Podman => engine.output(&["version"]).map(|_| None),
        };
        let docker = answer.map_err(|error| {
            let said = format!("{error:#}").to_lowercase();
            let remedy = match kind {
                _ if said.contains("is it installed") => format!("{kind} was not found; install it"),
                EngineKind::Docker if said.contains("permission denied") => {
                    "you may not use Docker's socket; join its group (`sudo usermod -aG docker $USER`, then log in again)".into()
                }
                EngineKind::Docker => "Docker does not answer; start it".into(),
                EngineKind::Podman => "Podman does not work; see `podman info`".into(),
            };
            error.context(format!("{remedy}, or use `palisade run --runtime native`, which needs no engine"))
        })?;
        docker.map_or(Ok(()), DockerInfo::require_usable).map(|()| engine)
    }

    /// `None` for Podman, and for a Docker that does not answer.
    pub(crate) fn docker_info(self) -> Option<&'static DockerInfo> {
        (self.kind == EngineKind::Docker).then(DockerInfo::get)?.ok()
    }

    pub(crate) fn is_rootless_podman(self) -> bool {
        self.kind == EngineKind::Podman && !nix::unistd::geteuid().is_root()
    }

    pub(crate) fn is_rootless_docker(self) -> bool {
        self.docker_info().is_some_and(DockerInfo::is_rootless)
    }

    /// Who `user` of this machine is in a container. Rootless Docker makes the operator root there, and unlike Podman
    /// cannot keep their ids.
    pub(crate) fn user_inside(self, user: User) -> User {
        if self.is_rootless_docker() { User::ROOT } else { user }
    }

    /// Otherwise no socket or lock of ours reaches its containers.
    pub(crate) fn shares_our_kernel(self) -> bool {
        let runs_here = |info: &DockerInfo| uname().is_ok_and(|ours| info.runs_on(&ours.release().to_string_lossy()));
        cfg!(target_os = "linux") && (self.kind == EngineKind::Podman || self.docker_info().is_some_and(runs_here))
    }

    /// As `uname -m` names that of its containers.
    pub(crate) fn processor(self) -> &'static str {
        self.docker_info().map_or(std::env::consts::ARCH, |info| &info.architecture)
    }

    pub fn command(self) -> Result<Command> {
        let mut command = program(&self.kind.to_string())?;
        command.env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        Ok(command)
    }

    /// `verb` is `run` or `create`. Every container that we start ourselves is started through this.
    pub fn container(self, verb: &str, hardening: Hardening) -> Result<Command> {
        let mut command = self.command()?;
        command.arg(verb).args(hardening.engine_flags());
        Ok(command)
    }

    /// Standard output, trimmed.
    pub fn output(self, arguments: &[&str]) -> Result<String> {
        Ok(Process::new(self.command()?.args(arguments)).read()?)
    }

    /// Lets the operator watch, on standard error.
    pub fn show(self, arguments: &[&str]) -> Result<()> {
        let status = Process::new(self.command()?.args(arguments)).stdin(Stdio::null()).stdout_to_stderr().run()?;
        anyhow::ensure!(status.success(), "`{} {}` failed", self.kind, arguments[0]);
        Ok(())
    }

    /// The description of a `container`, `volume`, `network` or `image`, unless there is no such thing.
    pub fn inspect(self, kind: &str, name: &str) -> Result<Option<Value>> {
        match self.output(&[kind, "inspect", "--", name]) {
            Ok(text) => Ok(serde_json::from_str::<Vec<Value>>(&text)?.pop()),
            Err(error) => {
                let said = error.to_string().to_lowercase();
                let is_absent =
                    [&format!("no such {kind}"), "no such object", "not known", &format!("{kind} {name} not found")];
                if is_absent.iter().any(|phrase| said.contains(phrase)) { Ok(None) } else { Err(error) }
            }
        }
    }

    /// The ids of each `container`, `volume` or `network` of a Compose project.
    pub fn members(self, kind: &str, project: &str) -> Result<Vec<String>> {
        let filter = format!("--filter=label=com.docker.compose.project={project}");
        let all = if kind == "container" { &["--all"][..] } else { &[] };
        Ok(self.output(&[&[kind, "ls", "--quiet", &filter], all].concat())?.lines().map(String::from).collect())
    }

    /// The description of each container of a Compose project, with its service's name.
    pub fn services(self, project: &str) -> Result<Vec<(String, Value)>> {
        let ids = self.members("container", project)?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let arguments: Vec<&str> = ["container", "inspect"].into_iter().chain(ids.iter().map(String::as_str)).collect();
        let containers: Vec<Value> = serde_json::from_str(&self.output(&arguments)?)?;
        let service =
            |it: &Value| it["Config"]["Labels"]["com.docker.compose.service"].as_str().unwrap_or_default().to_owned();
        Ok(containers.into_iter().map(|container| (service(&container), container)).collect())
    }
}

pub(super) fn program(name: &str) -> Result<Command> {
    Programs::outside(&[]).command(name).with_context(|| format!("cannot run {name}; is it installed?"))
}
