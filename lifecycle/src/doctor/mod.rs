//! Looks for whatever would leave an agent unguarded, or a sandbox unable to start.

pub(crate) mod diagnosis;
mod gemini_trust;
mod health;
mod machine;
mod outdated;
mod server_policy;
mod switches;

use std::path::{Path, PathBuf};

use palisade_hook::install::codex_trust::{CodexAppServer, NOT_LOADED_REMEDY, Trust};
use palisade_hook::install::hermes::CONSENT_FILE;
use palisade_hook::install::installer::{self, HookInstaller};
use palisade_hook::install::{Harness, HookFile, HookFormat, Scope, claude_version, trial};
use palisade_journal::storage::Storage;
use palisade_policies::settings::{Runtime as RuntimeId, Settings, Sources};
use palisade_sandbox::runtime::Availability;
use palisade_sandbox::verify::check::Check;
use palisade_sandbox::verify::journal;
use palisade_system::crypto;
use palisade_system::host::Host;

use self::diagnosis::{Diagnosis, Fault, Health, faulty, healthy};
use crate::run;
use crate::runtimes::RUNTIMES;

pub(crate) fn examine(host: &Host, project: &Path) -> Vec<Diagnosis> {
    let mut report = settings(host, project);
    for harness in Harness::ALL {
        // In the home, the project's files are the user's.
        let scopes = [Scope::Managed, Scope::User, Scope::Project(project)];
        let scopes = scopes.into_iter().filter(|scope| *scope != Scope::Project(&host.home));
        let found: Vec<_> =
            scopes.flat_map(|scope| diagnose_hook(HookInstaller { harness, scope, host }, project)).collect();
        if found.is_empty() && harness.is_present(host) {
            let in_sandbox = matches!(harness, Harness::ClaudeCode | Harness::Codex);
            let message = format!("not guarded{}", if in_sandbox { ", except under `palisade run`" } else { "" });
            report.push(faulty(
                &harness.to_string(),
                Health::Note,
                (message, format!("palisade guard install {harness}")),
            ));
        }
        let besides = match harness {
            _ if found.is_empty() => None,
            Harness::Gemini => gemini_trust::diagnose(host, project),
            Harness::ClaudeCode => claude_version::too_old(host)
                .map(|message| faulty("claude-code", Health::Problem, (message, "claude update".into()))),
            _ => None,
        };
        report.extend(found.into_iter().chain(besides));
    }
    report.extend(server_policy::of_sandboxes(host));
    let absence = palisade_broker::why_unavailable();
    report.extend(machine::diagnose(absence, project));
    report.extend(runtimes(absence.is_none()));
    report.extend(health::sandboxes());
    report.extend(outdated::sandboxes(host));
    let dropped = palisade_containers::overlay::dropped(host, project);
    let fix = || "palisade compose overlay --service NAME, then docker compose up -d".into();
    report.extend(dropped.map(|message| faulty("overlay", Health::Problem, (message, fix()))));
    let excess = Storage::Host(host.state.clone()).excess();
    report.extend(excess.map(|message| faulty("storage", Health::Note, (message, "palisade storage prune".into()))));
    report
}

fn settings(host: &Host, project: &Path) -> Vec<Diagnosis> {
    let loaded = Sources::discover(project).load(Settings::default());
    // `run` reads more files than the hook does.
    let problems = palisade_access::settings::nearby_sources(host, project).load(Settings::default()).problems;
    let broken = problems.iter().map(|problem| {
        let fix = format!("mend that {}; until then the file is left out", problem.line.map_or("file", |_| "line"));
        faulty("settings", Health::Problem, (problem.to_string(), fix))
    });
    let mut report: Vec<_> = broken.collect();
    if !loaded.untrusted.is_empty() {
        let message = format!("the hook ignores what the project's file would loosen: {}", loaded.untrusted.join(", "));
        report.push(faulty("settings", Health::Note, (message, "palisade trust".into())));
    }
    if report.is_empty() {
        report.push(healthy("settings", "every file is readable"));
    }
    report
}

/// Nothing, if our hook is not in this layer.
fn diagnose_hook(installer: HookInstaller, project: &Path) -> Vec<Diagnosis> {
    let Some(hook_file) = installer.hook_files().into_iter().next() else { return Vec::new() };
    let subject = format!("{}{}", installer.harness, installer.scope.flag());
    let reinstall =
        format!("{}palisade guard install {subject}", if installer.scope == Scope::Managed { "sudo " } else { "" });
    let (text, command) =
        match installer::read(&hook_file.path).and_then(|(text, _)| Ok((hook_file.format.installed(&text)?, text))) {
            Ok((None, _)) => return Vec::new(),
            Ok((Some(command), text)) => (text, command),
            Err(error) => {
                let message = format!("{} cannot be read, so no hook in it runs: {error:#}", hook_file.path.display());
                return vec![faulty(&subject, Health::Problem, (message, format!("mend it, then: {reinstall}")))];
            }
        };
    if let Some(diagnosis) = server_policy::of_hook(installer, &subject) {
        return vec![diagnosis];
    }
    let mut faults = switches::turned_off(installer, project);
    let mut needs_reinstall = |message: String| faults.push((message, reinstall.clone()));
    let stale = staleness(installer, &hook_file, &text);
    // A project's file may name any command, and only the one that we would have written is safe to run.
    let ours = hook_file.format.with_hook("").and_then(|text| hook_file.format.installed(&text)).ok().flatten();
    if !matches!(installer.scope, Scope::Project(_))
        || ours.as_ref() == Some(&command) && !matches!(stale, Some(Stale::HookFile))
    {
        let variables = switches::variables(installer, project);
        let shim = matches!(hook_file.format, HookFormat::PalisadeOnly(_)).then_some(hook_file.path.as_path());
        if let Err(error) = trial::try_as_agent(installer.harness, &command, shim, &variables) {
            needs_reinstall(format!("the hook does not work: {error:#}"));
        }
    }
    match stale {
        Some(Stale::HookFile) => {
            needs_reinstall(format!("stale: {} is not as this version writes it", hook_file.path.display()))
        }
        Some(Stale::OtherFile(path)) => {
            needs_reinstall(format!("stale: {} is not as this version writes it", path.display()))
        }
        Some(Stale::Consent) => {
            needs_reinstall("untrusted: it has not been approved, so unattended runs skip it".into())
        }
        Some(Stale::Program) => needs_reinstall("stale: it runs another build of palisade than this one".into()),
        None => {}
    }
    if installer.harness == Harness::Codex && installer.scope != Scope::Managed {
        faults.extend(codex_trust(installer.host, &hook_file.path, project, &reinstall));
    }
    if faults.is_empty() {
        return vec![healthy(
            &subject,
            format!("live: the hook in {} denies and allows as it should", hook_file.path.display()),
        )];
    }
    faults.into_iter().map(|fault| faulty(&subject, Health::Problem, fault)).collect()
}

enum Stale {
    HookFile,
    /// Of Hermes: its plugin, or a file of another profile.
    OtherFile(PathBuf),
    Consent,
    Program,
}

fn staleness(installer: HookInstaller, hook_file: &HookFile, text: &str) -> Option<Stale> {
    let digest = |path: &Path| std::fs::read(path).ok().map(|bytes| crypto::digest(&bytes));
    let installed = digest(&installer::program_for(installer.scope, installer.host));
    let changes = installer.changes_to_install(false);
    if hook_file.format.with_hook(text).ok().as_deref() != Some(text) {
        Some(Stale::HookFile)
    } else if !changes.as_ref().is_ok_and(Vec::is_empty) {
        let first = changes.into_iter().flatten().next().filter(|_| installer.harness == Harness::Hermes);
        Some(match first {
            Some(change) if change.path.ends_with(CONSENT_FILE) => Stale::Consent,
            Some(change) => Stale::OtherFile(change.path),
            None => Stale::HookFile,
        })
    } else {
        (installed.is_some() && installed != std::env::current_exe().ok().and_then(|ours| digest(&ours)))
            .then_some(Stale::Program)
    }
}

fn codex_trust(host: &Host, file: &Path, project: &Path, reinstall: &str) -> Option<Fault> {
    let (message, fix) = match CodexAppServer::start(host).and_then(|mut server| server.status(file, project)) {
        Ok(Trust::Trusted) => return None,
        Ok(Trust::Untrusted) => ("untrusted: Codex skips it silently".into(), reinstall),
        Ok(Trust::Disabled) => ("disabled under hooks.state in Codex's config.toml".into(), reinstall),
        Ok(Trust::NotLoaded) => ("disabled: Codex does not read this file".into(), NOT_LOADED_REMEDY),
        Err(error) => (format!("cannot ask Codex whether it trusts the hook: {error:#}"), "see /hooks in Codex"),
    };
    Some((message, fix.into()))
}

fn runtimes(has_journal: bool) -> Vec<Diagnosis> {
    let has_failed = |check: &&Check| !check.holds && (has_journal || check.layer != journal::LAYER);
    let outcome = run::verify::native().and_then(|checks| match checks.iter().find(has_failed) {
        Some(check) => Err(anyhow::anyhow!("this check failed: {}", check.claim)),
        None => Ok(()),
    });
    let native = Availability {
        outcome,
        if_available: match has_journal {
            true => "`palisade run` works, and every boundary holds",
            false => "`palisade run --allow-no-journal` works, and every boundary but the journal holds",
        },
        usual_remedy: "see `palisade verify`",
    };
    let others =
        RUNTIMES.all.iter().filter_map(|runtime| Some(diagnose_runtime(runtime.id(), runtime.availability()?)));
    [diagnose_runtime(RuntimeId::Native, native)].into_iter().chain(others).collect()
}

fn diagnose_runtime(id: RuntimeId, availability: Availability) -> Diagnosis {
    let subject = format!("runtime {id}");
    let Err(error) = availability.outcome else { return healthy(&subject, availability.if_available) };
    let text = format!("{error:#}");
    let (cause, fix) = text.split_once('\n').unwrap_or((&text, availability.usual_remedy));
    faulty(&subject, Health::Note, (format!("not available: {cause}"), fix.into()))
}
