//! Turns a sandbox's spec into the objects of a cluster.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use palisade_access::credentials::Credentials;
use palisade_policies::settings::{ImageMode, Runtime as RuntimeId, Settings};
use palisade_sandbox::long_lived::{SandboxEntry, egress};
use palisade_sandbox::spec::{
    ImageRoot, Mount, Network, OpenedPaths, Platform, Ports, Purpose, Root, SandboxSpec, SpecInputs,
};
use palisade_sandbox::support::{Feature, Support};
use palisade_sandbox::trust_stores::ImageTrust;
use palisade_system::host::Host;
use palisade_system::programs::USUAL_PATH;
use serde_json::Value;

use crate::manifests::{Image, ObjectNames, USER, network, proxy, sandbox};

pub(crate) const SUPPORT: Support = Support {
    honoured: &[
        Feature::Guard,
        Feature::Credentials,
        Feature::AddressExemptions,
        Feature::TemporaryEntries,
        // They reach a pod with each shell.
        Feature::HostVariables,
        Feature::ResourceLimits,
        Feature::Image,
        Feature::PullPolicy,
        Feature::HomeVolume,
        Feature::Cluster,
    ],
    // They describe a build on this machine. `images` refuses to go without a finished image.
    not_applicable: &[Feature::ImageBuild, Feature::ImageBase, Feature::ImageContents],
    refusal: |_, fields| {
        format!(
            "a pod has none of this machine's files and ports, and no way out but its proxy, so it cannot honour \
             {fields}; leave that out, or use: palisade sandbox install docker"
        )
    },
};

/// The sandbox's, and the proxy's.
pub(crate) fn images(settings: &Settings) -> Result<[Image<'_>; 2]> {
    let own = settings.image.reference.as_deref().filter(|_| settings.image.mode != Some(ImageMode::Build));
    let own = own
        .context("Palisade cannot build an image in a cluster; name one that the cluster can pull with --image=REF")?;
    let proxy = settings.kubernetes.proxy_image.as_deref().context(
        "the proxy needs an image that the cluster can pull: make it with `palisade proxy image --tag REF`, push it, \
         and name it with --proxy-image=REF",
    )?;
    let is_valid = |reference: &&str| !reference.is_empty() && reference.chars().all(|c| c.is_ascii_graphic());
    if let Some(invalid) = [own, proxy].into_iter().find(|reference| !is_valid(reference)) {
        bail!("{invalid:?} is not the name of an image");
    }
    Ok([own, proxy].map(|reference| Image { reference, settings: &settings.image }))
}

/// What can be checked without a cluster, and before anything is stored.
pub(crate) fn check(entry: &SandboxEntry, settings: &Settings) -> Result<()> {
    ensure!(!entry.name.as_str().ends_with('-'), "on Kubernetes a name cannot end with a dash");
    SUPPORT.check(settings)?;
    images(settings).map(drop)
}

pub(crate) fn resolve_spec(
    host: &Host,
    entry: &SandboxEntry,
    settings: &Settings,
    credentials: Option<Credentials>,
) -> Result<SandboxSpec> {
    let egress = egress::resolve(&settings.access, None, Vec::new(), None, &host.state, host.operator)?;
    let root =
        Root::Image(ImageRoot { search_path: USUAL_PATH.into(), account: Some(USER), trust: ImageTrust::Unknown });
    let spec = SandboxSpec::resolve(SpecInputs {
        host,
        settings,
        platform: Platform { runtime: RuntimeId::Kubernetes, support: &SUPPORT, root, proxy_name: None },
        purpose: Purpose::LongLived { name: entry.name.as_str(), keys: None, hook_sockets: None },
        network: Network { egress: Some(egress), credentials, ports: Ports::default() },
        opened: &OpenedPaths::default(),
        checkout: None,
    })?;
    host.operator.notify_each(spec.notices.lines());
    Ok(spec)
}

/// `live_config` are the lists, grants and credentials. The policies come first, so that no pod is ever without.
pub(crate) fn render(
    spec: &SandboxSpec,
    names: ObjectNames,
    live_config: Vec<Value>,
    interception: &str,
) -> Result<Vec<Value>> {
    let (settings, mut environment, mut files) = (&spec.settings, spec.text_environment(), BTreeMap::new());
    // The image's own is not known here. A shell adds to it.
    environment.remove("PATH");
    for Mount { target, content } in &spec.filesystem.mounts {
        ensure!(content.bytes().is_some(), "a pod cannot mount {}", target.display());
        files.insert(target.clone(), content.clone());
    }
    let [image, proxy_image] = images(settings)?;
    let mut objects = Vec::from(network::policies(names, settings.kubernetes.metrics_namespace.as_ref()));
    objects.extend(live_config);
    let interception = spec.network.credentials.as_ref().map(|_| interception);
    objects.extend([proxy::service(names), proxy::deployment(names, proxy_image, interception)]);
    let pod = sandbox::SandboxPod { names, settings, image, proxy_image, environment: &environment, files: &files };
    objects.extend(pod.objects());
    Ok(objects)
}
