//! `palisade guard hook`: the guard's verdict, and around it the operator's grants, the log and checkpoints.
//!
//! A call that is allowed and deletes nothing touches none of those.

pub mod grants;
pub mod install;
pub mod log;
pub mod redaction;
pub mod switches;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use palisade_guard::{Answer, Call, Environment, Event, Guard, SettingsSource, Verdict};
use palisade_journal::checkpoint;
use palisade_journal::checkpoint::gather::DeleteTarget;
use palisade_journal::records::GuardRecords;
use palisade_policies::guard::Action;
use palisade_policies::text::printable;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths;

use self::install::trial::TRIAL_CALL;
use self::log::{Cause, Entry};

/// The hook runs before every tool call, so it does not wait for clap to build the command line.
pub fn before_clap(operator: Operator) -> Option<ExitCode> {
    let arguments: Vec<OsString> = env::args_os().take(5).collect();
    let (program, arguments) = arguments.split_first()?;
    if Path::new(program).ends_with("cc-safety-net") {
        if arguments.first().is_some_and(|word| word == "hook" || word == "--claude-code") {
            return Some(serve(false));
        }
        operator.notify("under this name, only `hook --claude-code` works; run `palisade guard --help` for the rest");
        return Some(ExitCode::from(2));
    }
    match arguments {
        [noun, verb] if noun == "guard" && verb == "hook" => Some(serve(false)),
        [noun, verb, flag] if noun == "guard" && verb == "hook" && flag == "--managed" => Some(serve(true)),
        _ => None,
    }
}

pub fn serve(managed: bool) -> ExitCode {
    palisade_guard::serve(|event| {
        let managed = managed || sandbox_paths::in_sandbox();
        let is_off = !managed && switches::off_switch(&variable).is_some();
        match event {
            Event::Call(call) if is_off => call.reply(Action::Off, String::new()),
            Event::Output(_) if is_off => Answer::Silent,
            Event::Call(call) => Judged::new(&call, &guard_in(call.directory(), managed), managed).answer(),
            Event::Output(output) => output.redact(&guard_in(output.directory(), managed)),
            _ => Answer::Refusal("this palisade does not know that kind of event".into()),
        }
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

/// The guard as the hook has it, under the settings and the environment.
pub fn guard_in(directory: &Path, managed: bool) -> Guard {
    let mut guard = Guard::new(
        directory,
        Environment::Inherited,
        if managed { SettingsSource::Managed } else { SettingsSource::Discovered },
    );
    switches::apply(guard.settings_mut(), &variable, managed);
    guard
}

struct Judged<'a> {
    call: &'a Call,
    guard: &'a Guard,
    verdict: Verdict,
    managed: bool,
}

impl<'a> Judged<'a> {
    fn new(call: &'a Call, guard: &'a Guard, managed: bool) -> Self {
        Self { call, guard, verdict: guard.judge_call(call), managed }
    }

    fn answer(&self) -> Answer {
        let (mut action, mut message) = (self.verdict.action(), self.verdict.message());
        let findings = self.verdict.matches().iter();
        let mut causes: Vec<Cause> =
            findings.map(|found| Cause { rule: found.rule.clone(), effect: found.step.effect.clone() }).collect();
        if self.verdict.is_over_limit() {
            causes.insert(0, Cause { rule: "limit".into(), effect: "is too large to be checked".into() });
        }
        if !causes.is_empty() {
            match self.record(action, causes) {
                Standing::Granted => (action, message) = (Action::Off, String::new()),
                Standing::Stands(remedy) if action >= Action::Ask => {
                    // Where the agent can ask, the operator may well say yes.
                    if let Some(Err(error)) = (action == Action::Ask).then(|| self.checkpoint()) {
                        message += &format!(
                            "\nThis could not be undone: no checkpoint could be made ({}).",
                            printable(&format!("{error:#}"))
                        );
                    }
                    return self.call.answer(&self.verdict, message + &remedy);
                }
                Standing::Stands(_) => {}
            }
        }
        let Err(error) = self.checkpoint() else { return self.call.reply(action, message) };
        let effect = "deletes what git could not restore, and no checkpoint could be made";
        match self.record(Action::Deny, vec![Cause { rule: "checkpoint".into(), effect: effect.into() }]) {
            Standing::Granted => self.call.reply(action, message),
            Standing::Stands(remedy) => {
                let why = printable(&format!("{error:#}")).into_owned();
                let is_full = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::StorageFull;
                let instead = if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_full) {
                    "Ask the operator to make room on the disk that holds Palisade's state."
                } else {
                    "Name the files to delete, and fewer of them at a time."
                };
                self.call.reply(
                    Action::Deny,
                    format!("Palisade denied this call [checkpoint]: it {effect}: {why}. Instead: {instead}{remedy}"),
                )
            }
        }
    }

    /// Whatever happens to the log, the verdict is the same.
    fn record(&self, action: Action, causes: Vec<Cause>) -> Standing {
        if self.call.id() == Some(TRIAL_CALL) {
            return Standing::Stands(String::new());
        }
        let Ok(records) = GuardRecords::for_hook(self.guard.root(), self.managed) else {
            return Standing::Stands(String::new());
        };
        let mut entry = Entry::new(self.call, self.guard, action, causes, self.managed);
        let is_granted = action >= Action::Ask && grants::redeem(&records, &entry, self.call.id());
        if is_granted {
            entry.action = log::Outcome::Granted;
        }
        let _ = log::append(&records.folder, &entry);
        if is_granted {
            return Standing::Granted;
        }
        let is_masked =
            sandbox_paths::in_sandbox() && ["secret-print", "secret-overwrite"].contains(&entry.rule.as_str());
        let mask = if is_masked {
            "\nThis sandbox also masks secret files; to show one, the operator starts it with --expose FILE."
        } else {
            ""
        };
        Standing::Stands(format!(
            "{mask}\nIf this is a mistake, ask the operator to run: palisade guard allow {}",
            entry.id
        ))
    }

    fn checkpoint(&self) -> anyhow::Result<()> {
        let losses = self.guard.losses(&self.verdict);
        if losses.is_empty() || self.guard.settings().checkpoints == Some(false) {
            return Ok(());
        }
        let targets: Vec<DeleteTarget> = losses
            .iter()
            .map(|loss| DeleteTarget { path: loss.path(), takes: Box::new(|file| loss.takes(file)) })
            .collect();
        let describe = || redaction::for_log(&self.call.text(), &self.guard.scanner());
        checkpoint::take(self.guard.root(), &targets, describe, Vec::new()).map(drop)
    }
}

enum Standing {
    Granted,
    /// With the line that tells how to lift it.
    Stands(String),
}
