//! Writes the files of a registry entry that its containers are made from.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_policies::settings::{AccessSettings, Settings};
use palisade_proxy::Parent;

use super::compose::{Description, LIST_FILE};
use super::{HOME, PROXY_PORT, PROXY_SERVICE, Sandbox};
use crate::agents::{Agent, SANDBOX_ENVIRONMENT};
use crate::host::SANDBOX_VARIABLE;
use crate::plan::egress::Egress;
use crate::plan::managed::{self, PROGRAM};
use crate::state::{self, StateHome};

/// A setting that held natively and was ignored here would be worse than an error.
pub(super) fn refuse_unsupported(access: &AccessSettings) -> Result<()> {
    let given = [
        ("expose", access.expose.len()),
        ("write", access.write.len()),
        ("env", access.env.len()),
        ("publish", access.publish.len()),
        ("hostPorts", access.host_ports.len()),
    ];
    match given.iter().find(|(_, count)| *count > 0) {
        Some((field, _)) => {
            bail!("the docker runtime cannot honour access.{field}; remove that setting, or use `palisade run`")
        }
        None => Ok(()),
    }
}

pub(super) struct Images<'a> {
    pub(super) sandbox: &'a str,
    pub(super) proxy: &'a str,
}

/// Gives the hosts that are allowed.
pub(super) fn write(
    sandbox: &Sandbox,
    settings: &Settings,
    images: &Images,
    binary: &Path,
    state: &StateHome,
) -> Result<Egress> {
    let generated = sandbox.generated();
    let egress =
        Egress::resolve(&settings.access, Agent::ALL.iter().filter_map(|agent| agent.hosts()).collect(), state)?;
    egress.policy()?;
    let lists = shared_folder(generated.join("lists"))?;
    state::write(&lists.join(LIST_FILE), egress.list.to_string().as_bytes(), 0o644)?;

    let program = shared_folder(generated.join("bin"))?.join("palisade");
    state::copy_program(binary, &program)?;
    let mut read_only = vec![
        (generated.join("bin"), Path::new(PROGRAM).parent().context("the program has no folder")?.to_owned()),
        (program, "/usr/local/bin/palisade".into()),
    ];
    let mut folders = BTreeSet::new();
    for (target, content) in managed::files(&settings.guard, Path::new(HOME))? {
        let source = generated.join(target.strip_prefix("/")?);
        shared_folder(source.parent().context("a managed file has no folder")?.to_owned())?;
        state::write(&source, content.as_bytes(), 0o644)?;
        folders.insert(target.components().take(3).collect::<PathBuf>());
    }
    for target in folders {
        read_only.push((generated.join(target.strip_prefix("/")?), target));
    }

    let fixed = [("HOME", HOME), (SANDBOX_VARIABLE, "docker")].into_iter().chain(SANDBOX_ENVIRONMENT);
    let environment = (fixed.map(|(name, value)| (name, value.to_owned())))
        .chain(palisade_proxy::client_environment(&PROXY_SERVICE.parse()?, PROXY_PORT, PROGRAM))
        .map(|(name, value)| (name.to_owned(), value))
        .chain(egress.environment.clone());
    let name = sandbox.entry.name.to_string();
    let description = Description {
        name: &name,
        owner: &sandbox.entry.folder,
        image: images.sandbox,
        user: &super::user().map(|id| id.to_string()).join(":"),
        environment: environment.collect(),
        read_only,
        proxy_image: images.proxy,
        proxy_lists: &lists,
        proxy_options: proxy_options(&name, &egress)?,
    };
    state::write(&sandbox.compose_file(), description.render().as_bytes(), 0o644)?;
    Ok(egress)
}

fn proxy_options(name: &str, egress: &Egress) -> Result<Vec<String>> {
    let reinstall = format!("palisade sandbox install docker --name {name}");
    let mut options =
        vec![format!("--allow-hint={reinstall} --allow"), format!("--address-hint={reinstall} --allow-address")];
    options.extend(egress.addresses.iter().map(|range| format!("--allow-address={range}")));
    match Parent::from_environment()? {
        Some(parent) if parent.has_credentials() => {
            bail!("your proxy variables hold a password, which would show in `docker inspect`; use `palisade run`")
        }
        parent => options.extend(parent.map(|parent| format!("--parent=http://{parent}"))),
    }
    Ok(options)
}

/// Readable by the containers' users, whatever the umask. The private state home keeps the host's users out.
fn shared_folder(path: PathBuf) -> Result<PathBuf> {
    let made = fs::create_dir_all(&path).and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o755)));
    made.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}
