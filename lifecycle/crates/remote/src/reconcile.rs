//! Asks the providers which of the ledger's machines still exist.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use palisade_system::operator::Operator;
use serde_json::json;

use crate::ledger::{self, Ledger, Row, State};
use crate::providers::{Capability, MachineStatus, ProviderRegistry};

const PARALLEL_PROBES: usize = 16;

pub enum ProbeResult {
    Alive,
    Gone,
    /// The probe failed, which says nothing of the machine.
    Unknown(String),
    /// The provider has no probe.
    Skipped,
}

/// Probes the live rows side by side and records the answers. It changes no machine.
pub fn reconcile(ledger: &Ledger, operator: Operator) -> Result<Vec<(Row, ProbeResult)>> {
    let mut rows = ledger.read()?.rows();
    rows.retain(|row| row.state.is_live());
    let (registry, next) = (ProviderRegistry::load(operator)?, AtomicUsize::new(0));
    let work = || -> Vec<(Row, ProbeResult)> {
        let share = std::iter::from_fn(|| rows.get(next.fetch_add(1, Ordering::Relaxed)));
        share.map(|row| (row.clone(), probe(&registry, row))).collect()
    };
    let results: Vec<(Row, ProbeResult)> = thread::scope(|scope| {
        let workers: Vec<_> = (0..rows.len().min(PARALLEL_PROBES)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    if results.iter().any(|(_, result)| matches!(result, ProbeResult::Alive | ProbeResult::Gone)) {
        ledger.change(|snapshot| {
            for (row, result) in &results {
                let is_unchanged = snapshot.row(&row.id).is_some_and(|now| now.state == row.state);
                let is_alive = match result {
                    ProbeResult::Alive if is_unchanged => true,
                    ProbeResult::Gone if is_unchanged => false,
                    _ => continue,
                };
                snapshot.annotate(&row.id, json!({"sandboxAlive": is_alive, "sandboxCheckedAt": ledger::now()}));
                if !is_alive {
                    snapshot.set_state(&row.id, State::Gone);
                }
            }
        })?;
    }
    Ok(results)
}

fn probe(registry: &ProviderRegistry, row: &Row) -> ProbeResult {
    tracing::info!("probing {} on {}", row.id, row.provider);
    let status = match registry.find(&row.provider) {
        Ok(Some(provider)) if !provider.missing_capabilities().contains(&Capability::Probe) => provider.probe(&row.id),
        Ok(_) => return ProbeResult::Skipped,
        Err(error) => Err(error),
    };
    match status {
        Ok(MachineStatus::Gone) => ProbeResult::Gone,
        Ok(_) => ProbeResult::Alive,
        Err(error) => ProbeResult::Unknown(format!("{error:#}")),
    }
}
