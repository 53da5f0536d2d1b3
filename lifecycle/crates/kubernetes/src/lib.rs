//! The Kubernetes runtime: a long-lived sandbox as plain manifests, applied with `kubectl`.

mod apply;
pub mod inside;
pub mod kubectl;
mod live_config;
mod logs;
pub mod manifests;
mod objects;
pub mod other_policies;
mod record;
pub mod rollout;
mod runtime;
mod sandbox;
mod verify;

pub use self::runtime::Kubernetes;
