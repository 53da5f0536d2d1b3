//! What one run is given in order to reach one machine or one cluster: the least of the operator's own credentials.

pub mod access;
pub mod kube;
mod ssh;

pub use self::ssh::SshLogin;
