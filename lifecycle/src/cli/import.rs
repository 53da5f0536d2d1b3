//! `palisade config import`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use palisade_access::settings;
use palisade_integrations::import::{Conversion, agro, openshell, safety_net};
use palisade_policies::settings::{FILE_NAME, Settings, Sources};
use palisade_sandbox::long_lived::{Name, Registry};
use palisade_system::host::Host;
use palisade_system::{display, paths};

use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// What to import: an agro.json or its folder, an OpenShell policy, or cc-safety-net's file or folder [default:
    /// cc-safety-net's settings]
    path: Option<PathBuf>,
    /// The name for an imported AGRO sandbox [default: its name in AGRO]
    #[arg(long, requires = "path")]
    name: Option<Name>,
    /// Print the resulting settings without writing them
    #[arg(long)]
    dry_run: bool,
    /// Import a project's agro.json without asking for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let host = Host::current(OPERATOR)?;
    match arguments.path.as_ref().and_then(|path| agro::file_at(&paths::resolve(&host.directory.join(path)))) {
        Some(file) => adopt(&host, &file, arguments),
        None if arguments.name.is_some() => {
            bail!("--name is only for importing an AGRO sandbox, and there is no agro.json at that path")
        }
        None if arguments
            .path
            .as_ref()
            .is_some_and(|path| path.ends_with(".agro") || path.ends_with(".agro/sandboxes")) =>
        {
            bail!("name one of AGRO's sandboxes: palisade config import ~/.agro/sandboxes/NAME")
        }
        None => convert(&host, arguments.path, arguments.dry_run),
    }
}

fn adopt(host: &Host, file: &Path, arguments: Arguments) -> Result<()> {
    let imported = agro::read(host, file, arguments.name)?;
    let entry = Registry::open(&host.state)?.entry(imported.name.clone());
    let text = display::lines(toml::to_string(&imported.settings)?) + "\n";
    imported.notes.iter().for_each(print_notice);
    if arguments.dry_run {
        write!(io::stdout(), "# {}\n{text}", display::path(&entry.settings_file()))?;
        return Ok(());
    }
    if !imported.is_from_registry && !arguments.yes {
        let asks = format!("{} may have come with a clone, and asks for:\n{text}", display::path(file));
        match OPERATOR.confirm(format_args!("{asks}Adopt this?"))? {
            Some(true) => {}
            Some(false) => bail!("nothing was imported"),
            None => bail!("{asks}There is no terminal to ask on; if you mean it, add --yes"),
        }
    }
    imported.store(&entry, RUNTIMES)?;
    let names = Vec::from_iter(imported.secrets.iter().map(|(key, _)| key.to_string()));
    let secrets = if names.is_empty() { String::new() } else { format!(", with the secrets {}", names.join(", ")) };
    if names.iter().any(|name| name == "GH_TOKEN") {
        print_notice(format_args!(
            "GH_TOKEN stays outside; to have the proxy add it to requests to GitHub: palisade sandbox install docker \
             --name {} --yes --credential github",
            entry.name
        ));
    }
    writeln!(io::stdout(), "imported {} as {1}{secrets}\nnext: palisade shell {1}", display::path(file), entry.name)?;
    Ok(())
}

/// What lies in the project goes to the project's settings.
fn convert(host: &Host, path: Option<PathBuf>, dry_run: bool) -> Result<()> {
    let root = palisade_project::root_around(host);
    let mut places = match path {
        Some(path) => vec![paths::resolve(&host.directory.join(path))],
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
        let is_projects = place.starts_with(root) && palisade_project::why_not_shareable(root, host).is_none();
        let target = if is_projects { root } else { host.state.path() }.join(FILE_NAME);
        if !files.is_empty() {
            safety_net::keep_stricter(
                &settings::load_trusted(&Sources::only(&target), Settings::default())?.guard,
                &mut conversion,
            );
        }
        conversions.extend((!files.is_empty()).then_some((files, conversion, target, is_projects)));
    }
    let searched: Vec<String> = places.iter().map(|place| display::path(place)).collect();
    ensure!(
        !conversions.is_empty(),
        "there are no settings of cc-safety-net in {}; name a file: palisade config import PATH",
        searched.join(" or ")
    );

    for (files, conversion, target, is_projects) in conversions {
        conversion.left_out.iter().for_each(|setting| print_notice(format_args!("not converted: {setting}")));
        if dry_run {
            let text = settings::with_additions(&target, conversion.settings)?;
            writeln!(io::stdout(), "# {}\n{}", display::path(&target), display::lines(text.replace('\t', "    ")))?;
            continue;
        }
        settings::add(&target, conversion.settings)?;
        files.iter().try_for_each(|file| {
            writeln!(io::stdout(), "imported {} into {}", display::path(file), display::path(&target))
        })?;
        let ignored = Sources::discover(root).load_guard().untrusted;
        if is_projects && !ignored.is_empty() {
            print_notice(format_args!(
                "a project cannot loosen the guard; these are ignored until you run `palisade trust`: {}",
                ignored.join(", ")
            ));
        }
    }
    Ok(())
}

/// For `palisade run` in a project that has AGRO's file, whose author may expect its lists to hold there too.
pub(super) fn unread_file_notice(root: &Path) -> Option<String> {
    let file = display::quoted(&display::path(&agro::file_at(root)?));
    Some(format!(
        "`palisade run` does not read {file}; to make a long-lived sandbox of it: palisade config import {file}"
    ))
}
