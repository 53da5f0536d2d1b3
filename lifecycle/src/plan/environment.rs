//! Which of the operator's variables a sandbox gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use palisade_access::credentials::Credentials;
use palisade_access::secrets::holds_secret;
use palisade_policies::secrets::is_secret_variable;
use palisade_system::host::Host;
use palisade_system::programs::{SearchPath, USUAL_PATH};
use palisade_system::sandbox_paths::{self, HOME, SANDBOX_ENVIRONMENT, SANDBOX_VARIABLE, USER_NAME};
use serde::Deserialize;

use super::{ContainerFacts, Ingredients, tool_settings};

/// In the private home: where `cargo install` and `npm install -g` write, since the toolchains are read-only.
const INSTALL_PREFIX: &str = ".palisade-tools";

#[derive(Deserialize)]
struct Lists {
    dropped: String,
    shown: String,
    portable: String,
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/variables.toml")).expect("the built-in list is valid"));

pub(super) fn named_toolchains(host: &Host) -> impl Iterator<Item = PathBuf> {
    LISTS
        .shown
        .split_whitespace()
        .filter_map(|name| host.variable(name).map(PathBuf::from))
        .filter(|path| path.is_absolute())
}

/// The variables, and the names of the secrets that were withheld.
type Environment = (BTreeMap<OsString, OsString>, Vec<String>);

pub(super) fn for_sandbox(from: &Ingredients, proxy_port: u16) -> Environment {
    let (mut variables, withheld) = for_any_runtime(from, proxy_port, "native", |_| true);
    furnish(&mut variables, from, &from.host.home);
    (variables, withheld)
}

/// What is laid over the image's own. Most of the operator's describe programs that the image does not have.
pub(super) fn for_container(from: &Ingredients, proxy_port: u16, container: &ContainerFacts) -> Environment {
    let is_portable = |name: &OsStr| LISTS.portable.split_whitespace().any(|portable| name == portable);
    let (mut variables, withheld) = for_any_runtime(from, proxy_port, &container.runtime, is_portable);
    let mut search = SearchPath::parse(container.search_path.as_ref());
    // The agents are there.
    search.0.extend(Some(PathBuf::from("/usr/local/bin")).filter(|folder| !search.0.contains(folder)));
    variables.extend([("HOME".into(), HOME.into()), ("USER".into(), USER_NAME.into())]);
    variables.insert("PATH".into(), search.to_variable());
    furnish(&mut variables, from, Path::new(HOME));
    (variables, withheld)
}

/// Of the operator's harmless variables, those pass that `is_wanted` chooses.
fn for_any_runtime(
    from: &Ingredients,
    proxy_port: u16,
    runtime: &str,
    is_wanted: impl Fn(&OsStr) -> bool,
) -> Environment {
    let kept = [from.settings.access.env.clone(), from.launch.login_variables()].concat();
    let (mut variables, mut withheld) = filter(from.host, &kept);
    variables.retain(|name, _| is_wanted(name) || kept.iter().any(|kept| name == kept.as_str()));
    // A bound value may also stand under a harmless name.
    for (_, value) in
        variables.iter_mut().filter(|(name, _)| !from.settings.access.env.iter().any(|asked| **name == **asked))
    {
        *value = value.to_str().map_or(value.clone(), |text| from.conceal(text.into()).into());
    }
    let placeholders = from.credentials.map(Credentials::environment).unwrap_or_default();
    // npm reads its variables in either case.
    variables.retain(|name, _| {
        !placeholders.iter().any(|(ours, _)| ours.starts_with("NPM_") && name.eq_ignore_ascii_case(ours))
    });
    let proxy =
        palisade_proxy::client_environment(&IpAddr::from([127, 0, 0, 1]).into(), proxy_port, sandbox_paths::PROGRAM);
    let registries = from.egress.environment.iter().filter(|(name, _)| !kept.contains(name));
    // Debian's and Ubuntu's prompts show `debian_chroot`.
    let fixed =
        [(SANDBOX_VARIABLE, runtime), ("GIT_CONFIG_SYSTEM", tool_settings::GIT_CONFIG), ("debian_chroot", "palisade")];
    from.settings
        .timezone
        .as_deref()
        .and_then(palisade_system::timezone::misspelling_notice)
        .into_iter()
        .for_each(palisade_system::terminal::say);
    let ours = (proxy.iter().map(|(name, value)| (*name, value.as_str())))
        .chain(registries.chain(&placeholders).map(|(name, value)| (name.as_str(), value.as_str())))
        .chain(fixed)
        .chain(from.settings.timezone.as_deref().map(|zone| ("TZ", zone)))
        .chain(SANDBOX_ENVIRONMENT);
    for (name, value) in ours {
        withheld.retain(|other| other != name);
        let earlier = variables.remove(OsStr::new(name)).filter(|_| name == "JAVA_TOOL_OPTIONS");
        variables.insert(name.into(), Vec::from_iter(earlier.into_iter().chain([value.into()])).join(" ".as_ref()));
    }
    (variables, withheld)
}

/// Adds what depends on where the sandbox has its `home`.
fn furnish(variables: &mut BTreeMap<OsString, OsString>, from: &Ingredients, home: &Path) {
    variables.extend(from.ssh_and_kube.kubeconfig(home).map(|file| ("KUBECONFIG".into(), file.into())));
    let prefix = home.join(INSTALL_PREFIX);
    for name in ["CARGO_INSTALL_ROOT", "NPM_CONFIG_PREFIX"] {
        variables.entry(name.into()).or_insert_with(|| prefix.clone().into());
    }
    let own_programs = Path::new(sandbox_paths::PROGRAM).parent().unwrap_or(Path::new("/"));
    let search_path = variables.entry("PATH".into()).or_insert(USUAL_PATH.into());
    // Last, so that what one run installs cannot take the place of the next one's agent.
    *search_path = [own_programs.as_os_str(), search_path, prefix.join("bin").as_os_str()].join(":".as_ref());
}

/// The variables that pass, and the names of the secrets that do not. Those in `kept` always pass.
fn filter(host: &Host, kept: &[String]) -> (BTreeMap<OsString, OsString>, Vec<String>) {
    let (mut passed, mut withheld) = (BTreeMap::new(), Vec::new());
    for (name, value) in &host.variables {
        let text = name.to_string_lossy().into_owned();
        if kept.contains(&text) {
            passed.insert(name.clone(), value.clone());
        } else if is_secret_variable(&text) || holds_secret(&value.to_string_lossy()) {
            withheld.push(text);
        } else if !LISTS.dropped.split_whitespace().any(|dropped| dropped == text) && !is_git_config(&text) {
            passed.insert(name.clone(), value.clone());
        }
    }
    (passed, withheld)
}

/// CI systems pass their token in these, as an HTTP header.
fn is_git_config(name: &str) -> bool {
    ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_CONFIG_PARAMETERS"]
        .iter()
        .any(|start| name.starts_with(start))
}
