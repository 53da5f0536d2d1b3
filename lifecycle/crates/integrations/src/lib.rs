//! Features beside the main job, and converters for other tools' settings. Each module stands by itself.

pub mod clone;
pub mod gateway;
pub mod import;
pub mod langfuse;
pub mod own_repo;
pub mod self_upgrade;
pub mod vendor;
pub mod workspace;
