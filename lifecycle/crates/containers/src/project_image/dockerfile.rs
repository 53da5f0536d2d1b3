//! Builds a project's own Dockerfile, with no network but the proxy and no files but the committed ones.
//!
//! The steps join the network of a container that only relays to the proxy. BuildKit cannot do that, so on Docker
//! this uses the classic builder.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::{FILE_NAME, PINS_FOLDER, Pin};
use palisade_policies::text;
use palisade_process::Process;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::{crypto, disk, display};

use super::build::Build;
use super::provision::{MIRRORS_STEP, RELAY_STEP};
use crate::engine::HOSTS_PROXIES;
use crate::{Engine, EngineKind};

const SIZE_LIMIT: u64 = 1 << 20;
const CHECKOUT_SECONDS: u64 = 600;

/// The text that the operator has trusted. It is read once, since a sandbox could swap the file.
pub(super) struct Dockerfile(String);

impl Dockerfile {
    /// `files` are the project's settings files.
    pub(super) fn read(host: &Host, path: &Path, files: &[PathBuf]) -> Result<Self> {
        let path = host.absolute(path, &host.directory);
        let text =
            text::read(&path, SIZE_LIMIT).with_context(|| format!("image.dockerfile, {}", display::path(&path)))?;
        let pins = host.state.path().join(PINS_FOLDER);
        ensure!(
            files.iter().any(|file| Pin::covers(&pins, file, &text)),
            "{} is not trusted, and an agent could have edited it; read it, set image.dockerfile in the project's own \
             {FILE_NAME}, and run: palisade trust",
            display::path(&path)
        );
        Ok(Self(text.replace("\r\n", "\n")))
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// The images that its stages start from. It only decides whose package mirrors are allowed, so a miss is safe.
    pub(super) fn bases(&self) -> Vec<String> {
        let (mut defaults, mut stages, mut bases) = (BTreeMap::new(), vec!["scratch".to_owned()], Vec::new());
        let text = self.0.replace("\\\n", " ");
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let heredocs = line.split_whitespace().filter_map(|word| word.strip_prefix("<<"));
            for end in heredocs.map(|word| word.trim_matches(['-', '"', '\''])).filter(|end| !end.is_empty()) {
                lines.find(|line| line.trim() == end);
            }
            let mut words = line.split_whitespace().filter(|word| !word.starts_with("--"));
            match words.next().map(str::to_uppercase).as_deref() {
                Some("ARG") if bases.is_empty() => defaults.extend(
                    words
                        .filter_map(|word| word.split_once('='))
                        .map(|(name, value)| (name.to_owned(), value.trim_matches(['"', '\'']).to_owned())),
                ),
                Some("FROM") => {
                    // In reverse, so that `$AB` is replaced before `$A`.
                    let base = defaults.iter().rev().fold(
                        words.next().unwrap_or_default().to_owned(),
                        |base, (name, value)| {
                            base.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
                        },
                    );
                    if !stages.contains(&base.to_lowercase()) && !base.contains('$') && !bases.contains(&base) {
                        bases.push(base);
                    }
                    stages.extend(words.nth(1).map(str::to_lowercase));
                }
                _ => {}
            }
        }
        bases
    }
}

impl Build {
    /// `bases` are the ids of its base images, which the engine has.
    pub(super) fn dockerfile(
        self,
        file: &Dockerfile,
        bases: &[String],
        root: &Path,
        name: &str,
        anew: bool,
    ) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let (recipe, context) = (scratch.path().join("Dockerfile"), committed_files(root, scratch.path())?);
        disk::write(&recipe, file.text().as_bytes(), 0o600)?;
        self.behind_proxy(bases.len(), |folder| {
            for base in bases {
                let mut ask = self.container("run", folder, base, &["--rm"])?;
                Process::new(ask.arg(MIRRORS_STEP))
                    .read()
                    .with_context(|| format!("cannot look into the image {base}"))?;
            }
            let relay = Relay::start(&self, folder)?;
            let mut build = self.engine.command()?;
            build.env("DOCKER_BUILDKIT", "0").args(["build", "--force-rm", "--tag", name]);
            build.arg(format!("--network={}", relay.network(self.engine)?)).args(anew.then_some("--no-cache"));
            build.args((self.engine.kind == EngineKind::Podman).then_some("--http-proxy=false"));
            // Engines give these to every step, and keep them out of the image.
            for name in HOSTS_PROXIES {
                let value = self.plan.environment.iter().find(|(ours, _)| ours == name).map_or("", |(_, value)| value);
                build.arg(format!("--build-arg={name}={value}"));
            }
            let status = Process::new(build.arg("--file").args([&recipe, &context]))
                .stdin(Stdio::null())
                .stdout_to_stderr()
                .run()?;
            ensure!(status.success(), "the Dockerfile did not build. COPY sees only files that are committed");
            Ok(())
        })
    }
}

/// It lasts until its input closes, so it also ends when this process is killed.
struct Relay {
    name: String,
    client: Child,
}

impl Relay {
    fn start(build: &Build, folder: &Path) -> Result<Self> {
        let name = format!("palisade-build-{}", crypto::random_id(12)?);
        let image = crate::image::ensure_empty(build.engine)?;
        let mut run = build.container("run", folder, image, &["--rm", "--interactive", "--name", &name])?;
        run.arg(RELAY_STEP).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut relay = Self { name, client: Process::new(run).spawn()? };
        let ready = relay.client.stdout.as_mut().and_then(|output| BufReader::new(output).lines().next());
        ready.context("the build's relay to the proxy did not start")??;
        Ok(relay)
    }

    /// How a build joins its network. Podman's builder knows nothing of containers.
    fn network(&self, engine: Engine) -> Result<String> {
        match engine.kind {
            EngineKind::Docker => Ok(format!("container:{}", self.name)),
            EngineKind::Podman => engine.output(&["inspect", "--format=ns:/proc/{{.State.Pid}}/ns/net", &self.name]),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.client.wait();
    }
}

/// Checks `HEAD` out beneath `scratch`. Sandboxes can read all of that anyway, so `COPY . .` brings in no secret.
/// It goes through a new repository, which has no filter to run: one such as git-crypt's would decrypt secrets.
fn committed_files(root: &Path, scratch: &Path) -> Result<PathBuf> {
    let (git, context) = (Git::for_project(root), disk::private_directory(scratch.join("context"))?);
    let Some(commit) = git.commit(root, "HEAD^{commit}") else { return Ok(context) };
    let facts =
        git.output(root, &["rev-parse", "--show-object-format", "--path-format=absolute", "--git-path", "objects"])?;
    let facts = String::from_utf8(facts)?;
    let (format, objects) = facts.trim_end().split_once('\n').context("git does not say where its objects are")?;
    let no_settings = [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")];
    let init = ["init", "--bare", "--template=", &format!("--object-format={format}"), "repository"];
    git.command(scratch)?.envs(no_settings).args(init).process().read()?;
    let check_out = ["--git-dir=../repository", "--work-tree=.", "read-tree", "-u", "--reset", &commit];
    let check_out = git.command(&context)?.envs(no_settings).envs([("GIT_OBJECT_DIRECTORY", objects)]).args(check_out);
    check_out.process().timeout_secs(CHECKOUT_SECONDS).read().context("cannot read the project's committed files")?;
    Ok(context)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bases_are_the_images_that_are_no_earlier_stage() {
        let text = "# FROM comment\nARG V=\"1\" VERSION=22\nfrom --platform=x node:${VERSION}-$V \\\n as Tools\nARG V=2\n\
                    FROM tools\nRUN python3 <<-'END'\nfrom flask import x\nEND\nFROM scratch\nFROM $UNSET\nFROM b:$V\nFROM b:1";
        assert_eq!(Dockerfile(text.into()).bases(), ["node:22-1", "b:1"]);
    }
}
