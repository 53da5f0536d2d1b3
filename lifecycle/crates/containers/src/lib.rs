//! The Docker and Podman runtime: one-off containers, long-lived sandboxes on Compose, and overlays for the operator's
//! own Compose projects.

mod canary;
pub mod compose;
mod docker_info;
mod engine;
mod files;
pub mod image;
pub mod inside;
mod limits;
pub mod long_lived;
pub mod one_off;
pub mod overlay;
mod podman_service;
pub mod project_image;
pub mod proxy_image;
pub mod redirect;
pub mod root;
mod running;
pub mod sidecar;
mod ssh;
pub mod trust;
pub mod uncovered;

pub use self::engine::{Engine, EngineKind};

pub use self::engine::OWNER_LABEL;
