//! The `palisade proxy` verbs, as processes.

mod clients;
mod image;
mod presets;
mod serve;
mod support;
