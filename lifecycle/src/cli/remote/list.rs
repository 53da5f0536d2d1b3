//! `palisade remote list`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use palisade_remote::ledger::{Ledger, Row};
use palisade_remote::reconcile::{ProbeResult, reconcile};
use palisade_system::display;
use serde_json::{Value, json};

use crate::cli::output::{Format, print_json, print_line, print_table};
use crate::terminal::{OPERATOR, print_notice};

const NOTHING: &str = "—";

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Do not contact the providers
    #[arg(long)]
    no_probe: bool,
    /// Contact the providers even with --json, and add a summary of their answers
    #[arg(long)]
    reconcile: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let ledger = Ledger::locate()?;
    let probes = arguments.reconcile || !(arguments.no_probe || arguments.format.json);
    let results = if probes { reconcile(&ledger, OPERATOR)? } else { Vec::new() };
    let mut reasons: Vec<String> = Vec::new();
    for (row, result) in &results {
        if let ProbeResult::Unknown(why) = result {
            reasons.push(format!("cannot probe on {}: {why}", row.provider));
        }
    }
    reasons.sort();
    reasons.dedup();
    reasons.into_iter().for_each(print_notice);

    let snapshot = ledger.read()?;
    let rows = snapshot.rows();
    let unreadable_rows = snapshot.unreadable_rows();
    if !unreadable_rows.is_empty() {
        let (file, count, unreadable_rows) =
            (display::path(ledger.path()), unreadable_rows.len(), display::short_list(&unreadable_rows, 3));
        print_notice(format_args!(
            "{file}: {count} of the ledger's rows cannot be understood, and are left as they are: {unreadable_rows}"
        ));
    }
    if arguments.format.json {
        let mut answer = json!({"sandboxes": snapshot.raw_rows()});
        if probes {
            answer["reconciled"] = tally(&results);
        }
        print_json(&answer)?;
    } else if rows.is_empty() {
        print_line("no machines in the ledger; make one: palisade remote create PROVIDER")?;
    } else {
        let heading = ["ID", "PROVIDER", "LABEL", "STATE", "LIVE", "AGE", "EXPIRES", "ORIGIN SESSION", "ATTACHED"];
        print_table(heading, rows.into_iter().map(|row| cells(row, &results)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn tally(results: &[(Row, ProbeResult)]) -> Value {
    let count = |is: fn(&ProbeResult) -> bool| results.iter().filter(|(_, result)| is(result)).count();
    json!({
        "checked": results.len(),
        "alive": count(|result| matches!(result, ProbeResult::Alive)),
        "gone": count(|result| matches!(result, ProbeResult::Gone)),
        "unknown": count(|result| matches!(result, ProbeResult::Unknown(_))),
        "skipped": count(|result| matches!(result, ProbeResult::Skipped)),
    })
}

fn cells(row: Row, results: &[(Row, ProbeResult)]) -> [String; 9] {
    let live = match results.iter().find(|(probed, _)| probed.id == row.id) {
        Some((_, ProbeResult::Alive)) => "yes",
        Some((_, ProbeResult::Gone)) => "no",
        Some((_, ProbeResult::Unknown(_))) => "?",
        _ => NOTHING,
    };
    let from_now =
        |time: &str| time.parse::<Timestamp>().ok().map(|time| time.as_second() - Timestamp::now().as_second());
    let expires = row.expires_at.as_deref().filter(|_| row.state.is_live()).and_then(from_now);
    [
        Some(row.id),
        Some(row.provider),
        row.label,
        Some(row.state.name().into()),
        Some(live.into()),
        from_now(&row.created_at).map(|seconds| span(-seconds)),
        expires.map(|seconds| if seconds > 0 { format!("in {}", span(seconds)) } else { "expired".into() }),
        row.origin,
        row.attached_sessions.filter(|sessions| !sessions.is_empty()).map(|sessions| sessions.join(",")),
    ]
    .map(|cell| cell.unwrap_or_else(|| NOTHING.into()))
}

fn span(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{}s", seconds.max(0)),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
