//! Gives the agentproto daemon of an existing machine a gated URL. Nothing here can destroy a machine.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use palisade_http::{Client, Repeat, Request};
use palisade_process::interrupt;
use palisade_system::display::quoted;
use palisade_system::operator::Operator;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::ledger::Ledger;
use super::machines::Machines;
use super::providers::{Ability, Catalog, Gate, Presence, Provider, Ungated};
use crate::streams::Streams;

const START_DAEMON: &str = include_str!("../data/start-daemon.sh");
/// Without that file, it was systemd that started it.
const STOP_DAEMON: &str = r#"kill "$(cat ~/.palisade-daemon.pid)" || sudo -n systemctl stop agentproto"#;
const SETUP_LIMIT: Duration = Duration::from_secs(300);

/// agentproto's `SandboxSpec.config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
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

pub struct Failure {
    pub code: &'static str,
    pub error: anyhow::Error,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { code: if error.is::<Ungated>() { "sandbox_attach_ungated" } else { "sandbox_attach_failed" }, error }
    }
}

pub fn attach(
    name: &str,
    id: &str,
    config: &Config,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor, Failure> {
    let catalog = Catalog::load(operator)?;
    let provider = catalog.open(name).map_err(|error| Failure { code: "sandbox_provider_not_found", error })?;
    provider.require(Ability::Pause).map_err(|_| Failure {
        code: "sandbox_no_connect",
        error: anyhow!("{name} cannot resume a machine; to run a command in one: palisade remote exec"),
    })?;
    provider.require(Ability::Gate).map_err(|error| Failure { code: "sandbox_attach_ungated", error })?;
    Ok(connect(&*provider, id, config, keep_alive, operator)?)
}

fn connect(
    provider: &dyn Provider,
    id: &str,
    config: &Config,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor> {
    let ledger = Ledger::locate()?;
    // Or a row of a newer agentproto would get a twin.
    let book = ledger.read()?;
    let is_unknown = book.row(id).is_none() && book.raw_rows().iter().any(|row| row["sandboxId"] == id);
    ensure!(!is_unknown, "the ledger has {id} in a form that this palisade does not know");
    if let Some(row) = book.row(id) {
        ensure!(row.provider == provider.name(), "the ledger has {id} under the provider {}", row.provider);
    }
    for key in config.unused.keys() {
        operator.notify(format_args!("attach has no use for {key} in --config-json"));
    }
    let presence = provider.probe(id)?;
    ensure!(presence != Presence::Gone, "{} has no machine {id}", provider.name());
    let expires_for_good = provider.expires_for_good(id)?;
    let seconds = config.ttl_seconds.flatten().or(config.timeout_ms.map(|milliseconds| milliseconds.div_ceil(1000)));
    let machines = Machines { ledger: &ledger, provider, operator };
    interrupt::catch()?;
    let outcome = machines.wake(id, seconds).and_then(|()| publish(provider, id, config, keep_alive, operator));
    if outcome.is_err() && presence == Presence::Paused {
        machines.put_back_to_sleep(id);
    } else if outcome.is_ok() && expires_for_good {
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
    config: &Config,
    keep_alive: bool,
    operator: Operator,
) -> Result<Descriptor> {
    let port = config.port.map_or(18790, NonZeroU16::get);
    let gate = provider.gate(id, port)?;
    serve_behind(&gate, provider, id, port, config, operator)?;

    let mut keep_alive = keep_alive || config.ttl_seconds == Some(None);
    if keep_alive && provider.lacks().contains(&Ability::KeepAlive) {
        operator.notify(format_args!("{} cannot keep a machine awake for ever; it will time out", provider.name()));
        keep_alive = false;
    } else if keep_alive {
        provider.keep_alive(id)?;
    }
    Ok(Descriptor {
        provider: provider.name().into(),
        sandbox_id: id.into(),
        mcp_url: gate.url.below(&["mcp"])?.to_string(),
        allow_origin: gate.url.origin().into(),
        auth_headers: gate.routing.into_iter().chain([gate.credential]).collect(),
        token: gate.token,
        keep_alive,
    })
}

/// The provider's word is not taken for it: the URL has to refuse a request that has no token.
fn serve_behind(
    gate: &Gate,
    provider: &dyn Provider,
    id: &str,
    port: u16,
    config: &Config,
    operator: Operator,
) -> Result<()> {
    let client = Client::new()?;
    let health = |request: Request| Ok::<_, anyhow::Error>(client.send_repeating(&request, Repeat::Briefly)?.status);
    let anonymous = || health(gate.anonymous_request(&["health"])?);
    let is_healthy = || gate.request(&["health"]).and_then(health).is_ok_and(|status| status == 200);
    let run = |script: &str| {
        anyhow::Ok(Streams::capture(SETUP_LIMIT, |streams| provider.exec(id, script, streams))?.success()?)
    };

    // The daemon runs commands for whoever reaches it, so this comes before it is started.
    if let status @ ..300 = anonymous()? {
        return Err(Ungated(format!("it answered {status} to a request without the token")).into());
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
            (quoted(config.workspace.as_deref().unwrap_or("/home/user")), quoted(gate.url.origin()));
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
        status => Err(Ungated(format!("it answered {status} to a request without the token")).into()),
    });
    if outcome.is_err()
        && !was_healthy
        && let Err(error) = interrupt::shielded(|| run(STOP_DAEMON))
    {
        operator.notify(format_args!("the daemon may still be running there: {error:#}"));
    }
    outcome
}

fn install_script(config: &Config) -> String {
    let cli = format!("@agentproto/cli@{}", config.cli_version.as_deref().unwrap_or("latest"));
    let packages: Vec<String> = [&cli].into_iter().chain(&config.install_packages).map(|name| quoted(name)).collect();
    format!(r#"set -- install --global -- {}; npm "$@" || sudo -n npm "$@""#, packages.join(" "))
}
