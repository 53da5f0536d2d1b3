//! `palisade diff`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use palisade_journal::diff::{self, BinaryPatches, Body, Diff, FileChange, LineKind, quoted};
use palisade_journal::history::History;
use palisade_policies::text::printable;
use palisade_secrets::{holds_secret, line_holds_secret};
use palisade_system::display;
use serde_json::{Value, json};

use super::journal::{Choice, Here, count, first_line, title, why_none};
use super::output;
use super::task::lookup::{self, Meant};
use super::task::{self, Form};
use crate::terminal::print_notice;

const BAR_WIDTH: usize = 40;

#[derive(clap::Args)]
#[command(override_usage = "palisade diff [OPTIONS] [RUN|TASK] [PATH]...")]
#[command(after_help = "Without RUN, shows the latest run that changed something. For a task, shows all of its work.")]
pub(super) struct Arguments {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    form: Form,
}

pub(super) fn run(mut arguments: Arguments) -> Result<ExitCode> {
    match lookup::find(&arguments.choice)? {
        Some((host, Meant::Task(task))) if !arguments.choice.has_steps() => {
            let paths = Vec::from_iter(arguments.choice.words.iter().skip(1).map(Into::into));
            return task::show_diff(&host, &task, &paths, &arguments.form).map(|()| ExitCode::SUCCESS);
        }
        Some((host, Meant::Task(task))) => {
            arguments.choice.words.remove(0);
            lookup::change_to(&task, &host)?;
        }
        Some((host, Meant::RunOf(task))) => lookup::change_to(&task, &host)?,
        Some((_, Meant::Dropped(tasks, name))) if !arguments.choice.words.is_empty() => _ = tasks.get(&name)?,
        _ => {}
    }
    let Form { stat, binary, json } = arguments.form;
    let here = Here::find("diff")?;
    let (journal, is_secret) = (here.journal(), |name: &Path| here.is_secret(name));
    let surroundings = here.surroundings(&is_secret);
    let (named, selection) = here.choose(&journal, &arguments.choice)?;
    let history = match named {
        Some(recorded) => Some(History::of(&journal, recorded, surroundings)?),
        // A step's number means nothing in an earlier run.
        None => diff::latest(&journal, &selection.for_choosing_a_run(), surroundings)?,
    };
    let Some(history) = history else {
        let why = why_none(&arguments.choice, journal.runs.len());
        bail!("there is no change to show in {}; {why}", display::path(here.guard.root()));
    };
    history.check(&selection)?;
    let diff = Diff::of(&history, &selection);
    if json {
        output::print_json(&as_json(&diff, &history))?;
        return Ok(ExitCode::SUCCESS);
    }
    let nothing = if diff.is_empty() { "; there is no change to show" } else { "" };
    print_notice(format_args!("{}: {}{nothing}", title(&history), first_line(&history.recorded.run.info.command)));
    history.unsaved(&selection).into_iter().for_each(print_notice);
    let mut printer = Printer::new();
    printer.notes(&diff, &history, stat)?;
    if stat { printer.stat(&diff, &history) } else { printer.patch(&diff, &history, binary) }?;
    printer.output.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn as_json(diff: &Diff, history: &History) -> Value {
    let text = |name: &Path| name.to_string_lossy().into_owned();
    let file = |change: &FileChange| {
        let body = change.body(history);
        let [old_mode, new_mode] = change.modes().map(|mode| mode.map(|mode| format!("{mode:o}")));
        let lines = |kind| matches!(body, Body::Text(_)).then(|| body.count(kind));
        json!({
            "path": text(change.name), "oldPath": change.old_name.map(text), "status": change.status(), "kind": change.kind(),
            "oldMode": old_mode, "newMode": new_mode, "added": lines(LineKind::Added), "removed": lines(LineKind::Removed),
            "binary": matches!(body, Body::Binary), "secret": matches!(body, Body::Secret),
        })
    };
    let run = &history.recorded.run;
    json!({
        "id": run.id, "time": run.info.started, "call": run.info.command, "live": history.recorded.is_live(),
        "files": Vec::from_iter(diff.files.iter().chain(&diff.settings).map(file)),
        "git": diff.git,
        "unknown": Vec::from_iter(diff.unknown.iter().map(|(name, why)| json!({"path": text(name), "reason": why}))),
        "held": Vec::from_iter(diff.held.iter().map(|name| text(name))),
    })
}

/// A pipe gets the files' own bytes, for `git apply`. A terminal gets nothing that it would act on.
pub(super) struct Printer<W = BufWriter<io::StdoutLock<'static>>> {
    output: W,
    is_terminal: bool,
    has_colour: bool,
}

impl Printer {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal();
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
            || std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        Self { output: BufWriter::new(io::stdout().lock()), is_terminal, has_colour: is_terminal && !is_plain }
    }

    /// For what a person is to judge, wherever it is piped.
    pub(super) fn for_review() -> Self {
        Self { is_terminal: true, ..Self::new() }
    }

    /// What git has printed.
    pub(super) fn gits(mut self, text: &[u8], is_patch: bool) -> io::Result<()> {
        for line in text.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line)) {
            self.line(if is_patch { kind_of(&String::from_utf8_lossy(line)) } else { LineKind::Context }, line)?;
        }
        self.output.flush()
    }

    pub(super) fn hunks(mut self, old: &[u8], new: &[u8]) -> io::Result<()> {
        palisade_journal::diff::hunks(old, new).iter().try_for_each(|(kind, line)| self.line(*kind, line))?;
        self.output.flush()
    }
}

/// The whole of `diff` as plain text, with no control character in it.
pub(super) fn as_text(diff: &Diff, history: &History) -> io::Result<String> {
    let mut printer = Printer { output: Vec::new(), is_terminal: true, has_colour: false };
    printer.notes(diff, history, false).and_then(|()| printer.patch(diff, history, false))?;
    Ok(String::from_utf8_lossy(&printer.output).into())
}

/// That of a line of [`as_text`].
pub(super) fn kind_of(line: &str) -> LineKind {
    match line.as_bytes() {
        _ if ["diff --git ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null"]
            .iter()
            .any(|it| line.starts_with(it)) =>
        {
            LineKind::Header
        }
        [b'@', ..] => LineKind::Hunk,
        [b'+', ..] => LineKind::Added,
        [b'-', ..] => LineKind::Removed,
        _ => LineKind::Context,
    }
}

impl<W: Write> Printer<W> {
    fn paint(&self, kind: LineKind, text: &str) -> String {
        let code = match kind {
            LineKind::Header => "1",
            LineKind::Hunk => "36",
            LineKind::Removed => "31",
            LineKind::Added => "32",
            LineKind::Context => return text.into(),
        };
        if self.has_colour { format!("\x1b[{code}m{text}\x1b[m") } else { text.into() }
    }

    fn line(&mut self, kind: LineKind, line: &[u8]) -> io::Result<()> {
        if !self.is_terminal {
            return self.output.write_all(line).and_then(|()| self.output.write_all(b"\n"));
        }
        let safe = Vec::from_iter(String::from_utf8_lossy(line).split('\t').map(|part| printable(part).into_owned()));
        writeln!(self.output, "{}", self.paint(kind, &safe.join("\t")))
    }

    /// `git apply` passes over such a line.
    fn note(&mut self, text: &str) -> io::Result<()> {
        self.line(LineKind::Context, format!("# {}", printable(text)).as_bytes())
    }

    fn notes(&mut self, diff: &Diff, history: &History, is_short: bool) -> io::Result<()> {
        diff.git.iter().try_for_each(|line| self.note(&format!("git: {line}")))?;
        for change in &diff.settings {
            self.note(&format!("git: {} was {}", quoted("", change.name), change.status()))?;
            if let Body::Text(lines) = change.body(history)
                && !is_short
            {
                for (kind, line) in lines {
                    // A remote's address or a header can hold a token.
                    let line = String::from_utf8_lossy(&line);
                    let text = line.get(1..).unwrap_or_default();
                    let is_secret =
                        holds_secret(text) || line_holds_secret(text) || text.to_lowercase().contains("extraheader");
                    let shown =
                        if is_secret { format!("{}[a secret]", &line[..line.len() - text.len()]) } else { line.into() };
                    self.line(kind, format!("#   {shown}").as_bytes())?;
                }
            }
        }
        diff.unknown
            .iter()
            .try_for_each(|(name, why)| self.note(&format!("{} is not shown: {why}", quoted("", name))))?;
        if !diff.held.is_empty() {
            let names = Vec::from_iter(diff.held.iter().map(|name| quoted("", name)));
            self.note(&format!(
                "held, and not in the project: {}. See `palisade held show`",
                display::short_list(&names, 8)
            ))?;
        }
        Ok(())
    }

    fn patch(&mut self, diff: &Diff, history: &History, with_binary: bool) -> io::Result<()> {
        let binary = with_binary.then(|| BinaryPatches::of(history));
        for change in shown(diff) {
            let body = change.body(history);
            if let Some(words) = in_words(change, &body) {
                self.note(&format!("{}: {words}", name_of(change)))?;
                continue;
            }
            let mut header = change.header(&body);
            if let Some(Ok(lines)) = binary.as_ref().filter(|_| matches!(body, Body::Binary)).map(|it| it.lines(change))
            {
                header.splice(header.len() - 1.., lines);
            }
            header.iter().try_for_each(|line| self.line(LineKind::Header, line.as_bytes()))?;
            if let Body::Text(lines) = &body {
                lines.iter().try_for_each(|(kind, line)| self.line(*kind, line))?;
            }
        }
        Ok(())
    }

    fn stat(&mut self, diff: &Diff, history: &History) -> io::Result<()> {
        let row = |change: &FileChange| {
            let (body, [old, new]) = (change.body(history), change.sizes());
            let binary = matches!(body, Body::Binary).then(|| format!("Bin {old} -> {new} bytes"));
            (
                name_of(change),
                in_words(change, &body).or(binary),
                body.count(LineKind::Added),
                body.count(LineKind::Removed),
            )
        };
        let rows = Vec::from_iter(shown(diff).map(row));
        let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0).min(80);
        let most = rows.iter().map(|row| row.2 + row.3).max().unwrap_or(0);
        for (name, words, added, removed) in &rows {
            let bar = |kind, mark: &str, lines: usize| {
                self.paint(kind, &mark.repeat((lines * BAR_WIDTH).div_ceil(most.max(BAR_WIDTH))))
            };
            let bars = bar(LineKind::Added, "+", *added) + &bar(LineKind::Removed, "-", *removed);
            let lines = format!("{:>digits$} {bars}", added + removed, digits = most.to_string().len());
            writeln!(self.output, " {name:width$} | {}", words.as_ref().unwrap_or(&lines).trim_end())?;
        }
        let (added, removed) = rows.iter().fold((0, 0), |sum, row| (sum.0 + row.2, sum.1 + row.3));
        let (files, added, removed) =
            (count(rows.len(), "file"), count(added, "insertion"), count(removed, "deletion"));
        if rows.is_empty() { Ok(()) } else { writeln!(self.output, " {files} changed, {added}(+), {removed}(-)") }
    }
}

/// As in git, a folder that came or went with something in it has no line of its own.
fn shown<'a>(diff: &'a Diff) -> impl Iterator<Item = &'a FileChange<'a>> {
    let names = diff.files.iter().flat_map(|change| change.old_name.into_iter().chain([change.name]));
    let filled = std::collections::HashSet::<&Path>::from_iter(names.filter_map(Path::parent));
    diff.files.iter().filter(move |it| it.kind() != "folder" || it.status() == "modified" || !filled.contains(it.name))
}

fn name_of(change: &FileChange) -> String {
    let name = if change.name == "" { ".".into() } else { quoted("", change.name) };
    change.old_name.map_or(name.clone(), |old| format!("{} => {name}", quoted("", old)))
}

/// For a change that has no patch.
fn in_words(change: &FileChange, body: &Body) -> Option<String> {
    match (body, change.modes()) {
        (Body::Text(_) | Body::Binary, _) => None,
        (Body::Secret, _) => Some(format!("secret file {}; its values are not shown", change.status())),
        (Body::Missing, _) => Some(format!("{}; its content is no longer in the store", change.status())),
        (Body::Special, [Some(old), Some(new)]) => Some(format!("{}, mode {old:o} to {new:o}", change.kind())),
        (Body::Special, _) => Some(format!("{} {}", change.kind(), change.status())),
    }
}
