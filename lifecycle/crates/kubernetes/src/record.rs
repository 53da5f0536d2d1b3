//! Where a sandbox is, and whether it has passed `verify` there.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use palisade_sandbox::long_lived::SandboxEntry;
use palisade_system::{crypto, disk};
use serde::{Deserialize, Serialize};

use super::kubectl::Cluster;

const FILE: &str = "kubernetes.json";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ClusterRecord {
    pub(super) version: u32,
    #[serde(flatten)]
    pub(super) cluster: Cluster,
    /// Random, and a label of each of its objects.
    pub(super) owner: String,
    /// Digests of the settings with which it passed. `None` while a change is under way, or if one failed.
    pub(super) proven: Option<BTreeMap<String, String>>,
}

impl ClusterRecord {
    pub(super) fn new(cluster: Cluster) -> Result<Self> {
        Ok(Self { version: 1, cluster, owner: crypto::random_id(16)?, proven: None })
    }

    pub(super) fn read(entry: &SandboxEntry) -> Result<Option<Self>> {
        let record: Option<Self> = disk::read_json(&entry.folder.join(FILE))?;
        let is_known = record.as_ref().is_none_or(|record| record.version == 1);
        ensure!(is_known, "a newer palisade started {}; upgrade this one: palisade self-upgrade", entry.name);
        Ok(record)
    }

    pub(super) fn write(&self, entry: &SandboxEntry) -> Result<()> {
        disk::write_json(&entry.folder.join(FILE), self)
    }
}
