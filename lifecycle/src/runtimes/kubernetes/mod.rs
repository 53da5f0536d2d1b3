//! Long-lived sandboxes in a cluster: the same plan as plain manifests, applied with `kubectl`.

mod converge;
pub(crate) mod inside;
pub(crate) mod kubectl;
mod logs;
pub(crate) mod manifests;
pub(crate) mod other_policies;
mod plan;
mod record;
pub(crate) mod rollout;
mod supplies;
mod verbs;
mod verify;

use anyhow::{Result, ensure};
use palisade_policies::settings::{KubernetesSettings, Runtime};

pub(crate) use self::converge::{install, render};
use self::kubectl::Cluster;
use self::manifests::Naming;
pub(crate) use self::plan::images;
use self::record::Record;
use crate::sandboxes::{Name, SandboxEntry, Status};

pub(crate) const RUNTIME: &str = "kubernetes";

pub(crate) struct OnKubernetes {
    entry: SandboxEntry,
    record: Record,
}

impl OnKubernetes {
    /// `None` if the entry is another runtime's.
    pub(crate) fn of(entry: &SandboxEntry) -> Result<Option<Self>> {
        let record = match (Record::read(entry)?, entry.own_settings()) {
            (Some(record), _) => record,
            // It has never been started, so nothing in the cluster is its own.
            (None, Ok(own)) if own.runtime == Some(Runtime::Kubernetes) => {
                Record::new(Cluster::chosen(&own.kubernetes)?)?
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(Self { entry: entry.clone(), record }))
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.record.cluster
    }

    fn naming(&self) -> Naming<'_> {
        Naming { name: &self.entry.name, namespace: Some(&self.cluster().namespace), owner: Some(&self.record.owner) }
    }

    /// Two kubeconfigs may each have a context of that name. A cluster's address may change too, and then our objects tell.
    fn require_own_cluster(&self) -> Result<()> {
        let (cluster, name) = (self.cluster(), &self.entry.name);
        ensure!(
            cluster.is_unchanged()? || !cluster.list("configmaps", &self.naming().selector())?.is_empty(),
            "the context {} now leads to another cluster than that of {name}; set KUBECONFIG as it was at the install",
            cluster.context
        );
        Ok(())
    }

    fn adopted_claim(&self) -> Option<String> {
        self.entry.own_settings().ok()?.storage.home_volume
    }

    fn is_proven(&self) -> Result<bool> {
        Ok(Record::read(&self.entry)?.is_some_and(|record| record.proven.is_some()))
    }

    fn withdraw_proof(&self) -> Result<()> {
        Record { proven: None, ..self.record.clone() }.write(&self.entry)
    }

    /// Pods that run are not ready until they have passed `verify`.
    fn present_status(&self) -> Result<Status> {
        let status = rollout::status(self.cluster(), self.naming())?;
        Ok(if status == Status::Ready && !self.is_proven()? { Status::Starting } else { status })
    }
}

pub(super) fn was_started(entry: &SandboxEntry) -> Result<bool> {
    Ok(Record::read(entry)?.is_some())
}

/// Of everyone's sandboxes in the namespace.
pub(crate) fn names_in_use(settings: &KubernetesSettings) -> Result<Vec<Name>> {
    let objects = Cluster::chosen(settings)?.list("deployments,persistentvolumeclaims", &manifests::ours())?;
    Ok(objects.iter().filter_map(manifests::sandbox_of).collect())
}
