//! Divides a long-lived sandbox's changes into runs of about a day, since only a run that has ended can expire.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use palisade_broker::Broker;
use palisade_journal::store::Run;
use palisade_system::disk;

const LENGTH: SignedDuration = SignedDuration::from_hours(24);
/// So that no piece of work lies in two runs.
const PAUSE: Duration = Duration::from_secs(15 * 60);

/// Puts a new run in the place of `run`, if that is due.
pub(super) fn renew(run: &mut Run, broker: &Broker) -> Result<()> {
    let log = fs_err::metadata(run.log_path())?;
    let is_quiet = log.len() > 0 && log.modified()?.elapsed().is_ok_and(|pause| pause > PAUSE);
    if !is_quiet || Timestamp::now().duration_since(Run::open(&run.folder)?.info.started) < LENGTH {
        return Ok(());
    }
    let next =
        Run::create(run.folder.parent().unwrap_or(Path::new("")), run.info.origin.clone(), run.info.command.clone())?;
    if broker.continue_in(&next)? {
        *run = next;
        return Ok(());
    }
    Ok(disk::remove_tree(&next.folder)?)
}
