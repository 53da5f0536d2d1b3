//! Whether Palisade works again after its machine is reset.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use palisade_process::interrupt::{self, Interrupted};

use super::log::Log;
use super::scripts::{RESTART_ROW, Script};
use super::session::Variables;
use super::stage::Stage;
use crate::machines::SHELL_PAUSE;
use crate::row_result::{Outcome, Status};

const REBOOT_LIMIT: Duration = Duration::from_secs(300);
/// The start of the first process tells a restart where the kernel stays, as in a container.
const INCARNATION: &str =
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
    stage: Stage,
    mode: RestartMode,
    script: &Script,
    program: Option<&[u8]>,
    variables: Variables,
    log: &mut Log,
) -> Result<()> {
    let phase = |name: &str, program, log: &mut Log| {
        let variables = [&variables[..], &[("PHASE", name.into()), ("MODE", mode.name().into())]].concat();
        stage.run(name, script, program, &variables, log).map(drop)
    };
    phase("before", program, log)?;
    if log.count(Status::Fail) > 0 {
        return Ok(());
    }
    let outcome = reset(stage, mode, log).and_then(|()| phase("after", None, log));
    if outcome.as_ref().is_err_and(|error| Interrupted::behind(error.as_ref()).is_none()) {
        log.result(Outcome::new(RESTART_ROW, Status::Fail, format!("mode={} it did not come back", mode.name())));
    }
    outcome
}

fn reset(stage: Stage, mode: RestartMode, log: &mut Log) -> Result<()> {
    let before = stage.insist(|| stage.ask(INCARNATION))?;
    if mode == RestartMode::Sync {
        stage.insist(|| stage.ask("date >~/marker && sync"))?;
    } else {
        interrupt::sleep(stage.settings.settle)?;
        stage.insist(|| stage.ask("date >~/marker"))?;
        interrupt::sleep(stage.settings.settle / 10)?;
    }
    log.line(format_args!("== restart {}", stage.id));
    let start = Instant::now();
    stage.provider.restart(stage.id).context("the restart failed")?;
    // A shell may still answer from before the restart.
    while !stage.ask(INCARNATION).is_ok_and(|now| now != before) {
        ensure!(start.elapsed() < REBOOT_LIMIT.min(stage.settings.limit), "no restarted machine gave a shell");
        interrupt::sleep(SHELL_PAUSE.min(stage.settings.poll))?;
    }
    log.line(format_args!("TIMING restart_to_shell_s={}", start.elapsed().as_secs()));
    Ok(())
}
