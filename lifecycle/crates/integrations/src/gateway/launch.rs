//! Gets a backend ready, with the guard wired in, and says how its bridge is run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufReader, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use palisade_access::secrets::Key;
use palisade_access::secrets::Store;
use palisade_agents::catalog::Prefix;
use palisade_hook::install::installer::HookInstaller;
use palisade_hook::install::{Harness, Scope};
use palisade_policies::text;
use palisade_process::{Output, Process};
use palisade_secrets::is_secret_variable;
use palisade_system::host::{self, Host};
use palisade_system::operator::Operator;
use palisade_system::{disk, display};
use serde::{Deserialize, Serialize};

use super::Backend;
use super::files::GatewayFiles;
use super::tmux::TmuxSession;

const PI_TOKENS: [&str; 2] = ["PI_SLACK_APP_TOKEN", "PI_SLACK_BOT_TOKEN"];
const PI_BRIDGE: &str = "github:ryaneggz/pi-messenger-bridge#c8b96e9d0fb69611c4e67ae298d1d10d83792a26";
const PI_BRIDGE_ENTRY: &str = "node_modules/pi-messenger-bridge/dist/index.js";
/// AGRO's own extension, in a checkout of AGRO.
const PI_RECOVERY: &str = ".pi/bridge-recovery/index.ts";

/// The supervisor's whole input. The variables hold the tokens.
#[derive(Deserialize, Serialize)]
pub(super) struct BridgeLaunch {
    #[serde(rename = "records")]
    pub(super) files: GatewayFiles,
    pub(super) tmux: PathBuf,
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<OsString>,
    pub(super) directory: PathBuf,
    pub(super) variables: Vec<(OsString, OsString)>,
    /// `None` for a backend that reads its own.
    pub(super) has_tokens: Option<bool>,
}

impl BridgeLaunch {
    /// Through a named pipe, so that no argument, tmux server or disk gets a token. Keep the returned end until it is read.
    pub(super) fn offer_at(&self, pipe: &Path) -> Result<File> {
        mkfifo(pipe, Mode::S_IRUSR | Mode::S_IWUSR).with_context(|| format!("cannot make {}", display::path(pipe)))?;
        let (end, bytes) = (File::options().read(true).write(true).open(pipe)?, serde_json::to_vec(self)?);
        let mut writer = end.try_clone()?;
        // It may be more than the pipe holds.
        thread::Builder::new().spawn(move || writer.write_all(&bytes))?;
        Ok(end)
    }

    /// Fails at once if whoever offered it has ended.
    pub(super) fn take_from(pipe: &Path) -> Result<Self> {
        let end = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(pipe)?;
        ensure!(end.metadata()?.file_type().is_fifo(), "it is no pipe");
        std::fs::remove_file(pipe)?;
        fcntl(&end, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(Self::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(end)))?)
    }

    /// `text` without a secret that the bridge was given.
    pub(super) fn redact(&self, text: String) -> String {
        let secrets = self.variables.iter().filter(|(name, _)| is_secret_variable(&name.to_string_lossy()));
        let values = secrets.filter_map(|(_, value)| value.to_str().filter(|value| value.len() >= 6));
        let text = values.fold(text, |text, value| text.replace(value, "****"));
        palisade_secrets::Scanner::default().redact(&text).unwrap_or(text)
    }
}

pub(super) fn prepare(host: &Host, backend: Backend, files: &GatewayFiles) -> Result<BridgeLaunch> {
    let prefix = Prefix::at(host.home.join(".local"));
    let flag = if host::looks_like_sandbox() { "" } else { " --host" };
    let advice = || format!("{backend} is not installed here; install it: palisade harness install {backend}{flag}");
    let program = prefix.search_path().find(backend.to_string()).with_context(advice)?;
    let mut directory = palisade_project::root_around(host).to_owned();
    let mut bridge_host = Host::on_host_or_inside(Operator::ABSENT)?;
    bridge_host.variables.insert("PATH".into(), prefix.search_path().to_variable());
    let (harness, arguments, has_tokens) = match backend {
        Backend::Pi => {
            // On the host, a clone could choose the code that runs, and whose chat it obeys.
            let project = host::looks_like_sandbox().then_some(directory.as_path());
            let has_tokens = add_pi_tokens(host, project, &mut bridge_host.variables)?;
            let bridge = install_pi_bridge(&prefix, &files.folder.join("bridge"), host.operator)?;
            let recovery = project.map(|project| project.join(PI_RECOVERY)).filter(|it| it.is_file());
            let extensions = [bridge].into_iter().chain(recovery).flat_map(|file| ["--extension".into(), file.into()]);
            let arguments = extensions.chain(project.map(|_| "--approve".into()));
            (Harness::Pi, arguments.collect(), Some(has_tokens))
        }
        Backend::Hermes => {
            let moved = |name| host.variable(name).map(|path| host.directory.join(path));
            let home =
                moved("HERMES_GATEWAY_HOME").unwrap_or_else(|| host.directory.join(Harness::Hermes.folder(host)));
            directory = moved("HERMES_GATEWAY_CWD").unwrap_or(directory);
            ensure!(directory.is_dir(), "HERMES_GATEWAY_CWD: there is no folder {}", display::path(&directory));
            configure_hermes(&prefix, &home, &directory)?;
            bridge_host.variables.insert("HERMES_HOME".into(), home.into());
            (Harness::Hermes, vec!["gateway".into(), "run".into()], None)
        }
    };
    let installed = HookInstaller { harness, scope: Scope::User, host: &bridge_host }.install();
    installed.with_context(|| format!("the guard cannot be installed in {backend}, so it was not started"))?;
    Ok(BridgeLaunch {
        files: files.clone(),
        tmux: TmuxSession::named(host, backend.session())?.program().to_owned(),
        program,
        arguments,
        directory,
        variables: bridge_host.variables.into_iter().collect(),
        has_tokens,
    })
}

/// From the environment, else the stored secrets, else the project's `.env`. Returns whether both are there.
fn add_pi_tokens(host: &Host, project: Option<&Path>, variables: &mut BTreeMap<OsString, OsString>) -> Result<bool> {
    let mut has_all = true;
    for name in PI_TOKENS.into_iter().filter(|name| host.variable(name).is_none()) {
        let key: Key = name.parse()?;
        let stored = Store::at(host.state.path(), host.operator).get(&key)?;
        match stored.map_or_else(
            || project.map_or(Ok(None), |it| Store::at(it, host.operator).get(&key)),
            |secret| Ok(Some(secret)),
        )? {
            Some(secret) => drop(variables.insert(name.into(), secret.expose().into())),
            None => {
                let flag = if host::looks_like_sandbox() { " --sandbox NAME --env" } else { "" };
                host.operator.notify(format_args!(
                    "{name} is not set, so it starts disconnected; on the host: palisade secret set {name}{flag}"
                ));
                has_all = false;
            }
        }
    }
    Ok(has_all)
}

/// Installs the bridge outside the project, where an agent could edit it. Returns the extension's file.
fn install_pi_bridge(prefix: &Prefix, folder: &Path, operator: Operator) -> Result<PathBuf> {
    let (pin, entry) = (folder.join(".pin"), folder.join(PI_BRIDGE_ENTRY));
    if entry.is_file() && text::read(&pin, 4096).is_ok_and(|pinned| pinned == PI_BRIDGE) {
        return Ok(entry);
    }
    operator.notify(format_args!("installing {PI_BRIDGE}"));
    disk::private_directory(folder.to_owned())?;
    let mut npm = prefix.command(&["npm", "install", "--no-audit", "--no-fund", "--prefix"])?;
    // The install runs the package's scripts, which have no need of the tokens.
    PI_TOKENS.into_iter().for_each(|name| _ = npm.env_remove(name));
    let installed = Process::new(npm.arg(folder).arg(PI_BRIDGE)).timeout_secs(600).capture().and_then(Output::success);
    installed.context("npm cannot install the bridge; to see whether a host was blocked: palisade egress suggest")?;
    ensure!(entry.is_file(), "npm did not create {}", display::path(&entry));
    disk::write(&pin, PI_BRIDGE.as_bytes(), 0o644).map(|()| entry)
}

fn configure_hermes(prefix: &Prefix, home: &Path, directory: &Path) -> Result<()> {
    let store = Store::at(&disk::private_directory(home.to_owned())?, Operator::ABSENT);
    // Teams' own set-up tool writes these names, and Hermes reads them with a prefix.
    let mut renamed = Vec::new();
    for name in ["CLIENT_ID", "CLIENT_SECRET", "TENANT_ID"] {
        let key: Key = format!("TEAMS_{name}").parse()?;
        if let (None, Some(value)) = (store.get(&key)?, store.get(&name.parse()?)?) {
            renamed.push((key, value));
        }
    }
    if !renamed.is_empty() {
        store.set(&renamed)?;
    }
    let config = text::read(&home.join("config.yaml"), 1 << 20).unwrap_or_default();
    let config: serde_json::Value = serde_saphyr::from_str(&config).unwrap_or_default();
    if config["terminal"]["cwd"].as_str().map(OsStr::new) == Some(directory.as_os_str()) {
        return Ok(());
    }
    let mut hermes = prefix.command(&["hermes", "config", "set", "terminal.cwd"])?;
    let set = Process::new(hermes.arg(directory).env("HERMES_HOME", home))
        .timeout_secs(60)
        .capture()
        .and_then(Output::success);
    set.map(drop).context("hermes cannot set terminal.cwd")
}
