//! Long-lived sandboxes on Docker and Podman: a Compose project that is kept in line with its settings.

pub(crate) mod applied;
mod apply;
pub(crate) mod checkout;
mod devcontainer;
mod journal;
pub(crate) mod overlay;
mod overrides;
mod preflight;
mod reload;
mod run_inside;
mod sandbox;
mod shell;
mod start;
mod verbs;
mod verify;

pub(crate) use self::applied::Applied;
pub(crate) use self::apply::{Change, Started, apply};
pub(crate) use self::journal::{MEND_VERB, mend, mend_abandoned, mend_later};
pub(crate) use self::preflight::require_fit_home;
pub(crate) use self::sandbox::Sandbox;
pub(super) use self::verbs::OnCompose;
