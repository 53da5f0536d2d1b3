//! Asks a registry where its downloads live, by following one small, common package to its file.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use palisade_http::{BareUrl, Client};
use palisade_policies::hosts::PackageManager;
use palisade_proxy::{AddressClass, Policy, Refusal, lookup};
use serde_json::Value;
use tokio::task::JoinSet;

use super::PrivateAddress;
use super::cache::Resolution;
use super::fetch::{Page, fetch};
use super::manager_output::RegistrySettings;
use super::unique::extend_with_new;

const MAX_REDIRECTS: usize = 5;

/// The registries themselves are allowed whatever they answer.
pub(super) fn discover_hosts(
    manager: PackageManager,
    settings: RegistrySettings,
    deadline: Instant,
) -> Result<Resolution> {
    let mut answer = Resolution {
        registries: settings.registries.iter().map(BareUrl::to_string).collect(),
        environment: settings.environment,
        ..Resolution::default()
    };
    extend_with_new(&mut answer.entries, settings.registries.iter().map(BareUrl::entry));
    let client = Arc::new(Client::new()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let traces = runtime.block_on(async {
        let mut asking = JoinSet::new();
        for registry in settings.registries {
            let mut trace = DownloadTrace {
                client: Arc::clone(&client),
                registry,
                visited: Vec::new(),
                private: Vec::new(),
                leads_to_files: false,
            };
            asking.spawn(async move {
                let outcome = tokio::time::timeout_at(deadline.into(), trace.walk(manager)).await;
                (outcome.unwrap_or_else(|_| Err(anyhow!("it did not answer in time"))), trace)
            });
        }
        asking.join_all().await
    });
    for (outcome, mut trace) in traces {
        // Redirects that led to no file may have led to a company's login page, which is no part of the registry.
        if !trace.leads_to_files {
            trace.visited.clear();
            trace.private.retain(|private| private.host == trace.registry.entry());
        }
        extend_with_new(&mut answer.entries, trace.visited.iter().map(BareUrl::entry));
        extend_with_new(&mut answer.private, trace.private);
        if let Err(error) = outcome {
            let registry = trace.registry.authority();
            answer.problem = Some(format!("{registry} is allowed, but its download hosts may be missing: {error:#}"));
        }
    }
    Ok(answer)
}

/// The hosts met on the way from a registry to one of its files.
struct DownloadTrace {
    client: Arc<Client>,
    registry: BareUrl,
    visited: Vec<BareUrl>,
    private: Vec<PrivateAddress>,
    leads_to_files: bool,
}

impl DownloadTrace {
    async fn walk(&mut self, manager: PackageManager) -> Result<()> {
        let (index, link): (_, fn(&str) -> Option<String>) = match manager {
            PackageManager::Npm => ("ms", tarball),
            PackageManager::Pip => ("six/", last_file),
            PackageManager::Cargo => ("config.json", crate_file),
            PackageManager::Apt => return self.follow_file(self.registry.join("dists/")).await,
            PackageManager::Conda => return self.follow_file(self.registry.join("noarch/repodata.json")).await,
            _ => anyhow::bail!("this palisade cannot ask that kind of registry"),
        };
        let page = self.follow("GET", self.registry.join(index)).await;
        if let Ok(Some((url, body))) = &page
            && let Some(file) = link(body).and_then(|link| url.follow(&link))
        {
            return self.follow_file(file).await;
        }
        // A registry that wants a login, or lacks the package, most likely serves its own files.
        page?.map_or(Ok(()), |_| Err(anyhow!("its answer names no file")))
    }

    async fn follow_file(&mut self, file: BareUrl) -> Result<()> {
        self.leads_to_files = true;
        self.follow("HEAD", file).await.map(drop)
    }

    /// The page that the redirects end at, if it is there for anyone to read.
    async fn follow(&mut self, method: &'static str, mut url: BareUrl) -> Result<Option<(BareUrl, String)>> {
        for _ in 0..=MAX_REDIRECTS {
            let Some(addresses) = self.visit(&url).await? else { return Ok(None) };
            match fetch(&self.client, method, &url, &addresses).await? {
                Page::Found(body) => return Ok(Some((url, body))),
                Page::Moved(location) => url = url.follow(&location).context("it redirects to no usable address")?,
                Page::Unavailable => return Ok(None),
            }
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    /// Notes a host, and gives the addresses at which it may be asked.
    ///
    /// The operator named the registry, so that is asked wherever it is. A host that only the registry named is not
    /// asked on a private address: a registry must not be able to aim this machine at its own network.
    async fn visit(&mut self, url: &BareUrl) -> Result<Option<Vec<IpAddr>>> {
        self.visited.push(url.clone());
        let addresses = match lookup(&url.destination.host).await {
            Ok(addresses) => addresses,
            // Behind a proxy, names often resolve nowhere else.
            Err(_) if self.client.is_proxied(&url.destination) => return Ok(Some(Vec::new())),
            Err(error) => return Err(error.into()),
        };
        let mut all_public = true;
        for &address in &addresses {
            match Policy::default().check_address(&url.destination.host, SocketAddr::new(address, url.destination.port))
            {
                Ok(()) => {}
                Err(Refusal::NotPublic(address, class)) if class != AddressClass::Metadata => {
                    all_public = false;
                    extend_with_new(&mut self.private, [PrivateAddress { host: url.entry(), address }]);
                }
                Err(refusal) => {
                    self.visited.pop();
                    bail!("{} {refusal}", url.authority());
                }
            }
        }
        Ok((all_public || url.destination == self.registry.destination).then_some(addresses))
    }
}

pub fn tarball(packument: &str) -> Option<String> {
    let packument: Value = serde_json::from_str(packument).ok()?;
    Some(packument["versions"].as_object()?.values().next_back()?["dist"]["tarball"].as_str()?.into())
}

pub fn last_file(page: &str) -> Option<String> {
    let mut links = page.rsplit("href=").filter_map(|rest| rest.strip_prefix(['"', '\''])?.split(['"', '\'']).next());
    links.find(|link| link.contains(".whl") || link.contains(".tar.gz")).map(String::from)
}

pub fn crate_file(config: &str) -> Option<String> {
    let template = serde_json::from_str::<Value>(config).ok()?["dl"].as_str()?.to_owned();
    if !template.contains('{') {
        return Some(format!("{}/itoa/1.0.0/download", template.trim_end_matches('/')));
    }
    let markers = [("{crate}", "itoa"), ("{version}", "1.0.0"), ("{prefix}", "it/oa"), ("{lowerprefix}", "it/oa")];
    Some(markers.into_iter().fold(template, |url, (marker, value)| url.replace(marker, value)).replace(['{', '}'], ""))
}
