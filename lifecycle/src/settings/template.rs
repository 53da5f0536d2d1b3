//! The `palisade.toml` that a project starts with.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_policies::settings::{AGENTFILE, FILE_NAME, Pin};
use toml::Value;

use super::trust;
use crate::state::StateHome;
use crate::{presets, report};

/// Writes it, and trusts it: the operator has asked for all that is in it. It replaces nothing.
pub(crate) fn create(state: &StateHome, root: &Path, base: Option<&str>) -> Result<PathBuf> {
    let (file, text) = (root.join(FILE_NAME), text(root, base));
    let (pin, shown) = (Pin::of(&file, &text)?, report::path(&file));
    let written = || {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut draft = tempfile::Builder::new().prefix(".palisade-").permissions(readable).tempfile_in(root)?;
        draft.write_all(text.as_bytes())?;
        Ok::<_, std::io::Error>(draft.persist_noclobber(&file)?)
    };
    match written() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} exists, and is left as it is; edit it, and then run: palisade trust")
        }
        written => written.with_context(|| format!("cannot write {shown}"))?,
    };
    trust::store(state, &file, &pin).map(|()| file)
}

fn text(root: &Path, base: Option<&str>) -> String {
    let presets = Value::from(Vec::from_iter(presets::for_lock_files(root).iter().map(ToString::to_string)));
    let off = if base.is_some() { "" } else { "# " };
    let image = if base.is_none() && root.join(AGENTFILE).exists() {
        format!("# The image is described in {AGENTFILE}.\n")
    } else {
        format!(
            "# With a base, `palisade run` starts a container. Without one it uses this machine's own programs.\n\
             [image]\n\
             {off}base = {}\n\
             # packages = [\"ca-certificates\", \"curl\", \"git\"]\n\
             # agents = [\"goose\", \"opencode\"]  # the default; [] for none\n",
            Value::from(base.unwrap_or("debian:stable-slim"))
        )
    };
    format!(
        "# This project's sandbox. After a change, `palisade trust` shows what it loosens and puts that in force.\n\
         version = 1\n\n\
         [access]\n\
         # Beside GitHub and the agent's own hosts: names such as \"docs.example.com\", and presets for registries.\n\
         egressAllow = {presets}\n\
         # egressDeny = [\"gist.github.com\"]\n\n\
         [guard]\n\
         # level = \"strict\"\n\n\
         {image}"
    )
}
