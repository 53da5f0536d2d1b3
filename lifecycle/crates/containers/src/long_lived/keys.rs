//! Lends a sandbox the operator's keys, from a process on the host that lasts as long as the sandbox runs.
//!
//! Each `start` and `shell` puts a new one in the place of the last, so it has that login's SSH agent and settings.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use palisade_access::egress::proxy_dirs::{LIST_FILE, LOG_FILE};
use palisade_keys::{Inside, KeyInputs, Keys, SOCKET};
use palisade_policies::hosts::{Binding, RequestRules, Service};
use palisade_policies::settings::AccessSettings;
use palisade_proxy::{AccessLog, LogFormat, Policy, Proxy};
use palisade_proxy_service::observer::SocketObserver;
use palisade_sandbox::long_lived::{SandboxEntry, SettingsLayers};
use palisade_system::host::Host;
use palisade_system::socket;

use super::applied::Applied;
use super::host_process::{self, READY};
use super::sandbox::ComposeSandbox;

pub const LEND_VERB: &str = "__lend-keys";
const LOOK: Duration = Duration::from_millis(200);
/// For a fetch or a push that is under way when another process takes over.
const GRACE: Duration = Duration::from_secs(3600);

/// It is made when the sandbox first uses a key.
pub(super) fn folder(entry: &SandboxEntry) -> PathBuf {
    entry.folder.join("keys")
}

/// `writable` is what the sandbox writes on the host.
pub(super) fn resolve(
    host: &Host,
    access: &AccessSettings,
    checkout: Option<&Path>,
    writable: &[PathBuf],
    rules: RequestRules,
) -> (Keys, Inside) {
    let has_github = access.credentials.contains(&Binding::Service(&Service::GITHUB));
    let (root, has_defaults) = (checkout.unwrap_or(Path::new("/")), access.egress_defaults != Some(false));
    Keys::resolve(KeyInputs { host, root, writable, rules, has_github, has_defaults })
}

impl ComposeSandbox {
    /// Returns once the sandbox can use them.
    pub(super) fn lend_keys(&self) -> Result<()> {
        if !folder(&self.entry).exists() {
            return Ok(());
        }
        host_process::start(LEND_VERB, &self.entry).context("the sandbox cannot use your signing and SSH keys")
    }

    pub(super) fn is_lending_keys(&self) -> bool {
        socket::connect(&folder(&self.entry).join(SOCKET)).is_ok()
    }

    /// The process that lends them ends when its socket is gone.
    pub(super) fn withdraw_keys(&self) {
        let _ = fs::remove_file(folder(&self.entry).join(SOCKET));
    }
}

/// The process that [`ComposeSandbox::lend_keys`] starts.
pub fn serve(entry: &SandboxEntry, host: &Host) -> Result<()> {
    let applied = Applied::read(entry)?.context("the sandbox has never been started")?;
    let (access, dirs) = (SettingsLayers::of(entry)?.load_trusted()?.access, entry.proxy_dirs());
    let checkout = applied.checkout.as_ref().map(|checkout| checkout.root.as_path());
    let (keys, _) = resolve(host, &access, checkout, &applied.writable, dirs.intercepted().request_rules()?.requests);
    let policy = || match applied.proxy {
        Some(_) => dirs.read()?.policy(),
        None => Ok(Policy::builder().audit(true).build()?),
    };
    let list_time = || dirs.lists.join(LIST_FILE).metadata().and_then(|list| list.modified()).ok();
    let mut read_at = list_time();
    let mut builder = Proxy::builder(policy()?);
    if let Some(file) = Some(dirs.log.join(LOG_FILE)).filter(|file| applied.proxy.is_some() && file.is_file()) {
        // The sandbox's own proxy rotates it.
        builder = builder.access_log(AccessLog::open(&file, LogFormat::Json)?.rotate_at(None));
    }
    let proxy = builder.observer(SocketObserver::start(super::monitor::proxy_socket(entry))?).build();

    let listener = socket::listen(&folder(entry).join(SOCKET))?;
    let own = folder(entry).join(SOCKET).metadata()?.ino();
    let is_wanted = || folder(entry).join(SOCKET).metadata().is_ok_and(|socket| socket.ino() == own);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        proxy.serve_only(listener, keys.into_service())?;
        io::stdout().write_all(READY.as_bytes())?;
        while is_wanted() {
            if std::mem::replace(&mut read_at, list_time()) != read_at {
                proxy.set_policy(policy()?);
            }
            proxy.reopen_log();
            tokio::time::sleep(LOOK).await;
        }
        proxy.shutdown(if folder(entry).join(SOCKET).exists() { GRACE } else { Duration::ZERO }).await;
        Ok(())
    })
}
