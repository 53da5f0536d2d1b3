//! `palisade guard log`, `allow` and `scan`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use palisade_guard::Scope;
use palisade_hook::grants::Denial;
use palisade_hook::log::{Entry, Outcome, Reader};
use palisade_journal::records::GuardRecords;
use palisade_monitor::record::Kind;
use palisade_policies::settings::ProjectRecord;
use palisade_policies::text::printable;
use palisade_sandbox::long_lived::{self, Name};
use palisade_system::state::StateHome;
use palisade_system::{display, host, paths};
use serde_json::{Value, json};

use super::context::{current_directory, guard_here, open_registry};
use super::output::{self, succeeded};
use super::target;
use crate::cli::choices;
use crate::runtimes::RUNTIMES;
use crate::terminal::print_notice;

#[derive(Args)]
pub(super) struct Log {
    /// Show only entries for this rule
    #[arg(long)]
    rule: Option<String>,
    /// Show only entries with this outcome
    #[arg(long, value_parser = choices::log_outcome())]
    action: Option<Outcome>,
    /// Show only entries for this agent
    #[arg(long, value_parser = choices::harness())]
    agent: Option<palisade_hook::install::Harness>,
    /// Show only entries newer than this age (30m, 2h, 7d) or time (2026-01-31T09:00Z)
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Show only entries for the current project
    #[arg(long)]
    project: bool,
    /// Show only entries for this sandbox or run
    #[arg(long, value_name = "NAME", conflicts_with = "project")]
    sandbox: Option<Name>,
    /// Keep printing new entries
    #[arg(long, short)]
    follow: bool,
    /// Count the entries by rule
    #[arg(long, conflicts_with = "follow")]
    summary: bool,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        let length: SignedDuration =
            text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_sub(length.abs()).ok()
    };
    text.parse().ok().or_else(ago).ok_or("give a duration such as 2h, or a time such as 2026-01-31T09:00Z")
}

impl Log {
    fn wants(&self, entry: &Entry) -> bool {
        self.rule.as_ref().is_none_or(|rule| entry.findings.iter().any(|cause| cause.rule == *rule))
            && self.action.is_none_or(|action| entry.action == action)
            && self.agent.as_ref().is_none_or(|agent| entry.agent == agent.to_string())
            && self.since.is_none_or(|since| entry.time >= since)
    }
}

pub(super) fn log(arguments: &Log) -> Result<ExitCode> {
    let project = arguments.project.then(|| guard_here().map(|guard| guard.root().to_owned())).transpose()?;
    if project.is_none() {
        RUNTIMES.fetch_guard_logs();
    }
    let (mut reader, only) = (Reader::default(), arguments.sandbox.as_ref().map(records_of).transpose()?);
    loop {
        let mut entries = Vec::new();
        for records in only.clone().map_or_else(|| GuardRecords::visible(project.as_deref()), |only| Ok(vec![only]))? {
            entries.extend(reader.new_entries(&records.folder).into_iter().filter(|entry| arguments.wants(entry)));
            if !arguments.follow {
                reader = Reader::default();
            }
        }
        entries.sort_by_key(|entry| entry.time);
        let lines: Vec<String> = match (arguments.summary, arguments.json) {
            (true, as_json) => summary(&entries, as_json),
            (false, true) => entries.iter().map(|entry| output::json_line(&json!(entry))).collect(),
            (false, false) => entries.iter().map(line).collect(),
        };
        lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
        if !arguments.follow {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(Duration::from_millis(200));
    }
}

fn records_of(name: &Name) -> Result<GuardRecords> {
    let (host, registry) = open_registry()?;
    match target::any_run(&host, name)?.as_ref().map(|record| (record.owner(), &record.run.kind)) {
        Some((owner, Kind::Run { folders })) => Ok(GuardRecords::of(owner, folders)),
        _ if registry.entry(name.clone()).exists() => Ok(long_lived::guard_records(&registry.entry(name.clone()))),
        _ => bail!("no sandbox or run is called {name}; see `palisade runs --all`"),
    }
}

fn line(entry: &Entry) -> String {
    let action = json!(entry.action);
    let call: String = entry.call.chars().take(120).collect();
    let line =
        format!("{:.0}  {}  {:7}  {}  {call}", entry.time, entry.id, action.as_str().unwrap_or_default(), entry.rule);
    printable(&line).into_owned()
}

fn summary(entries: &[Entry], as_json: bool) -> Vec<String> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for rule in
        entries.iter().flat_map(|entry| entry.findings.iter().map(|cause| cause.rule.as_str()).collect::<BTreeSet<_>>())
    {
        *counts.entry(rule).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let row = |(rule, count)| {
        if as_json {
            output::json_line(&json!({"rule": rule, "count": count}))
        } else {
            format!("{count:6}  {}", printable(rule))
        }
    };
    counts.into_iter().map(row).collect()
}

#[derive(Args)]
pub(super) struct Allow {
    /// The call's ID, from the denial message or `palisade guard log`
    id: String,
    /// Allow the call only once
    #[arg(long)]
    once: bool,
    /// Revoke an earlier permission for the call
    #[arg(long, conflicts_with = "once")]
    revoke: bool,
    /// Allow the call in this sandbox, if it was denied in several places
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
    /// Allow the call in the current project, rather than in one of its long-lived sandboxes
    #[arg(long, conflicts_with = "sandbox")]
    project: bool,
}

impl Allow {
    fn denial(&self, state: &StateHome) -> Result<Denial> {
        let id = self.id.trim().to_lowercase();
        let project = self.project.then(|| guard_here().map(|guard| state.project_path(guard.root()))).transpose()?;
        let wanted = project.or(self.sandbox.as_ref().map(|name| state.sandboxes().join(name.as_str())));
        let find = || {
            let all = Denial::find(&id)?.into_iter();
            anyhow::Ok(Vec::from_iter(all.filter(|it| wanted.as_ref().is_none_or(|owner| *owner == it.owner))))
        };
        let mut found = find()?;
        if found.is_empty() {
            RUNTIMES.fetch_guard_logs();
            found = find()?;
        }
        let choices = String::from_iter(found.iter().map(|denial| {
            let (place, flag) = owner_words(&denial.owner, state);
            format!("\n  for {place}: palisade guard allow {id} {flag}")
        }));
        ensure!(found.len() < 2, "the same call was denied in several places; say which you mean:{choices}");
        found.pop().with_context(|| format!("no denial has the id {id}; see `palisade guard log`"))
    }
}

/// What to call the sandbox or the project with that folder, and the flag that chooses it.
fn owner_words(owner: &Path, state: &StateHome) -> (String, String) {
    let name = display::path(Path::new(owner.file_name().unwrap_or_default()));
    if owner.starts_with(state.sandboxes()) {
        return (format!("the sandbox {name}"), format!("--sandbox {name}"));
    }
    let root = ProjectRecord::read(owner).map_or(name, |record| display::path(&record.root));
    (format!("the project {root}"), "--project".into())
}

pub(super) fn allow(arguments: &Allow) -> Result<ExitCode> {
    host::refuse_inside_sandbox()?;
    let state = StateHome::open()?;
    let denial = arguments.denial(&state)?;
    let (place, flag) = owner_words(&denial.owner, &state);
    // A project's call has its directory to go by.
    let (whose, flag) =
        if flag == "--project" { Default::default() } else { (format!(", in {place}"), format!(" {flag}")) };
    let send = || RUNTIMES.send_grants(|folder| denial.is_kept_in(folder));
    let (entry, mut output) = (&denial.entry, io::stdout().lock());
    writeln!(output, "in {}{whose}", printable(&entry.cwd))?;
    entry.call.split('\n').try_for_each(|line| writeln!(output, "  | {}", printable(line)))?;
    entry
        .findings
        .iter()
        .try_for_each(|cause| writeln!(output, "it {} [{}]", printable(&cause.effect), printable(&cause.rule)))?;
    if arguments.revoke {
        denial.revoke().and_then(|()| send())?;
        writeln!(output, "This call is denied again.")?;
    } else {
        denial.allow(arguments.once).and_then(|()| send())?;
        let extent = if arguments.once { "once" } else { "from now on" };
        writeln!(
            output,
            "This call is allowed {extent}. To take that back: palisade guard allow {} --revoke{flag}",
            entry.id
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Args)]
pub(super) struct Scan {
    /// Files or folders to scan on disk [default: the staged changes]
    #[arg(group = "scope")]
    paths: Vec<PathBuf>,
    /// Scan every tracked file
    #[arg(long, group = "scope")]
    all: bool,
    /// Scan the changes in these commits, such as origin/main..HEAD
    #[arg(long, group = "scope", value_name = "RANGE")]
    commits: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn scan(arguments: Scan) -> Result<ExitCode> {
    let directory = current_directory()?;
    let guard = palisade_hook::guard_in(&directory, false);
    let scope = match arguments.commits {
        Some(range) => Scope::Commits(range),
        None if arguments.all => Scope::Tracked,
        None if arguments.paths.is_empty() => Scope::Staged,
        None => Scope::Paths(arguments.paths.iter().map(|path| paths::resolve(&directory.join(path))).collect()),
    };
    let top = palisade_system::git::work_tree_around(&directory);
    let top = top
        .or(matches!(scope, Scope::Paths(_)).then_some(&directory))
        .context("this folder is not in a git repository; name the files to scan")?;
    let leaks = guard.scanner().scan(top, &scope).context("cannot scan")?;
    if arguments.json {
        let rows =
            leaks.iter().map(|leak| json!({"file": leak.file.to_string_lossy(), "line": leak.line, "what": leak.what}));
        writeln!(io::stdout(), "{}", output::json_line(&rows.collect::<Value>()))?;
    } else {
        leaks.iter().try_for_each(|leak| writeln!(io::stdout(), "{leak}"))?;
        print_notice(if leaks.is_empty() {
            "no credential found"
        } else {
            "if a finding is not a real credential, put `palisade:allow` on its line or the line before"
        });
    }
    Ok(succeeded(leaks.is_empty()))
}
