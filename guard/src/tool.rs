//! A tool call, whichever agent made it.

use palisade_effects::effect::{Effect, WriteMode};
use palisade_effects::value::Value;
use palisade_eval::{Call, Evaluation, exec, fs};
use palisade_shell::limits;

#[derive(Debug, Eq, PartialEq)]
pub(crate) enum ToolCall {
    Shell(String),
    PowerShell(String),
    /// A program and its arguments, with no shell.
    Program(Vec<String>),
    Read(String),
    Write(String, WriteMode),
    Delete(String),
    Move {
        from: String,
        to: String,
    },
    Search {
        pattern: String,
        path: String,
        glob: Option<String>,
        ignores_case: bool,
    },
    /// In the format of Codex's `apply_patch`.
    Patch(String),
    Sql(String),
    /// With the tool's input, which says which one.
    MergePullRequest(String),
}

impl ToolCall {
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Shell(text) | Self::PowerShell(text) | Self::Patch(text) | Self::Sql(text) => text.clone(),
            Self::Program(words) => words.iter().map(|word| palisade_shell::quote(word)).collect::<Vec<_>>().join(" "),
            Self::MergePullRequest(which) => format!("(merge) {which}"),
            Self::Read(file) => format!("(read) {file}"),
            Self::Write(file, WriteMode::Replace) => format!("(write) {file}"),
            Self::Write(file, _) => format!("(edit) {file}"),
            Self::Delete(file) => format!("(delete) {file}"),
            Self::Move { from, to } => format!("(move) {from} to {to}"),
            Self::Search { pattern, path, glob, .. } => {
                format!("(search) {pattern} in {path} {}", glob.as_deref().unwrap_or_default()).trim_end().into()
            }
        }
    }

    pub(crate) fn evaluate(&self, evaluation: &mut Evaluation) {
        let words = |words: &[&str]| words.iter().map(|&word| word.into()).collect::<Vec<Value>>();
        match self {
            Self::Shell(text) | Self::PowerShell(text) if text.len() > limits::SOURCE_BYTES => {
                evaluation.budget().exhaust()
            }
            // A shell drops NUL from a script, and in the evaluator it would be an unknown part.
            Self::Shell(text) if text.contains('\0') => evaluation.shell_command(&text.replace('\0', "")),
            Self::Shell(text) => evaluation.shell_command(text),
            Self::PowerShell(text) => {
                evaluation.tool(|call| palisade_programs::powershell(call, &text.as_str().into()))
            }
            Self::Program(command) => evaluation
                .tool(|call| exec::run(call, &command.iter().map(|word| word.as_str().into()).collect::<Vec<_>>())),
            Self::Read(file) => evaluation.tool(|call| {
                let file = path(call, file);
                let content = fs::read(call, &file);
                call.print(&content);
            }),
            Self::Write(file, mode) => evaluation.tool(|call| {
                let file = path(call, file);
                fs::write(call, &file, &Value::unknown(), *mode);
            }),
            Self::Delete(file) => evaluation.tool(|call| {
                let file = path(call, file);
                let recursive = fs::is_directory(call, &file);
                fs::delete(call, &file, recursive);
            }),
            Self::Move { from, to } => evaluation.tool(|call| {
                let command = [words(&["mv", "--"]), vec![path(call, from), path(call, to)]].concat();
                exec::run(call, &command);
            }),
            Self::Search { pattern, path: root, glob, ignores_case } => evaluation.tool(|call| {
                let mut command = words(&["rg", "--hidden", if *ignores_case { "-i" } else { "-s" }, "-e", pattern]);
                let globs = glob.iter().flat_map(|glob| glob.split(|c| c == ' ' || (c == ',' && !glob.contains('{'))));
                globs.for_each(|glob| command.append(&mut words(&["-g", glob])));
                command.extend(["--".into(), path(call, root)]);
                exec::run(call, &command);
            }),
            Self::MergePullRequest(_) => evaluation.tool(|call| call.record(Effect::MergePullRequest)),
            Self::Patch(patch) => evaluation.tool(|call| palisade_programs::apply_patch(call, patch)),
            Self::Sql(statements) => evaluation.tool(|call| palisade_programs::sql(call, statements)),
        }
    }
}

fn path(call: &mut Call, text: &str) -> Value {
    palisade_programs::with_home(call, &text.into())
}
