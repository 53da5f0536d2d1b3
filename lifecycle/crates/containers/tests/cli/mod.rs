//! One-off containers and long-lived sandboxes, on Docker and Podman.

mod compose;
mod engines;
mod guest;
mod journal;
pub(crate) mod one_off;
