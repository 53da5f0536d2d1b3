//! A bounded count of destinations, for a summary.

use std::collections::HashMap;
use std::sync::Mutex;

use palisade_policies::hosts::Exemption;

use crate::destination::Destination;
use crate::lock::lock;
use crate::policy::{Refusal, Remedy};

/// Clients choose the destinations, so the count must not grow with them.
const MAX_DESTINATIONS: usize = 1024;

/// Destinations that the policy did not allow.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Tally {
    /// The first 1,024 distinct ones, most frequent first.
    pub destinations: Vec<TallyEntry>,
    /// Attempts at any others.
    pub uncounted: u64,
}

/// One destination in a [`Tally`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TallyEntry {
    /// Its host is validated, and so safe to print.
    pub destination: Destination,
    /// How often it was asked for.
    pub count: u64,
    /// The latest reason.
    pub refusal: Refusal,
    /// What would let it through.
    pub remedy: Option<Remedy>,
    /// An exemption that it would need as well.
    pub exemption: Option<Exemption>,
}

#[derive(Default)]
pub(crate) struct Counter(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    destinations: HashMap<Destination, (u64, Refusal, Option<Exemption>)>,
    uncounted: u64,
}

impl Counter {
    pub(crate) fn add(&self, destination: &Destination, refusal: &Refusal, exemption: Option<Exemption>) {
        let mut counts = lock(&self.0);
        if let Some(known) = counts.destinations.get_mut(destination) {
            *known = (known.0 + 1, refusal.clone(), exemption);
        } else if counts.destinations.len() < MAX_DESTINATIONS {
            counts.destinations.insert(destination.clone(), (1, refusal.clone(), exemption));
        } else {
            counts.uncounted += 1;
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        let counts = lock(&self.0);
        let tallied = counts.destinations.iter().map(|(destination, (count, refusal, exemption))| TallyEntry {
            destination: destination.clone(),
            count: *count,
            refusal: refusal.clone(),
            remedy: refusal.remedy(destination),
            exemption: exemption.clone(),
        });
        let mut destinations: Vec<_> = tallied.collect();
        destinations.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.destination.cmp(&b.destination)));
        Tally { destinations, uncounted: counts.uncounted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_counting_what_it_knows() {
        let counter = Counter::default();
        for port in (1..=1030).chain([7]) {
            counter.add(&Destination { host: "a.test".parse().unwrap(), port }, &Refusal::Unlisted, None);
        }
        let tally = counter.tally();
        assert_eq!((tally.destinations.len(), tally.uncounted), (1024, 6));
        assert_eq!(tally.destinations[0].count, 2);
        assert_eq!(tally.destinations[0].remedy, Some(Remedy::Allow("a.test:7".parse().unwrap())));
    }
}
