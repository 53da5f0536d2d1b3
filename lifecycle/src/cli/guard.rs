//! `palisade guard`.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use palisade_guard::{Guard, Step, Verdict};
use palisade_policies::guard::{Action, RuleId};
use palisade_policies::text::{decode, printable};
use palisade_project::tree::Tree;
use palisade_project::unmatched::{self, Unmatched};
use palisade_system::display;
use serde_json::{Value, json};

use super::context::guard_here;
use super::{guard_records, hook_install, output};
use crate::terminal::print_notice;

/// A longer line is shown from a little before the part that is underlined.
const LINE_WIDTH: usize = 100;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Install the guard's hook in an agent's settings
    Install(hook_install::Install),
    /// Remove the guard's hook from an agent's settings
    Uninstall(hook_install::Target),
    /// Allow a tool call that the guard denied
    Allow(guard_records::Allow),
    /// Show the guard's denials and warnings
    Log(guard_records::Log),
    /// Scan staged changes for credentials; exit 1 if any are found
    Scan(guard_records::Scan),
    /// Judge the tool call on standard input; this is the command that agents' hooks run
    Hook {
        /// Ignore the user's settings, since the agent could edit them
        #[arg(long)]
        managed: bool,
    },
    /// Check a shell command without running it; exit 1 if it would be denied
    Check(Subject),
    /// Show what a shell command would do, and which rules that breaks
    Explain(Subject),
    /// List the guard's rules, each with its action under the current settings
    Rules {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print the reference page of the built-in rules, in Markdown
        #[arg(long, conflicts_with = "json")]
        markdown: bool,
    },
    /// Validate the guard's settings, and test your custom rules against their examples
    Test,
}

#[derive(Args)]
pub(super) struct Subject {
    /// The shell command, as one argument; `-` reads it from standard input
    command: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    let (text, passed) = match command {
        Command::Hook { managed } => return Ok(palisade_hook::serve(managed)),
        Command::Install(arguments) => return hook_install::install(&arguments),
        Command::Uninstall(arguments) => return hook_install::uninstall(&arguments),
        Command::Allow(arguments) => return guard_records::allow(&arguments),
        Command::Log(arguments) => return guard_records::log(&arguments),
        Command::Scan(arguments) => return guard_records::scan(arguments),
        Command::Check(subject) => {
            let verdict = guard_here()?.check(&subject.text()?);
            let message = verdict.message();
            let text = if message.is_empty() { "allow".into() } else { message };
            (
                if subject.json { output::json_line(&verdict_json(&verdict)) } else { text },
                verdict.action() < Action::Ask,
            )
        }
        Command::Explain(subject) => {
            let command = subject.text()?;
            let verdict = guard_here()?.explain(&command);
            (
                if subject.json { output::json_line(&verdict_json(&verdict)) } else { explanation(&command, &verdict) },
                true,
            )
        }
        Command::Rules { markdown: true, .. } => (palisade_guard::reference(), true),
        Command::Rules { json, .. } => (rules(&guard_here()?, json), true),
        Command::Test => test(&guard_here()?),
    };
    match writeln!(io::stdout(), "{}", display::lines(text.trim_end())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

impl Subject {
    fn text(&self) -> Result<String> {
        if self.command != "-" {
            return Ok(self.command.clone());
        }
        let mut bytes = Vec::new();
        // More than the guard takes, so that it is the guard that refuses.
        io::stdin().take(16 << 20).read_to_end(&mut bytes).context("cannot read the command")?;
        Ok(decode(&bytes).text.replace("\r\n", "\n"))
    }
}

fn word(action: Action) -> &'static str {
    match action {
        Action::Off => "allow",
        Action::Warn => "warn",
        Action::Ask => "ask",
        Action::Deny => "deny",
    }
}

fn verdict_json(verdict: &Verdict) -> Value {
    let step = |step: &Step| {
        let script = step.script.as_ref().map(|path| path.to_string_lossy());
        json!({"effect": step.effect, "start": step.span.start, "end": step.span.end, "script": script})
    };
    let findings = verdict.findings().iter().map(|finding| {
        json!({
            "rule": finding.rule,
            "action": finding.action,
            "step": step(&finding.step),
            "reason": finding.reason,
            "alternative": finding.alternative,
        })
    });
    json!({
        "verdict": word(verdict.action()),
        "message": verdict.message(),
        "findings": findings.collect::<Value>(),
        "steps": verdict.steps().map(|each| step(&each)).collect::<Value>(),
    })
}

fn explanation(command: &str, verdict: &Verdict) -> String {
    let mut lines = Vec::new();
    for finding in verdict.findings() {
        lines.push(format!("{} [{}]", word(finding.action), finding.rule));
        lines.push(format!("{} {}", underlined(command, &finding.step.span), described(&finding.step)));
        lines.push(format!("  why:     {}", finding.reason));
        lines.extend(finding.alternative.iter().map(|alternative| format!("  instead: {alternative}")));
        lines.push(String::new());
    }
    lines.extend(verdict.notes());
    let mut steps: Vec<_> = verdict.steps().map(|step| format!("  {}", described(&step))).collect();
    steps.dedup();
    lines.push(format!("verdict: {}", word(verdict.action())));
    lines.extend((!steps.is_empty()).then(|| "effects:".to_owned()).into_iter().chain(steps));
    lines.join("\n")
}

fn described(step: &Step) -> String {
    let script = step.script.as_ref().map(|path| format!(" (through {})", printable(&path.to_string_lossy())));
    format!("{}{}", step.effect, script.unwrap_or_default())
}

/// The line on which `span` starts, with its number, and under it a row of carets.
fn underlined(command: &str, span: &Range<usize>) -> String {
    let start = command.floor_char_boundary(span.start);
    let line_start = command[..start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = command[start..].find('\n').map_or(command.len(), |at| start + at);
    let from = command.floor_char_boundary(line_start.max(start.saturating_sub(LINE_WIDTH / 2)));
    let to = command.floor_char_boundary(line_end.min(start + LINE_WIDTH));
    let end = command.floor_char_boundary(span.end.clamp(start, to));
    let width = |range: Range<usize>| printable(&command[range]).chars().count();
    let number = command[..start].matches('\n').count() + 1;
    let (indent, carets) = (" ".repeat(width(from..start)), "^".repeat(width(start..end).max(1)));
    format!("{number:>4} | {}\n     | {indent}{carets}", printable(&command[from..to]))
}

fn rules(guard: &Guard, as_json: bool) -> String {
    guard.problems().iter().for_each(|problem| print_notice(format_args!("{problem}")));
    let settings = guard.settings();
    let built_in = RuleId::ALL.iter().map(|id| palisade_guard::rule(*id));
    let built_in =
        built_in.map(|rule| (rule.id.name(), rule.action_under(settings), rule.reason, Some(rule.alternative)));
    let own =
        settings.custom.iter().map(|rule| (rule.id.as_str(), rule.action, &*rule.reason, rule.alternative.as_deref()));
    let all = built_in.chain(own);
    if as_json {
        let row = |(id, action, reason, alternative)| json!({"id": id, "action": action, "reason": reason, "alternative": alternative});
        return output::json_line(&all.map(row).collect());
    }
    let row = |(id, action, reason, _)| {
        format!("{id:<22} {:<5} {}\n", if action == Action::Off { "off" } else { word(action) }, printable(reason))
    };
    all.map(row).collect()
}

/// An entry that merely matches nothing may be meant for another project.
fn misspelt_secret_paths(guard: &Guard) -> Vec<String> {
    let (patterns, home, root) =
        (&guard.settings().secret_paths, std::env::home_dir().unwrap_or_default(), guard.root());
    let roots = Vec::from_iter(patterns.first().map(|_| root.to_owned()));
    let tree = Tree::walk(&roots, palisade_project::masks::listed_filter(patterns, &home, root));
    let entries = unmatched::find(patterns, &tree.secrets, &home, root);
    entries.iter().filter(|entry| !entry.near.is_empty()).map(Unmatched::notice).collect()
}

fn test(guard: &Guard) -> (String, bool) {
    let mut failures = guard.problems().to_vec();
    failures.extend(misspelt_secret_paths(guard));
    let mut count = 0;
    for rule in guard.settings().custom.iter().filter(|rule| rule.action != Action::Off) {
        let examples = rule.denies.iter().map(|example| (example, true));
        for (example, should_match) in examples.chain(rule.allows.iter().map(|example| (example, false))) {
            count += 1;
            let matches = guard.check(example).findings().iter().any(|finding| finding.rule == rule.id.as_str());
            if matches != should_match {
                let fault = if matches { "matches" } else { "does not match" };
                failures.push(format!("{}: {fault} `{}`", rule.id.as_str(), printable(example)));
            }
        }
    }
    let passed = failures.is_empty();
    failures.push(format!("{count} examples run, {} problems", failures.len()));
    (failures.join("\n"), passed)
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};
    use palisade_guard::{Environment, Guard, SettingsSource};

    /// What an agent on the host may run, at least with no flag. A new verb goes here, or among those that the guard denies.
    const FOR_AGENTS: &str = "attach, auth status, build, completions, compose, config schema, config show, cp, diff, doctor, \
        egress check, egress log, egress suggest, gateway status, git-maintenance, guard check, guard explain, guard hook, \
        guard log, guard rules, guard scan, guard test, harness, held list, held show, langfuse status, logs, man-pages, \
        node list, pause, port list, port withdraw, proxy, ps, remote exec, remote gc, remote list, remote summarize, restart, \
        resume, run, runs, sandbox backup, sandbox gc, sandbox list, sandbox metrics, sandbox recover, secret list, shell, start, \
        stop, task diff, task list, task restore, tool, verify, watch, workspace list";

    fn verbs(command: &Command) -> Vec<String> {
        let beneath = |verb: &Command| match verb.has_subcommands() {
            true => verbs(verb).iter().map(|rest| format!("{} {rest}", verb.get_name())).collect(),
            false => vec![verb.get_name().to_owned()],
        };
        command.get_subcommands().filter(|verb| !verb.is_hide_set()).flat_map(beneath).collect()
    }

    #[test]
    fn the_guard_knows_which_verbs_are_the_operators() {
        let project = tempfile::tempdir().unwrap();
        let settings = SettingsSource::Given(Default::default());
        let guard = Guard::new(project.path(), Environment::Fixed(Default::default()), settings);
        for verb in verbs(&crate::cli::Cli::command()) {
            let is_listed =
                FOR_AGENTS.split(", ").any(|listed| verb == listed || verb.starts_with(&format!("{listed} ")));
            assert_eq!(guard.check(&format!("palisade {verb}")).findings().is_empty(), is_listed, "{verb}");
        }
    }
}
