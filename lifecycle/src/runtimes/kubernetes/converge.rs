//! Brings a cluster in line with a sandbox's settings, and lets nobody in before `verify` has passed.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use palisade_access::egress::proxy_dirs::ProxyDirs;
use palisade_access::settings;
use palisade_policies::settings::Settings;
use palisade_system::disk;
use palisade_system::host::Host;
use palisade_system::terminal::say;
use serde_json::Value;

use super::kubectl::Cluster;
use super::manifests::proxy::CREDENTIALS;
use super::manifests::{Naming, OWNER, PROXY, title};
use super::plan::{self, Plan};
use super::supplies::Supplies;
use super::{OnKubernetes, Record, rollout, verify};
use crate::runtimes::Edit;
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::{self, SandboxEntry, SandboxLock, SettingsLayers, Status, seal};

const CLAIM_KIND: &str = "PersistentVolumeClaim";

/// The entry's own file after `edit`, and the settings from every layer with it.
fn edited(entry: &SandboxEntry, edit: Edit) -> Result<(String, Settings)> {
    let (layers, text) = SettingsLayers::edited(entry, edit)?;
    let settings = layers.load()?;
    plan::require_honoured(entry, &settings)?;
    Ok((text, settings))
}

/// The objects as YAML. It asks no cluster, stores nothing, and leaves the Secret empty.
pub(crate) fn render(entry: &SandboxEntry, host: &Host, edit: Edit) -> Result<String> {
    let (settings, scratch) = (edited(entry, edit)?.1, tempfile::tempdir()?);
    let credentials = ProxyCredentials::rehearsal(entry, &host.state, scratch.path()).resolve(&settings.access, &[])?;
    let (plan, proxy_dirs) = (Plan::new(host, entry, settings, credentials)?, ProxyDirs::in_folder(scratch.path()));
    proxy_dirs.write(&plan.egress)?;
    let mut supplies = Supplies::read(&proxy_dirs, &sandboxes::guard_records(entry).grants)?;
    supplies.credentials = plan.credentials.as_ref().map(|_| Default::default());
    let (record, namespace) = (Record::read(entry)?, plan.settings.kubernetes.namespace.as_ref());
    let owner = record.as_ref().map(|record| record.owner.as_str());
    let naming = Naming { name: &entry.name, namespace: namespace.map(|it| it.as_str()), owner };
    let as_document = |object: &Value| {
        let note = if object["kind"] == "Secret" { "# Its values are left out.\n" } else { "" };
        Ok(format!("---\n{note}{}", serde_saphyr::to_string(object)?))
    };
    plan.objects(naming, supplies.objects(naming), "")?.iter().map(as_document).collect()
}

/// Creates the sandbox, or changes it. After a failure it is as it was, or else stopped.
pub(crate) fn install(entry: &SandboxEntry, host: &Host, edit: Edit, lock: &SandboxLock) -> Result<Plan> {
    if let Some(sandbox) = OnKubernetes::of(entry)? {
        return sandbox.change(host, edit, false, lock);
    }
    let mut settings = edited(entry, edit)?.1;
    let cluster = Cluster::chosen(&settings.kubernetes)?;
    let pin = |settings: &mut Settings| {
        settings.kubernetes.context = Some(cluster.context.clone());
        settings.kubernetes.namespace = Some(cluster.namespace.parse()?);
        Ok(())
    };
    pin(&mut settings)?;
    let text = settings::changed(&entry.settings_file(), |own| edit(own).and_then(|()| pin(own)))?;
    let sandbox = OnKubernetes { entry: entry.clone(), record: Record::new(cluster)? };
    disk::private_directory(entry.folder.clone())?;
    // From here on `destroy` finds whatever a kill leaves.
    disk::write(&entry.settings_file(), text.as_bytes(), 0o644)?;
    let mut has_begun = false;
    let installed = sandbox.prepare(host, settings, lock).and_then(|(plan, objects)| {
        has_begun = true;
        sandbox.put_in_force(&plan, &objects).map(|()| plan)
    });
    installed.inspect_err(|_| {
        let removed = if has_begun { sandbox.remove_from_cluster() } else { Ok(()) };
        if let Err(error) = removed.and_then(|()| sandboxes::remove_folder(entry)) {
            say(format_args!("{error:#}; to remove what is left: palisade destroy {}", entry.name));
        }
    })
}

impl OnKubernetes {
    pub(super) fn change(&self, host: &Host, edit: Edit, restarts: bool, lock: &SandboxLock) -> Result<Plan> {
        let (entry, name) = (&self.entry, &self.entry.name);
        ensure!(entry.exists(), "{name} was destroyed by another command");
        let (text, settings) = edited(entry, edit)?;
        let (own, cluster) = (&settings.kubernetes, self.cluster());
        ensure!(
            own.context.as_ref().is_none_or(|context| *context == cluster.context)
                && own.namespace.as_ref().is_none_or(|namespace| namespace.as_str() == cluster.namespace),
            "{name} and its home are in {} on {}; choose another name with --name",
            cluster.namespace,
            cluster.context
        );
        self.require_own_cluster()?;
        let was_running = self.present_status()? == Status::Ready;
        let is_edited = fs::read_to_string(entry.settings_file())? != text;
        let (plan, objects) = self.prepare(host, settings, lock)?;
        if restarts {
            self.scale_down()?;
        }
        let error = match self.put_in_force(&plan, &objects) {
            Ok(()) if !is_edited => return Ok(plan),
            Ok(()) => return disk::write(&entry.settings_file(), text.as_bytes(), 0o644).map(|()| plan),
            Err(error) => error,
        };
        if is_edited && was_running {
            say(format_args!("going back to the earlier settings of {name}"));
            self.change(host, &|_| Ok(()), false, lock).map(drop).unwrap_or_else(|it| say(format_args!("{it:#}")));
        } else {
            self.scale_down()
                .map_or_else(|it| say(format_args!("{it:#}")), |()| say(format_args!("{name} is stopped")));
        }
        Err(error)
    }

    /// Everything that is settled before the cluster is changed.
    fn prepare(&self, host: &Host, settings: Settings, lock: &SandboxLock) -> Result<(Plan, Vec<Value>)> {
        let credentials = ProxyCredentials::sandbox(&self.entry, &host.state, lock).resolve(&settings.access, &[])?;
        let (plan, proxy_dirs) = (Plan::new(host, &self.entry, settings, credentials)?, self.entry.proxy_dirs());
        let mut names = Supplies::default();
        names.credentials = plan.credentials.as_ref().map(|_| Default::default());
        let present = self.cluster().namesakes(&plan.objects(self.naming(), names.objects(self.naming()), "")?)?;
        if let Some(other) = present.iter().find(|it| it["metadata"]["labels"][OWNER] != *self.record.owner) {
            bail!("{} exists and is not this sandbox's; choose another name with --name", title(other));
        }
        let claim = present.iter().find(|it| it["kind"] == CLAIM_KIND);
        if claim.is_none() && self.record.proven.is_some() && plan.settings.storage.home_volume.is_none() {
            say(format_args!("the home of {} is not in the cluster, so it gets an empty one", self.entry.name));
        }
        // After a change that is cut short from here on, nobody is let in before the stored settings have passed.
        self.withdraw_proof()?;
        proxy_dirs.intercepted().write(plan.credentials.as_ref())?;
        proxy_dirs.write(&plan.egress)?;
        plan.credentials
            .iter()
            .for_each(|credentials| host.operator.notify_each(credentials.notices(&plan.egress.list.allow)));
        let supplies = self.supplies()?;
        let mut objects = plan.objects(self.naming(), supplies.objects(self.naming()), &supplies.interception())?;
        // A claim that was enlarged by other means cannot shrink again.
        if let Some(claim) = claim.filter(|_| plan.settings.kubernetes.home_size.is_none()) {
            let wanted = objects.iter_mut().filter(|it| it["kind"] == CLAIM_KIND);
            wanted.for_each(|wanted| wanted["spec"]["resources"] = claim["spec"]["resources"].clone());
        }
        Ok((plan, objects))
    }

    fn put_in_force(&self, plan: &Plan, objects: &[Value]) -> Result<()> {
        let (cluster, naming, name) = (self.cluster(), self.naming(), &self.entry.name);
        let proxy_ran = self.running_pod(PROXY)?.is_some();
        self.keep_egress_log();
        cluster.ensure_namespace()?;
        say(format_args!("starting {name} in {} on {}", cluster.namespace, cluster.context));
        // kubectl goes on after an object that is refused, and no pod may start without its policy.
        let (policies, rest) = objects.split_at(objects.iter().take_while(|it| it["kind"] == "NetworkPolicy").count());
        [policies, rest].into_iter().try_for_each(|objects| cluster.apply(objects))?;
        let canary = verify::Canary::start(self, &plan.settings)?;
        rollout::await_ready(cluster, naming)?;
        if plan.credentials.is_none() {
            let selector = format!("--selector={}", naming.selector_of(&[CREDENTIALS]));
            cluster.output(&["delete", "secrets", &selector])?;
        }
        if proxy_ran {
            self.send_supplies(&[PROXY])?;
        }
        verify::require_all(&canary.probe(&plan.settings)?).with_context(|| format!("{name} is not safe to use"))?;
        Record { proven: Some(seal::of_settings(&plan.settings)?), ..self.record.clone() }.write(&self.entry)
    }

    /// The home stays.
    pub(super) fn scale_down(&self) -> Result<()> {
        let (cluster, naming) = (self.cluster(), self.naming());
        self.keep_egress_log();
        let deployments = Vec::from_iter(cluster.list("deployments", &naming.selector())?.iter().map(title));
        if !deployments.is_empty() {
            let names = deployments.iter().map(String::as_str);
            cluster.output(&Vec::from_iter(["scale", "--replicas=0"].into_iter().chain(names)))?;
        }
        rollout::await_no_pods(cluster, naming)
    }

    /// The pods go first: without its policy, a sandbox that is still ending would have the whole network.
    pub(super) fn remove_from_cluster(&self) -> Result<()> {
        let (cluster, naming) = (self.cluster(), self.naming());
        let selector = format!("--selector={}", naming.selector());
        cluster.output(&["delete", "deployments,pods", &selector, "--wait=false"])?;
        rollout::await_no_pods(cluster, naming)?;
        let rest = "services,configmaps,secrets,persistentvolumeclaims,networkpolicies";
        let spared = format!("--field-selector=metadata.name!={}", self.adopted_claim().unwrap_or_default());
        cluster.output(&["delete", rest, &selector, &spared, "--wait=false"]).map(drop)
    }
}
