//! What the native runtime supports, and the course of one run.

use std::process::ExitStatus;

use anyhow::Result;
use palisade_broker::Absence;
use palisade_policies::settings::Runtime as RuntimeId;
use palisade_policies::settings::Settings;
use palisade_sandbox::runtime::{Launch, OneOffRuntime};
use palisade_sandbox::spec::{Platform, Root, SandboxSpec};
use palisade_sandbox::support::{self, Feature, Support};
use palisade_system::operator::Operator;

const SUPPORT: Support = Support {
    honoured: &[
        Feature::Guard,
        Feature::Credentials,
        Feature::AddressExemptions,
        Feature::TemporaryEntries,
        Feature::HostPaths,
        Feature::HostVariables,
        Feature::Ports,
        Feature::ResourceLimits,
        Feature::ProcessLimit,
        Feature::NestedNamespaces,
    ],
    not_applicable: &[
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
        Feature::Cluster,
    ],
    refusal: support::refusal_of_run,
};

pub struct Native;

impl OneOffRuntime for Native {
    fn platform(&self) -> Platform {
        Platform { runtime: RuntimeId::Native, support: &SUPPORT, root: Root::Host, proxy_name: None }
    }

    fn why_no_broker(&self) -> Option<Absence> {
        palisade_broker::why_unavailable()
    }

    fn check_machine(&self, settings: &Settings, operator: Operator) -> Result<Vec<String>> {
        // Before the journal is asked for, since going without that would not get past this.
        crate::landlock::require_usable()?;
        crate::apparmor::offer_profile(operator)?;
        // A script that chose no limits has no use for it.
        Ok(Vec::from_iter(crate::limits::reminder(&settings.limits)?.filter(|_| operator.can_answer())))
    }

    fn launch(&self, spec: &SandboxSpec, launch: &Launch) -> Result<ExitStatus> {
        crate::supervisor::launch(spec, launch)
    }
}
