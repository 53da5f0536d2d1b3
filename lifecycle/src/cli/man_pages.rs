//! `palisade man-pages`

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use palisade_system::{disk, display};

use crate::terminal::print_notice;

fn write_pages(verb: &Command, folder: &Path) -> Result<()> {
    verb.get_subcommands().filter(|below| !below.is_hide_set()).try_for_each(|below| write_pages(below, folder))?;
    let (page, mut text) = (clap_mangen::Man::new(verb.clone()), Vec::new());
    page.render(&mut text)?;
    disk::write(&folder.join(page.get_filename()), &text, 0o644)
}

pub(super) fn run(folder: &Path, program: Command) -> Result<ExitCode> {
    fs_err::create_dir_all(folder)?;
    let mut top = program.disable_help_subcommand(true);
    top.build();
    write_pages(&top, folder)?;
    print_notice(format_args!("the man pages are in {}", display::path(folder)));
    Ok(ExitCode::SUCCESS)
}
