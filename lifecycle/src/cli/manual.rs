//! `palisade completions` and `man-pages`

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;

use super::Cli;
use crate::os::disk;
use crate::report::{self, say};

/// A shell would offer the hidden verbs too. Those that have any below them take no arguments of their own.
fn without_hidden_verbs(command: &Command) -> Command {
    if !command.get_subcommands().any(Command::is_hide_set) {
        return command.clone();
    }
    let shown = command.get_subcommands().filter(|verb| !verb.is_hide_set()).map(without_hidden_verbs);
    let version = command.get_version().map(String::from);
    let named = Command::new(command.get_name().to_owned()).about(command.get_about().cloned().unwrap_or_default());
    version.into_iter().fold(named, Command::version).subcommands(shown)
}

/// A shell offers files for any value of which it knows nothing.
fn with_files_for_paths_only(command: Command) -> Command {
    let hint = |argument: Arg| {
        let is_unknown = argument.get_action().takes_values() && argument.get_value_hint() == ValueHint::Unknown;
        if is_unknown && !argument.is_positional() { argument.value_hint(ValueHint::Other) } else { argument }
    };
    command.mut_args(hint).mut_subcommands(with_files_for_paths_only)
}

pub(super) fn completions(shell: Shell) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    let mut command = with_files_for_paths_only(without_hidden_verbs(&Cli::command()));
    clap_complete::generate(shell, &mut command, "palisade", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(verb: &Command, folder: &Path) -> Result<()> {
    verb.get_subcommands().filter(|below| !below.is_hide_set()).try_for_each(|below| write_pages(below, folder))?;
    let (page, mut text) = (clap_mangen::Man::new(verb.clone()), Vec::new());
    page.render(&mut text)?;
    disk::write(&folder.join(page.get_filename()), &text, 0o644)
}

pub(super) fn man_pages(folder: &Path) -> Result<ExitCode> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write to {}", report::path(folder)))?;
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    write_pages(&top, folder)?;
    say(format_args!("the pages are in {}", report::path(folder)));
    Ok(ExitCode::SUCCESS)
}
