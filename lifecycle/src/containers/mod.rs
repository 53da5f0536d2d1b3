//! Docker and Podman: the engines, images, Compose projects, and what this program does inside a container.
//!
//! Nothing here knows of the registry of long-lived sandboxes.

pub(crate) mod compose;
mod engine;
pub(crate) mod files;
pub(crate) mod image;
pub(crate) mod inside;
pub(crate) mod limits;
mod podman_service;
pub(crate) mod proxy_image;
pub(crate) mod root;
pub(crate) mod ssh;
mod user;

pub(crate) use self::engine::{Engine, EngineKind};
pub(crate) use self::user::User;

/// Names the folder of the state home that a container or volume belongs to.
pub(crate) const OWNER_LABEL: &str = "palisade.entry";
