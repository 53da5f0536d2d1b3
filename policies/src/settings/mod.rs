//! `palisade.toml`: what it holds, where it is found, and how its layers combine.

mod access;
mod agentfile;
mod file;
mod kubernetes;
mod sandbox;
mod shared;
mod sources;
mod table;
mod trust;

use std::collections::HashSet;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use self::access::{AccessSettings, EgressMode};
pub use self::agentfile::AGENTFILE;
pub use self::file::{Problem, from_toml};
pub use self::kubernetes::{KubernetesSettings, Label};
pub use self::sandbox::{
    Cpus, GitSettings, ImageMode, ImageSettings, LangfuseSettings, LimitSettings, Memory, PackageName, PullPolicy,
    StorageSettings, WorkspaceSettings,
};
pub use self::shared::{SHARED_FOLDER, SharedName, SharedSettings, read_shared_hosts, read_shared_rules};
pub use self::sources::{
    FILE_NAME, Loaded, MANAGED_DIRECTORY, PINS_FOLDER, ProjectFiles, SANDBOX_DIRECTORY, SYSTEM_DIRECTORY, Sources,
    state_home, state_home_by,
};
pub use self::trust::{Pin, Request};
use crate::guard::GuardSettings;

/// The JSON Schema of a `palisade.toml`, for editors.
pub const SCHEMA: &str = include_str!("../../data/palisade.schema.json");

/// Settings that combine with those of another file.
pub trait Layer: Default {
    /// Applies a trusted layer: its values win, and its lists are added.
    fn overlay(&mut self, later: Self);

    /// Applies only what makes things stricter, and names the fields that it left out.
    fn tighten(&mut self, project: Self) -> Vec<String>;
}

/// Adds what `list` does not hold yet.
pub(crate) fn add_new<T: Eq + Hash>(list: &mut Vec<T>, more: Vec<T>) {
    let mut seen: HashSet<&T> = list.iter().collect();
    let is_new: Vec<bool> = more.iter().map(|item| seen.insert(item)).collect();
    list.extend(more.into_iter().zip(is_new).filter_map(|(item, is_new)| is_new.then_some(item)));
}

/// Whether `asked` holds anything that `granted` does not.
pub(crate) fn adds_to<T: Eq + Hash>(granted: &[T], asked: &[T]) -> bool {
    let granted: HashSet<&T> = granted.iter().collect();
    asked.iter().any(|item| !granted.contains(item))
}

/// The content of a `palisade.toml`, or of several combined.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Settings {
    version: Version,
    /// The name of a long-lived sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What the sandbox is made with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// Its container's name, if that is not the sandbox's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    /// The folder of the host that a long-lived sandbox works on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<PathBuf>,
    /// `TZ` in the sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Compose files to apply over the generated one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compose_overrides: Vec<PathBuf>,
    /// What those files loosen with the operator's consent, each by the name that the audit gave it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acknowledge: Vec<String>,
    /// Who commits.
    #[serde(skip_serializing_if = "is_default")]
    pub git: GitSettings,
    /// Where a long-lived sandbox's home is.
    #[serde(skip_serializing_if = "is_default")]
    pub storage: StorageSettings,
    /// What a container may use.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: LimitSettings,
    /// Where in a cluster it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes: KubernetesSettings,
    /// Where agents send their traces.
    #[serde(skip_serializing_if = "is_default")]
    pub langfuse: LangfuseSettings,
    /// What `palisade workspace create` clones.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: WorkspaceSettings,
    /// The team's rules and host lists.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: SharedSettings,
    /// The image of a container sandbox.
    #[serde(skip_serializing_if = "is_default")]
    pub image: ImageSettings,
    /// How tool calls are judged.
    #[serde(skip_serializing_if = "is_default")]
    pub guard: GuardSettings,
    /// What the sandbox may reach.
    #[serde(skip_serializing_if = "is_default")]
    pub access: AccessSettings,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a sandbox is made with.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// Linux namespaces, Landlock and seccomp.
    Native,
    /// Docker Compose.
    Docker,
    /// Podman, driven by Compose.
    Podman,
    /// Pods in a cluster.
    Kubernetes,
    /// NVIDIA OpenShell.
    Openshell,
}

impl Layer for Settings {
    fn overlay(&mut self, later: Self) {
        self.name = later.name.or(self.name.take());
        self.runtime = later.runtime.or(self.runtime);
        self.container_name = later.container_name.or(self.container_name.take());
        self.checkout = later.checkout.or(self.checkout.take());
        self.timezone = later.timezone.or(self.timezone.take());
        add_new(&mut self.compose_overrides, later.compose_overrides);
        add_new(&mut self.acknowledge, later.acknowledge);
        self.git.overlay(later.git);
        self.storage.overlay(later.storage);
        self.limits.overlay(later.limits);
        self.kubernetes.overlay(later.kubernetes);
        self.langfuse.overlay(later.langfuse);
        self.workspace.overlay(later.workspace);
        self.shared.overlay(later.shared);
        self.image.overlay(later.image);
        self.guard.overlay(later.guard);
        self.access.overlay(later.access);
    }

    fn tighten(&mut self, project: Self) -> Vec<String> {
        // Taken apart whole, so that a new field cannot be added without deciding what it does here.
        let Self {
            version: Version,
            name,
            runtime,
            container_name,
            checkout,
            timezone,
            compose_overrides,
            acknowledge,
            git,
            storage,
            limits,
            kubernetes,
            langfuse,
            workspace,
            shared,
            image,
            guard,
            access,
        } = project;
        let chosen = [
            ("name", name.is_some()),
            ("runtime", runtime.is_some()),
            ("containerName", container_name.is_some()),
            ("checkout", checkout.is_some()),
            ("timezone", timezone.is_some()),
            ("composeOverrides", !compose_overrides.is_empty()),
            ("acknowledge", !acknowledge.is_empty()),
        ];
        let mut left_out: Vec<_> = chosen.iter().filter(|(_, set)| *set).map(|(field, _)| (*field).into()).collect();
        left_out.extend(self.git.tighten(git));
        left_out.extend(self.storage.tighten(storage));
        left_out.extend(self.limits.tighten(limits));
        left_out.extend(self.kubernetes.tighten(kubernetes));
        left_out.extend(self.langfuse.tighten(langfuse));
        left_out.extend(self.workspace.tighten(workspace));
        left_out.extend(self.shared.tighten(shared));
        left_out.extend(self.image.tighten(image));
        left_out.extend(self.guard.tighten(guard));
        left_out.extend(self.access.tighten(access));
        left_out
    }
}

/// The format's version. Only 1 exists; a file without one is read as 1.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "u32", try_from = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        if number == 1 { Ok(Self) } else { Err(format!("this palisade reads version 1, not {number}; upgrade it")) }
    }
}

/// The hook's view of a file. It skips the other tables, so a mistake in one of them cannot cost a guard setting,
/// but it names them, so a misspelt `[guard]` is still an error.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GuardView {
    version: Version,
    guard: GuardSettings,
    name: IgnoredAny,
    runtime: IgnoredAny,
    container_name: IgnoredAny,
    checkout: IgnoredAny,
    timezone: IgnoredAny,
    compose_overrides: IgnoredAny,
    acknowledge: IgnoredAny,
    git: IgnoredAny,
    storage: IgnoredAny,
    limits: IgnoredAny,
    kubernetes: IgnoredAny,
    langfuse: IgnoredAny,
    workspace: IgnoredAny,
    shared: SharedSettings,
    image: IgnoredAny,
    access: IgnoredAny,
}

impl Sources {
    /// Reads and combines whole files, on top of `built_in`.
    pub fn load(&self, built_in: Settings) -> Loaded<Settings> {
        let parse = |file: &Path, source: &str, problems: &mut Vec<Problem>| {
            let settings = file::parse_settings(file, source)?;
            Ok(if self.is_literal { settings } else { settings.with_shared(file, problems) })
        };
        self.load_with(built_in, parse, Settings::anchor)
    }

    /// Reads and combines the `[guard]` tables.
    pub fn load_guard(&self) -> Loaded<GuardSettings> {
        let parse = |file: &Path, source: &str, problems: &mut Vec<Problem>| {
            let view: GuardView = file::parse_toml(file, source)?;
            Ok(if self.is_literal { view.guard } else { view.shared.under(view.guard, file, problems) })
        };
        self.load_with(GuardSettings::default(), parse, |_, _| ())
    }
}

#[cfg(test)]
mod schema;
#[cfg(test)]
mod tests;
