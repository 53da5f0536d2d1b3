//! The coding agents: the catalog that installs them, and what each needs in order to start in a sandbox.

pub mod catalog;
pub mod launch;
