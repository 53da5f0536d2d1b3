//! Puts the guard's hook into an agent's settings, in a form that fails closed, and takes it out again.

pub mod apply;
pub mod codex;
pub mod codex_trust;
pub mod harness;
pub mod hermes;
pub mod json;
pub mod trial;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_system::display::quoted;
use serde_json::Value;

pub use self::harness::{Harness, Scope};

/// Seconds that an agent gives the hook. The hook gives up and refuses well before that.
const TIMEOUT: i64 = 30;
const FAILED: &str = "The Palisade guard refused or failed; see palisade doctor.";

#[derive(Clone, Copy)]
pub struct Hook<'a> {
    pub program: &'a Path,
    /// A managed hook takes no loosening from the user's files or environment.
    pub managed: bool,
}

impl Hook<'_> {
    fn words(&self) -> Vec<String> {
        let arguments = ["guard", "hook"].into_iter().chain(self.managed.then_some("--managed"));
        [self.program.to_string_lossy().into_owned()].into_iter().chain(arguments.map(String::from)).collect()
    }

    fn command_line(&self) -> String {
        self.words().iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
    }

    /// For agents that run the tool when a hook crashes or is missing: any failure becomes their blocking status.
    fn shell_command(&self) -> String {
        self.command_line() + &or_refuse()
    }
}

fn or_refuse() -> String {
    format!(" || {{ echo '{FAILED}' >&2; exit 2; }}")
}

/// Whether `command` is the bare hook or a form that we write. Whatever does more than that is the user's.
fn is_ours(command: &str) -> bool {
    let command = command.trim();
    let bare = command.strip_prefix(&hermes::wrapper()).or_else(|| command.strip_suffix(&or_refuse()));
    plain_words(bare.unwrap_or(command)).is_some_and(|words| match words.as_slice() {
        [program, arguments @ ..] => {
            Path::new(program).ends_with("palisade")
                && (arguments == ["guard", "hook"] || arguments == ["guard", "hook", "--managed"])
        }
        [] => false,
    })
}

/// The words of one simple shell command, without their quotes.
fn plain_words(command: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut characters = command.chars();
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => word.push(c),
            (_, '\\') => word.push(characters.next()?),
            (None, '\'' | '"') => quote = Some(c),
            (None, ' ' | '\t') => words.extend((!word.is_empty()).then(|| std::mem::take(&mut word))),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '`' | '\n') => return None,
            _ => word.push(c),
        }
    }
    words.push(word);
    quote.is_none().then_some(words)
}

/// In each file that is ours alone.
const SIGNATURE: &str = "Written by `palisade guard install`";

fn require_ours(text: &str) -> Result<()> {
    ensure!(text.is_empty() || text.contains(SIGNATURE), "Palisade did not write it; move it away");
    Ok(())
}

/// One file of an agent's wiring.
pub struct Part {
    pub path: PathBuf,
    pub form: Form,
}

impl Part {
    /// Whether its agent only reads it.
    pub fn is_ours_alone(&self) -> bool {
        self.path.iter().any(|name| Path::new(name).file_stem().is_some_and(|stem| stem == "palisade"))
    }
}

pub enum Form {
    Json(json::Hooks),
    /// Codex's `requirements.toml`, with this shell command.
    Requirements(String),
    /// Hermes's `config.yaml` and its list of approved hooks, with this command.
    HermesConfig(String),
    HermesConsent(String),
    /// A file that is ours alone.
    Whole(String),
}

impl Form {
    /// `text` with our hook in it once. An absent file is empty text.
    pub fn with_hook(&self, text: &str) -> Result<String> {
        match self {
            Self::Json(hooks) => hooks.add(text),
            Self::Requirements(command) => codex::add(text, command),
            Self::HermesConfig(command) => hermes::add(text, command),
            Self::HermesConsent(command) => hermes::set_consent(text, Some(command)),
            Self::Whole(content) => require_ours(text).map(|()| content.clone()),
        }
    }

    /// Empty if nothing else is left.
    pub fn without_hook(&self, text: &str) -> Result<String> {
        match self {
            Self::Json(hooks) => hooks.remove(text),
            Self::Requirements(_) => codex::remove(text),
            Self::HermesConfig(_) => hermes::remove(text),
            Self::HermesConsent(_) => hermes::set_consent(text, None),
            Self::Whole(_) => require_ours(text).map(|()| String::new()),
        }
    }

    /// The program and arguments that the agent would start before a tool call, if `text` has our hook.
    pub fn installed(&self, text: &str) -> Result<Option<Vec<String>>> {
        let in_shell = |command: String| vec!["/bin/sh".into(), "-c".into(), command];
        Ok(match self {
            Self::Json(hooks) => hooks.find(text)?.map(|handler| match json::words(&handler) {
                words if handler["args"].is_array() => words,
                words => in_shell(words.join(" ")),
            }),
            Self::Requirements(_) => codex::find(text)?.map(in_shell),
            Self::HermesConfig(_) => hermes::find(text)?.map(|command| in_shell(format!("exec {command}"))),
            Self::HermesConsent(_) => None,
            Self::Whole(_) => text.lines().find_map(|line| {
                let words: Value = serde_json::from_str(line.strip_prefix("const HOOK = ")?.strip_suffix(';')?).ok()?;
                serde_json::from_value(words).ok()
            }),
        })
    }
}
