//! Loads the settings for a sandbox. Unlike the hook, a sandbox does not start on settings that are in doubt.

mod edit;

use anyhow::{Result, bail};
use palisade_policies::settings::{Settings, Sources};
use palisade_policies::text::{self, printable};

pub(crate) use self::edit::{add, with_additions};
use crate::report;

pub(crate) fn load(mut sources: Sources, built_in: Settings) -> Result<Settings> {
    let loaded = sources.load(built_in.clone());
    if let Some(problem) = loaded.problems.first() {
        bail!("{problem}");
    }
    let Some(file) = sources.project.take().filter(|_| !loaded.untrusted.is_empty()) else {
        return Ok(loaded.settings);
    };

    let read = || text::read(&file, 1024 * 1024);
    let shown = read()?;
    let table = toml::Value::Table(shown.parse()?);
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
