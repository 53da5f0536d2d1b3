//! `palisade vendor`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use palisade_access::settings;
use palisade_integrations::clone::{CloneDepth, CloneSource};
use palisade_integrations::vendor::{self, FileAction, Payload, VendorPlan};
use palisade_journal::feed::{self, Fate, Feed, Moment, Target};
use palisade_policies::settings::{FILE_NAME, SHARED_FOLDER, Settings, Sources};
use palisade_system::host::Host;
use palisade_system::{crypto, display, paths};

use super::output::print_line;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct Arguments {
    /// Copy .palisade/ from this checkout [default: Palisade's built-in files]
    #[arg(long, value_name = "DIR", conflicts_with = "from_remote")]
    from: Option<PathBuf>,
    /// Copy .palisade/ from this git repository; with no value, from shared.repo in the settings
    #[arg(long, value_name = "URL")]
    from_remote: Option<Option<String>>,
    /// The branch or tag to copy from, with --from-remote
    #[arg(long = "ref", value_name = "REF", requires = "from_remote", conflicts_with = "from")]
    reference: Option<String>,
    /// Show what would change, without changing it
    #[arg(long)]
    dry_run: bool,
    /// Copy even if the source's version is the same or older
    #[arg(long)]
    force: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let root = palisade_project::root_around(&host);
    if let Some(problem) = palisade_project::why_not_shareable(root, &host) {
        bail!("{} {problem}; change to a project's folder", display::path(root));
    }
    let payload = payload(&host, root, arguments)?;
    let print = |line: String| print_line(format!("{}{line}", if arguments.dry_run { "[dry-run] " } else { "" }));
    if !arguments.force && !vendor::is_upgrade(root, &payload.version)? {
        print(format!("{SHARED_FOLDER} is at {} already; to write it again, add --force", payload.version))?;
        return Ok(ExitCode::SUCCESS);
    }
    let plan = VendorPlan::new(root, &payload)?;
    if !arguments.dry_run {
        apply_undoably(&plan, root)?;
    }
    for (name, step) in &plan.steps {
        let path = display::path(&Path::new(SHARED_FOLDER).join(name));
        print(match step {
            FileAction::Create => format!("create {path}"),
            FileAction::Overwrite => format!("overwrite {path}"),
            FileAction::Skip(why) => format!("skip {path} ({why})"),
        })?;
    }
    let count = |wanted: FileAction| plan.steps.iter().filter(|(_, step)| *step == wanted).count();
    let (created, overwritten) = (count(FileAction::Create), count(FileAction::Overwrite));
    print(format!(
        "{created} created, {overwritten} overwritten, {} skipped",
        plan.steps.len() - created - overwritten
    ))?;
    if !arguments.dry_run {
        show_how_to_name(root, &payload);
    }
    Ok(ExitCode::SUCCESS)
}

/// A file that is overwritten may hold the team's own edits.
fn apply_undoably(plan: &VendorPlan, root: &Path) -> Result<()> {
    let overwritten = plan.steps.iter().filter(|(_, step)| *step == FileAction::Overwrite);
    let paths = Vec::from_iter(overwritten.map(|(name, _)| root.join(SHARED_FOLDER).join(name)));
    let targets = Vec::from_iter(paths.iter().map(|path| Target { path, fate: Fate::Written, takes: None }));
    let session = &crypto::random_id(16)?;
    let feed = Feed { root, session, agent: "vendor", call_id: None, managed: false };
    let run =
        feed.save(&targets, &|| "palisade vendor".into()).context("cannot save the files that it would overwrite")?;
    let applied = plan.apply();
    feed::settle(session, Moment::Ended(None));
    run.iter().for_each(|id| print_notice(format_args!("to get the overwritten files back: palisade undo {id}")));
    applied
}

fn payload(host: &Host, root: &Path, arguments: &Arguments) -> Result<Payload> {
    if let Some(from) = &arguments.from {
        let given = paths::resolve(&host.absolute(from, &host.directory));
        let checkout = given.parent().filter(|_| given.ends_with(SHARED_FOLDER)).unwrap_or(&given);
        ensure!(checkout != root, "--from names the current checkout; give another");
        return Payload::read(checkout).with_context(|| format!("cannot vendor from {}", display::path(checkout)));
    }
    let address = match &arguments.from_remote {
        None => return Payload::bundled(),
        Some(Some(address)) => address.clone(),
        Some(None) => named_repository(host, root)?,
    };
    let clone = tempfile::tempdir().context("cannot make a temporary folder")?;
    CloneSource::new(&address, arguments.reference.as_deref())?.clone_into(
        clone.path(),
        CloneDepth::Shallow,
        host.operator,
    )?;
    Payload::read(clone.path()).with_context(|| format!("cannot vendor from {address}"))
}

/// A shared file that is missing is no obstacle here, since this is the command that brings it.
fn named_repository(host: &Host, root: &Path) -> Result<String> {
    let loaded = settings::project_sources(&host.state, root).load(Settings::default());
    if let Some(problem) = loaded.problems.iter().find(|problem| problem.file.ends_with(FILE_NAME)) {
        bail!("{problem}");
    }
    ensure!(
        !loaded.untrusted.iter().any(|field| field == "shared.repo"),
        "the project names a repository in shared.repo, and is not trusted; run `palisade trust`, or give the address: --from-remote URL"
    );
    let advice = "no repository is named; give one with --from-remote URL, or: palisade config set shared.repo URL";
    loaded.settings.shared.repo.context(advice)
}

fn show_how_to_name(root: &Path, payload: &Payload) {
    let named = Sources::only(&root.join(FILE_NAME)).load(Settings::default()).settings.shared;
    let lines = ["rules", "hosts"].map(|folder| (folder, payload.names_in(folder)));
    let lines: String = lines
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(key, names)| format!("\n  {key} = {names:?}"))
        .collect();
    if named.rules.is_empty() && named.hosts.is_empty() && !lines.is_empty() {
        print_notice(format_args!(
            "none of these files apply until the project's {FILE_NAME} names it:\n  [shared]{lines}"
        ));
    }
}
