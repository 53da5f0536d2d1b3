//! `palisade remote attach`

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use palisade_remote::UsageError;
use palisade_remote::attach::{self, AttachError, DaemonConfig, Descriptor};
use serde_json::json;

use crate::cli::output::{Format, print_json, print_line};
use crate::terminal::OPERATOR;

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The hosting provider: e2b, boat or box
    provider: String,
    /// The machine's ID at that provider
    id: String,
    /// Settings for the agentproto daemon, such as '{"port":19000}'
    #[arg(long, value_name = "JSON", default_value = "{}")]
    config_json: String,
    /// Stop the provider from shutting the machine down automatically
    #[arg(long)]
    keep_alive: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let config: DaemonConfig = serde_json::from_str(&arguments.config_json)
        .map_err(|error| UsageError(format!("--config-json cannot be used: {error}")))?;
    match (
        attach::attach(&arguments.provider, &arguments.id, &config, arguments.keep_alive, OPERATOR),
        arguments.format.json,
    ) {
        (Ok(descriptor), true) => print_json(&json!({"descriptor": descriptor, "mcpConfig": descriptor.mcp_config()}))?,
        (Ok(descriptor), false) => show(&descriptor)?,
        (Err(AttachError { code, error }), true) => {
            print_json(&json!({"ok": false, "code": code, "error": format!("{error:#}")}))?;
            return Ok(ExitCode::FAILURE);
        }
        (Err(AttachError { code, error }), false) => bail!("{code}: {error:#}"),
    }
    Ok(ExitCode::SUCCESS)
}

fn show(descriptor: &Descriptor) -> Result<()> {
    let lines = [
        format!("sandbox attached  provider={}  sandboxId={}", descriptor.provider, descriptor.sandbox_id),
        format!("  mcpUrl      {}", descriptor.mcp_url),
        "  token       •••••••• (gated)".into(),
        format!("  allowOrigin {}", descriptor.allow_origin),
        format!("  keepAlive   {}", if descriptor.keep_alive { "yes" } else { "no" }),
        String::new(),
        "Paste into .mcp.json:".into(),
    ];
    lines.into_iter().try_for_each(print_line)?;
    print_json(&descriptor.mcp_config())
}
