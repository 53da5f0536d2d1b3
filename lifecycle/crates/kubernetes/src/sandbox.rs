//! One sandbox in a cluster: where it is, and whether it has passed `verify` there.

use anyhow::{Result, ensure};
use palisade_policies::settings::Runtime;
use palisade_sandbox::long_lived::{SandboxEntry, Status};
use palisade_system::operator::Operator;

use crate::kubectl::Cluster;
use crate::manifests::ObjectNames;
use crate::record::ClusterRecord;
use crate::rollout;

pub(crate) struct KubernetesSandbox {
    pub(crate) entry: SandboxEntry,
    pub(crate) record: ClusterRecord,
    pub(crate) operator: Operator,
}

impl KubernetesSandbox {
    /// `None` if the entry is another runtime's.
    pub(crate) fn of(entry: &SandboxEntry, operator: Operator) -> Result<Option<Self>> {
        let record = match (ClusterRecord::read(entry)?, entry.own_settings()) {
            (Some(record), _) => record,
            // It has never been started, so nothing in the cluster is its own.
            (None, Ok(own)) if own.runtime == Some(Runtime::Kubernetes) => {
                ClusterRecord::new(Cluster::chosen(&own.kubernetes)?)?
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(Self { entry: entry.clone(), record, operator }))
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.record.cluster
    }

    pub(crate) fn names(&self) -> ObjectNames<'_> {
        ObjectNames {
            name: &self.entry.name,
            namespace: Some(&self.cluster().namespace),
            owner: Some(&self.record.owner),
        }
    }

    /// Two kubeconfigs may each have a context of that name. A cluster's address may change too, and then our objects tell.
    pub(crate) fn require_own_cluster(&self) -> Result<()> {
        let (cluster, name) = (self.cluster(), &self.entry.name);
        ensure!(
            cluster.is_unchanged()? || !cluster.list("configmaps", &self.names().selector())?.is_empty(),
            "the context {} now leads to another cluster than that of {name}; set KUBECONFIG as it was at the install",
            cluster.context
        );
        Ok(())
    }

    pub(crate) fn adopted_claim(&self) -> Option<String> {
        self.entry.own_settings().ok()?.storage.home_volume
    }

    pub(crate) fn is_verified(&self) -> Result<bool> {
        Ok(ClusterRecord::read(&self.entry)?.is_some_and(|record| record.proven.is_some()))
    }

    pub(crate) fn mark_unverified(&self) -> Result<()> {
        ClusterRecord { proven: None, ..self.record.clone() }.write(&self.entry)
    }

    /// Pods that run are not ready until they have passed `verify`.
    pub(crate) fn present_status(&self) -> Result<Status> {
        let status = rollout::status(self.cluster(), self.names())?;
        Ok(if status == Status::Ready && !self.is_verified()? { Status::Starting } else { status })
    }
}
