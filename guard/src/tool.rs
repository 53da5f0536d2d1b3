//! A tool call, whichever agent made it.

use crate::effect::{Effect, WriteMode};
use crate::eval::{Call, Evaluator};
use crate::limits;
use crate::programs;
use crate::value::Value;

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
            Self::Program(words) => words.iter().map(|word| crate::shell::quote(word)).collect::<Vec<_>>().join(" "),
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

    pub(crate) fn evaluate(&self, evaluator: &mut Evaluator) {
        let words = |words: &[&str]| words.iter().map(|&word| word.into()).collect::<Vec<Value>>();
        match self {
            Self::Shell(text) | Self::PowerShell(text) if text.len() > limits::SOURCE_BYTES => {
                evaluator.disk.budget.exhaust()
            }
            // A shell drops NUL from a script, and in the evaluator it would be an unknown part.
            Self::Shell(text) if text.contains('\0') => evaluator.shell_command(&text.replace('\0', "")),
            Self::Shell(text) => evaluator.shell_command(text),
            Self::PowerShell(text) => evaluator.tool(|call| programs::powershell::script(call, &text.as_str().into())),
            Self::Program(command) => {
                evaluator.tool(|call| call.run(&command.iter().map(|word| word.as_str().into()).collect::<Vec<_>>()))
            }
            Self::Read(file) => evaluator.tool(|call| {
                let file = path(call, file);
                let content = call.read(&file);
                call.print(&content);
            }),
            Self::Write(file, mode) => evaluator.tool(|call| {
                let file = path(call, file);
                call.write(&file, &Value::unknown(), *mode);
            }),
            Self::Delete(file) => evaluator.tool(|call| {
                let file = path(call, file);
                let recursive = call.is_directory(&file);
                call.delete(&file, recursive);
            }),
            Self::Move { from, to } => evaluator.tool(|call| {
                let command = [words(&["mv", "--"]), vec![path(call, from), path(call, to)]].concat();
                call.run(&command);
            }),
            Self::Search { pattern, path: root, glob, ignores_case } => evaluator.tool(|call| {
                let mut command = words(&["rg", "--hidden", if *ignores_case { "-i" } else { "-s" }, "-e", pattern]);
                let globs = glob.iter().flat_map(|glob| glob.split(|c| c == ' ' || (c == ',' && !glob.contains('{'))));
                globs.for_each(|glob| command.append(&mut words(&["-g", glob])));
                command.extend(["--".into(), path(call, root)]);
                call.run(&command);
            }),
            Self::MergePullRequest(_) => evaluator.tool(|call| call.record(Effect::MergePullRequest)),
            Self::Patch(patch) => evaluator.tool(|call| programs::patch::apply(call, patch)),
            Self::Sql(statements) => evaluator.tool(|call| programs::database::sql(call, statements)),
        }
    }
}

fn path(call: &mut Call, text: &str) -> Value {
    programs::with_home(call, &text.into())
}
