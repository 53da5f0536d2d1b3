//! `palisade config`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use palisade_policies::settings::FILE_NAME;

use crate::host::{self, Host};
use crate::import::{Conversion, openshell, safety_net};
use crate::report::{self, say};
use crate::{project, settings};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Convert cc-safety-net's policy and rules, or an OpenShell policy
    Import {
        /// A file or a folder. What lies in the project goes to the project's settings [default: yours and the project's]
        path: Option<PathBuf>,
        /// Print the resulting settings, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub(super) fn run(Command::Import { path, dry_run }: Command) -> Result<ExitCode> {
    let host = Host::current()?;
    let root = project::root_around(&host);
    let mut places = match path {
        Some(path) => vec![host::resolve(&host.directory.join(path))],
        None => {
            vec![host.variable("CC_SAFETY_NET_HOME").map_or_else(|| host.home.clone(), PathBuf::from), root.to_owned()]
        }
    };
    places.dedup();
    // Everything is converted before anything is written.
    let mut conversions = Vec::new();
    for place in &places {
        let (files, mut conversion) = (safety_net::files_at(place), Conversion::default());
        for file in &files {
            let convert = if openshell::is_policy(file) { openshell::convert } else { safety_net::convert };
            convert(file, &mut conversion)?;
        }
        let is_projects = place.starts_with(root) && project::unfit(root, &host).is_none();
        let target = if is_projects { root } else { host.state.path() }.join(FILE_NAME);
        conversions.extend((!files.is_empty()).then_some((files, conversion, target, is_projects)));
    }
    let searched: Vec<String> = places.iter().map(|place| report::path(place)).collect();
    ensure!(
        !conversions.is_empty(),
        "there are no settings of cc-safety-net in {}; name a file: palisade config import PATH",
        searched.join(" or ")
    );

    for (files, conversion, target, is_projects) in conversions {
        conversion.left_out.iter().for_each(|setting| say(format_args!("not converted: {setting}")));
        if dry_run {
            print!("# {}\n{}", report::path(&target), settings::with_additions(&target, conversion.settings)?);
            continue;
        }
        settings::add(&target, conversion.settings)?;
        files.iter().for_each(|file| println!("imported {} into {}", report::path(file), report::path(&target)));
        let ignored = palisade_policies::settings::Sources::discover(root).load_guard().untrusted;
        if is_projects && !ignored.is_empty() {
            say(format_args!(
                "a project cannot loosen the guard; move these to your own palisade.toml: {}",
                ignored.join(", ")
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}
