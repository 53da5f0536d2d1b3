//! `palisade remote gc`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use palisade_remote::gc::{self, Candidate, Orphans};
use palisade_remote::ledger::Ledger;
use palisade_remote::providers::ProviderRegistry;
use serde_json::json;

use crate::cli::output::{Format, print_json, print_line, print_table, succeeded};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Destroy the machines found; without this flag, nothing is changed
    #[arg(long)]
    apply: bool,
    /// With --apply, pause the machines instead of destroying them
    #[arg(long)]
    pause: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (ledger, registry) = (Ledger::locate()?, ProviderRegistry::load(OPERATOR)?);
    let Orphans { candidates, daemon_error } = gc::find_orphans(&ledger)?;
    if !arguments.format.json && (daemon_error.is_none() || !candidates.is_empty()) {
        show(&candidates, arguments)?;
    }
    let mut results = Vec::new();
    for candidate in candidates.iter().filter(|_| arguments.apply) {
        let id = &candidate.sandbox_id;
        match gc::destroy_or_pause(&ledger, &registry, candidate, arguments.pause) {
            Ok(state) => {
                results.push(json!({"sandboxId": id, "ok": true, "action": state}));
                if !arguments.format.json {
                    print_line(format!("{id} is {}", state.name()))?;
                }
            }
            Err(error) => {
                results.push(json!({"sandboxId": id, "ok": false, "error": format!("{error:#}")}));
                print_notice(format_args!("{id} is left as it was: {error:#}"));
            }
        }
    }
    if arguments.format.json {
        print_json(&json!({"candidates": candidates, "applied": arguments.apply, "results": results}))?;
    }
    if let Some(error) = &daemon_error {
        print_notice(format_args!("the machines of agentproto's sessions are left alone: {error:#}"));
    }
    Ok(succeeded(daemon_error.is_none() && results.iter().all(|result| result["ok"] == true)))
}

fn show(candidates: &[Candidate], arguments: &Arguments) -> Result<()> {
    if candidates.is_empty() {
        return Ok(print_line("no orphaned machines")?);
    }
    let row = |it: &Candidate| {
        [&it.sandbox_id, &it.provider, it.state.name(), &it.origin_session_id, &it.session_status].map(String::from)
    };
    print_table(["ID", "PROVIDER", "STATE", "ORIGIN SESSION", "STATUS"], candidates.iter().map(row))?;
    if !arguments.apply {
        let (verb, flag) = if arguments.pause { ("pause", " --pause") } else { ("destroy", "") };
        print_line(format!("This was a dry run. To {verb} them: palisade remote gc --apply{flag}"))?;
    }
    Ok(())
}
