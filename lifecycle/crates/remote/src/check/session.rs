//! The life of a check's machine: made, used, and destroyed on every way out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use palisade_process::interrupt::{self, Interrupted};
use palisade_system::operator::Operator;
use serde_json::json;

use super::log::{LAST_LINE, Log};
use super::scripts::FIRST_SHELL_ROW;
use super::settings::Settings;
use super::target::CheckTarget;
use crate::ledger::{Ledger, Row, State};
use crate::machines::{self, Machines, SHELL_PAUSE};
use crate::providers::{Capability, MachineSpec, Provider};
use crate::row_result::{RowResult, Status};
use crate::runs::{CheckRun, RunStatus};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub(super) struct Session<'a> {
    pub(super) provider: &'a dyn Provider,
    pub(super) settings: &'a Settings,
    pub(super) ledger: &'a Ledger,
    pub(super) operator: Operator,
    pub(super) spec: &'a MachineSpec,
    /// The rows that are logged as SKIPPED if the check does not reach them.
    pub(super) rows: &'a [&'a str],
}

pub(super) type Variables = Vec<(&'static str, String)>;

fn folder_of(run: &CheckRun) -> String {
    format!("~/.palisade-checks/{}", run.id)
}

impl Session<'_> {
    /// Once a machine may exist, errors go to the log and are not returned.
    pub(super) fn run_on_new_machine(
        &self,
        log: &mut Log,
        work: impl FnOnce(CheckTarget, Variables, &mut Log) -> Result<()>,
    ) -> Result<()> {
        let mut run = CheckRun::begin()?;
        if self.settings.keep {
            // Marked now, so that `gc` leaves the machine alone even if this run is killed.
            run.mark(RunStatus::Kept)?;
        }
        // An adapter's destroy may hide its failure, and there is no probe to ask.
        let before = self
            .provider
            .missing_capabilities()
            .contains(&Capability::Probe)
            .then(|| self.provider.count(self.spec).ok())
            .flatten();
        let (mut machine, folder) = (None, folder_of(&run));
        let attempt = AssertUnwindSafe(|| {
            let (id, variables) = self.boot(&run, &mut machine, log)?;
            work(self.target(&id, &folder), variables, log)?;
            if !self.settings.keep {
                // It holds a copy of the program. A failure here changes no result.
                let _ = self.provider.shell(&id, &format!("rm -rf {folder}"));
            }
            anyhow::Ok(())
        });
        if let Err(error) = catch_unwind(attempt).unwrap_or_else(|_| Err(anyhow!("palisade has a bug: it panicked"))) {
            log.problem(format!("{error:#}"));
        }
        log.skip_missing(self.rows);
        if let Some(id) = machine.as_ref().filter(|_| self.settings.keep) {
            log.line(format_args!("== keep {id}"));
            self.operator.notify(format_args!("{id} is kept. {}", machines::removal_hint(id)));
            return Ok(());
        }
        interrupt::shielded(|| self.clean_up(machine.as_deref(), before, &run, log));
        let is_ours = |row: &Row| row.origin.as_ref() == Some(&run.id);
        let has_left_none = self.ledger.read().is_ok_and(|snapshot| !snapshot.rows().iter().any(is_ours));
        let marked = run.mark(if has_left_none { RunStatus::Clean } else { RunStatus::Error });
        log.line(LAST_LINE);
        marked
    }

    fn target<'b>(&'b self, id: &'b str, folder: &'b str) -> CheckTarget<'b> {
        CheckTarget { provider: self.provider, id, settings: self.settings, folder }
    }

    fn machines(&self) -> Machines<'_> {
        Machines { ledger: self.ledger, provider: self.provider, operator: self.operator }
    }

    /// `machine` is set as soon as there is one.
    fn boot(&self, run: &CheckRun, machine: &mut Option<String>, log: &mut Log) -> Result<(String, Variables)> {
        log.line(format_args!("== create {} on {}", self.spec.name, self.provider.name()));
        interrupt::check()?;
        let (start, requested) = (Instant::now(), Timestamp::now());
        let fields = json!({"label": self.spec.name, "originSessionId": run.id});
        let mut attempt = || -> Result<(String, Duration)> {
            let id = machine.insert(self.machines().create_recorded(self.spec, &fields)?);
            let returned = start.elapsed();
            interrupt::check()?;
            machines::await_shell(self.provider, id, SHELL_PAUSE.min(self.settings.poll))?;
            Ok((id.clone(), returned))
        };
        let (id, returned) = attempt().inspect_err(|error| {
            if Interrupted::behind(error.as_ref()).is_none() && interrupt::check().is_ok() {
                log.result(RowResult::new(FIRST_SHELL_ROW, Status::Fail, "no shell"));
            }
        })?;
        let (returned, first_shell) = (returned.as_secs(), start.elapsed().as_secs());
        log.line(format_args!("TIMING create_return_s={returned} first_shell_s={first_shell}"));
        let times = [("T_CREATE_REQ", requested), ("T_FIRST_SHELL", Timestamp::now())];
        let mut variables: Variables = times.map(|(name, time)| (name, time.as_second().to_string())).into();
        match self.throwaway_boot_id(self.target(&id, &folder_of(run))) {
            Ok(boot_id) => variables.push(("PALISADE_THROWAWAY", boot_id)),
            Err(why) => log.line(format_args!("== not a throwaway machine: {why:#}")),
        }
        Ok((id, variables))
    }

    /// The machine's boot id, which lets a script change that machine and no other.
    fn throwaway_boot_id(&self, target: CheckTarget) -> Result<String> {
        self.provider.require(Capability::Throwaway)?;
        let theirs = target.retry(|| target.query(&format!("cat {BOOT_ID} || :")))?;
        ensure!(!theirs.is_empty(), "the machine has no boot ID");
        let ours = std::fs::read_to_string(BOOT_ID).unwrap_or_default();
        ensure!(theirs != ours.trim(), "it shares this computer's kernel");
        Ok(theirs)
    }

    /// `before` is how many machines had the tag at the start.
    fn clean_up(&self, machine: Option<&str>, before: Option<usize>, run: &CheckRun, log: &mut Log) {
        if let Some(id) = machine {
            log.line(format_args!("== destroy {id}"));
            if let Err(error) = self.target(id, &folder_of(run)).retry(|| self.machines().discard(id)) {
                log.problem(format!("{id} was not destroyed: {error:#}. {}", machines::removal_hint(id)));
            }
        }
        let (tag, provider) = (&self.spec.tag, self.provider.name());
        let count = self.provider.count(self.spec);
        match (&count, machine.filter(|id| self.ledger.read().is_ok_and(|snapshot| snapshot.row(id).is_none()))) {
            (Err(error), _) => log.problem(format!("cannot count the machines that remain: {error:#}")),
            (Ok(count), Some(id)) if before.is_some_and(|before| *count > before) => {
                let fields = json!({"label": self.spec.name, "originSessionId": run.id});
                let kept = self.ledger.change(|snapshot| snapshot.record(provider, id, State::Booted, fields));
                let hint = kept.map_or_else(|error| format!("{error:#}"), |()| machines::removal_hint(id));
                log.problem(format!(
                    "{provider} has more machines than before, so {id} may have outlasted its destroy. {hint}"
                ));
            }
            (Ok(0), _) => {}
            (Ok(count), _) => {
                self.operator.notify(format_args!("{provider} still has {count} tagged {tag}, which may be billed"))
            }
        }
        let count = count.map_or("unknown".into(), |count| count.to_string());
        log.line(format_args!("remaining {tag} resources on {provider}: {count}"));
    }
}
