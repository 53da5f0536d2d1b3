//! Finds the machines whose session or check has ended, and destroys or pauses them.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::ledger::{Ledger, Row, State};
use super::providers::{MachineStatus, ProviderRegistry};
use super::runs;
use crate::agentproto;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub sandbox_id: String,
    pub provider: String,
    pub state: State,
    pub origin_session_id: String,
    pub session_status: String,
    #[serde(skip)]
    attached: Option<Vec<String>>,
}

pub struct Orphans {
    pub candidates: Vec<Candidate>,
    /// Set if agentproto's daemon could not be asked. Its sessions' machines are then not candidates.
    pub daemon_error: Option<anyhow::Error>,
}

pub fn find_orphans(ledger: &Ledger) -> Result<Orphans> {
    let mut rows = ledger.read()?.rows();
    rows.retain(|row| row.state != State::Stopped && row.origin.is_some());
    let needs_daemon = rows.iter().flat_map(sessions_using).any(|session| !runs::is_ours(session));
    let (sessions, daemon_error) = match needs_daemon.then(agentproto::session_statuses) {
        Some(Ok(sessions)) => (sessions, None),
        asked => (HashMap::new(), asked.and_then(Result::err)),
    };
    let ending = |session: &String| {
        let status = if runs::is_ours(session) { runs::status(session) } else { sessions.get(session).cloned() };
        status.filter(|status| agentproto::has_ended(status))
    };
    let orphans = rows.into_iter().filter(|row| sessions_using(row).all(|session| ending(session).is_some()));
    let candidates = orphans.filter_map(|row| {
        let origin_session_id = row.origin?;
        let session_status = ending(&origin_session_id)?;
        Some(Candidate {
            sandbox_id: row.id,
            provider: row.provider,
            state: row.state,
            origin_session_id,
            session_status,
            attached: row.attached_sessions,
        })
    });
    Ok(Orphans { candidates: candidates.collect(), daemon_error })
}

fn sessions_using(row: &Row) -> impl Iterator<Item = &String> {
    row.origin.iter().chain(row.attached_sessions.iter().flatten())
}

/// Gives the state that the row now has. After a failure, the row is as it was.
pub fn destroy_or_pause(
    ledger: &Ledger,
    registry: &ProviderRegistry,
    candidate: &Candidate,
    only_pause: bool,
) -> Result<State> {
    let (provider, id) = (registry.open(&candidate.provider)?, &candidate.sandbox_id);
    // Destroying the machines before this one may have taken minutes.
    let is_unchanged = ledger
        .read()?
        .row(id)
        .is_some_and(|now| now.state == candidate.state && now.attached_sessions == candidate.attached);
    ensure!(is_unchanged, "the machine's ledger entry has changed since the plan was made; run gc again");
    let state = if only_pause {
        if provider.pause(id)? == MachineStatus::Gone { State::Stopped } else { State::Paused }
    } else {
        provider.destroy(id).map(|()| State::Stopped)?
    };
    ledger.change(|snapshot| snapshot.set_state(id, state))?;
    Ok(state)
}
