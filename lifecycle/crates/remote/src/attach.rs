//! Gives the agentproto daemon of an existing machine a URL that needs a token. Nothing here can destroy a machine.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use palisade_http::{Client, Request, Retry};
use palisade_process::interrupt;
use palisade_system::display::quoted;
use palisade_system::operator::Operator;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::ledger::Ledger;
use super::machines::Machines;
use super::providers::{Capability, MachineStatus, ProtectedPort, Provider, ProviderRegistry, UnprotectedPort};
use crate::streams::Streams;

const START_DAEMON: &str = include_str!("../data/start-daemon.sh");
/// If there is no pid file, systemd started the daemon.
const STOP_DAEMON: &str = r#"kill "$(cat ~/.palisade-daemon.pid)" || sudo -n systemctl stop agentproto"#;
const SETUP_LIMIT: Duration = Duration::from_secs(300);

/// agentproto's `SandboxSpec.config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonConfig {
    port: Option<NonZeroU16>,
    workspace: Option<String>,
    cli_version: Option<String>,
    update_cli_on_boot: Option<bool>,
    install_packages: Vec<String>,
    setup_commands: Vec<String>,
    daemon_ready_timeout_ms: Option<u32>,
    timeout_ms: Option<u32>,
    /// Null is not the same as absent: it turns the automatic stop off.
    #[serde(deserialize_with = "present")]
    ttl_seconds: Option<Option<u32>>,
    #[serde(flatten)]
    unused: BTreeMap<String, Value>,
}

fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Option<u32>>, D::Error> {
    Option::deserialize(value).map(Some)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub provider: String,
    pub sandbox_id: String,
    pub mcp_url: String,
    token: String,
    auth_headers: BTreeMap<&'static str, String>,
    pub allow_origin: String,
    /// Whether the provider's automatic stop was turned off.
    pub keep_alive: bool,
}

impl Descriptor {
    pub fn mcp_config(&self) -> Value {
        let name = format!("sandbox-{}-{}", self.provider, self.sandbox_id);
        json!({"mcpServers": {name: {"type": "http", "url": self.mcp_url, "headers": self.auth_headers}}})
    }
}

pub struct AttachError {
    pub code: &'static str,
    pub error: anyhow::Error,
}

impl From<anyhow::Error> for AttachError {
    fn from(error: anyhow::Error) -> Self {
        Self {
            code: if error.is::<UnprotectedPort>() { "sandbox_attach_ungated" } else { "sandbox_attach_failed" },
            error,
        }
    }
}

pub fn attach(
    name: &str,
    id: &str,
    config: &DaemonConfig,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor, AttachError> {
    let registry = ProviderRegistry::load(operator)?;
    let provider = registry.open(name).map_err(|error| AttachError { code: "sandbox_provider_not_found", error })?;
    provider.require(Capability::Pause).map_err(|_| AttachError {
        code: "sandbox_no_connect",
        error: anyhow!("{name} cannot resume a machine; to run a command in one: palisade remote exec"),
    })?;
    provider
        .require(Capability::ProtectedPort)
        .map_err(|error| AttachError { code: "sandbox_attach_ungated", error })?;
    Ok(connect(&*provider, id, config, keep_alive, operator)?)
}

fn connect(
    provider: &dyn Provider,
    id: &str,
    config: &DaemonConfig,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor> {
    let ledger = Ledger::locate()?;
    // A row that we cannot parse, as from a newer agentproto, would otherwise be added a second time.
    let snapshot = ledger.read()?;
    let is_unknown = snapshot.row(id).is_none() && snapshot.raw_rows().iter().any(|row| row["sandboxId"] == id);
    ensure!(!is_unknown, "the ledger has {id} in a form that this version of Palisade does not know");
    if let Some(row) = snapshot.row(id) {
        ensure!(row.provider == provider.name(), "the ledger has {id} under the provider {}", row.provider);
    }
    for key in config.unused.keys() {
        operator.notify(format_args!("attach has no use for {key} in --config-json"));
    }
    let status = provider.probe(id)?;
    ensure!(status != MachineStatus::Gone, "{} has no machine {id}", provider.name());
    let is_destroyed_on_timeout = provider.is_destroyed_on_timeout(id)?;
    let seconds = config.ttl_seconds.flatten().or(config.timeout_ms.map(|milliseconds| milliseconds.div_ceil(1000)));
    let machines = Machines { ledger: &ledger, provider, operator };
    interrupt::catch()?;
    let outcome = machines.resume(id, seconds).and_then(|()| publish(provider, id, config, keep_alive, operator));
    if outcome.is_err() && status == MachineStatus::Paused {
        machines.pause_again(id);
    } else if outcome.is_ok() && is_destroyed_on_timeout {
        operator.notify(format_args!(
            "{} destroys this machine when its time is up; attach again to extend that",
            provider.name()
        ));
    }
    outcome
}

fn publish(
    provider: &dyn Provider,
    id: &str,
    config: &DaemonConfig,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor> {
    let port = config.port.map_or(18790, NonZeroU16::get);
    let protected_port = provider.protected_port(id, port)?;
    start_protected_daemon(&protected_port, provider, id, port, config, operator)?;

    let mut keep_alive = keep_alive || config.ttl_seconds == Some(None);
    if keep_alive && provider.missing_capabilities().contains(&Capability::KeepAlive) {
        operator.notify(format_args!("{} cannot keep a machine awake for ever; it will time out", provider.name()));
        keep_alive = false;
    } else if keep_alive {
        provider.keep_alive(id)?;
    }
    Ok(Descriptor {
        provider: provider.name().into(),
        sandbox_id: id.into(),
        mcp_url: protected_port.url.join(&["mcp"])?.to_string(),
        allow_origin: protected_port.url.origin().into(),
        auth_headers: protected_port.routing.into_iter().chain([protected_port.credential]).collect(),
        token: protected_port.token,
        keep_alive,
    })
}

/// Starts the daemon if it is not running. Fails unless the URL refuses a request that has no token.
fn start_protected_daemon(
    protected_port: &ProtectedPort,
    provider: &dyn Provider,
    id: &str,
    port: u16,
    config: &DaemonConfig,
    operator: Operator,
) -> Result<()> {
    let client = Client::new()?;
    let health =
        |request: Request| Ok::<_, anyhow::Error>(client.send_with_retry(&request, Retry::IdempotentOnce)?.status);
    let anonymous = || health(protected_port.anonymous_request(&["health"])?);
    let is_healthy = || protected_port.request(&["health"]).and_then(health).is_ok_and(|status| status == 200);
    let run = |script: &str| {
        anyhow::Ok(Streams::capture(SETUP_LIMIT, |streams| provider.exec(id, script, streams))?.success()?)
    };

    // The daemon runs commands for whoever reaches it, so this comes before it is started.
    if let status @ ..300 = anonymous()? {
        return Err(UnprotectedPort(format!("it answered {status} to a request without the token")).into());
    }
    let was_healthy = is_healthy();
    if !was_healthy && config.update_cli_on_boot.unwrap_or(true) {
        run(&install_script(config)).context("cannot install agentproto in the machine")?;
    }
    for (index, command) in config.setup_commands.iter().enumerate() {
        run(command).with_context(|| format!("setup command {} failed", index + 1))?;
    }
    let start = || {
        let (workspace, origin) =
            (quoted(config.workspace.as_deref().unwrap_or("/home/user")), quoted(protected_port.url.origin()));
        run(&format!("set -- {port} {workspace} {origin}\n{START_DAEMON}")).context("cannot start the daemon")?;
        let deadline = Instant::now() + Duration::from_millis(config.daemon_ready_timeout_ms.unwrap_or(30_000).into());
        while !is_healthy() {
            ensure!(
                Instant::now() < deadline,
                "the daemon does not answer /health; its log is ~/.palisade-daemon.log in the machine"
            );
            interrupt::sleep(Duration::from_millis(500))?;
        }
        Ok(())
    };
    let outcome = if was_healthy { Ok(()) } else { start() }.and_then(|()| match anonymous()? {
        // A redirect leads to a sign-in page. A missing route or a rate limit proves nothing.
        300..=399 | 401 | 403 => Ok(()),
        status => Err(UnprotectedPort(format!("it answered {status} to a request without the token")).into()),
    });
    if outcome.is_err()
        && !was_healthy
        && let Err(error) = interrupt::shielded(|| run(STOP_DAEMON))
    {
        operator.notify(format_args!("the daemon may still be running there: {error:#}"));
    }
    outcome
}

fn install_script(config: &DaemonConfig) -> String {
    let cli = format!("@agentproto/cli@{}", config.cli_version.as_deref().unwrap_or("latest"));
    let packages: Vec<String> = [&cli].into_iter().chain(&config.install_packages).map(|name| quoted(name)).collect();
    format!(r#"set -- install --global -- {}; npm "$@" || sudo -n npm "$@""#, packages.join(" "))
}
