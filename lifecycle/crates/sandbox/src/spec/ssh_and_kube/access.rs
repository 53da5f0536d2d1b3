//! The files that a run is given for SSH and for a cluster, and the hosts that are opened for them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_policies::hosts::{Entry, Exemption};
use palisade_policies::settings::AccessSettings;
use palisade_proxy::{AddressClass, Destination, Policy, Refusal};
use palisade_system::{disk, display, paths};

use crate::spec::layout::{Content, Mount};

pub(crate) const IN_SANDBOX: &str = "/run/palisade/passes";

/// The system's, because ssh looks for the user's by the account's home and not by `HOME`.
const SSH_CONFIG: &str = "/etc/ssh/ssh_config";
pub(crate) const KUBECONFIG: &str = "kubeconfig";

pub(crate) const KUBECONFIG_IN_HOME: &str = ".kube/config";

pub(crate) const SIZE_LIMIT: u64 = 8 << 20;

#[derive(Default)]
pub struct SshAndKubeAccess {
    /// By name. They are secret.
    pub(super) files: Vec<(&'static str, String)>,
    pub(super) ssh_config: Option<String>,
    /// What has to be opened for them.
    pub access: AccessSettings,
}

impl SshAndKubeAccess {
    /// Opens that port of that host, at whatever private address it has now. A metadata service stays closed.
    pub(super) fn open(&mut self, Destination { host, port }: &Destination) -> Result<()> {
        self.access.egress_allow.push(Entry::for_destination(host, *port));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let policy = Policy::builder().build()?;
        // A name that does not resolve here may do so at a parent proxy.
        for address in runtime.block_on(palisade_proxy::lookup(host)).unwrap_or_default() {
            if let Err(Refusal::NotPublic(private, class)) = policy.check_address(host, SocketAddr::new(address, *port))
                && class != AddressClass::Metadata
            {
                self.access.allow_addresses.push(Exemption::for_host(host.clone(), private));
            }
        }
        Ok(())
    }

    /// Writes the files under `scratch`, and gives their mounts. `home` is the sandbox's.
    pub fn lay_out(&self, scratch: &Path, home: &Path) -> Result<Vec<Mount>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let folder = disk::private_directory(scratch.join("passes"))?;
        self.files.iter().try_for_each(|(name, content)| disk::write(&folder.join(name), content.as_bytes(), 0o600))?;
        let shown = |path: PathBuf, target: PathBuf| Mount { target, content: Content::Host { path, writable: false } };
        let mut mounts = vec![shown(folder.clone(), IN_SANDBOX.into())];
        mounts.extend(self.kubeconfig(home).map(|target| shown(folder.join(KUBECONFIG), target)));
        let config = |text| Mount { target: SSH_CONFIG.into(), content: Content::File(text) };
        mounts.extend(self.ssh_config.clone().map(config));
        Ok(mounts)
    }

    /// Where a sandbox whose home is `home` finds it, if it has one.
    pub fn kubeconfig(&self, home: &Path) -> Option<PathBuf> {
        self.files.iter().any(|(name, _)| *name == KUBECONFIG).then(|| home.join(KUBECONFIG_IN_HOME))
    }
}

pub(crate) fn read(path: &Path) -> Result<String> {
    palisade_policies::text::read(path, SIZE_LIMIT).with_context(|| format!("cannot read {}", display::path(path)))
}

/// Whether a sandbox could decide what is found there. It cannot replace a writable folder itself, so `../x` is safe.
pub(crate) fn sandbox_controls(path: &Path, writable: &[PathBuf]) -> bool {
    let is_writable = |step: &Path| writable.iter().any(|top| step.starts_with(top) && (step != top || !top.is_dir()));
    paths::passes_through(path, is_writable)
}

/// An earlier run could have left a link to another of the operator's keys.
pub(crate) fn require_no_planted_link(path: &Path, writable: &[PathBuf]) -> Result<()> {
    let real = paths::resolve(path);
    ensure!(
        !sandbox_controls(path, writable) || writable.iter().any(|folder| real.starts_with(folder)),
        "{} passes through a folder that a sandbox can write; if you mean {1}, give that path",
        display::path(path),
        display::path(&real)
    );
    Ok(())
}
