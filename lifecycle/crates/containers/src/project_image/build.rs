//! Builds an image in a container that has no network but the proxy, and commits that container.
//!
//! An engine's own `build` can neither mount a socket nor, with BuildKit, join a closed network.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, bail};
use palisade_access::credentials;
use palisade_access::egress::Egress;
use palisade_access::egress::remedy::EGRESS_ALLOW_FLAGS;
use palisade_policies::hosts::Entry;
use palisade_process::Process;
use palisade_proxy::{Proxy, ProxyBuilder, TallyEntry};
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::relay::{Address, Route};
use palisade_sandbox::spec::PROXY_PORT;
use palisade_system::disk;
use palisade_system::operator::Operator;
use serde_json::{Value, json};

use super::provision::{BuildPlan, FOLDER, MIRROR_ROUNDS, MIRRORS_SOCKET, PLAN_FILE, PROVISION_VERB, ROOTS_FILE};
use crate::compose::Mount;
use crate::engine::HOSTS_PROXIES;
use crate::inside::INIT_VERB;
use crate::{Engine, EngineKind, proxy_image};

/// What a package's scripts expect of root.
const HARDENING: Hardening = Hardening {
    capabilities: &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETFCAP", "SETGID", "SETUID", "SYS_CHROOT"],
    disables_labels: true,
    ..Hardening::WRITABLE
};
const LABEL: &str = "palisade.build=true";
const PROXY_SOCKET: &str = "proxy";
const HOSTS_NAMED: usize = 8;
const MESSAGE_LIMIT: u64 = 1 << 20;

pub(super) struct Build {
    pub(super) engine: Engine,
    pub(super) plan: BuildPlan,
    /// The bases' mirrors are added to it.
    pub(super) egress: Egress,
    pub(super) operator: Operator,
}

impl Build {
    /// Adds the plan's packages and agents to `base`, which is as the engine describes it.
    pub(super) fn additions(self, base: &Value, name: &str) -> Result<()> {
        self.behind_proxy(1, |folder| {
            let create = self.container(
                "create",
                folder,
                base["Id"].as_str().context("the container engine reported no ID for the base image")?,
                &[],
            )?;
            let id = Process::new(create)
                .read()
                .with_context(|| format!("{} cannot make the build's container", self.engine.kind))?;
            let built = self.engine.show(&["start", "--attach", &id]).and_then(|()| self.commit(base, &id, name));
            self.operator.notify_on_error(self.engine.output(&["rm", "--force", "--volumes", &id]).map(drop));
            built
        })
    }

    /// Runs `work` with the folder of the proxy's socket. That many `bases` may name their mirrors.
    pub(super) fn behind_proxy(&self, bases: usize, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        // Those of builds that were interrupted.
        let _ = self.engine.output(&[
            "container",
            "prune",
            "--force",
            &format!("--filter=label={LABEL}"),
            "--filter=until=24h",
        ]);
        let folder = self.lay_out()?;
        // By its descriptor, since a socket's path has at most 107 bytes.
        let opened = File::open(folder.path())?;
        let listen = |name| UnixListener::bind(format!("/proc/self/fd/{}/{name}", opened.as_raw_fd()));
        let parent = self.egress.parent(self.operator)?;
        let proxy = parent.into_iter().fold(Proxy::builder(self.egress.policy()?), ProxyBuilder::parent).build();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        runtime.block_on(async { proxy.serve(listen(PROXY_SOCKET)?) })?;
        let (mirrors, egress, running) = (listen(MIRRORS_SOCKET)?, self.egress.clone(), proxy.clone());
        thread::Builder::new().spawn(move || allow_mirrors(&mirrors, bases, egress, &running))?;

        let built = work(folder.path());
        runtime.shutdown_background();
        match (built, advice(&proxy)) {
            (Err(_), Some(advice)) => bail!("cannot build the image; {advice}"),
            (built, advice) => {
                built.map(|()| self.operator.notify_each(advice)).context("cannot build the image; see above")
            }
        }
    }

    /// What the project's file says reaches the build as JSON, and no shell reads it.
    fn lay_out(&self) -> Result<tempfile::TempDir> {
        // It is this very program that runs in the build, and reaches the proxy through a socket.
        anyhow::ensure!(
            self.engine.shares_our_kernel(),
            "a project's image can be built only by an engine on this Linux machine; build one yourself, and name it as image.ref"
        );
        let (folder, program) = (tempfile::tempdir()?, std::env::current_exe()?);
        proxy_image::require_static(&program)?;
        disk::copy_program(&program, &folder.path().join("palisade"))?;
        disk::write(&folder.path().join(PLAN_FILE), &serde_json::to_vec(&self.plan)?, 0o644)?;
        // Slim images have no root certificates, and the agents are fetched over TLS.
        disk::write(&folder.path().join(ROOTS_FILE), credentials::machine_roots().unwrap_or_default().as_ref(), 0o644)?;
        Ok(folder)
    }

    /// The engine's `verb` for a container of `image` in which this program provisions. A step may follow.
    pub(super) fn container(&self, verb: &str, folder: &Path, image: &str, flags: &[&str]) -> Result<Command> {
        let mut create = self.engine.container(verb, HARDENING)?;
        create.args(["--network=none", "--user=0", "--init=false", "--pull=never", &format!("--label={LABEL}")]);
        match self.engine.kind {
            EngineKind::Docker => create.args(HOSTS_PROXIES.map(|name| format!("--env={name}="))),
            EngineKind::Podman => create.arg("--http-proxy=false"),
        };
        let route = Route(Address::Loopback(PROXY_PORT), Address::Unix(PathBuf::from(FOLDER).join(PROXY_SOCKET)));
        create.arg(Mount::bind(folder, FOLDER).to_flag()?).arg(format!("--entrypoint={FOLDER}/palisade"));
        create.args(flags).args([image, INIT_VERB, &route.to_flag(), "--", PROVISION_VERB]);
        Ok(create)
    }

    /// The image starts as its base does, and not as the build did.
    fn commit(&self, base: &Value, id: &str, name: &str) -> Result<()> {
        let words = |key: &str| base["Config"][key].as_array().cloned().unwrap_or_default();
        let (entrypoint, command) = (words("Entrypoint"), words("Cmd"));
        let command = if entrypoint.is_empty() && command.is_empty() { json!(["sh"]) } else { json!(command) };
        let changes =
            [format!("ENTRYPOINT {}", json!(entrypoint)), format!("CMD {command}"), "LABEL palisade.build=done".into()];
        let changes = changes.iter().flat_map(|change| ["--change", change]);
        self.engine.output(&Vec::from_iter(["commit"].into_iter().chain(changes).chain([id, name]))).map(drop)
    }
}

/// This program asks, before anything of the image has run. A private address stays closed.
fn allow_mirrors(listener: &UnixListener, bases: usize, mut egress: Egress, proxy: &Proxy) -> Result<()> {
    for asker in listener.incoming().take(bases * MIRROR_ROUNDS) {
        let (asker, mut line) = (asker?, String::new());
        BufReader::new((&asker).take(MESSAGE_LIMIT)).read_line(&mut line)?;
        egress.list.allow.extend(serde_json::from_str::<Vec<Entry>>(&line)?);
        proxy.set_policy(egress.policy()?);
    }
    Ok(())
}

fn advice(proxy: &Proxy) -> Option<String> {
    let blocked = proxy.refusals().destinations;
    let line = |it: &TallyEntry| {
        let words = EGRESS_ALLOW_FLAGS.words_for(it.remedy.as_ref()?, it.exemption.as_ref());
        Some(format!("\n  {}: palisade egress allow --project {words}", it.destination))
    };
    let lines = String::from_iter(blocked.iter().filter_map(line).take(HOSTS_NAMED));
    (!lines.is_empty()).then(|| format!("the build may not reach these hosts, until you allow them:{lines}"))
}
