//! Turns a sandbox's spec into what OpenShell is asked for.

use anyhow::{Context, Result, ensure};
use palisade_access::egress::Egress;
use palisade_access::settings;
use palisade_policies::hosts::Scope;
use palisade_policies::settings::{Layer, Runtime as RuntimeId, Settings, Sources};
use palisade_sandbox::long_lived::{SandboxEntry, egress};
use palisade_sandbox::spec::{Network, OpenedPaths, Platform, Ports, Purpose, Root, SandboxSpec, SpecInputs};
use palisade_sandbox::support::{self, Feature, Support};
use palisade_sandbox::trust_stores::ImageTrust;
use palisade_system::display::{quoted, short_list};
use palisade_system::host::Host;

use crate::policy;

/// Accepts that `[guard]` settings have no effect.
const NO_GUARD: &str = "no-guard";

pub(crate) const SUPPORT: Support = Support {
    honoured: &[Feature::Image],
    // Guard settings need the operator's consent instead.
    not_applicable: &[Feature::Guard, Feature::ImageBase, Feature::Cluster],
    refusal: |_, fields| {
        format!("OpenShell cannot honour {fields}; leave that out, or use: palisade sandbox install docker")
    },
};

pub(crate) struct CreateRequest {
    pub(crate) egress: Egress,
    pub(crate) policy: String,
    /// The arguments of `sandbox create` that only a new sandbox can take, as pairs of option and value.
    pub(crate) create_arguments: Vec<String>,
}

impl CreateRequest {
    /// `own` stands for the entry's file.
    pub(crate) fn of(entry: &SandboxEntry, own: Settings, host: &Host) -> Result<Self> {
        let mut sources = Sources::discover(&entry.folder);
        sources.project = None;
        let mut settings = settings::load_trusted(&sources, Settings::default())?;
        settings.overlay(own);
        SUPPORT.check(&settings)?;
        require_consent_to_no_guard(&settings)?;
        let advice = "Palisade builds no image for OpenShell; name one that has the user `sandbox`: --image REF";
        let image =
            settings.image.reference.as_deref().filter(|it| !it.is_empty() && !it.starts_with('-')).context(advice)?;
        let mut egress = egress::resolve(&settings.access, None, Vec::new(), None, &host.state, host.operator)?;
        host.operator.notify_each(leave_out_defaults(&mut egress, entry));
        let spec = SandboxSpec::resolve(SpecInputs {
            host,
            settings: &settings,
            platform: Platform {
                runtime: RuntimeId::Openshell,
                support: &SUPPORT,
                root: Root::Foreign(ImageTrust::Unknown),
                proxy_name: None,
            },
            purpose: Purpose::LongLived { name: entry.name.as_str(), keys: None, hook_sockets: None },
            network: Network { egress: Some(egress.clone()), credentials: None, ports: Ports::default() },
            opened: &OpenedPaths::default(),
            checkout: None,
        })?;
        host.operator.notify_each(spec.notices.lines());
        let policy = policy::render(&egress.list, &settings.access.request_allow, &settings.access.request_deny)?;
        let variables =
            spec.text_environment().into_iter().flat_map(|(name, value)| ["--env".into(), format!("{name}={value}")]);
        Ok(Self {
            egress,
            policy,
            create_arguments: ["--from".into(), image.into()].into_iter().chain(variables).collect(),
        })
    }

    /// Whether a sandbox that was created with `arguments` has this image and these variables.
    pub(crate) fn matches(&self, arguments: Option<Vec<String>>) -> bool {
        let sorted =
            |arguments: &[String]| std::collections::BTreeSet::from_iter(arguments.chunks(2).map(<[_]>::to_vec));
        arguments.is_some_and(|arguments| sorted(&arguments) == sorted(&self.create_arguments))
    }
}

/// OpenShell cannot keep a stranger's credential from a host. Returns the notice, if any host was left out.
fn leave_out_defaults(egress: &mut Egress, entry: &SandboxEntry) -> Option<String> {
    let hosts =
        Vec::from_iter(Scope::ALL.iter().flat_map(|scope| egress.within(*scope)).map(|it| quoted(&it.to_string())));
    egress.list.scoped.clear();
    (!hosts.is_empty()).then(|| {
        format!(
            "the default hosts are left out, since OpenShell cannot restrict them to your own accounts. To open \
             those that you need: palisade egress allow --sandbox {} {}",
            entry.name,
            hosts.join(" ")
        )
    })
}

fn require_consent_to_no_guard(settings: &Settings) -> Result<()> {
    let fields = support::fields_asking_for(&[Feature::Guard], settings)?;
    ensure!(
        fields.is_empty() || settings.acknowledge.iter().any(|name| name == NO_GUARD),
        "there is no guard in an OpenShell sandbox, so {} would not apply; to continue, install with --acknowledge \
         {NO_GUARD}",
        short_list(&fields, 5)
    );
    Ok(())
}
