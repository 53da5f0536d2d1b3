//! Vercel Sandbox, through the `vercel` program.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use palisade_process::{Output, Process};
use palisade_system::programs::Programs;
use palisade_system::variables;

use super::api::all_pages;
use super::arguments::safe_argument;
use super::{Capability, Machine, MachineSpec, Provider};
use crate::matrix::SSH_ROW;
use crate::row_result::{RowResult, Status};
use crate::streams::Streams;

pub(super) struct Vercel;

fn vercel() -> Result<Command> {
    let mut command = Programs::outside(&[]).command("vercel").context("install Vercel's command line")?;
    // It would read its settings from a project, which an agent may have written.
    command.current_dir(crate::state_folder()?).env("NO_COLOR", "1");
    Ok(command)
}

fn sandbox(arguments: &[&str]) -> Result<Command> {
    let scope = variables::text("VERCEL_SCOPE").context("set VERCEL_SCOPE to your team's slug")?;
    let mut command = vercel()?;
    command.arg("sandbox").args(arguments).args(["--scope", safe_argument("a scope", &scope)?]);
    Ok(command)
}

fn call(arguments: &[&str], seconds: u64) -> Result<String> {
    let output = Process::new(sandbox(arguments)?).timeout_secs(seconds).capture().and_then(Output::success);
    output.with_context(|| format!("vercel sandbox {}", arguments[0]))
}

/// The names in a table, and the cursor in the command that it suggests for the next page.
pub fn read_page(table: &str, notes: &str) -> Result<(Vec<Machine>, Option<String>)> {
    let mut lines = table.lines().skip_while(|line| !line.split_whitespace().take(2).eq(["NAME", "STATUS"]));
    ensure!(lines.next().is_some(), "vercel's list has no heading");
    let rows = lines.take_while(|line| !line.trim().is_empty() && !line.contains("--cursor"));
    let machines = rows.filter_map(|row| row.split_whitespace().next()).map(Machine::named).collect();
    let cursor = [table, notes].into_iter().find_map(|text| {
        let word = text.split_once("--cursor")?.1.trim_start_matches('=').split_whitespace().next()?;
        Some(word.trim_matches(['\'', '"', '`']).to_owned())
    });
    let has_more = [table, notes].iter().any(|text| text.contains("--cursor"));
    ensure!(cursor.is_some() || !has_more, "vercel's list has more pages, and no cursor");
    Ok((machines, cursor))
}

impl Provider for Vercel {
    fn name(&self) -> &str {
        "vercel"
    }

    /// There is no probe, since Vercel's table is meant for people and cannot prove that a machine is gone.
    fn missing_capabilities(&self) -> Vec<Capability> {
        use Capability::{Https, Image, KeepAlive, Pause, Probe, ProtectedPort, Restart};
        vec![Probe, Pause, ProtectedPort, KeepAlive, Restart, Https, Image]
    }

    fn preflight(&self) -> Result<()> {
        sandbox(&[])?;
        Process::new(vercel()?.arg("whoami"))
            .timeout_secs(60)
            .capture()?
            .success()
            .context("vercel is not logged in; run: vercel login")?;
        call(&["list"], 60).map(drop)
    }

    fn planned_id(&self, spec: &MachineSpec) -> Result<Option<String>> {
        Ok(Some(spec.name.clone()))
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        // The smallest plan allows 45 minutes, so a check gets longer only if the operator has asked for that.
        let is_asked_for = !spec.is_for_a_check() || palisade_system::variables::text("MATRIX_TIMEOUT").is_some();
        let minutes = spec.seconds.filter(|_| is_asked_for).map_or(42, |seconds| seconds.div_ceil(60));
        let (timeout, tag) = (format!("{minutes}m"), format!("purpose={}", spec.tag));
        let vcpus = safe_argument("a number of vCPUs", spec.size.as_deref().unwrap_or("2"))?;
        let mut arguments =
            vec!["create", "--name", &spec.name, "--vcpus", vcpus, "--timeout", &timeout, "--tag", &tag];
        arguments.extend(spec.is_disposable.then_some("--non-persistent"));
        call(&arguments, 300).map(|_| Machine::named(&spec.name))
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        let timeout = format!("{}s", streams.limit.as_secs());
        let mut command = sandbox(&["exec", safe_argument("a machine's name", id)?, "--timeout", &timeout])?;
        streams.run(command.args(["--", "bash", "-c", script]), &[])
    }

    fn destroy(&self, id: &str) -> Result<()> {
        call(&["remove", safe_argument("a machine's name", id)?], 120).map(drop)
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        let tag = format!("purpose={}", spec.tag);
        all_pages(|cursor| {
            let mut command = sandbox(&["list", "--all", "--tag", &tag])?;
            let output = Process::new(command.args(cursor.map(|cursor| format!("--cursor={cursor}"))))
                .timeout_secs(60)
                .capture()?;
            let notes = output.stderr_text().into_owned();
            read_page(&output.success().context("vercel sandbox list")?, &notes)
        })
    }

    fn ssh_row(&self, _id: &str) -> Result<RowResult> {
        Ok(RowResult::new(SSH_ROW, Status::Fail, "Vercel Sandbox offers no ssh"))
    }
}
