//! Turns settings into a sandbox's objects, and refuses those that a cluster cannot honour.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_access::credentials::Credentials;
use palisade_access::egress::Egress;
use palisade_policies::settings::{ImageMode, Settings};
use palisade_system::host::Host;
use palisade_system::programs::USUAL_PATH;
use palisade_system::sandbox_paths::HOME;
use serde_json::Value;

use super::manifests::{Image, Naming, PROXY_PORT, USER, network, proxy, sandbox};
use crate::plan::{Content, Mount, cargo};
use crate::sandboxes::{SandboxEntry, blueprint, reach};

pub(crate) struct Plan {
    pub(crate) egress: Egress,
    pub(super) settings: Settings,
    pub(super) credentials: Option<Credentials>,
    environment: BTreeMap<String, String>,
    files: BTreeMap<PathBuf, String>,
}

/// The sandbox's, and the proxy's.
pub(crate) fn images(settings: &Settings) -> Result<[Image<'_>; 2]> {
    let own = settings.image.reference.as_deref().filter(|_| settings.image.mode != Some(ImageMode::Build));
    let own = own.context("a cluster builds no image; name one that it can pull with --image=REF")?;
    let proxy = settings.kubernetes.proxy_image.as_deref().context(
        "the proxy needs an image that the cluster can pull: make it with `palisade proxy image --tag REF`, push it, \
         and name it with --proxy-image=REF",
    )?;
    let is_fit = |reference: &&str| !reference.is_empty() && reference.chars().all(|c| c.is_ascii_graphic());
    if let Some(why_not_shareable) = [own, proxy].into_iter().find(|reference| !is_fit(reference)) {
        bail!("{why_not_shareable:?} is not the name of an image");
    }
    Ok([own, proxy].map(|reference| Image { reference, settings: &settings.image }))
}

pub(super) fn require_honoured(entry: &SandboxEntry, settings: &Settings) -> Result<()> {
    ensure!(!entry.name.as_str().ends_with('-'), "on Kubernetes a name cannot end with a dash");
    let (access, is_named) = (&settings.access, |path: &Option<PathBuf>| path.iter().any(|it| *it != PathBuf::new()));
    let fields = [
        ("checkout", is_named(&settings.checkout)),
        ("containerName", settings.container_name.is_some()),
        ("composeOverrides", !settings.compose_overrides.is_empty()),
        ("storage.homePath", is_named(&settings.storage.home_path)),
        ("limits.processes", settings.limits.processes.is_some()),
    ];
    let own = fields.iter().filter(|(_, is_set)| *is_set).map(|(field, _)| *field);
    // Variables reach a pod with each shell.
    let set = Vec::from_iter(own.chain(reach::openings(access).into_iter().filter(|field| *field != "access.env")));
    ensure!(
        set.is_empty(),
        "a pod has none of this machine's files and ports, and no way out but its proxy, so it cannot honour {}; \
         leave that out, or use: palisade sandbox install docker",
        set.join(", ")
    );
    images(settings).map(drop)
}

impl Plan {
    pub(super) fn new(
        host: &Host,
        entry: &SandboxEntry,
        settings: Settings,
        credentials: Option<Credentials>,
    ) -> Result<Self> {
        let egress = reach::resolve(&settings.access, None, Vec::new(), None, &host.state)?;
        let relay = (("127.0.0.1", PROXY_PORT), &egress);
        let mut environment = blueprint::guarded_environment(super::RUNTIME, Some(relay))?;
        blueprint::furnish(&mut environment, entry.name.as_str(), &settings, USUAL_PATH)?;
        environment.extend(credentials.iter().flat_map(Credentials::environment));

        let mut files = BTreeMap::from_iter(blueprint::files(&settings, &environment, Path::new(HOME))?);
        let shared = blueprint::without_checkout(host, entry, &settings, credentials.as_ref())?;
        for Mount { target, content } in shared.mounts {
            let Content::File(text) = content else { bail!("a pod cannot be shown {}", target.display()) };
            files.insert(target, text);
        }
        files.extend(USER.account_files());
        files.extend(cargo::mirror(host, credentials.as_ref(), |_| true));
        // The image's own is not known here. A shell adds to it.
        environment.remove("PATH");
        Ok(Self { egress, settings, credentials, environment, files })
    }

    /// `supplies` are the lists, grants and credentials. The policies come first, so that no pod is ever without.
    pub(super) fn objects(&self, naming: Naming, supplies: Vec<Value>, interception: &str) -> Result<Vec<Value>> {
        let (settings, environment, files) = (&self.settings, &self.environment, &self.files);
        let [image, proxy_image] = images(settings)?;
        let mut objects = Vec::from(network::policies(naming, settings.kubernetes.metrics_namespace.as_ref()));
        objects.extend(supplies);
        let interception = self.credentials.as_ref().map(|_| interception);
        objects.extend([proxy::service(naming), proxy::deployment(naming, proxy_image, interception)]);
        objects.extend(sandbox::Description { naming, settings, image, proxy_image, environment, files }.objects());
        Ok(objects)
    }
}
