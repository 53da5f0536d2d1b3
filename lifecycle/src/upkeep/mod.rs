//! The verbs beside the main job. Each stands by itself.

pub(crate) mod clone;
pub(crate) mod gateway;
pub(crate) mod langfuse;
pub(crate) mod own_repo;
pub(crate) mod self_upgrade;
pub(crate) mod vendor;
pub(crate) mod workspace;
