//! Loads the settings for a sandbox. Unlike the hook, a sandbox does not start on settings that are in doubt.

mod edit;
mod field;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use palisade_policies::settings::{FILE_NAME, Settings, Sources};
use palisade_policies::text::printable;

pub(crate) use self::edit::{add, change, changed, try_change, with_additions};
pub(crate) use self::field::{fields, set_field, with_field};
use crate::report;
use crate::state::StateHome;

/// The operator's own settings for one project. They lie in the state home, out of the agent's reach.
pub(crate) fn remembered_file(state: &StateHome, root: &Path) -> PathBuf {
    state.project_path(root).join(FILE_NAME)
}

/// The layers of `palisade run` in the project at `root`.
pub(crate) fn project_sources(state: &StateHome, root: &Path) -> Sources {
    let mut sources = Sources::discover(root);
    sources.trusted.push(remembered_file(state, root));
    sources
}

/// Asks nothing: what the project's file would loosen is left out.
pub(crate) fn load_trusted(sources: &Sources, built_in: Settings) -> Result<Settings> {
    let loaded = sources.load(built_in);
    loaded.problems.first().map_or(Ok(loaded.settings), |problem| bail!("{problem}"))
}

pub(crate) fn load(mut sources: Sources, built_in: Settings) -> Result<Settings> {
    let loaded = sources.load(built_in.clone());
    if let Some(problem) = loaded.problems.first() {
        bail!("{problem}");
    }
    let Some(file) = sources.project.take().filter(|_| !loaded.untrusted.is_empty()) else {
        return Ok(loaded.settings);
    };

    let read = || load_trusted(&Sources::whole(&file), Settings::default());
    let shown = read()?;
    let table = toml::Value::try_from(&shown)?;
    let describe = |field: &String| {
        let value = field.split('.').try_fold(&table, |value, key| value.get(key)).map(ToString::to_string);
        format!("\n  {field} = {}", printable(&value.unwrap_or_default()))
    };
    let asks = format!(
        "{} asks for more than a project may set for itself:{}",
        report::path(&file),
        loaded.untrusted.iter().map(describe).collect::<String>()
    );
    match report::confirm(format_args!("{asks}\nAllow this for one run?"))? {
        Some(true) => {
            sources.trusted.push(file.clone());
            let settings = load(sources, built_in)?;
            if read()? != shown {
                bail!("{} changed while you were being asked; run the command again", report::path(&file));
            }
            Ok(settings)
        }
        Some(false) => bail!("not started"),
        None => {
            bail!("{asks}\nRun this on a terminal to be asked, or move these to your own ~/.palisade/palisade.toml")
        }
    }
}
