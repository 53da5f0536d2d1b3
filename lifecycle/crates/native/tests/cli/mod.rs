//! A native sandbox, through `palisade run`.

mod files;
mod network;
mod processes;
mod terminal;
mod toolchains;
