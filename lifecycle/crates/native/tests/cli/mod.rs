//! A native sandbox, through `palisade run`.

mod files;
mod guest;
mod limits;
mod machines;
pub(crate) mod matrix;
mod nested;
mod network;
mod processes;
mod set_up;
mod terminal;
mod tool_settings;
pub(crate) mod toolchains;
