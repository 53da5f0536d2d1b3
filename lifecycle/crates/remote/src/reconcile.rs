//! Asks the providers which of the ledger's machines still exist.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use palisade_system::operator::Operator;
use serde_json::json;

use crate::ledger::{self, Ledger, Row, State};
use crate::providers::{Ability, Catalog, Presence};

const PROBES_AT_ONCE: usize = 16;

pub enum Verdict {
    Alive,
    Gone,
    /// The probe failed, which says nothing of the machine.
    Unknown(String),
    /// The provider has no probe.
    Skipped,
}

/// Probes the live rows side by side and records the answers. It changes no machine.
pub fn reconcile(ledger: &Ledger, operator: Operator) -> Result<Vec<(Row, Verdict)>> {
    let mut rows = ledger.read()?.rows();
    rows.retain(|row| row.state.is_live());
    let (catalog, next) = (Catalog::load(operator)?, AtomicUsize::new(0));
    let work = || -> Vec<(Row, Verdict)> {
        let share = std::iter::from_fn(|| rows.get(next.fetch_add(1, Ordering::Relaxed)));
        share.map(|row| (row.clone(), probe(&catalog, row))).collect()
    };
    let verdicts: Vec<(Row, Verdict)> = thread::scope(|scope| {
        let workers: Vec<_> = (0..rows.len().min(PROBES_AT_ONCE)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    if verdicts.iter().any(|(_, verdict)| matches!(verdict, Verdict::Alive | Verdict::Gone)) {
        ledger.change(|book| {
            for (row, verdict) in &verdicts {
                let is_unchanged = book.row(&row.id).is_some_and(|now| now.state == row.state);
                let is_alive = match verdict {
                    Verdict::Alive if is_unchanged => true,
                    Verdict::Gone if is_unchanged => false,
                    _ => continue,
                };
                book.annotate(&row.id, json!({"sandboxAlive": is_alive, "sandboxCheckedAt": ledger::now()}));
                if !is_alive {
                    book.set_state(&row.id, State::Gone);
                }
            }
        })?;
    }
    Ok(verdicts)
}

fn probe(catalog: &Catalog, row: &Row) -> Verdict {
    tracing::debug!("probing {} on {}", row.id, row.provider);
    let presence = match catalog.find(&row.provider) {
        Ok(Some(provider)) if !provider.lacks().contains(&Ability::Probe) => provider.probe(&row.id),
        Ok(_) => return Verdict::Skipped,
        Err(error) => Err(error),
    };
    match presence {
        Ok(Presence::Gone) => Verdict::Gone,
        Ok(_) => Verdict::Alive,
        Err(error) => Verdict::Unknown(format!("{error:#}")),
    }
}
