//! Probes a sandbox in a cluster, because many clusters accept a NetworkPolicy and do not enforce it.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::Settings;
use palisade_system::{crypto, display, hostile, terminal};
use serde_json::Value;

use super::inside::POD_VERB;
use super::manifests::{ADMIN_PORT, PROXY, PROXY_PORT, SANDBOX, network, part_of, title};
use super::rollout::{self, Progress};
use super::{OnKubernetes, other_policies};
use crate::containers::inside::Address;
use crate::containers::proxy_image::BINARY;
use crate::runtimes::kubernetes;
use crate::verify::Check;
use crate::verify::container::canary::Place;
use crate::verify::container::probe_through;
use crate::verify::container::probes::{InCluster, NETWORK_POLICY, Targets};

/// A network plugin takes a moment to learn of a new pod.
const ATTEMPTS: u32 = 4;
const UNENFORCED: &str = "This cluster accepted the NetworkPolicies and does not enforce them, so the sandbox could go \
    round its proxy. It needs a network plugin that does, such as Calico or Cilium; ask whoever runs it.";

/// A pod of our own that every other may reach, unless its own policy stops it. It goes when this does.
pub(crate) struct Canary<'a> {
    sandbox: &'a OnKubernetes,
    part: String,
}

impl<'a> Canary<'a> {
    pub(crate) fn start(sandbox: &'a OnKubernetes, settings: &Settings) -> Result<Self> {
        let canary = Self { sandbox, part: format!("canary-{}", crypto::random_id(6)?) };
        let objects = network::canary(sandbox.naming(), &canary.part, kubernetes::images(settings)?[1]);
        rollout::wait(|| match sandbox.cluster().apply(&objects) {
            Err(error) if rollout::lacks_service_account(&format!("{error:#}")) => {
                Ok(Progress::Doubtful("the namespace's service account, which a controller makes".into()))
            }
            applied => applied.map(|()| Progress::Done).context("cannot start a canary"),
        })?;
        Ok(canary)
    }

    pub(crate) fn probe(&self, settings: &Settings) -> Result<Vec<Check>> {
        let place = self.place()?;
        let pods = self.sandbox.cluster().list("pods", &self.sandbox.naming().selector())?;
        let running = |part: &str| {
            let found = pods.iter().find(|pod| part_of(pod) == part && rollout::is_running(pod));
            found.with_context(|| format!("the {part}'s pod is gone"))
        };
        let (sandbox, proxy, canary) = (running(SANDBOX)?, running(PROXY)?, running(&self.part)?);
        let targets = Targets {
            host: Place::default(),
            neighbour: place.clone(),
            outside: place.clone(),
            proxy: Some(Address::Loopback(PROXY_PORT)),
            forwards_names: false,
            cluster: Some(InCluster {
                admin: address(proxy, ADMIN_PORT)?,
                has_own_kernel: !sandbox["spec"]["runtimeClassName"].is_null(),
            }),
        };
        let attempt = || {
            // Without this, a cluster whose network is down would pass.
            let is_alive = self.connects(proxy, address(canary, place.port)?)?;
            ensure!(is_alive, "not even the proxy reaches the canary, so the probes would prove nothing");
            let (inside, is_open) = thread::scope(|scope| {
                let is_open = scope.spawn(|| self.connects(canary, address(proxy, PROXY_PORT)?));
                let exec = self.sandbox.cluster().exec(&title(sandbox), SANDBOX, &[]);
                (exec.and_then(|exec| probe_through(exec, &targets)), is_open.join())
            });
            let is_open = is_open.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            let closed = if is_open { Err(anyhow::anyhow!("the canary reached it")) } else { Ok(()) };
            let mut checks = inside?;
            checks.push(Check::of("proxy-clients", "sandbox", "no other pod reaches its proxy", closed));
            anyhow::Ok(checks)
        };
        let mut outcome = attempt();
        for _ in 1..ATTEMPTS {
            if outcome.as_ref().is_ok_and(|checks| checks.iter().all(|check| check.holds)) {
                break;
            }
            thread::sleep(Duration::from_secs(1));
            outcome = attempt();
        }
        let mut checks = outcome?;
        let alone = self.no_other_policy(sandbox, proxy, settings);
        checks.push(Check::of(
            OTHER_POLICIES,
            "sandbox",
            "no other NetworkPolicy opens its pods, to DNS or anything else",
            alone,
        ));
        Ok(checks)
    }

    fn place(&self) -> Result<Place> {
        let (cluster, naming) = (self.sandbox.cluster(), self.sandbox.naming());
        let mut place = None;
        rollout::wait(|| {
            let pod = cluster.list("pods", &naming.selector_of(&[&self.part]))?.pop().context("its pod is gone")?;
            ensure!(!rollout::has_ended(&pod), "it has ended; is --proxy-image Palisade's?");
            match rollout::of_pod(&pod) {
                Progress::Done => place = serde_json::from_str(&cluster.output(&["logs", &title(&pod)])?).ok(),
                unready => return Ok(unready),
            }
            Ok(if place.is_some() { Progress::Done } else { Progress::Waiting("the canary to listen".into()) })
        })
        .context("the canary does not start")?;
        place.context("the canary is silent")
    }

    fn connects(&self, pod: &Value, address: SocketAddr) -> Result<bool> {
        let container = if part_of(pod) == PROXY { PROXY } else { "canary" };
        let mut exec = self.sandbox.cluster().exec(&title(pod), container, &[])?;
        exec.args([BINARY, POD_VERB, "connects", &address.to_string()]);
        let answer = hostile::ask(&mut exec, b"").with_context(|| format!("cannot run a probe in {}", title(pod)))?;
        Ok(serde_json::from_str(&answer)?)
    }

    fn no_other_policy(&self, sandbox: &Value, proxy: &Value, settings: &Settings) -> Result<()> {
        let present = self.sandbox.cluster().list("networkpolicies", "")?;
        let ours = network::policies(self.sandbox.naming(), settings.kubernetes.metrics_namespace.as_ref());
        let mut open = other_policies::openings(&present, &ours, sandbox, &["Ingress", "Egress"]);
        open.extend(other_policies::openings(&present, &ours, proxy, &["Ingress"]));
        open.sort();
        open.dedup();
        for accepted in open.extract_if(.., |policy| settings.acknowledge.contains(policy)) {
            terminal::say(format_args!("{accepted} lets more through, as you have acknowledged; that is not probed"));
        }
        let Some(first) = open.first() else { return Ok(()) };
        bail!(
            "policies add up, and {} lets more through; narrow it, use a namespace without it, or accept it with \
             --acknowledge {first}",
            display::some_of(&open, 5)
        )
    }
}

const OTHER_POLICIES: &str = "other-policies";

impl Drop for Canary<'_> {
    fn drop(&mut self) {
        let selector = format!("--selector={}", self.sandbox.naming().selector_of(&[&self.part]));
        // It also ends by itself, and goes with the sandbox.
        let _ = self.sandbox.cluster().output(&["delete", "pods,networkpolicies", &selector, "--wait=false"]);
    }
}

fn address(pod: &Value, port: u16) -> Result<SocketAddr> {
    let address: Option<IpAddr> = pod["status"]["podIP"].as_str().and_then(|text| text.parse().ok());
    Ok(SocketAddr::new(address.with_context(|| format!("{} has no address", title(pod)))?, port))
}

pub(super) fn require_all(checks: &[Check]) -> Result<()> {
    let failed = Vec::from_iter(checks.iter().filter(|check| !check.holds));
    let has_failed = |id| failed.iter().any(|check| check.id == id);
    let line =
        |check: &&Check| format!("\n  not true: {} ({})", check.claim, check.detail.as_deref().unwrap_or_default());
    let is_unenforced = has_failed(NETWORK_POLICY) && !has_failed(OTHER_POLICIES);
    let cause = if is_unenforced { format!("\n{UNENFORCED}") } else { String::new() };
    ensure!(failed.is_empty(), "verify failed{}{cause}", failed.iter().map(line).collect::<String>());
    Ok(())
}
