//! The part of a proxy's lists that came from flags or from the project's file, and that a reload keeps as it was.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;

use palisade_policies::hosts::Entry;
use palisade_policies::settings::{AccessSettings, Layer};
use serde::{Deserialize, Serialize};

use crate::presets;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct ListOverrides(AccessSettings);

impl ListOverrides {
    /// What `in_force` has beyond the operator's `stored` settings.
    pub fn between(stored: &AccessSettings, in_force: &AccessSettings) -> Self {
        fn extra<T: Clone + Eq + Hash>(stored: &[T], in_force: &[T]) -> Vec<T> {
            let stored: HashSet<&T> = stored.iter().collect();
            in_force.iter().filter(|item| !stored.contains(item)).cloned().collect()
        }
        let mut given = AccessSettings::default();
        given.egress_allow = extra(&stored.egress_allow, &in_force.egress_allow);
        given.egress_temporary = extra(&stored.egress_temporary, &in_force.egress_temporary);
        given.egress_deny = extra(&stored.egress_deny, &in_force.egress_deny);
        given.allow_addresses = extra(&stored.allow_addresses, &in_force.allow_addresses);
        given.egress_defaults = in_force.egress_defaults.filter(|on| Some(*on) != stored.egress_defaults);
        Self(given)
    }

    pub fn add_to(&self, stored: &mut AccessSettings) {
        stored.overlay(self.0.clone());
    }
}

/// What the checkout added to the lists at the start. A reload goes by this, since the agent writes the checkout.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckoutAdditions {
    pub lock_files: Vec<Entry>,
    pub settings: ListOverrides,
}

impl CheckoutAdditions {
    /// `stored` are the operator's own settings.
    pub fn new(checkout: Option<&Path>, stored: &AccessSettings, in_force: &AccessSettings) -> Self {
        Self {
            lock_files: checkout.map(presets::for_lock_files).unwrap_or_default(),
            settings: ListOverrides::between(stored, in_force),
        }
    }
}
