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
const COMMON_JAR: &str = "junit/junit/4.13.2/junit-4.13.2.jar";
/// Gradle's portal keeps plugins at one host, and sends requests for libraries to another.
const COMMON_PLUGIN: &str =
    "org/gradle/hello-world/org.gradle.hello-world.gradle.plugin/0.2/org.gradle.hello-world.gradle.plugin-0.2.pom";
/// A proxy for Go may serve small modules itself, and large ones from storage.
const LARGE_MODULE: &str = "github.com/aws/aws-sdk-go/@v/v1.44.0.zip";

/// The registries themselves are allowed whatever they answer.
pub(super) fn discover_hosts(
    manager: PackageManager,
    settings: RegistrySettings,
    deadline: Instant,
) -> Result<Resolution> {
    let mut answer = Resolution {
        registries: settings.registries.iter().map(BareUrl::to_string).collect(),
        extras: settings.extras.iter().map(BareUrl::to_string).collect(),
        environment: settings.environment,
        ..Resolution::default()
    };
    extend_with_new(&mut answer.entries, settings.registries.iter().chain(&settings.extras).map(BareUrl::entry));
    let client = Arc::new(Client::new()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let traces = runtime.block_on(async {
        let mut asking = JoinSet::new();
        let extras = settings.extras.into_iter().map(|file| (file, true));
        for (registry, is_extra) in settings.registries.into_iter().map(|it| (it, false)).chain(extras) {
            let mut trace = DownloadTrace {
                client: Arc::clone(&client),
                registry,
                visited: Vec::new(),
                private: Vec::new(),
                leads_to_files: false,
                is_extra,
                has_answered: false,
            };
            asking.spawn(async move {
                let outcome = tokio::time::timeout_at(deadline.into(), trace.walk(manager)).await;
                (outcome.unwrap_or_else(|_| Err(anyhow!("the registry did not answer in time"))), trace)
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
        if let Some(error) = outcome.err().filter(|_| !trace.is_extra) {
            let registry = trace.registry.authority();
            let cause = if trace.has_answered { "gave no usable answer" } else { "cannot be reached (offline?)" };
            answer.problem =
                Some(format!("{registry} {cause}, so downloads that it sends elsewhere may be blocked: {error:#}"));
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
    /// `registry` is one of [`RegistrySettings::extras`].
    is_extra: bool,
    has_answered: bool,
}

impl DownloadTrace {
    async fn walk(&mut self, manager: PackageManager) -> Result<()> {
        let (index, link): (_, fn(&str) -> Option<String>) = match manager {
            _ if self.is_extra => return self.follow_extra().await,
            PackageManager::Npm => ("ms", tarball),
            PackageManager::Pip => ("six/", last_file),
            PackageManager::Cargo => ("config.json", crate_file),
            PackageManager::Apt => return self.follow_file(self.registry.join("dists/")).await,
            PackageManager::Conda => return self.follow_file(self.registry.join("noarch/repodata.json")).await,
            PackageManager::Go => return self.follow_file(self.registry.join(LARGE_MODULE)).await,
            PackageManager::Maven => return self.follow_file(self.registry.join(COMMON_JAR)).await,
            PackageManager::Gradle => {
                self.follow_file(self.registry.join(COMMON_PLUGIN)).await?;
                return self.follow_file(self.registry.join(COMMON_JAR)).await;
            }
            PackageManager::RubyGems => return self.follow_file(self.registry.join("gems/rake-13.0.6.gem")).await,
            _ => anyhow::bail!("this version of Palisade cannot query that kind of registry"),
        };
        let page = self.follow("GET", self.registry.join(index)).await;
        if let Ok(Some((url, body))) = &page
            && let Some(file) = link(body).and_then(|link| url.follow(&link))
        {
            return self.follow_file(file).await;
        }
        // A registry that wants a login, or lacks the package, most likely serves its own files.
        page?.map_or(Ok(()), |_| Err(anyhow!("the registry's answer lists no file")))
    }

    async fn follow_file(&mut self, file: BareUrl) -> Result<()> {
        self.leads_to_files = true;
        self.follow("HEAD", file).await.map(drop)
    }

    /// The top of a site is only looked up: it may well redirect to a page for people.
    async fn follow_extra(&mut self) -> Result<()> {
        let extra = self.registry.clone();
        if extra.path.ends_with('/') { self.visit(&extra).await.map(drop) } else { self.follow_file(extra).await }
    }

    /// The page that the redirects end at, if it is there for anyone to read.
    async fn follow(&mut self, method: &'static str, mut url: BareUrl) -> Result<Option<(BareUrl, String)>> {
        for _ in 0..=MAX_REDIRECTS {
            let Some(addresses) = self.visit(&url).await? else { return Ok(None) };
            let page = fetch(&self.client, method, &url, &addresses).await?;
            self.has_answered = true;
            match page {
                Page::Found(body) => return Ok(Some((url, body))),
                Page::Moved(location) => {
                    url = url.follow(&location).context("the registry redirects to an invalid address")?
                }
                Page::Unavailable => return Ok(None),
                Page::Failed(status) => bail!("it answered {status}"),
            }
        }
        bail!("the registry redirects more than {MAX_REDIRECTS} times")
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
