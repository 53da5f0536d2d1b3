//! `palisade init`, `build` and `trust`

use std::process::ExitCode;

use anyhow::{Result, bail};
use palisade_access::settings::{self, template, trust};
use palisade_agents::catalog::{Catalog, CatalogKind};
use palisade_containers::one_off;
use palisade_containers::project_image::{self, Recipe};
use palisade_policies::settings::{FILE_NAME, Runtime, Settings};
use palisade_project::Project;
use palisade_sandbox::image_reference;
use palisade_system::display;
use palisade_system::host::Host;

use super::output::print_line;
use crate::terminal::{OPERATOR, print_notice};

#[derive(clap::Args)]
pub(super) struct Init {
    /// Make `palisade run` use a container built on this base image
    #[arg(long, value_name = "IMAGE", value_parser = |text: &str| image_reference::require_reference(text).map(|()| text.to_owned()))]
    base: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Build {
    /// The container engine to build with [default: rootless Podman, else Docker]
    #[arg(long, value_enum, hide_possible_values = true, value_name = "docker|podman")]
    runtime: Option<EngineChoice>,
    /// Rebuild even if the image exists, to get the latest packages and agents
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EngineChoice {
    Docker,
    Podman,
}

impl From<EngineChoice> for Runtime {
    fn from(choice: EngineChoice) -> Self {
        match choice {
            EngineChoice::Docker => Self::Docker,
            EngineChoice::Podman => Self::Podman,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Trust {
    /// Trust the listed settings without asking for confirmation
    #[arg(long, short)]
    yes: bool,
    /// Stop trusting this project's settings
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub(super) fn init(arguments: &Init) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let file = template::create(&host.state, &Project::around(&host)?.root, arguments.base.as_deref())?;
    print_line(format!("wrote and trusted {}; to start its sandbox: palisade run", display::path(&file)))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn build(arguments: &Build) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let root = Project::around(&host)?.root;
    let sources = settings::nearby_sources(&host, &root);
    let files = settings::project_files(&sources);
    let settings = settings::load(sources, Settings::default(), OPERATOR)?;
    let is_named = project_image::is_named(&settings.image);
    if files.is_empty() && !is_named {
        bail!("there is no {FILE_NAME} or agentfile.yaml here or above; write one with: palisade init --base IMAGE");
    }
    let catalog = Catalog::load(CatalogKind::Harness, None)?;
    let recipe = Recipe::new(&host, &settings, &catalog, &files, &root)?;
    let engine = one_off::engine(arguments.runtime.map(Runtime::from).or(settings.runtime))?;
    let image = recipe.ensure(engine, &host.state.project(&root)?, arguments.force)?;
    if !is_named && settings.runtime.is_none() {
        print_notice(format_args!(
            "no image.base is set, so to use this image: palisade run --runtime {}",
            engine.kind
        ));
    }
    print_line(image.reference)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn trust(arguments: &Trust) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let sources = settings::nearby_sources(&host, &Project::around(&host)?.root);
    let files = settings::project_files(&sources);
    if files.is_empty() {
        bail!("there is no {FILE_NAME} or agentfile.yaml here or above; write one with: palisade init");
    }
    if arguments.revoke {
        for file in &files {
            let outcome = if trust::revoke(&host.state, file)? { "is no longer trusted" } else { "was not trusted" };
            print_line(format!("{} {outcome}", display::path(file)))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut requests = settings::requests(&sources, Settings::default())?;
    // A long-lived sandbox starts from a stricter guard, which the file may lower.
    for stricter in settings::requests(&sources, palisade_sandbox::long_lived::built_in())? {
        match requests.iter_mut().find(|request| request.file == stricter.file) {
            Some(request) if request.fields.len() < stricter.fields.len() => *request = stricter,
            Some(_) => {}
            None => requests.push(stricter),
        }
    }
    if requests.is_empty() {
        print_line("there is nothing to trust: every setting in the project's files already applies")?;
    }
    for request in requests {
        let pin = request.pin();
        trust::describe(&request)?.lines().try_for_each(print_line)?;
        match if arguments.yes { Some(true) } else { OPERATOR.confirm("Trust this file until it changes?")? } {
            Some(true) => trust::store(&host.state, &request.file, &pin)?,
            Some(false) => bail!("not trusted"),
            None => bail!("not trusted, since there is no terminal to ask on; if you mean it: palisade trust --yes"),
        }
        print_line(format!("trusted {}", display::path(&request.file)))?;
    }
    Ok(ExitCode::SUCCESS)
}
