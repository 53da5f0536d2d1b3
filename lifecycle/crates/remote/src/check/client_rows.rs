//! The rows of the hosting matrix that only a client can run.

use std::time::Duration;

use anyhow::Result;
use palisade_process::interrupt;

use super::log::Log;
use super::target::CheckTarget;
use crate::matrix::{HTTPS_ROW, SSH_ROW};
use crate::row_result::{RowResult, Status};

const DISCONNECT_ROW: &str = "R09-disconnect";
pub(super) const ROWS: [&str; 3] = [DISCONNECT_ROW, SSH_ROW, HTTPS_ROW];

const DETACH: &str = r#"stay='echo $$ >detached; exec sleep 120'
if command -v tmux >/dev/null; then tmux -L "palisade-$$" new-session -d sh -c "$stay" && echo tmux
else setsid nohup sh -c "$stay" >/dev/null 2>&1 </dev/null & sleep 0.2; echo setsid; fi"#;
const CHECK_DETACHED: &str = r#"if grep -qs sleep "/proc/$(cat detached)/comm"; then echo alive; fi"#;

pub(super) fn run(target: CheckTarget, log: &mut Log) -> Result<()> {
    let rows: [&dyn Fn() -> Result<RowResult>; 3] =
        [&|| disconnect(target), &|| target.provider.ssh_row(target.id), &|| target.provider.https_row(target.id)];
    for (id, row) in ROWS.into_iter().zip(rows) {
        let outcome = row();
        interrupt::check()?;
        log.result(outcome.unwrap_or_else(|error| RowResult::new(id, Status::Fail, format!("{error:#}"))));
    }
    Ok(())
}

fn disconnect(target: CheckTarget) -> Result<RowResult> {
    let in_folder = |script| target.query(&format!("cd {} || exit; {script}", target.folder));
    let means = in_folder(DETACH)?;
    interrupt::sleep(Duration::from_secs(5))?;
    let is_alive = target.retry(|| in_folder(CHECK_DETACHED))? == "alive";
    let detail = format!("a process under {means:.20} is {} 5 s later", if is_alive { "there" } else { "gone" });
    Ok(RowResult::new(DISCONNECT_ROW, Status::of(is_alive), detail))
}
