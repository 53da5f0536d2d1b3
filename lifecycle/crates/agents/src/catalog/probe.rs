//! Whether an entry is installed.

use std::path::PathBuf;
use std::thread;

use palisade_system::operator::Operator;
use palisade_system::paths;
use serde::{Deserialize, Serialize};

use super::words::Place;
use super::{Item, Prefix};

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Installed,
    /// It works, and there is no receipt for it.
    External,
    /// An install or an uninstall was cut short.
    Incomplete,
    /// It is there, or should be, and fails its check.
    Broken,
    Absent,
    #[default]
    Unknown,
}

impl State {
    pub fn is_installed(self) -> Option<bool> {
        (self != Self::Unknown).then_some(matches!(self, Self::Installed | Self::External))
    }
}

#[derive(Default, Deserialize)]
pub struct Finding {
    pub state: State,
    pub version: Option<String>,
    pub path: Option<PathBuf>,
}

pub fn probe(item: &Item, prefix: &Prefix, operator: Operator) -> Finding {
    let only = |state| Finding { state, ..Finding::default() };
    let own = Place::of_program(item.binary()).below(prefix.path());
    let (working, path) = match prefix.receipt(item.shelf, &item.id) {
        Ok(Some(receipt)) if receipt.installed_at.is_none() => return only(State::Incomplete),
        Ok(Some(_)) if !paths::is_executable(&own) => return only(State::Broken),
        Ok(Some(_)) => (State::Installed, own),
        Ok(None) => match prefix.search_path().find(item.binary().as_str()) {
            Some(path) => (State::External, path),
            None => return only(State::Absent),
        },
        Err(error) => {
            operator.notify(format_args!("{error:#}"));
            return only(State::Unknown);
        }
    };
    let version = prefix.check(&item.check()).ok();
    Finding { state: if version.is_some() { working } else { State::Broken }, version, path: Some(path) }
}

/// A few at a time, since agents are slow to start.
pub fn probe_all(items: &[&Item], prefix: &Prefix, operator: Operator) -> Vec<Finding> {
    let batch = |items: &[&Item]| -> Vec<Finding> {
        thread::scope(|scope| {
            let asking = Vec::from_iter(items.iter().map(|item| scope.spawn(|| probe(item, prefix, operator))));
            asking.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
        })
    };
    items.chunks(4).flat_map(batch).collect()
}
