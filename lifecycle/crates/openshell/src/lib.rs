//! The runtime for NVIDIA OpenShell. A sandbox's boundary is OpenShell's own: none of ours is in it.

mod cli;
mod policy;
mod request;
mod runtime;

pub use self::runtime::OpenShell;
