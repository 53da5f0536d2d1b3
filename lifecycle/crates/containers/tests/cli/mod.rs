//! One-off containers and long-lived sandboxes, on Docker and Podman.

mod compose;
mod journal;
pub(crate) mod one_off;
