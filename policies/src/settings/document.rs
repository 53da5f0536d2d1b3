//! All that a `palisade.toml` holds.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::access::AccessSettings;
use super::file::Problem;
use super::journal::JournalSettings;
use super::kubernetes::KubernetesSettings;
use super::sandbox::{GitSettings, ImageSettings, LangfuseSettings, LimitSettings, StorageSettings, WorkspaceSettings};
use super::shared::SharedSettings;
use super::version::Version;
use crate::guard::GuardSettings;
use crate::layer::{Layer, add_new};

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
    /// The kind of sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The name of a long-lived sandbox's container. Default: the sandbox's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    /// The folder of this machine that a long-lived sandbox mounts as its project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<PathBuf>,
    /// The sandbox's time zone (`TZ`), such as `Europe/Oslo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Compose files to apply on top of the one that Palisade generates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compose_overrides: Vec<PathBuf>,
    /// Weakenings of the sandbox that you accept, such as those in `composeOverrides`, each by the name that the audit
    /// reported.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acknowledge: Vec<String>,
    /// The author of commits made in the sandbox.
    #[serde(skip_serializing_if = "is_default")]
    pub git: GitSettings,
    /// Where a long-lived sandbox's home is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub storage: StorageSettings,
    /// Limits on the sandbox's CPUs, memory and processes.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: LimitSettings,
    /// Where and how a sandbox runs on Kubernetes.
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes: KubernetesSettings,
    /// Tracing of agents to a Langfuse server.
    #[serde(skip_serializing_if = "is_default")]
    pub langfuse: LangfuseSettings,
    /// What `palisade workspace create` clones.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: WorkspaceSettings,
    /// Guard rules and host lists that a team shares in `.palisade/`.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: SharedSettings,
    /// The image of a container sandbox.
    #[serde(skip_serializing_if = "is_default")]
    pub image: ImageSettings,
    /// How the guard judges an agent's tool calls.
    #[serde(skip_serializing_if = "is_default")]
    pub guard: GuardSettings,
    /// What is saved for `palisade undo`.
    #[serde(skip_serializing_if = "is_default")]
    pub journal: JournalSettings,
    /// The hosts, files, ports and secrets that the sandbox may use.
    #[serde(skip_serializing_if = "is_default")]
    pub access: AccessSettings,
}

impl std::fmt::Display for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Kubernetes => "kubernetes",
            Self::Openshell => "openshell",
        })
    }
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
        self.journal.overlay(later.journal);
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
            journal,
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
        left_out.extend(self.journal.tighten(journal));
        left_out.extend(self.access.tighten(access));
        left_out
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A kind of sandbox.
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

impl Settings {
    /// With the content of the shared files that it names, if it was read from `file`.
    pub(super) fn with_shared(mut self, file: &Path, problems: &mut Vec<Problem>) -> Self {
        self.guard = self.shared.merged_rules(self.guard, file, problems);
        for list in self.shared.host_lists(file, problems) {
            add_new(&mut self.access.egress_allow, list.allow);
            add_new(&mut self.access.egress_deny, list.deny);
        }
        self
    }
}
