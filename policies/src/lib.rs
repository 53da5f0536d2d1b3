//! Settings, their layering, and host and path patterns.

pub mod guard;
pub mod hosts;
pub mod paths;
pub mod secrets;
pub mod settings;
pub mod spelling;
pub mod text;
