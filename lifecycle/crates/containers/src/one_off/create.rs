//! Makes the container, and removes it.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::{Cpus, Memory};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_system::sandbox_paths::PROGRAM;

use super::{Container, INIT_VERB};
use crate::compose::Mount;
use crate::engine::HOSTS_PROXIES;
use crate::limits::{self, PROCESS_LIMIT};
use crate::{Engine, EngineKind};

/// The root is read-only, or an operator who is root could move `/etc` and the guard's files aside.
const HARDENING: Hardening = Hardening { disables_labels: true, ..Hardening::READ_ONLY };
const FLAGS: &str = "--rm --interactive --network=none --log-driver=none --no-healthcheck --init=false --pull=never \
    --hostname=palisade --workdir=/ --label=palisade.one-off=true";

pub(super) struct Created {
    engine: Engine,
    pub(super) id: String,
    has_terminal: bool,
}

impl Container {
    pub(super) fn create(&self, mounts: &[Mount]) -> Result<Created> {
        let Self { engine, limits, .. } = self;
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut create = engine.container("create", HARDENING)?;
        create.args(FLAGS.split(' ')).args(has_terminal.then_some("--tty"));
        create.args(HOSTS_PROXIES.map(|name| format!("--env={name}=")));
        create.args((engine.kind == EngineKind::Podman).then_some("--read-only-tmpfs=false"));
        create.args(engine.is_rootless_podman().then_some("--userns=keep-id")).arg(format!("--user={}", self.user));
        create.arg(format!("--pids-limit={}", limits.processes.map_or(PROCESS_LIMIT, NonZeroU32::get)));
        let cpus = limits.cpus.and_then(Cpus::limit).and_then(|count| limits::available(*engine, count));
        create.args(cpus.map(|count| format!("--cpus={count}")));
        if let Some(bytes) = limits.memory.and_then(Memory::limit) {
            create.args([format!("--memory={bytes}b"), format!("--memory-swap={bytes}b")]);
        }
        create.args(mounts.iter().map(Mount::to_flag).collect::<Result<Vec<_>>>()?);
        create.arg(format!("--entrypoint={PROGRAM}")).args([&self.image.id, INIT_VERB]);
        let id = Process::new(create).read().with_context(|| format!("{} cannot make the container", engine.kind))?;
        Ok(Created { engine: *engine, id, has_terminal })
    }

    pub(super) fn ignored_limits_notice(&self, created: &Created) -> Result<Option<String>> {
        let description = self.engine.inspect("container", &created.id)?.context("the container is gone")?;
        Ok(limits::ignored_notice(&self.limits, &description))
    }

    /// The kernel kills without a word, and the limit may be one that nobody typed.
    pub(super) fn out_of_memory_notice(&self, status: ExitStatus) -> Option<String> {
        let was_killed = status.code() == Some(128 + libc::SIGKILL);
        let memory = self.limits.memory.filter(|memory| was_killed && memory.limit().is_some())?;
        Some(format!("the command was killed; if it ran out of its {memory} of memory, raise that with --memory"))
    }
}

impl Created {
    /// The client that starts it, carries its streams, and ends with its status.
    pub(super) fn client(&self) -> Result<Command> {
        let mut start = self.engine.command()?;
        start.args(["start", "--attach", "--interactive"]);
        // The usual keys for that are an agent's too.
        start.args(self.has_terminal.then_some("--detach-keys=ctrl-^,ctrl-^")).arg(&self.id);
        Ok(start)
    }

    /// Fails if the container does not run.
    pub(super) fn signal(&self, number: i32) -> Result<()> {
        self.engine.output(&["kill", &format!("--signal={number}"), &self.id]).map(drop)
    }

    /// Returns once nothing of it runs. Most often the engine has removed it already.
    pub(super) fn remove(self) -> Result<()> {
        let at_once = (self.engine.kind == EngineKind::Podman).then_some("--time=0");
        let words = Vec::from_iter(["rm", "--force", "--volumes"].into_iter().chain(at_once).chain([&*self.id]));
        if self.engine.output(&words).is_err() {
            let runs = self.engine.inspect("container", &self.id)?.is_some_and(|it| it["State"]["Running"] == true);
            ensure!(!runs, "the container still runs; end it: {} rm --force {}", self.engine.kind, self.id);
        }
        Ok(())
    }
}
