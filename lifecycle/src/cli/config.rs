//! `palisade config`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use palisade_access::credentials::named_keys;
use palisade_access::settings;
use palisade_policies::settings::{FILE_NAME, Settings, Sources};
use palisade_project::{self, Project};
use palisade_sandbox::long_lived::{Name, SandboxEntry, SettingsLayers, digests};
use palisade_system::display;
use palisade_system::host::Host;

use super::context::open_registry;
use super::{import, output};
use crate::allowlist::{self, Choice, Target};
use crate::runtimes::RUNTIMES;
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print the effective settings, merged from all settings files
    Show {
        /// Show the settings of this long-lived sandbox [default: those of `palisade run` in this project]
        #[arg(long, value_name = "NAME")]
        sandbox: Option<Name>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change one setting, leaving the rest of the file untouched
    Set(Set),
    /// Print the JSON Schema of palisade.toml, for completion in an editor
    Schema,
    /// Import an AGRO sandbox, cc-safety-net's rules or an OpenShell policy
    Import(import::Arguments),
    /// Create a GitHub repository for this checkout, and make it the `origin` remote
    Repo(super::own_repo::Arguments),
    /// Set up tracing to Langfuse interactively; without a terminal, the same as `langfuse apply`
    Langfuse(super::langfuse::Apply),
}

#[derive(Args)]
pub(super) struct Set {
    /// The setting's name, such as access.egressAllow
    field: String,
    /// The new value. A comma-separated list replaces the list in the file; an empty value unsets the setting
    #[arg(allow_hyphen_values = true)]
    value: String,
    /// Change this long-lived sandbox's settings [default: your user settings, which apply to every sandbox]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
    /// Change your own settings for `palisade run` in this project, which are stored where no agent can reach them
    #[arg(long, conflicts_with = "sandbox")]
    project: bool,
    /// Change the location of the sandbox's home, even though it already has one; no files are copied
    #[arg(long)]
    force: bool,
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Show { sandbox, json } => show(sandbox, json)?,
        Command::Set(arguments) => set(&arguments)?,
        Command::Schema => write!(io::stdout(), "{}", palisade_policies::settings::SCHEMA)?,
        Command::Import(arguments) => import::run(arguments)?,
        Command::Repo(arguments) => super::own_repo::run(arguments)?,
        Command::Langfuse(arguments) => return super::langfuse::configure(&arguments),
    }
    Ok(ExitCode::SUCCESS)
}

fn show(sandbox: Option<Name>, as_json: bool) -> Result<()> {
    let (host, registry) = open_registry()?;
    let sources = match sandbox {
        None => settings::nearby_sources(&host, palisade_project::root_around(&host)),
        name => SettingsLayers::of(&registry.find(name)?)?.into_sources(),
    };
    let loaded = settings::load_trusted(&sources, Settings::default())?;
    let untrusted = sources.load(Settings::default()).untrusted;
    if !untrusted.is_empty() {
        print_notice(format_args!(
            "left out, since a project's file can only tighten: {}; see `palisade trust`",
            untrusted.join(", ")
        ));
    }
    let mut output = io::stdout().lock();
    if as_json {
        return Ok(writeln!(output, "{}", output::json_line(&serde_json::to_value(toml::Table::try_from(loaded)?)?))?);
    }
    for file in sources
        .trusted
        .iter()
        .chain(&settings::project_files(&sources))
        .chain(&sources.related)
        .chain(&sources.own)
        .filter(|file| file.exists())
    {
        writeln!(output, "# {}", display::path(file))?;
    }
    let text = toml::to_string(&loaded)?;
    Ok(text.lines().try_for_each(|line| writeln!(output, "{}", palisade_policies::text::printable(line)))?)
}

fn set(arguments: &Set) -> Result<()> {
    let (host, registry) = open_registry()?;
    let field = arguments.field.as_str();
    ensure!(field != "version", "version is the version of the file format, not a setting that can be changed");
    let names_shared_files = ["shared.rules", "shared.hosts"].contains(&field) && !arguments.value.is_empty();
    ensure!(!names_shared_files, "{field} names files of one checkout; write it in that project's {FILE_NAME}");
    let is_narrow = (arguments.project || arguments.sandbox.is_some()) && !arguments.value.is_empty();
    ensure!(
        field != "journal.maxSize" || !is_narrow,
        "{field} limits all projects together; set it without --project or --sandbox"
    );
    let file = match &arguments.sandbox {
        Some(name) => return set_for_sandbox(&host, &registry.find(Some(name.clone()))?, arguments),
        None if arguments.project => remembered_file(&host)?,
        None => host.state.path().join(FILE_NAME),
    };
    let is_one_sandboxs =
        ["name", "containerName", "checkout", "image.agentfile"].contains(&field) || field.starts_with("storage.");
    ensure!(!is_one_sandboxs || arguments.value.is_empty(), "{field} belongs to one sandbox; add --sandbox NAME");
    let others = match arguments.project {
        true => vec![operators_own(&host)],
        false => {
            let of_sandboxes = registry.entries()?.into_iter().filter_map(|entry| entry.own_settings().ok());
            of_sandboxes.chain([Settings::default()]).collect()
        }
    };
    settings::change(&file, |settings| {
        let changed = replace(settings, field, &arguments.value)?;
        require_no_key_let_in(settings, &changed, &others)?;
        *settings = changed;
        Ok(())
    })?;
    let is_for_containers = ["access.egress", "access.ssh", "access.dockerSocket"].contains(&field);
    if is_for_containers && !["", "false", "allowlist"].contains(&arguments.value.as_str()) {
        print_notice(format_args!(
            "`palisade run` cannot honour {field}, and will refuse to start; for one sandbox, use --sandbox NAME"
        ));
    }
    writeln!(io::stdout(), "{field} is {} in {}", outcome(arguments), display::path(&file))?;
    if field == "access.requestDeny" {
        print_notice("a `palisade run` that is already running gets the change at its next start");
    }
    if !arguments.project && (digests::is_binding(field) || digests::is_port(field)) {
        allowlist::everywhere::apply_live(&host, field)?.iter().for_each(print_notice);
    }
    let running = match arguments.project {
        _ if !digests::is_reloaded(field) => 0,
        true => Target::find(&host, Choice::Project)?.reload()?,
        false => allowlist::everywhere::reload(&host)?,
    };
    if running > 0 {
        print_notice(format_args!(
            "the change is in force now in {}",
            if running == 1 { "the running sandbox" } else { "the running sandboxes" }
        ));
    }
    Ok(())
}

/// A list may hold what `egress allow` or an install has added, so what goes from it is named.
fn replace(settings: &Settings, field: &str, value: &str) -> Result<Settings> {
    let changed = settings::set_field(settings, field, value)?;
    let items = |settings: &Settings| {
        let found = settings::fields(settings)?.into_iter().find(|(name, _)| name == field);
        anyhow::Ok(found.and_then(|(_, value)| value.as_array().cloned()).unwrap_or_default())
    };
    let kept = items(&changed)?;
    let gone = Vec::from_iter(items(settings)?.iter().filter(|item| !kept.contains(item)).map(ToString::to_string));
    if !gone.is_empty() {
        let gone = display::short_list(&gone, 20);
        print_notice(format_args!(
            "this removes {gone} from {field}; to keep an entry, give it again with the new ones"
        ));
    }
    Ok(changed)
}

fn operators_own(host: &Host) -> Settings {
    settings::load_trusted(&Sources::only(&host.state.path().join(FILE_NAME)), Settings::default()).unwrap_or_default()
}

/// Only its binding keeps out a key that `access.env` names. Each of `others` is a file that holds together with this one.
fn require_no_key_let_in(before: &Settings, after: &Settings, others: &[Settings]) -> Result<()> {
    let bound = |settings: &Settings| {
        // With those, a key that is in both would be an error.
        let mut access = settings.access.clone();
        access.env.clear();
        named_keys(&access).unwrap_or_default()
    };
    let still_bound = bound(after);
    for key in bound(before).into_iter().filter(|key| !still_bound.contains(key)) {
        let names_it = |settings: &Settings| settings.access.env.iter().any(|name| name == key.as_str());
        if others.iter().any(|other| (names_it(after) || names_it(other)) && !bound(other).contains(&key)) {
            bail!(
                "without its binding, a sandbox would get the real value of {key}, so nothing was changed; first \
                 remove it from access.env"
            );
        }
    }
    Ok(())
}

fn remembered_file(host: &Host) -> Result<std::path::PathBuf> {
    let root = Project::around(host)?.root;
    host.state.project(&root).map(|_| settings::remembered_file(&host.state, &root))
}

fn outcome(arguments: &Set) -> &'static str {
    if arguments.value.is_empty() { "unset" } else { "set" }
}

fn set_for_sandbox(host: &Host, entry: &SandboxEntry, arguments: &Set) -> Result<()> {
    let (field, name) = (arguments.field.as_str(), &entry.name);
    ensure!(
        !["name", "runtime"].contains(&field),
        "a sandbox's {field} cannot be changed; install another sandbox instead"
    );
    let lock = RUNTIMES.lock_sandbox(entry)?;
    // A path is typed from here, and is read from the entry.
    let is_path = ["checkout", "storage.homePath", "composeOverrides"].contains(&field);
    let from_here = |path: &str| {
        let is_relative = is_path && !path.trim().is_empty() && !path.trim().starts_with(['/', '~']);
        anyhow::Ok(if is_relative {
            std::path::absolute(path.trim())?.to_string_lossy().into()
        } else {
            path.to_owned()
        })
    };
    let parts =
        if field == "composeOverrides" { arguments.value.split(',').collect() } else { vec![arguments.value.as_str()] };
    let value = parts.into_iter().map(from_here).collect::<Result<Vec<_>>>()?.join(",");
    settings::change(&entry.settings_file(), |settings| {
        let changed = replace(settings, field, &value)?;
        require_no_key_let_in(settings, &changed, &[operators_own(host)])?;
        RUNTIMES.require_same_home(entry, settings, &changed, arguments.force)?;
        *settings = changed;
        Ok(())
    })?;
    if digests::is_reloaded(field) && entry.proxy_dirs().exists() {
        RUNTIMES.open(entry)?.allowlist()?.reload(host, &lock)?;
        return Ok(writeln!(io::stdout(), "{field} is {} for {name}, and in force", outcome(arguments))?);
    }
    if digests::is_binding(field) || digests::is_port(field) {
        let pending = RUNTIMES.open(entry)?.apply_live(host, &lock);
        let pending =
            pending.with_context(|| format!("{field} is {} for {name}, but not in force", outcome(arguments)))?;
        if pending.is_some_and(|pending| pending.iter().all(|it| it != field)) {
            return Ok(writeln!(io::stdout(), "{field} is {} for {name}, and in force", outcome(arguments))?);
        }
    }
    let verb = match field {
        _ if field.starts_with("langfuse.") => "langfuse apply --sandbox",
        _ => "restart",
    };
    Ok(writeln!(io::stdout(), "{field} is {} for {name}; to apply it: palisade {verb} {name}", outcome(arguments))?)
}
