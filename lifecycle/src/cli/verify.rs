//! `palisade verify`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use palisade_policies::text::printable;

use crate::host::refuse_inside_sandbox;
use crate::verify;

pub(super) fn run(arguments: &super::Format) -> Result<ExitCode> {
    refuse_inside_sandbox()?;
    let checks = verify::native()?;
    let mut output = io::stdout().lock();
    if arguments.json {
        writeln!(output, "{}", serde_json::to_string_pretty(&checks)?)?;
    } else {
        for check in &checks {
            let detail = check.detail.as_deref().map(|detail| format!(": {}", printable(detail))).unwrap_or_default();
            writeln!(
                output,
                "{:4}  {:7}  {}{detail}",
                if check.holds { "ok" } else { "FAIL" },
                check.layer,
                check.claim
            )?;
        }
    }
    Ok(super::succeeded(checks.iter().all(|check| check.holds)))
}
