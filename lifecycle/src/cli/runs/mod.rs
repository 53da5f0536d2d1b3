//! `palisade runs`

mod html;
mod report;
mod text;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use palisade_monitor::event::first_line;
use palisade_monitor::record::{Cause, Ending, Record};
use palisade_policies::text as text_file;
use palisade_system::host::Host;
use palisade_system::{disk, display};

use self::report::{Overview, Report};
use super::{durations, output};
use crate::terminal::{OPERATOR, print_notice};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// List the runs of every project
    #[arg(long, short)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show a run's report: its commands, changes, held changes, denials and network traffic
    Show {
        /// The run's name, its ID or the start of its ID [default: this project's latest run]
        run: Option<String>,
        /// Write an HTML report with a timeline and each step's diff, and print its path [default: a file in the run's
        /// record]
        #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
        html: Option<Option<PathBuf>>,
        /// Print JSON
        #[arg(long, conflicts_with = "html")]
        json: bool,
    },
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let owners = host.state.project_and_task_paths(palisade_project::root_around(&host));
    let mut here = Vec::from_iter(owners.iter().flat_map(|owner| Record::list(owner)));
    here.sort_by(|one, other| other.run.id.cmp(&one.run.id));
    let Some(Command::Show { run, html, json }) = &arguments.command else {
        list(&if arguments.all { Record::all(&host.state) } else { here }, arguments.json)?;
        return Ok(ExitCode::SUCCESS);
    };
    let report = Report::of(find(&host, here, run.as_deref())?)?;
    let mut output = BufWriter::new(io::stdout().lock());
    match html {
        Some(file) => {
            // Not in the project, where the next sandbox could change it before it is opened.
            let file = std::path::absolute(file.clone().unwrap_or(report.overview.record.folder.join("report.html")))?;
            let page = html::page(&report)?;
            let is_ours =
                || text_file::read_lossy(&file, 1 << 30).is_ok_and(|old| old.lines().take(2).eq(page.lines().take(2)));
            ensure!(
                !file.exists() || is_ours(),
                "{} already exists, and is not a report; name another file",
                display::path(&file)
            );
            disk::write(&file, page.as_bytes(), 0o600)?;
            writeln!(output, "{}", display::path(&file))?;
        }
        None if *json => writeln!(output, "{}", output::json_text(&report)?)?,
        None => text::print(&report, &mut output)?,
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn find(host: &Host, here: Vec<Record>, word: Option<&str>) -> Result<Record> {
    let Some(word) = word else {
        return here
            .into_iter()
            .next()
            .context("this project has no runs yet; for other projects' runs: palisade runs --all");
    };
    let found =
        Record::named(here, word)?.map_or_else(|| Record::named(Record::all(&host.state), word), |it| Ok(Some(it)));
    found?.with_context(|| format!("there is no run {}; see `palisade runs --all`", display::quoted(word)))
}

fn list(records: &[Record], as_json: bool) -> Result<()> {
    let runs = Vec::from_iter(records.iter().cloned().map(Overview::of));
    if as_json {
        return output::print_json(&runs);
    } else if runs.is_empty() {
        print_notice("there are no runs yet; start one: palisade run");
        return Ok(());
    }
    let row = |it: &Overview| {
        let (run, totals) = (&it.record.run, &it.totals);
        [
            run.name.clone(),
            format!("{:.0}", run.started),
            durations::rounded(it.length()),
            it.state(),
            totals.calls.to_string(),
            totals.denied_calls.to_string(),
            output::or_dash(it.files.map(|files| files.to_string())),
            totals.reached.len().to_string(),
            totals.blocked.len().to_string(),
            first_line(&run.command).chars().take(60).collect(),
        ]
    };
    let heading = ["NAME", "STARTED", "TOOK", "STATE", "CALLS", "DENIED", "FILES", "HOSTS", "BLOCKED", "COMMAND"];
    Ok(output::print_table(heading, runs.iter().map(row))?)
}

/// For the end of a run. `None` if there is nothing to tell but what was blocked, which has a notice of its own.
pub(super) fn summary(record: &Record, ending: &Ending) -> Option<String> {
    let (it, name) = (Overview::of(record.clone()), &record.run.name);
    let has_changes = ending.files.map_or(it.has_journal(), |files| files > 0);
    // A script that fetches something wants only what it fetched.
    let has_traffic = !it.totals.reached.is_empty() && io::stderr().is_terminal();
    if it.totals.calls == 0 && !has_traffic && !has_changes && ending.cause.is_none() {
        return None;
    }
    let how = match ending.cause {
        Some(Cause::TimedOut) => "timed out",
        Some(Cause::Stopped) => "was stopped",
        None if ending.exit_code.is_some_and(|code| code != 0) => "failed",
        None => "ended",
    };
    // A name that the operator chose may be used again.
    let id = if record.run.has_chosen_name() { &record.run.id } else { name };
    let undo = if has_changes { format!("\n  to take its changes back: palisade undo {id}") } else { String::new() };
    let (length, counts) = (durations::rounded(it.length()), it.counts());
    Some(format!("{name} {how} after {length}: {counts}\n  to see what it did: palisade runs show {id}{undo}"))
}
