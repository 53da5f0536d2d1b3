//! Installs the guard's hook for a harness that has just been installed.

use anyhow::{Context, Result};
use palisade_hook::install::installer::HookInstaller;
use palisade_hook::install::{Harness, Scope};
use palisade_system::host::{self, Host};
use palisade_system::operator::Operator;

use super::{Item, Prefix};

/// Returns a sentence for the operator on how well the harness is guarded.
pub fn install(item: &Item, prefix: &Prefix) -> Result<String> {
    let (id, is_inside) = (&item.id, host::looks_like_sandbox());
    let Some(harness) = item.harness()? else {
        let rest = if is_inside { "the sandbox and its proxy still apply" } else { "start it with `palisade run`" };
        return Ok(format!("The guard has no hook for {id}, so its commands are not judged; {rest}."));
    };
    if is_inside && matches!(harness, Harness::ClaudeCode | Harness::Codex) {
        return Ok("The guard is in its managed settings, which are read-only.".into());
    }
    let mut host = Host::on_host_or_inside(Operator::ABSENT)?;
    // Codex is started to trust the hook, and the prefix need not be on the PATH yet.
    host.variables.insert("PATH".into(), prefix.search_path().to_variable());
    let installer = HookInstaller { harness, scope: Scope::User, host: &host };
    installer.install().with_context(|| format!("{id} is installed but NOT guarded; fix this and install it again"))?;
    let file = installer.hook_files().first().map(|hook_file| hook_file.path.display().to_string()).unwrap_or_default();
    Ok(format!(
        "The guard's hook is installed in {file}. That file is not read-only, so a program could remove the hook."
    ))
}
