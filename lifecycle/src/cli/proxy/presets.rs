//! `palisade proxy presets`

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;
use palisade_access::presets;
use palisade_policies::hosts::{Entry, Preset};
use palisade_policies::settings::state_home;

use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(crate) struct Options {
    /// The presets to show, such as @npm [default: those that match the lock files in this folder]
    #[arg(value_name = "PRESET")]
    presets: Vec<Preset>,
    /// Query the package managers and their registries again, instead of using cached answers
    #[arg(long)]
    refresh: bool,
    /// Trust the private addresses that these registries currently resolve to
    #[arg(long)]
    confirm: bool,
    /// Print JSON, including the environment variables that a sandbox would get
    #[arg(long)]
    json: bool,
}

pub(super) fn run(options: Options) -> Result<()> {
    let home = state_home().context("there is no state folder to cache the answers in; set PALISADE_HOME")?;
    let expand = |&preset: &Preset| match preset {
        Preset::Fixed(fixed) => fixed.entries(),
        Preset::Registry(_) => vec![Entry::Preset(preset)],
    };
    let mut entries: Vec<Entry> = options.presets.iter().flat_map(expand).collect();
    if entries.is_empty() {
        entries = presets::for_lock_files(&std::env::current_dir()?);
    }
    if entries.is_empty() {
        let names: Vec<_> = Preset::all().map(|preset| preset.to_string()).collect();
        print_notice(format_args!("this folder has no lock files; name a preset: {}", names.join(" ")));
    }
    if options.refresh {
        presets::forget(&entries, &home)?;
    }
    let mut resolved = presets::resolve(&entries, &home, OPERATOR);
    if options.confirm {
        for private in std::mem::take(&mut resolved.unconfirmed) {
            presets::confirm(&private, &home)?;
            print_notice(format_args!("confirmed {private}"));
        }
        resolved = presets::resolve(&entries, &home, OPERATOR);
    }
    if options.confirm || options.refresh {
        print_notice("to apply that to a running sandbox: palisade egress reload");
    }
    if options.json {
        crate::cli::output::print_json(&resolved)?;
    } else {
        resolved.entries.iter().try_for_each(|entry| writeln!(io::stdout(), "{entry}"))?;
        resolved.notices(&entries).for_each(|notice| print_notice(format_args!("warning: {notice}")));
    }
    Ok(())
}
