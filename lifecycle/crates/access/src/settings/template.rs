//! The `palisade.toml` that a project starts with.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::{AGENTFILE, FILE_NAME, Pin};
use palisade_system::display;
use palisade_system::draft::Draft;
use palisade_system::state::StateHome;
use toml::Value;

use super::trust;
use crate::presets;

/// Writes it, and trusts it: the operator has asked for all that is in it. It replaces nothing.
pub fn create(state: &StateHome, root: &Path, base: Option<&str>) -> Result<PathBuf> {
    let (file, text) = (root.join(FILE_NAME), text(root, base));
    let (pin, shown) = (Pin::of(&file, &text)?, display::path(&file));
    let exists = format!("{shown} exists, and is left as it is; edit it, and then run: palisade trust");
    ensure!(file.symlink_metadata().is_err(), exists);
    // The pin goes first, so that a command which is cut short can be repeated.
    trust::store(state, &file, &pin)?;
    let written = Draft::in_folder(root).and_then(|mut draft| {
        draft.file.write_all(text.as_bytes())?;
        draft.publish_new(FILE_NAME.as_ref(), 0o644)
    });
    match written {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(exists),
        written => written.with_context(|| format!("cannot write {shown}")).map(|()| file),
    }
}

fn text(root: &Path, base: Option<&str>) -> String {
    let presets = Value::from(Vec::from_iter(presets::for_lock_files(root).iter().map(ToString::to_string)));
    let off = if base.is_some() { "" } else { "# " };
    let image = if base.is_none() && root.join(AGENTFILE).exists() {
        format!("# The image is described in {AGENTFILE}.\n")
    } else {
        format!(
            "# Set `base` to make `palisade run` use a container. Otherwise it uses this machine's own programs.\n\
             [image]\n\
             {off}base = {}\n\
             # packages = [\"ca-certificates\", \"curl\", \"git\"]\n\
             # agents = [\"goose\", \"opencode\"]  # the default; [] for none\n",
            Value::from(base.unwrap_or("debian:stable-slim"))
        )
    };
    format!(
        "# Palisade's settings for this project. After each edit, approve them with: palisade trust\n\
         version = 1\n\n\
         [access]\n\
         # Hosts to allow besides GitHub and the agent's own, such as \"docs.example.com\" or the preset \"@npm\".\n\
         egressAllow = {presets}\n\
         # Ports of servers in the sandbox, to open on this machine's 127.0.0.1.\n\
         # publish = [3000]\n\
         # Ports on this machine that the sandbox may connect to, such as a database's.\n\
         # hostPorts = [5432]\n\
         # Tokens that the agent can use but not read: \"github\", or \"NAME=HOST\" for your variable NAME.\n\
         # credentials = [\"github\"]\n\
         # Paths outside the project that the sandbox may read. Use `write` for writable ones.\n\
         # expose = [\"../shared-lib\"]\n\
         # Environment variables to pass in, although they look like secrets.\n\
         # env = [\"STRIPE_TEST_KEY\"]\n\
         # Hosts to block, even if another entry allows them.\n\
         # egressDeny = [\"gist.github.com\"]\n\n\
         [guard]\n\
         # Secret files to hide from the agent, besides the usual ones such as .env.\n\
         # secretPaths = [\"config/production.yml\"]\n\
         # Paths that the agent may read, but not change or delete.\n\
         # protectedPaths = [\"migrations\"]\n\
         # Also deny commands that the guard cannot fully analyse.\n\
         # level = \"strict\"\n\n\
         {image}"
    )
}
