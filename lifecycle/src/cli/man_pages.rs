//! `palisade man-pages`

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use palisade_system::terminal::say;
use palisade_system::{disk, display};

use super::Cli;

fn write_pages(verb: &Command, folder: &Path) -> Result<()> {
    verb.get_subcommands().filter(|below| !below.is_hide_set()).try_for_each(|below| write_pages(below, folder))?;
    let (page, mut text) = (clap_mangen::Man::new(verb.clone()), Vec::new());
    page.render(&mut text)?;
    disk::write(&folder.join(page.get_filename()), &text, 0o644)
}

pub(super) fn run(folder: &Path) -> Result<ExitCode> {
    fs_err::create_dir_all(folder)?;
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    write_pages(&top, folder)?;
    say(format_args!("the pages are in {}", display::path(folder)));
    Ok(ExitCode::SUCCESS)
}
