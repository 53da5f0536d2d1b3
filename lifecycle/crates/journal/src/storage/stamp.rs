//! What the last sweep found, from which a command can tell at once whether another is due.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;
use palisade_system::disk;
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::store::Objects;

const STAMP: &str = "swept.json";
const NOTICES: &str = "notices.json";
const LOCK: &str = "sweep.lock";
const INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// A store at its bound is swept again once it has grown by this part of the bound.
const GROWTH_DIVISOR: u64 = 32;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Stamp {
    pub(super) total: u64,
    pub(super) bound: Option<u64>,
}

impl Stamp {
    fn read(storage: &Storage) -> Option<Self> {
        disk::read_json(&storage.folder().join(STAMP)).ok()?
    }

    pub(super) fn write(&self, storage: &Storage, notices: &[String]) -> Result<()> {
        let folder = storage.folder();
        if notices.is_empty() {
            let _ = fs::remove_file(folder.join(NOTICES));
        } else {
            disk::write_json(&folder.join(NOTICES), &notices)?;
        }
        disk::write_json(&folder.join(STAMP), self)
    }
}

/// Only one sweep or prune runs at a time. The time of its file says when the last one began.
pub(super) fn lock_file(storage: &Storage) -> Result<File> {
    disk::lock_file(&disk::private_directory(storage.folder())?.join(LOCK))
}

pub(super) fn take_notices(storage: &Storage) -> Vec<String> {
    let file = storage.folder().join(NOTICES);
    let notices = disk::read_json(&file).ok().flatten();
    notices.filter(|_| fs::remove_file(&file).is_ok()).unwrap_or_default()
}

pub(super) fn is_sweep_due(storage: &Storage) -> bool {
    let (last, added) = (Stamp::read(storage).unwrap_or_default(), Objects::added(&storage.objects()));
    let has_grown = storage.bound().is_some_and(|bound| {
        last.total.saturating_add(added) > bound && (last.bound != Some(bound) || added > bound / GROWTH_DIVISOR)
    });
    let Ok(lock) = lock_file(storage) else { return false };
    let began = lock.metadata().and_then(|metadata| metadata.modified());
    let is_time = began.is_ok_and(|began| began.elapsed().unwrap_or_else(|ahead| ahead.duration()) > INTERVAL);
    (has_grown || is_time) && lock.try_lock().is_ok()
}
