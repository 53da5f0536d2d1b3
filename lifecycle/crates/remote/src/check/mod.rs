//! Creates one machine, runs one check on it, and destroys it.

mod client_rows;
mod log;
mod restart;
mod scripts;
mod session;
mod settings;
pub mod summary;
mod target;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palisade_http::Url;
use palisade_process::interrupt;
use palisade_system::operator::Operator;

use self::log::Log;
pub use self::restart::RestartMode;
use self::scripts::{RESTART_ROW, Script};
use self::session::Session;
use self::settings::Settings;
use super::UsageError;
use super::ledger::Ledger;
use super::providers::{Capability, MachineSpec, Provider};
use crate::matrix::NAME_PREFIX;
use crate::row_result::Status;

/// Added to the check's time limit to give the machine's. After that the provider removes a machine that we did not.
const LIFETIME_MARGIN: Duration = Duration::from_secs(1200);

pub enum CheckKind<'a> {
    Script(&'a Path),
    Restart(RestartMode),
}

/// A check whose settings and files are valid. No machine exists yet.
pub struct Check<'a> {
    provider: &'a dyn Provider,
    settings: Settings,
    ledger: Ledger,
    spec: MachineSpec,
    script: Script,
    restart: Option<RestartMode>,
    program: Option<Vec<u8>>,
}

pub struct CheckReport {
    pub log: PathBuf,
    pub passed: usize,
    pub skipped: usize,
    pub failed: Vec<String>,
    pub problems: Vec<String>,
}

impl<'a> Check<'a> {
    /// `own_binary` finds the Linux program to upload, where none is given.
    pub fn prepare(
        provider: &'a dyn Provider,
        kind: &CheckKind,
        binary: Option<&Path>,
        own_binary: fn() -> Result<PathBuf>,
    ) -> Result<Self> {
        let usage = |error: anyhow::Error| UsageError(error.to_string());
        let settings = Settings::read()?;
        let (script, restart, infix) = match *kind {
            CheckKind::Script(path) => (Script::find(path)?, None, "%m%d-%H%M%S".into()),
            CheckKind::Restart(mode) => {
                provider.require(Capability::Restart).map_err(usage)?;
                (Script::restart(mode.name()), Some(mode), format!("rs-{}-%H%M%S", mode.name()))
            }
        };
        if script.is_destructive() {
            provider.require(Capability::Throwaway).context("the cgroup probe damages the machine that it runs on")?;
        }
        let mut spec = MachineSpec::new(NAME_PREFIX, &infix, settings.tag.clone())?;
        spec.image.clone_from(&settings.image);
        spec.is_disposable = !settings.keep;
        if !provider.missing_capabilities().contains(&Capability::Lifetime) {
            spec.seconds = Some((settings.limit + LIFETIME_MARGIN).as_secs().try_into()?);
        }
        if let Some((name, _)) =
            settings.forwarded.iter().find(|it| settings::is_signed(it) && provider.uploads_in_commands())
        {
            let provider = provider.name();
            return Err(UsageError(format!("{name} has a query, which {provider} can take only in a command's arguments, where other users see it; use a URL without one")).into());
        }
        provider.validate(&spec)?;
        let program = match binary {
            None if script.installs_palisade && !settings.has_installer() => Some(own_binary()?),
            Some(_) if settings.has_installer() => {
                Err(UsageError("give --linux-binary or INSTALL_URL, not both".into()))?
            }
            given => given.map(PathBuf::from),
        };
        let read = |path: PathBuf| fs_err::read(path);
        let (program, ledger) = (program.map(read).transpose()?, Ledger::locate()?);
        ledger.read()?;
        Ok(Self { provider, settings, ledger, spec, script, restart, program })
    }

    pub fn run(self, operator: Operator, announce: impl FnOnce(&Path)) -> Result<CheckReport> {
        interrupt::catch()?;
        let Self { provider, settings, ledger, spec, script, restart, program } = &self;
        let mut log = Log::create(provider.name(), &script.name)?;
        announce(&log.path);
        log.line(format_args!("== palisade {} runs {}", env!("CARGO_PKG_VERSION"), script.name));
        for (name, value) in &settings.forwarded {
            // A signed URL has its secret in the query.
            log.line(format_args!(
                "== {name}={}",
                value.parse::<Url>().map_or_else(|_| value.clone(), |url| url.to_string())
            ));
        }
        let from_outside: &[&str] = if script.is_matrix() { &client_rows::ROWS } else { &[] };
        let rows = [script.rows, from_outside, restart.map(|_| RESTART_ROW).as_slice()].concat();
        let session = Session { provider: *provider, settings, ledger, operator, spec, rows: &rows };
        session.run_on_new_machine(&mut log, |target, mut variables, log| {
            if let Some(mode) = restart {
                return restart::run(target, *mode, script, program.as_deref(), variables, log);
            }
            let is_throwaway = variables.iter().any(|(name, _)| *name == "PALISADE_THROWAWAY");
            ensure!(is_throwaway || !script.is_destructive(), "the cgroup probe runs only on a throwaway machine");
            if script.is_matrix() && !provider.missing_capabilities().contains(&Capability::Https) {
                variables.push(("MATRIX_SERVE", "1".into()));
            }
            let closing = target.run("check", script, program.as_deref(), &variables, log)?;
            ensure!(
                closing == target::ClosingLine::Probe || !log.outcomes.is_empty(),
                "the check printed no RESULT line"
            );
            if script.is_matrix() { client_rows::run(target, log) } else { Ok(()) }
        })?;
        let failed = log.outcomes.iter().filter(|outcome| outcome.status == Status::Fail);
        Ok(CheckReport {
            passed: log.count(Status::Pass),
            skipped: log.count(Status::Skipped),
            failed: failed.map(|outcome| outcome.id.clone()).collect(),
            problems: log.problems,
            log: log.path,
        })
    }
}
