//! Converts other tools' settings into ours. Their files are only read.

pub mod agro;
mod json;
pub mod openshell;
pub mod safety_net;

use palisade_policies::settings::Settings;

#[derive(Default)]
pub struct Conversion {
    pub settings: Settings,
    /// Each setting that has no counterpart, with why.
    pub left_out: Vec<String>,
}
