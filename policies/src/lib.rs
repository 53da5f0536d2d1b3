//! Settings, their layering, and host and path patterns.

pub mod guard;
pub mod settings;
pub mod text;

pub mod hosts;
