//! What kind of Docker this is, from one `docker info`.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Engine, EngineKind};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct DockerInfo {
    /// As `uname -m` names it.
    pub(crate) architecture: String,
    #[serde(rename = "NCPU")]
    pub(crate) processors: u32,
    #[serde(rename = "CpuCfsQuota")]
    pub(crate) can_limit_processors: bool,
    docker_root_dir: String,
    kernel_version: String,
    operating_system: String,
    product_license: String,
    security_options: Option<Vec<String>>,
    /// Some clients exit with 0 although the engine did not answer.
    server_errors: Option<Vec<String>>,
    /// Only where `docker` is Podman's own program.
    #[serde(rename = "host")]
    podmans_host: Option<IgnoredAny>,
}

impl DockerInfo {
    /// Docker is asked until it has answered once.
    pub(crate) fn get() -> Result<&'static Self> {
        static ANSWER: OnceLock<DockerInfo> = OnceLock::new();
        if let Some(info) = ANSWER.get() {
            return Ok(info);
        }
        let info = Self::parse(&Engine { kind: EngineKind::Docker }.output(&["info", "--format", "{{json .}}"])?)?;
        Ok(ANSWER.get_or_init(|| info))
    }

    fn parse(json: &str) -> Result<Self> {
        let info: Self = serde_json::from_str(json).context("cannot read what `docker info` printed")?;
        info.server_errors.iter().flatten().try_for_each(|error| bail!("{error}"))?;
        Ok(info)
    }

    fn has_option(&self, name: &str) -> bool {
        self.security_options.iter().flatten().any(|option| option.split(',').next() == Some(name))
    }

    pub(crate) fn is_rootless(&self) -> bool {
        self.has_option("name=rootless")
    }

    /// Docker Desktop on WSL2 has the same kernel, and still none of our processes and sockets.
    pub(crate) fn runs_on(&self, kernel: &str) -> bool {
        !self.operating_system.contains("Docker Desktop") && self.kernel_version == kernel
    }

    /// The error's first line is the cause, and its second the remedy.
    pub(crate) fn require_usable(&self) -> Result<()> {
        const OTHERS: &str = "or use Podman, or the native runtime of `palisade run`";
        // Podman's Docker socket gives its licence there. Docker gives its edition, or nothing.
        ensure!(
            self.podmans_host.is_none() && self.product_license != "Apache-2.0",
            "this `docker` is Podman.\nUse: palisade sandbox install podman, or --runtime podman"
        );
        ensure!(
            !self.docker_root_dir.starts_with("/var/snap/"),
            "this Docker is the snap. It cannot read Palisade's state folder, or start a container that may gain no \
             privileges.\nInstall Docker from apt (docker.io or docker-ce) in its place, {OTHERS}"
        );
        ensure!(
            !self.has_option("name=userns"),
            "this Docker remaps user namespaces, so a sandbox could not use your files.\nUse rootless Docker or a \
             daemon without userns-remap, {OTHERS}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_cannot_hold_a_sandbox_is_refused_with_its_remedy() {
        let refusal = |json| DockerInfo::parse(json).and_then(|info| info.require_usable()).err();
        for (json, said) in [
            (r#"{"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}"#, "Install Docker from apt"),
            (r#"{"SecurityOptions": ["name=seccomp,profile=builtin", "name=userns"]}"#, "without userns-remap"),
            (r#"{"ProductLicense": "Apache-2.0"}"#, "--runtime podman"),
            (r#"{"host": {"arch": "amd64"}}"#, "--runtime podman"),
            (r#"{"SecurityOptions": null, "ServerErrors": ["permission denied"]}"#, "permission denied"),
            ("", "cannot read"),
        ] {
            assert!(refusal(json).unwrap().to_string().contains(said), "{json}");
        }
        assert!(refusal(r#"{"ProductLicense": "Community Engine", "SecurityOptions": ["name=rootless"]}"#).is_none());
    }

    #[test]
    fn docker_desktop_and_another_kernel_are_elsewhere() {
        let is_here = |system: &str, kernel: &str| {
            DockerInfo { operating_system: system.into(), kernel_version: kernel.into(), ..Default::default() }
                .runs_on("6.6.87")
        };
        assert!(is_here("Debian", "6.6.87"));
        assert!(!is_here("Docker Desktop", "6.6.87") && !is_here("Ubuntu", "6.8.0"));
    }
}
