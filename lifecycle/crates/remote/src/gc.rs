//! Finds machines whose origin has ended, and reaps them.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::ledger::{Ledger, Row, State};
use super::providers::{Catalog, Presence};
use super::{origins, runs};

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

pub struct Plan {
    pub candidates: Vec<Candidate>,
    /// Why the rows of agentproto's sessions could not be judged, if there are any.
    pub blind_spot: Option<anyhow::Error>,
}

pub fn plan(ledger: &Ledger) -> Result<Plan> {
    let mut rows = ledger.read()?.rows();
    rows.retain(|row| row.state != State::Stopped && row.origin.is_some());
    let needs_daemon = rows.iter().flat_map(users).any(|session| !runs::is_ours(session));
    let (sessions, blind_spot) = match needs_daemon.then(origins::sessions) {
        Some(Ok(sessions)) => (sessions, None),
        asked => (HashMap::new(), asked.and_then(Result::err)),
    };
    let ending = |session: &String| {
        let status = if runs::is_ours(session) { runs::status(session) } else { sessions.get(session).cloned() };
        status.filter(|status| origins::has_ended(status))
    };
    let orphans = rows.into_iter().filter(|row| users(row).all(|session| ending(session).is_some()));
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
    Ok(Plan { candidates: candidates.collect(), blind_spot })
}

fn users(row: &Row) -> impl Iterator<Item = &String> {
    row.origin.iter().chain(row.attached_sessions.iter().flatten())
}

/// Gives the state that the row now has. After a failure, the row is as it was.
pub fn reap(ledger: &Ledger, catalog: &Catalog, candidate: &Candidate, only_pause: bool) -> Result<State> {
    let (provider, id) = (catalog.open(&candidate.provider)?, &candidate.sandbox_id);
    // Reaping the machines before this one may have taken minutes.
    let is_unchanged = ledger
        .read()?
        .row(id)
        .is_some_and(|now| now.state == candidate.state && now.attached_sessions == candidate.attached);
    ensure!(is_unchanged, "its row has changed since the plan was made; run gc again");
    let state = if only_pause {
        if provider.pause(id)? == Presence::Gone { State::Stopped } else { State::Paused }
    } else {
        provider.destroy(id).map(|()| State::Stopped)?
    };
    ledger.change(|book| book.set_state(id, state))?;
    Ok(state)
}
