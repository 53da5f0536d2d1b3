//! Probes a long-lived sandbox as it runs, because engines ignore options that they do not know.

mod canary;
pub(crate) mod cluster;
mod probes;

use std::io;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use self::canary::Canary;
pub(crate) use self::canary::canary;
use self::probes::Targets;
use super::Check;
use crate::containers::Kind;
use crate::containers::compose::services::{NO_RESOLVER, OUTER, SANDBOX};
use crate::host::Host;
use crate::os::hostile;
use crate::plan::managed::PROGRAM;
use crate::sandboxes::{Applied, Sandbox, checkout, take_turn};

pub(crate) const PROBE_VERB: &str = "__probe-container";
/// Marks the probe's request in the access log.
pub(crate) const PROBE_PATH: &str = "/palisade-verify";
pub(crate) const CANARY_VERB: &str = "__canary";

pub(crate) fn run(host: &Host, sandbox: &Sandbox) -> Result<Vec<Check>> {
    // The turn is not kept, or a sandbox that holds up the probes would hold up `stop` too.
    drop(take_turn(&sandbox.entry)?);
    sandbox.status().require_ready(&sandbox.entry.name)?;
    let (applied, services) = (sandbox.applied()?, sandbox.services()?);
    let container = &services.iter().find(|(service, _)| service == SANDBOX).context("its container is gone")?.1;

    let canaries = set_out(sandbox, &applied)?;
    let place =
        |index: usize| canaries.get(index).or(canaries.first()).map(|canary| canary.place.clone()).unwrap_or_default();
    let resolvers = container["HostConfig"]["Dns"].as_array().into_iter().flatten();
    let targets = Targets {
        host: place(0),
        neighbour: place(1),
        outside: place(2),
        proxy: applied.proxy.clone(),
        forwards_names: applied.engine == Kind::Docker && !resolvers.eq([NO_RESOLVER].iter()),
        cluster: None,
    };
    let mut exec = sandbox.engine.command()?;
    exec.args(["exec", "--interactive", &applied.container]);
    let mut checks = probe_through(exec, &targets)?;
    drop(canaries);

    if let Some(check) = checks.iter_mut().find(|check| check.id == probes::OTHER_SANDBOXES && check.holds) {
        *check = Check::of(&check.id, &check.layer, &check.claim, alone_on_its_networks(sandbox, container));
    }
    if applied.checkout.is_some() {
        let covered =
            checkout::uncovered(sandbox, &applied, host).and_then(|open| open.map_or(Ok(()), |open| bail!("{open}")));
        checks.push(Check::of(
            "masks",
            "sandbox",
            "the checkout's secrets are masked, and its hooks read-only",
            covered,
        ));
    }
    checks.push(Check::drift(&applied.drift(sandbox).unwrap_or_else(|error| vec![format!("{error:#}")])));
    Ok(checks)
}

/// `exec` runs what follows it in the sandbox.
fn probe_through(mut exec: Command, targets: &Targets) -> Result<Vec<Check>> {
    exec.args([PROGRAM, PROBE_VERB]);
    let answer = hostile::ask(&mut exec, &serde_json::to_vec(targets)?).context("the probes did not run")?;
    let checks: Vec<Check> = serde_json::from_str(&answer).context("the probes' answer cannot be read")?;
    ensure!(
        checks.iter().map(|check| &check.id).eq(probes::chosen(targets).map(|probe| probe.0)),
        "the probes' answer is incomplete; if this program is newer than the sandbox's: palisade sandbox upgrade"
    );
    Ok(checks)
}

/// One in the engine's host, one where another container would be, and one where the proxy finds the internet.
/// Under Podman the proxy is in the host's network, so the first stands for all.
fn set_out(sandbox: &Sandbox, applied: &Applied) -> Result<Vec<Canary>> {
    let mut networks = vec!["host".to_owned()];
    if applied.engine == Kind::Docker {
        networks.push("bridge".into());
        networks.extend(applied.proxy.as_ref().map(|_| format!("{}_{OUTER}", sandbox.project())));
    }
    thread::scope(|scope| {
        let starting: Vec<_> = networks
            .iter()
            .map(|network| scope.spawn(|| Canary::start(sandbox.engine, &applied.helper_image, network)))
            .collect();
        starting
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn alone_on_its_networks(sandbox: &Sandbox, container: &serde_json::Value) -> Result<()> {
    let own = sandbox.engine.members("container", &sandbox.project())?;
    let networks =
        container["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|networks| networks.keys());
    for network in networks.filter(|network| *network != "none") {
        let members =
            sandbox.engine.output(&["ps", &format!("--filter=network={network}"), "--format", "{{.ID}} {{.Names}}"])?;
        let is_own = |member: &&str| own.iter().any(|id| member.starts_with(id));
        if let Some((_, stranger)) =
            members.lines().find(|member| !is_own(member)).and_then(|member| member.split_once(' '))
        {
            bail!("{stranger} is on its network {network}");
        }
    }
    Ok(())
}

/// Inside the sandbox.
pub(crate) fn probe() -> Result<()> {
    Ok(serde_json::to_writer(io::stdout(), &probes::run(&serde_json::from_reader(io::stdin())?))?)
}
