//! Keeps the copies of the operator's settings in a run's home up to date.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_system::beneath::Beneath;
use palisade_system::{crypto, disk, display};

/// Writes a file only when what would be copied has changed, so that `npm config set` inside lasts until then.
pub(super) fn update(home: &Path, files: &BTreeMap<PathBuf, String>) -> Result<()> {
    let (record, inside) = (home.with_extension("tools.json"), Beneath::open(home)?);
    let _lock = disk::lock(&record.with_extension("lock"))?;
    let before: BTreeMap<PathBuf, String> = disk::read_json(&record)?.unwrap_or_default();
    before.keys().filter(|file| !files.contains_key(*file)).for_each(|file| drop(inside.remove_file(file)));
    let (mut after, mut outcome) = (BTreeMap::new(), Ok(()));
    for (file, text) in files {
        let digest = crypto::digest(text.as_bytes());
        let is_current = before.get(file) == Some(&digest) && inside.exists(file);
        let written = if is_current { Ok(()) } else { inside.write(file, text.as_bytes(), 0o600) };
        after.extend(written.is_ok().then(|| (file.clone(), digest)));
        outcome = outcome.and(written.with_context(|| {
            format!("cannot write {}; remove what an earlier run left at that path", display::path(&home.join(file)))
        }));
    }
    if after != before {
        disk::write_json(&record, &after)?;
    }
    outcome
}
