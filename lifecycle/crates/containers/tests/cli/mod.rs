//! One-off containers and long-lived sandboxes, on Docker and Podman.

mod compose;
pub(crate) mod one_off;
