//! Settings, trust, secrets, credentials and the allowlist.

mod credentials;
mod egress;
mod secrets;
mod settings;
mod trust;
