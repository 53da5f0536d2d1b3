//! `palisade sandbox install docker` and `podman`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{self, USER_NAME};
use palisade_system::{display, git, terminal};

use super::request::{Request, announce_reach, with_turn};
use super::wizard;
use crate::containers::image::Freshness;
use crate::containers::{Engine, EngineKind, ssh};
use crate::runtimes::compose::{self, Change, Started};
use crate::sandboxes::{Registry, SandboxEntry, SandboxLock};

pub(super) struct Options {
    pub(super) asks: bool,
    pub(super) freshness: Freshness,
    pub(super) binary: Option<PathBuf>,
}

pub(super) fn install(
    host: &Host,
    registry: &Registry,
    kind: EngineKind,
    request: Request,
    options: Options,
) -> Result<()> {
    let (engine, Options { asks, freshness, binary }) = (Engine::connect(kind)?, options);
    ensure!(!asks || terminal::can_ask(), "there is no terminal for the questions; to keep every default, add --yes");
    let (entry, lock) = match request.named(registry)? {
        Some(named) => named,
        None => choose_entry(registry, request.flags.checkout.as_deref(), engine, asks)?,
    };
    let edit = request.into_edit(&entry, kind.to_string(), |present, flags| {
        if asks {
            wizard::ask(host, present, flags)?;
        }
        let access = &mut flags.access;
        if access.ssh.or(present.access.ssh) == Some(true) && present.access.ssh_authorized_keys.is_none() {
            access.ssh_authorized_keys = access.ssh_authorized_keys.take().or_else(|| ssh::own_keys(&host.home));
        }
        Ok(())
    })?;
    let binary = Some(binary.map_or_else(std::env::current_exe, Ok)?);
    let started = compose::apply(&entry, host, Change { edit: &edit, binary, freshness, restarts: false }, &lock)?;
    summarize(&entry, &started)
}

fn choose_entry(
    registry: &Registry,
    checkout: Option<&Path>,
    engine: Engine,
    asks: bool,
) -> Result<(SandboxEntry, SandboxLock)> {
    let has_checkout =
        |entry: &SandboxEntry| checkout.is_some() && entry.checkout().is_ok_and(|its| its.as_deref() == checkout);
    let (entry, lock) = match registry.entries()?.into_iter().find(has_checkout) {
        Some(entry) => with_turn(entry)?,
        None => {
            registry.unused(|name| engine.inspect("container", name.as_str()).is_ok_and(|found| found.is_some()))?
        }
    };
    match asks.then(|| wizard::name(&entry.name)).transpose()? {
        Some(name) if name != entry.name => {
            drop(lock);
            with_turn(registry.entry(name))
        }
        _ => Ok((entry, lock)),
    }
}

fn summarize(entry: &SandboxEntry, Started { applied, egress }: &Started) -> Result<()> {
    announce_reach(entry, egress.as_ref())?;
    let (name, mut output) = (&entry.name, io::stdout().lock());
    match &applied.checkout {
        Some(checkout) => writeln!(output, "{} is live at {}", display::path(&checkout.root), sandbox_paths::CHECKOUT)?,
        None => writeln!(output, "It has no checkout: clone your code inside, or add --name {name} --checkout DIR")?,
    }
    let roots = applied.checkout.iter().filter_map(|it| git::work_tree_around(&it.root).filter(|top| *top != it.root));
    for top in roots.map(|top| display::quoted(&display::path(top))) {
        writeln!(
            output,
            "Its repository is outside it, so git does not work there; for that: --name {name} --checkout {top}"
        )?;
    }
    for &port in &applied.published {
        if Some(port) == applied.ssh_port {
            writeln!(output, "SSH: ssh -p {port} {USER_NAME}@127.0.0.1")?;
        } else {
            writeln!(output, "Its port {port} is at 127.0.0.1:{port}")?;
        }
    }
    Ok(writeln!(output, "next: palisade shell {name}")?)
}
