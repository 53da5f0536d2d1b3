//! Converts other tools' settings into ours. Their files are only read.

pub(crate) mod agro;
mod json;
pub(crate) mod openshell;
pub(crate) mod safety_net;

use palisade_policies::settings::Settings;

#[derive(Default)]
pub(crate) struct Conversion {
    pub(crate) settings: Settings,
    /// Each setting that has no counterpart, with why.
    pub(crate) left_out: Vec<String>,
}
