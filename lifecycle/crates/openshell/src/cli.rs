//! NVIDIA's `openshell` program.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use palisade_process::{Output, Process};
use palisade_sandbox::long_lived::{Name, Status};
use palisade_system::programs::Programs;
use semver::Version;
use serde_json::Value;

const OLDEST: Version = Version::new(0, 1, 2);

pub(super) fn command(words: &[&str]) -> Result<Command> {
    let mut command = Programs::outside(&[]).command("openshell").context("install NVIDIA OpenShell's CLI")?;
    command.args(words);
    Ok(command)
}

pub(super) fn ask(words: &[&str]) -> Result<String> {
    let answer = Process::new(command(words)?).timeout_secs(300).capture().and_then(Output::success);
    answer.with_context(|| format!("`openshell {}` failed", words.join(" ")))
}

fn field(answer: &str, key: &str) -> Result<String> {
    let answer: Value = serde_json::from_str(answer).context("openshell's answer is not JSON")?;
    answer[key].as_str().map(String::from).with_context(|| format!("openshell's answer has no {key}"))
}

pub(crate) fn require_gateway() -> Result<()> {
    let said = ask(&["--version"])?;
    let version = said.split_whitespace().find_map(|word| word.trim_start_matches('v').parse::<Version>().ok());
    ensure!(
        version.is_some_and(|it| it >= OLDEST),
        "this needs openshell {OLDEST} or later, and found `{:.80}`",
        said.trim()
    );
    let status = ask(&["status", "-o", "json"]).and_then(|answer| field(&answer, "status"));
    let status = status.unwrap_or_else(|error| format!("{error:#}"));
    ensure!(
        status == "connected",
        "OpenShell's gateway is not connected ({status}); start it, and see: openshell status"
    );
    Ok(())
}

pub(super) fn status(name: &Name) -> Result<Status> {
    let done = Process::new(command(&["sandbox", "get", name.as_str(), "-o", "json"])?).timeout_secs(60).capture()?;
    let is_absent =
        |said: &str| said.contains("sandbox not found") || said.contains(&format!("sandbox '{name}' not found"));
    if done.status != 0 && (is_absent(&done.stdout_text()) || is_absent(&done.stderr_text())) {
        return Ok(Status::Absent);
    }
    let answer = done.success().with_context(|| format!("cannot ask OpenShell about {name}"))?;
    Ok(match field(&answer, "phase")?.as_str() {
        "Ready" => Status::Ready,
        "Provisioning" | "Starting" => Status::Starting,
        "Stopping" | "Stopped" | "Deleting" | "Completed" => Status::Stopped,
        _ => Status::Failed,
    })
}
