//! What a sandbox is given: its settings, the hosts that it may reach, and the secrets that stay outside.

pub mod credentials;
pub mod egress;
pub mod presets;
pub mod secrets;
pub mod settings;
