//! The Kubernetes runtime: a long-lived sandbox as plain manifests, applied with `kubectl`.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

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
