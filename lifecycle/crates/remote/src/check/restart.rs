//! Whether Palisade works again after its machine is reset.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use palisade_process::interrupt::{self, Interrupted};

use super::log::Log;
use super::scripts::{RESTART_ROW, Script};
use super::session::Variables;
use super::target::CheckTarget;
use crate::machines::SHELL_PAUSE;
use crate::row_result::{RowResult, Status};

const REBOOT_LIMIT: Duration = Duration::from_secs(300);
/// Changes at each restart. It includes the start time of process 1, since a container keeps its boot id.
const BOOT_IDENTITY: &str =
    r#"echo $(cat /proc/sys/kernel/random/boot_id) $(sed 's/.*) //' /proc/1/stat | cut -d' ' -f20)"#;

/// Whether the marker reaches the disk through `sync` or through waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestartMode {
    Sync,
    Settled,
}

impl RestartMode {
    pub fn name(self) -> &'static str {
        if self == Self::Sync { "sync" } else { "settled" }
    }
}

pub(super) fn run(
    target: CheckTarget,
    mode: RestartMode,
    script: &Script,
    program: Option<&[u8]>,
    variables: Variables,
    log: &mut Log,
) -> Result<()> {
    let phase = |name: &str, program, log: &mut Log| {
        let variables = [&variables[..], &[("PHASE", name.into()), ("MODE", mode.name().into())]].concat();
        target.run(name, script, program, &variables, log).map(drop)
    };
    phase("before", program, log)?;
    if log.count(Status::Fail) > 0 {
        return Ok(());
    }
    let outcome = reset(target, mode, log).and_then(|()| phase("after", None, log));
    if outcome.as_ref().is_err_and(|error| Interrupted::behind(error.as_ref()).is_none()) {
        log.result(RowResult::new(RESTART_ROW, Status::Fail, format!("mode={} it did not come back", mode.name())));
    }
    outcome
}

fn reset(target: CheckTarget, mode: RestartMode, log: &mut Log) -> Result<()> {
    let before = target.retry(|| target.query(BOOT_IDENTITY))?;
    let mark = format!("date >{}/marker", target.folder);
    if mode == RestartMode::Sync {
        target.retry(|| target.query(&format!("{mark} && sync")))?;
    } else {
        interrupt::sleep(target.settings.settle)?;
        target.retry(|| target.query(&mark))?;
        interrupt::sleep(target.settings.settle / 10)?;
    }
    log.line(format_args!("== restart {}", target.id));
    let start = Instant::now();
    target.provider.restart(target.id).context("the restart failed")?;
    // A shell may still answer from before the restart.
    while !target.query(BOOT_IDENTITY).is_ok_and(|now| now != before) {
        ensure!(start.elapsed() < REBOOT_LIMIT.min(target.settings.limit), "no restarted machine gave a shell");
        interrupt::sleep(SHELL_PAUSE.min(target.settings.poll))?;
    }
    log.line(format_args!("TIMING restart_to_shell_s={}", start.elapsed().as_secs()));
    Ok(())
}
