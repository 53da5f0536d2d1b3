//! Wires the guard into a harness that has just been installed.

use anyhow::{Context, Result};
use palisade_hook::install::apply::Wiring;
use palisade_hook::install::{Harness, Scope};
use palisade_system::host::{self, Host};
use palisade_system::operator::Operator;

use super::{Item, Prefix};

/// Gives a sentence on how well the harness is guarded.
pub fn wire(item: &Item, prefix: &Prefix) -> Result<String> {
    let (id, is_inside) = (&item.id, host::looks_like_sandbox());
    let Some(harness) = item.harness()? else {
        let rest = if is_inside { "the sandbox and its proxy still hold" } else { "start it with `palisade run`" };
        return Ok(format!("The guard has no hook for {id}, so its commands are not judged; {rest}."));
    };
    if is_inside && matches!(harness, Harness::ClaudeCode | Harness::Codex) {
        return Ok("The guard is in its managed settings, which are read-only.".into());
    }
    let mut host = Host::either_side(Operator::ABSENT)?;
    // Codex is started to trust the hook, and the prefix need not be on the PATH yet.
    host.variables.insert("PATH".into(), prefix.search_path().to_variable());
    let wiring = Wiring { harness, scope: Scope::User, host: &host };
    wiring
        .put_in_force()
        .with_context(|| format!("{id} is installed but NOT guarded; mend this and install it again"))?;
    let file = wiring.parts().first().map(|part| part.path.display().to_string()).unwrap_or_default();
    Ok(format!("The guard is wired into {file}. That file is not read-only: a program can take the hook out."))
}
