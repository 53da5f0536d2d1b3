//! Probes a sandbox in a cluster, because many clusters accept a NetworkPolicy and do not enforce it.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::Settings;
use palisade_sandbox::relay::Address;
use palisade_sandbox::spec::PROXY_PORT;
use palisade_sandbox::verify::check::Check;
use palisade_sandbox::verify::container::canary::CanaryAddress;
use palisade_sandbox::verify::container::probe_through;
use palisade_sandbox::verify::container::probes::{InCluster, NETWORK_POLICY, Targets};
use palisade_sandbox::verify::scopes::ScopeClaims;
use palisade_system::sandbox_paths::HELPER_PROGRAM;
use palisade_system::{crypto, display, untrusted_output};
use serde_json::Value;

use super::inside::POD_VERB;
use super::manifests::{ADMIN_PORT, PROXY, SANDBOX, network, part_of, qualified_name};
use super::other_policies;
use super::rollout::{self, Progress};
use crate::objects;
use crate::sandbox::KubernetesSandbox;

/// A network plugin takes a moment to learn of a new pod.
const ATTEMPTS: u32 = 4;
const UNENFORCED: &str = "This cluster accepted the NetworkPolicies and does not enforce them, so the sandbox could \
     bypass its proxy. It needs a network plugin that does, such as Calico or Cilium; ask whoever runs it.";

/// A pod of our own that every other may reach, unless its own policy stops it. It goes when this does.
pub(crate) struct Canary<'a> {
    sandbox: &'a KubernetesSandbox,
    part: String,
}

impl<'a> Canary<'a> {
    pub(crate) fn start(sandbox: &'a KubernetesSandbox, settings: &Settings) -> Result<Self> {
        let canary = Self { sandbox, part: format!("canary-{}", crypto::random_id(6)?) };
        let objects = network::canary(sandbox.names(), &canary.part, objects::images(settings)?[1]);
        rollout::wait(sandbox.operator, || match sandbox.cluster().apply(&objects) {
            Err(error) if rollout::lacks_service_account(&format!("{error:#}")) => {
                Ok(Progress::Doubtful("the namespace's service account, which a controller makes".into()))
            }
            applied => applied.map(|()| Progress::Done).context("cannot start a canary (a test pod)"),
        })?;
        Ok(canary)
    }

    pub(crate) fn probe(&self, settings: &Settings) -> Result<Vec<Check>> {
        let place = self.place()?;
        let pods = self.sandbox.cluster().list("pods", &self.sandbox.names().selector())?;
        let running = |part: &str| {
            let found = pods.iter().find(|pod| part_of(pod) == part && rollout::is_running(pod));
            found.with_context(|| format!("the {part}'s pod is gone"))
        };
        let (sandbox, proxy, canary) = (running(SANDBOX)?, running(PROXY)?, running(&self.part)?);
        let targets = Targets {
            host: CanaryAddress::default(),
            neighbour: place.clone(),
            outside: place.clone(),
            proxy: Some(Address::Loopback(PROXY_PORT)),
            forwards_names: false,
            scopes: ScopeClaims::of(&self.sandbox.entry.proxy_dirs().read()?),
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
                let exec = self.sandbox.cluster().exec(&qualified_name(sandbox), SANDBOX, &[]);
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

    fn place(&self) -> Result<CanaryAddress> {
        let (cluster, names) = (self.sandbox.cluster(), self.sandbox.names());
        let mut place = None;
        rollout::wait(self.sandbox.operator, || {
            let pod = cluster.list("pods", &names.selector_of(&[&self.part]))?.pop().context("its pod is gone")?;
            ensure!(!rollout::has_ended(&pod), "it has ended; is --proxy-image Palisade's?");
            match rollout::of_pod(&pod) {
                Progress::Done => place = serde_json::from_str(&cluster.output(&["logs", &qualified_name(&pod)])?).ok(),
                unready => return Ok(unready),
            }
            Ok(if place.is_some() { Progress::Done } else { Progress::Waiting("the canary to listen".into()) })
        })
        .context("the canary does not start")?;
        place.context("the canary is silent")
    }

    fn connects(&self, pod: &Value, address: SocketAddr) -> Result<bool> {
        let container = if part_of(pod) == PROXY { PROXY } else { "canary" };
        let mut exec = self.sandbox.cluster().exec(&qualified_name(pod), container, &[])?;
        exec.args([HELPER_PROGRAM, POD_VERB, "connects", &address.to_string()]);
        let answer = untrusted_output::capture(&mut exec, b"")
            .with_context(|| format!("cannot run a probe in {}", qualified_name(pod)))?;
        Ok(serde_json::from_str(&answer)?)
    }

    fn no_other_policy(&self, sandbox: &Value, proxy: &Value, settings: &Settings) -> Result<()> {
        let present = self.sandbox.cluster().list("networkpolicies", "")?;
        let ours = network::policies(self.sandbox.names(), settings.kubernetes.metrics_namespace.as_ref());
        let mut open = other_policies::openings(&present, &ours, sandbox, &["Ingress", "Egress"]);
        open.extend(other_policies::openings(&present, &ours, proxy, &["Ingress"]));
        open.sort();
        open.dedup();
        for accepted in open.extract_if(.., |policy| settings.acknowledge.contains(policy)) {
            self.sandbox
                .operator
                .notify(format_args!("{accepted} lets more through, as you have acknowledged; that is not probed"));
        }
        let Some(first) = open.first() else { return Ok(()) };
        bail!(
            "policies add up, and {} lets more through; narrow it, use a namespace without it, or accept it with \
             --acknowledge {first}",
            display::short_list(&open, 5)
        )
    }
}

const OTHER_POLICIES: &str = "other-policies";

impl Drop for Canary<'_> {
    fn drop(&mut self) {
        let selector = format!("--selector={}", self.sandbox.names().selector_of(&[&self.part]));
        // It also ends by itself, and goes with the sandbox.
        let _ = self.sandbox.cluster().output(&["delete", "pods,networkpolicies", &selector, "--wait=false"]);
    }
}

fn address(pod: &Value, port: u16) -> Result<SocketAddr> {
    let address: Option<IpAddr> = pod["status"]["podIP"].as_str().and_then(|text| text.parse().ok());
    Ok(SocketAddr::new(address.with_context(|| format!("{} has no address", qualified_name(pod)))?, port))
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
