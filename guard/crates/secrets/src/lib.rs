//! Tells what is a secret: by its name, by its shape, by its place in a URL or a command, or by its known value.
//!
//! This crate serves Palisade's other crates, and may change in any release.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod agent_settings;
mod command;
mod defaults;
pub mod dotenv;
pub mod environment_file;
mod fingerprints;
mod formats;
mod found;
pub mod git;
mod harmless;
mod literals;
mod names;
mod placeholder;
mod repository;
mod scanner;
mod settings;
mod url;

pub use crate::agent_settings::{is_agent_settings, settings_hold_credential};
pub use crate::command::redact_command;
pub use crate::defaults::holds_only_defaults;
pub use crate::fingerprints::Fingerprints;
pub use crate::git::Blob;
pub use crate::harmless::{is_harmless_variable, is_named_as_secret};
pub use crate::literals::hide_literal_secrets;
pub use crate::names::{home_secret_paths, is_secret_file_name, is_secret_variable};
pub use crate::placeholder::{has_placeholder, token_prefix};
pub use crate::repository::{Leak, Scope, files_under};
pub use crate::scanner::Scanner;
pub use crate::settings::{drop_credentials, holds_secret, is_credential, line_holds_secret};
pub use crate::url::{has_password_in_url, tokens_in_paths};
