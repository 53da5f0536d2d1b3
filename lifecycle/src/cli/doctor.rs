//! `palisade doctor`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use palisade_policies::text::printable;
use palisade_system::host::Host;

use super::output::{Format, succeeded};
use crate::doctor;
use crate::doctor::diagnosis::Health;
use crate::terminal::OPERATOR;

pub(super) fn run(format: &Format) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let report = doctor::examine(&host, palisade_project::root_around(&host));
    let mut output = io::stdout().lock();
    if format.json {
        super::output::print_json(&report)?;
    } else {
        for diagnosis in &report {
            let mark = match diagnosis.status {
                Health::Ok => "ok",
                Health::Note => "note",
                Health::Problem => "FAIL",
            };
            writeln!(output, "{mark:4}  {}: {}", diagnosis.subject, printable(&diagnosis.message))?;
            for (index, line) in diagnosis.fix.iter().flat_map(|fix| fix.lines()).enumerate() {
                writeln!(output, "      {:4} {}", if index == 0 { "fix:" } else { "" }, printable(line))?;
            }
        }
    }
    Ok(succeeded(report.iter().all(|diagnosis| diagnosis.status != Health::Problem)))
}
