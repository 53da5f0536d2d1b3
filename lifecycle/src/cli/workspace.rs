//! `palisade workspace`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use palisade_access::settings;
use palisade_integrations::clone::CloneSource;
use palisade_integrations::workspace::{self, Action, DEFAULT_NAME, DEFAULT_REPOSITORY};
use palisade_policies::settings::{Settings, Sources};
use palisade_process::interrupt;
use palisade_sandbox::long_lived::Name;
use palisade_system::display::{self, quoted};
use palisade_system::host::Host;
use palisade_system::paths;
use serde_json::json;

use super::output::{Format, print_json, print_line, print_table};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Clone a repository into a workspace, unless the workspace already has a checkout
    Create(Create),
    /// List the workspaces
    List(Format),
}

#[derive(Args)]
pub(super) struct Create {
    /// The workspace's name [default: harness]
    name: Option<Name>,
    /// Clone into this folder instead; `workspace list` will not show it
    #[arg(long, value_name = "DIR", conflicts_with = "name")]
    path: Option<PathBuf>,
    /// The repository to clone [default: workspace.repo in your settings, else the AGRO project's repository]
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The branch or tag to check out [default: the repository's default branch]
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    match command {
        Command::Create(arguments) => create(&host, arguments)?,
        Command::List(format) => list(&host, format.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn create(host: &Host, arguments: Create) -> Result<()> {
    let name = arguments.name.as_ref().map_or(DEFAULT_NAME, Name::as_str);
    let given = arguments.path.as_ref().map(|path| host.absolute(path, &host.directory));
    let root = paths::resolve(&given.unwrap_or_else(|| host.state.workspaces().join(name)));
    // A workspace has nothing to do with the project that the operator happens to stand in.
    let mut sources = Sources::discover(&host.directory);
    sources.project = None;
    let address = match arguments.repo.clone() {
        Some(address) => address,
        None => {
            settings::load_trusted(&sources, Settings::default())?.workspace.repo.unwrap_or(DEFAULT_REPOSITORY.into())
        }
    };
    // Git asks for a login on the terminal, which it cannot do from the process group that catching gives it.
    if !OPERATOR.can_answer() {
        interrupt::catch()?;
    }
    let action = workspace::create(host, &root, &CloneSource::new(&address, arguments.reference.as_deref())?)?;
    if action == Action::Reused && (arguments.reference.is_some() || arguments.repo.is_some()) {
        print_notice("it holds a checkout already, so --repo and --ref were not used");
    }
    if arguments.json {
        let name = arguments.path.is_none().then_some(name);
        return print_json(&json!({"name": name, "root": root.to_string_lossy(), "action": action}));
    }
    let shown = quoted(&display::path(&root));
    print_line(format!("{} {shown}", if action == Action::Cloned { "cloned into" } else { "reused" }))?;
    Ok(print_line(format!("next: cd {shown} && palisade run"))?)
}

fn list(host: &Host, as_json: bool) -> Result<()> {
    let found = workspace::list(host)?;
    let rows = found.iter().map(|(name, root)| (name.as_str(), name.as_str() == DEFAULT_NAME, root.to_string_lossy()));
    if as_json {
        let object = |(name, is_default, root)| json!({"name": name, "root": root, "default": is_default});
        return print_json(&Vec::from_iter(rows.map(object)));
    }
    if found.is_empty() {
        print_notice("there is no workspace yet; make one: palisade workspace create");
        return Ok(());
    }
    let rows = rows.map(|(name, is_default, root)| [name, if is_default { "*" } else { "" }, &root].map(String::from));
    Ok(print_table(["WORKSPACE", "DEFAULT", "PATH"], rows)?)
}
