//! A native sandbox, through `palisade run`.

mod files;
mod network;
mod processes;
mod terminal;
pub(crate) mod toolchains;
