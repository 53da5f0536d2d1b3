//! Turns a package manager's preset, such as `@npm`, into hosts.
//!
//! The package manager is asked which registry it uses, and that registry where its downloads live. The answer is
//! recorded under the state home, and used until the manager's settings change.

mod cache;
mod fetch;
mod lock_files;
pub mod manager_output;
mod managers;
mod private_address;
pub mod registry;
mod runner;
mod unique;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cache::{PresetCache, Resolution};
pub use cache::{confirm, forget};
use palisade_policies::hosts::{Entry, Exemption, PackageManager, Preset};
use palisade_policies::text::printable;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;
use palisade_system::state::StateHome;
use runner::ManagerRunner;
use serde::Serialize;

pub use self::lock_files::for_lock_files;
pub use self::private_address::PrivateAddress;
pub(crate) use self::unique::extend_with_new;

/// The managers are asked side by side. On a busy machine, pip alone takes seconds to start.
const MANAGER_TIMEOUT: Duration = Duration::from_secs(15);
const SLOW_MANAGER_TIMEOUT: Duration = Duration::from_secs(60);
/// The time limit for a manager's registries, once it has answered. Being offline must not hold up a start.
const REGISTRIES_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, Default, Serialize)]
pub struct Resolved {
    /// The entries that were given, with each package manager's preset replaced by its hosts.
    pub entries: Vec<Entry>,
    /// Variables that pass a registry's address into a sandbox, without its credentials.
    pub environment: Vec<(String, String)>,
    /// Registries' private addresses that the operator has confirmed. Exempt these.
    pub allow_addresses: Vec<Exemption>,
    /// Those still to confirm, with [`confirm`]. Until then the proxy refuses them.
    pub unconfirmed: Vec<PrivateAddress>,
    /// One printable line each.
    pub warnings: Vec<String>,
    #[serde(skip)]
    hosts: BTreeMap<PackageManager, Vec<Entry>>,
}

impl Resolved {
    /// What one of the entries that were given stands for.
    pub(crate) fn expand(&self, entry: &Entry) -> Vec<Entry> {
        match entry {
            Entry::Preset(Preset::Registry(manager)) => self.hosts.get(manager).cloned().unwrap_or_default(),
            _ => vec![entry.clone()],
        }
    }

    /// The warnings, and a line for each unconfirmed address. `asked` is what was given to [`resolve`].
    pub fn notices(&self, asked: &[Entry]) -> impl Iterator<Item = String> {
        let presets = asked.iter().filter(|entry| matches!(entry, Entry::Preset(Preset::Registry(_))));
        let presets = Vec::from_iter(BTreeSet::from_iter(presets.map(Entry::to_string))).join(" ");
        let unconfirmed = self.unconfirmed.iter().map(move |private| {
            format!(
                "the registry {private} is not public; to let sandboxes reach it: palisade proxy presets --confirm \
                 {presets}"
            )
        });
        self.warnings.iter().cloned().chain(unconfirmed)
    }
}

/// It never fails: a preset that cannot be resolved becomes a warning. No thread of its own outlives it.
///
/// The working directory is taken to be in the project, and nothing from the project is run or read.
/// `operator` is told of a registry's download hosts once, when they are first found.
pub fn resolve(entries: &[Entry], state_home: &Path, operator: Operator) -> Resolved {
    resolve_outside(entries, state_home, &[], operator)
}

/// As [`resolve`], where a sandbox may also write `writable`.
pub fn resolve_outside(entries: &[Entry], state_home: &Path, writable: &[PathBuf], operator: Operator) -> Resolved {
    let mut resolved = Resolved::default();
    let mut wanted = BTreeSet::new();
    for entry in entries {
        match entry {
            Entry::Preset(Preset::Registry(manager)) => drop(wanted.insert(*manager)),
            _ => resolved.entries.push(entry.clone()),
        }
    }
    if wanted.is_empty() {
        return resolved;
    }
    let cache = PresetCache::in_home(state_home);
    let (programs, state) = (Programs::outside(writable), StateHome::at(state_home).ok());
    let answers: Vec<_> = thread::scope(|scope| {
        let (cache, state, programs) = (&cache, state.as_ref(), &programs);
        let asking: Vec<_> = wanted
            .iter()
            .map(|&manager| scope.spawn(move || resolve_manager(manager, cache, state, programs, operator)))
            .collect();
        asking.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Resolution::failed("asking failed"))).collect()
    });
    let confirmed = cache.confirmed();
    for (manager, answer) in wanted.into_iter().zip(answers) {
        resolved.hosts.insert(manager, answer.entries.clone());
        extend_with_new(&mut resolved.entries, answer.entries);
        // Such an address comes in with the tool's own settings, where the token is hidden unless the operator shows it.
        let has_no_token = |(_, value): &(String, String)| palisade_secrets::tokens_in_paths(value).next().is_none();
        resolved.environment.extend(answer.environment.into_iter().filter(has_no_token));
        let (known, new): (Vec<_>, _) = answer.private.into_iter().partition(|private| confirmed.contains(private));
        extend_with_new(&mut resolved.allow_addresses, known.iter().filter_map(PrivateAddress::exemption));
        extend_with_new(&mut resolved.unconfirmed, new);
        if let Some(problem) = answer.problem {
            let preset = Preset::Registry(manager);
            let warning = format!("{preset}: {problem}; to ask again: palisade proxy presets --refresh {preset}");
            resolved.warnings.push(printable(&warning).into_owned());
        }
    }
    resolved
}

/// A deny entry that cannot be resolved would deny nothing, so that is an error.
pub fn resolve_denied(entries: &[Entry], state_home: &Path, operator: Operator) -> anyhow::Result<Vec<Entry>> {
    let resolved = resolve(entries, state_home, operator);
    match resolved.warnings.first() {
        Some(warning) => anyhow::bail!("a deny entry cannot be applied: {warning}"),
        None => Ok(resolved.entries),
    }
}

fn resolve_manager(
    manager: PackageManager,
    cache: &PresetCache,
    state: Option<&StateHome>,
    programs: &Programs,
    operator: Operator,
) -> Resolution {
    let is_slow = managers::is_slow(manager);
    let runner =
        &ManagerRunner::new(programs, cache.folder(), if is_slow { SLOW_MANAGER_TIMEOUT } else { MANAGER_TIMEOUT });
    let program = match managers::find(manager, runner) {
        Ok(program) => program,
        Err(error) => return Resolution::failed(error),
    };
    let preset = Preset::Registry(manager);
    let mut inputs = managers::settings_files(manager, &program, runner).into_iter().chain([program.clone()]);
    if let Some(planted) = inputs.find(|path| state.is_some_and(|state| state.passes_sandboxed_folder(path))) {
        // To ask would run what a sandbox has left there, or let it choose the hosts.
        let earlier = cache.read(manager).map(|record| record.answer).filter(|answer| !answer.entries.is_empty());
        let why = format!("a sandbox could have written {}, so allow the registry by name", planted.display());
        return earlier.unwrap_or_else(|| Resolution::failed(why));
    }
    let settings = managers::fingerprint(manager, &program, runner);
    let earlier = cache.read(manager).filter(|record| record.settings == settings);
    if let Some(record) = earlier.as_ref().filter(|record| record.is_fresh(is_slow)) {
        tracing::info!("{preset}: using the recorded hosts");
        return record.answer.clone();
    }
    tracing::info!("{preset}: asking {} for its registries", program.display());
    let known = earlier.as_ref().map(|record| record.answer.entries.clone()).unwrap_or_default();
    let ask = || {
        operator.notify_each(is_slow.then(|| format!("{preset}: asking for its repositories; the answer is kept")));
        managers::ask(manager, &program, runner)
    };
    let mut answer = (earlier.as_ref().and_then(|record| record.answer.managers_answer()))
        .map_or_else(ask, Ok)
        .and_then(|output| registry::discover_hosts(manager, output, Instant::now() + REGISTRIES_TIMEOUT))
        .unwrap_or_else(|error| Resolution::failed(format!("{error:#}")));
    // Being offline today is no reason to forget what the same settings led to before.
    if let Some(record) = earlier.filter(|record| answer.problem.is_some() && !record.answer.entries.is_empty()) {
        answer = Resolution { problem: record.answer.problem.and(answer.problem), ..record.answer };
    }
    let is_registry =
        |entry: &&Entry| answer.registries.iter().chain(&answer.extras).any(|url| url.contains(&entry.to_string()));
    let elsewhere: Vec<String> =
        answer.entries.iter().filter(|entry| !is_registry(entry)).map(Entry::to_string).collect();
    if !elsewhere.is_empty() && answer.entries != known {
        let elsewhere = elsewhere.join(", ");
        operator.notify(format_args!(
            "{preset} also allows {elsewhere}, for downloads. That storage is shared with strangers, so data could \
             leak through it"
        ));
    }
    if let Err(error) = cache.write(manager, settings, &answer) {
        answer.problem.get_or_insert(format!("{error:#}"));
    }
    answer
}

pub fn preset(name: &str) -> Option<Entry> {
    Preset::all().find(|preset| preset.name() == name).map(Entry::Preset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_that_is_wanted_twice_is_named_once() {
        let private = PrivateAddress { host: "mirror.test".parse().unwrap(), address: [127, 0, 0, 2].into() };
        let resolved = Resolved { unconfirmed: vec![private], ..Resolved::default() };
        let asked = ["@npm", "@cargo", "@npm"].map(|entry| entry.parse().unwrap());
        assert!(resolved.notices(&asked).next().unwrap().ends_with("--confirm @cargo @npm"));
    }
}
