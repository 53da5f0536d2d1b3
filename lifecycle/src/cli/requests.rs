//! `palisade requests`

use std::collections::HashSet;
use std::process::{self, ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Subcommand, ValueEnum};
use jiff::Timestamp;
use palisade_hook::grants::Denial;
use palisade_monitor::control;
use palisade_monitor::event::first_line;
use palisade_monitor::record::Record;
use palisade_monitor::requests::{Answer, Request, Subject, Watcher};
use palisade_monitor::running;
use palisade_policies::settings::{AccessSettings, Layer};
use palisade_policies::text::printable;
use palisade_process::Process;
use palisade_system::display;
use palisade_system::host::Host;
use serde_json::{Value, json};

use super::live::PATIENCE;
use super::{output, target};
use crate::allowlist::{Choice, Target};
use crate::terminal::{OPERATOR, print_notice};

const LOOK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Keep running and print each new request. Sandboxes only ask while this or `palisade watch` is running
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    notifier: Notifier,
    /// Print a JSON array, or with --follow one JSON line per request
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct Notifier {
    /// Keep running and run this shell command for each request. It gets PALISADE_REQUEST_ID, PALISADE_REQUEST_SANDBOX
    /// and PALISADE_REQUEST_TEXT, and the request as JSON on standard input
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a pending request
    Answer {
        /// The request's ID, from `palisade requests`
        id: String,
        /// The answer to give
        answer: Choices,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Choices {
    /// Allow this one call or connection
    Once,
    /// Allow it until the sandbox ends
    Run,
    /// Allow it in later runs too, as `egress allow` or `guard allow` would
    Always,
    /// Deny it, and do not ask again in this run
    No,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    match &arguments.command {
        Some(Command::Answer { id, answer: choice }) => answer(&host, id, *choice)?,
        None if arguments.follow || arguments.notifier.notify.is_some() => follow(&host, arguments)?,
        None if arguments.json => {
            output::print_json(&Vec::from_iter(waiting(&host).map(|(record, request)| as_json(&record, &request))))?;
        }
        None => {
            if waiting(&host).map(|(record, request)| print(&record, &request)).collect::<Result<Vec<_>>>()?.is_empty()
            {
                print_notice(
                    "no request is waiting. Sandboxes ask only while `palisade watch` or `palisade requests --follow` runs",
                );
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn waiting(host: &Host) -> impl Iterator<Item = (Record, Request)> + use<> {
    let of =
        |record: Record| record.status(PATIENCE).requests.into_iter().map(move |request| (record.clone(), request));
    running::all(&host.state).into_iter().flat_map(of)
}

fn follow(host: &Host, arguments: &Arguments) -> Result<()> {
    let (_watcher, mut seen) = (Watcher::begin(&host.state)?, HashSet::new());
    print_notice("watching; to answer a request: palisade requests answer ID once|run|always|no");
    loop {
        let now = Vec::from_iter(waiting(host));
        for (record, request) in now.iter().filter(|(_, request)| !seen.contains(&request.id)) {
            match arguments.json {
                true => output::print_line(output::json_line(&as_json(record, request)))?,
                false => print(record, request)?,
            }
            arguments.notifier.run_for(record, request, print_notice);
        }
        seen = now.into_iter().map(|(_, request)| request.id).collect();
        thread::sleep(LOOK);
    }
}

fn print(record: &Record, request: &Request) -> Result<()> {
    let (left, lines) = (request.deadline.duration_since(Timestamp::now()).as_secs().max(0), request.subject.lines());
    let heading = format!("{}  {left:>2}s left  {} {}", request.id, record.run.name, lines[0]);
    Ok([&heading].into_iter().chain(&lines[1..]).try_for_each(output::print_line)?)
}

fn as_json(record: &Record, request: &Request) -> Value {
    let mut fields = json!({
        "id": request.id, "sandbox": record.run.name, "run": record.run.id, "deadline": request.deadline,
        "project": record.run.root().map(|root| root.to_string_lossy()), "text": request.subject.text(),
    });
    let own = match &request.subject {
        Subject::Connection(it) => {
            json!({"kind": "connection", "destination": it.destination, "exemption": it.exemption})
        }
        Subject::Call(it) => json!({"kind": "call", "call": it.call, "cwd": it.cwd, "findings": it.findings}),
    };
    own.as_object().into_iter().flatten().for_each(|(key, value)| fields[key] = value.clone());
    fields
}

impl Notifier {
    /// It does not wait for the command. What the sandbox wrote reaches that only as data.
    pub(super) fn run_for(&self, record: &Record, request: &Request, complain: impl FnOnce(String) + Send + 'static) {
        let Some(line) = &self.notify else { return };
        let (mut command, input) =
            (process::Command::new("/bin/sh"), output::json_line(&as_json(record, request)) + "\n");
        let text = format!("{} wants to {}", record.run.name, printable(&first_line(&request.subject.text())));
        command.args(["-c", line]).stdout(Stdio::null()).env("PALISADE_REQUEST_TEXT", text);
        command.env("PALISADE_REQUEST_ID", &request.id).env("PALISADE_REQUEST_SANDBOX", &record.run.name);
        thread::spawn(move || {
            if let Err(error) = Process::new(command).input(input.as_bytes()).read() {
                complain(format!("the --notify command failed: {error}"));
            }
        });
    }
}

fn answer(host: &Host, id: &str, choice: Choices) -> Result<()> {
    let (record, request) = waiting(host).find(|(_, request)| request.id == id).with_context(|| {
        format!("no request {} is waiting; it may have expired. See `palisade requests`", display::quoted(id))
    })?;
    let answer = match choice {
        Choices::Once => Answer::Once,
        Choices::Run => Answer::Run,
        Choices::Always => store(host, &record, &request.subject).map(|()| Answer::Always)?,
        Choices::No => Answer::No,
    };
    record.command(&control::Command::Answer { id: request.id, answer })?;
    Ok(output::print_line(format!("{}, {}: {}", record.run.name, answer.words(), first_line(&request.subject.text())))?)
}

/// For the project or the long-lived sandbox that asked, wherever the operator is.
fn store(host: &Host, record: &Record, subject: &Subject) -> Result<()> {
    let name = &record.run.name;
    match subject {
        Subject::Connection(blocked) => {
            let choice = match record.run.root().filter(|_| target::is_run(record)) {
                Some(root) => Choice::ProjectAt(root.to_owned()),
                None => Choice::Sandbox(name.parse().map_err(anyhow::Error::msg)?),
            };
            let mut more = AccessSettings::default();
            more.egress_allow.extend(blocked.entry.clone());
            more.allow_addresses.extend(blocked.exemption.clone());
            Target::find(host, choice)?.change(|access| access.overlay(more)).map(drop)
        }
        Subject::Call(call) => {
            let owner = if target::is_run(record) { record.owner().into() } else { host.state.sandboxes().join(name) };
            Denial::in_sandbox(call.clone(), &owner).allow(false)
        }
    }
}
