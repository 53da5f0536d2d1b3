//! What a long-lived sandbox on Docker or Podman supports.

use palisade_sandbox::support::{Feature, Support};

pub(super) const SUPPORT: Support = Support {
    honoured: &[
        Feature::Guard,
        Feature::Credentials,
        Feature::AddressExemptions,
        Feature::TemporaryEntries,
        Feature::OpenEgress,
        Feature::HostPaths,
        Feature::HostVariables,
        Feature::Ports,
        Feature::SshServer,
        Feature::EngineSocket,
        Feature::ResourceLimits,
        Feature::ProcessLimit,
        Feature::Image,
        Feature::ImageBuild,
        Feature::ImageBase,
        Feature::ImageContents,
        Feature::PullPolicy,
        Feature::Checkout,
        Feature::EntryPoint,
        Feature::ContainerName,
        Feature::ComposeOverrides,
        Feature::HomeFolder,
        Feature::HomeVolume,
    ],
    not_applicable: &[Feature::Cluster],
    refusal: |_, fields| {
        format!("a sandbox on Docker or Podman cannot honour {fields}; remove that from the settings or flags")
    },
};
