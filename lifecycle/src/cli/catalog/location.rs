//! Where `harness` and `tool` do their work: here, or by way of this program in a sandbox.

use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use clap::Args;
use palisade_agents::catalog::{Catalog, CatalogKind, Prefix};
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::runtime::Sandbox;
use palisade_system::host::{self, Host};

use crate::cli::place;

/// What clap exits with.
pub(crate) const USAGE: i32 = 2;

#[derive(Args)]
pub(crate) struct Location {
    /// Act in this long-lived sandbox [default: the one you are in, else the only one, else this checkout's]
    #[arg(long, value_name = "NAME")]
    pub(super) sandbox: Option<Name>,
    /// Act on this machine, outside any sandbox
    #[arg(long, conflicts_with = "sandbox")]
    pub(super) host: bool,
    /// Read your own catalog entries from this file; - is standard input [default: catalog.toml in ~/.palisade]
    #[arg(long, value_name = "FILE")]
    pub(super) catalog: Option<PathBuf>,
}

impl Location {
    /// Whether this process does the work itself.
    pub(super) fn is_here(&self) -> Result<bool> {
        if self.host || self.sandbox.is_some() {
            host::refuse_inside_sandbox()?;
        }
        Ok(self.host || host::looks_like_sandbox())
    }

    pub(super) fn load(&self, catalog_kind: CatalogKind) -> Result<Catalog> {
        Catalog::load(catalog_kind, self.catalog.as_deref())
    }

    pub(super) fn start(&self) -> Result<(Host, Box<dyn Sandbox>)> {
        let (host, sandbox) = place::connect(self.sandbox.as_ref())?;
        sandbox.ensure_running(&host)?;
        Ok((host, sandbox))
    }
}

pub(crate) fn own_prefix() -> Result<Prefix> {
    let home = std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    Ok(Prefix::at(home.context("HOME is not set to an absolute path; set it")?.join(".local")))
}

/// Runs the same verb inside, with the operator's catalog.
pub(crate) fn delegate(
    host: &Host,
    sandbox: &dyn Sandbox,
    catalog: &Catalog,
    words: &[&str],
) -> Result<(ExitStatus, String)> {
    let (catalog_kind, name) = (catalog.catalog_kind.to_string(), &sandbox.entry().name);
    let words =
        Vec::from_iter([&[catalog_kind.as_str()], words, &["--catalog=-"]].concat().into_iter().map(String::from));
    let (status, answer) = sandbox.inside()?.run_inside(host, &words, &catalog.user_catalog)?;
    ensure!(
        status.code() != Some(USAGE),
        "{name} runs an older Palisade; to upgrade it: palisade sandbox upgrade {name}"
    );
    Ok((status, answer))
}
