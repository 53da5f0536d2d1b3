//! A run's proxy. It lives in this process, and follows changes to the lists and the secrets while the run lasts.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::Result;
use palisade_access::credentials::{CredentialInputs, Credentials, RotationThread, SecretSources};
use palisade_access::egress::project_proxies::{ProjectProxies, RunningProxy};
use palisade_access::egress::{Egress, ListOverrides};
use palisade_access::secrets::Store;
use palisade_access::{presets, settings};
use palisade_agents::login::Loans;
use palisade_agents::login::keeper::Keeper;
use palisade_keys::{KeyInputs, Keys};
use palisade_monitor::Monitor;
use palisade_monitor::control::Command;
use palisade_monitor::record::Record;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{AccessSettings, PublishedPort, Settings};
use palisade_project::Project;
use palisade_proxy::{Proxy, ProxyBuilder};
use palisade_sandbox::spec::{Network, Ports};
use palisade_system::host::Host;

use super::context::{Run, RunRequest};

/// Lets the caller add to the proxy, given the resolved lists.
pub(crate) type Configure<'a> = &'a dyn Fn(ProxyBuilder, &Egress) -> Result<ProxyBuilder>;

pub(super) struct RunProxy {
    pub(super) proxy: Proxy,
    pub(super) loans: Loans,
    pub(super) keys: palisade_keys::Inside,
    _rotation: Option<RotationThread>,
    _registration: RunningProxy,
}

/// Resolves what the sandbox may reach, and builds the proxy that holds it to that.
pub(super) fn start(run: &Run, monitor: &Monitor, configure: Configure) -> Result<(RunProxy, Network)> {
    let RunRequest { host, project, settings, agent, .. } = &run.request;
    let (access, defaults) = (&settings.access, default_hosts(&run.request));
    let ports = Ports::resolve(access, agent.host_ports())?;
    let egress = Egress::resolve(access, defaults.clone(), &host.state, &run.writable, host.operator)?;
    let registration = ProjectProxies::of(&run.records).begin(&run.name, &egress)?;
    let store = Store::at(host.state.path(), host.operator);
    let loans = agent.loans(&egress.policy()?, &run.records, host)?;
    let credentials = resolve_credentials(run, &store, &loans)?;
    if let Some(credentials) = &credentials {
        credentials.refuse_values_in(&agent.command)?;
        registration.proxy_dirs().intercepted().write_rules_only(credentials)?;
    }
    let (more_roots, writable) = (access.upstream_ca.clone(), run.writable.clone());
    let builder = Proxy::builder(egress.policy()?)
        .roots(move || palisade_access::credentials::roots(&more_roots, &writable).ok())
        .access_log(registration.log()?)
        .observer(monitor.observer())
        .allow_hint("palisade egress allow --project")
        .address_hint("palisade egress allow --project --address");
    let (keys, inside) = Keys::resolve(KeyInputs {
        host,
        root: &project.root,
        writable: &run.writable,
        rules: credentials.as_ref().map(Credentials::request_rules).transpose()?.unwrap_or_default(),
        has_github: credentials.as_ref().is_some_and(Credentials::has_github),
        has_defaults: access.egress_defaults != Some(false),
    });
    let proxy = configure(keys.serve_in(builder)?, &egress)?.build();
    registration.listen(reloader(&proxy, monitor.record(), access, defaults, host, project, &run.writable))?;
    let enable = |credentials: &Credentials| {
        let mut keeper = Keeper::new(loans.followed(), credentials.roots(), host.operator);
        keeper.catch_up();
        credentials.enable_in(proxy.clone(), store, move || keeper.poll())
    };
    let sources = settings::operators_sources(&host.state, &project.root);
    registration.follow([sources.trusted, sources.related, Vec::from_iter(sources.own)].concat(), host.operator)?;
    let rotation = credentials.as_ref().map(enable).transpose()?;
    tracing::info!(allowed = egress.list.listed().count(), denied = egress.list.deny.len(), "built the proxy");
    let network = Network { egress: Some(egress), credentials, ports };
    Ok((RunProxy { proxy, loans, keys: inside, _rotation: rotation, _registration: registration }, network))
}

/// The agent's own hosts, and the registries that the project's lock files point to.
fn default_hosts(RunRequest { host, project, agent, .. }: &RunRequest) -> Vec<Entry> {
    let mut defaults = [agent.hosts(), presets::for_lock_files(&project.root)].concat();
    if host.directory != project.root {
        defaults.extend(presets::for_lock_files(&host.directory));
    }
    defaults
}

fn resolve_credentials(run: &Run, store: &Store, loans: &Loans) -> Result<Option<Credentials>> {
    let RunRequest { host, project, settings, agent, .. } = &run.request;
    let inputs = CredentialInputs {
        access: &settings.access,
        model_keys: agent.model_keys(loans, host),
        logins: loans.for_proxy()?,
        sources: SecretSources {
            variables: Some(&host.variables),
            stores: vec![store.clone()],
            set_flags: String::new(),
        },
        records: &run.records,
        authority: None,
        state: &host.state,
        writable: &run.writable,
        checkout: Some(&project.root),
        passed: settings.access.env.iter().filter_map(|name| Some(host.variable(name)?.to_str()?.into())).collect(),
    };
    inputs.resolve(host.operator)
}

/// Reads the operator's lists again. What only flags and the project's file gave at the start is kept.
fn reloader(
    proxy: &Proxy,
    record: &Record,
    at_start: &AccessSettings,
    defaults: Vec<Entry>,
    host: &Host,
    project: &Project,
    writable: &[PathBuf],
) -> impl Fn() -> Result<Egress> + use<> {
    let sources = settings::operators_sources(&host.state, &project.root);
    let stored = sources.load(Settings::default()).settings.access;
    let (given, record) = (ListOverrides::between(&stored, at_start), record.clone());
    let published = RefCell::new(stored.publish);
    let (credentials, requests) = (at_start.credentials.clone(), at_start.request_allow.clone());
    let (proxy, state, writable) = (proxy.clone(), host.state.clone(), writable.to_vec());
    let operator = host.operator;
    let rules = at_start.request_allow.iter().chain(&at_start.request_deny);
    let ruled = Vec::from_iter(rules.map(|rule| rule.hosts().clone()));
    let ruled_at_start = presets::resolve_outside(&ruled, state.path(), &writable, operator).entries;
    move || {
        let mut access = settings::load_trusted(&sources, Settings::default())?.access;
        given.add_to(&mut access);
        operator.notify_on_error(republish(&record, &published.replace(access.publish.clone()), &access.publish));
        // These hold from the start, so one that is new must not open its host.
        (access.credentials, access.request_allow) = (credentials.clone(), requests.clone());
        // A registry that has moved would be open without its rules.
        let moved = presets::resolve_outside(&ruled, state.path(), &writable, operator).entries;
        for host in moved.into_iter().filter(|host| !ruled_at_start.contains(host)) {
            operator.notify(format_args!(
                "{host} stays closed until the next run, since its request rules are not in effect"
            ));
            access.egress_deny.push(host);
        }
        let egress = Egress::resolve_quietly(&access, defaults.clone(), &state, &writable, operator)?;
        proxy.set_policy(egress.policy()?);
        Ok(egress)
    }
}

/// Follows a change to `access.publish`.
fn republish(run: &Record, before: &[PublishedPort], now: &[PublishedPort]) -> Result<()> {
    for gone in before.iter().filter(|old| !now.iter().any(|port| port.on_host == old.on_host)) {
        // The operator may have withdrawn it already.
        let _ = run.command(&Command::Withdraw(gone.on_host.get()));
    }
    now.iter()
        .filter(|port| !before.contains(port))
        .try_for_each(|port| run.command(&Command::Publish(*port)).map(drop))
}
