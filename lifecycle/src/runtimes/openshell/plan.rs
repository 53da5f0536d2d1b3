//! What a sandbox's settings come to under OpenShell.

use anyhow::{Context, Result, ensure};
use palisade_access::egress::Egress;
use palisade_access::settings;
use palisade_policies::settings::{Layer, Settings, Sources};
use palisade_system::display::some_of;
use palisade_system::sandbox_paths::{HOME, SANDBOX_VARIABLE};
use palisade_system::state::StateHome;

use super::{RUNTIME, policy};
use crate::sandboxes::{SandboxEntry, reach};

/// Accepts that `[guard]` settings have no effect.
const NO_GUARD: &str = "no-guard";

/// Any other field is refused, so that a new one cannot be ignored here by oversight.
const HONOURED: &str = "version name runtime timezone acknowledge git.userName git.userEmail image.ref \
    access.egressDefaults access.egressAllow access.egressDeny access.requestAllow access.requestDeny";
/// They steer other verbs and runtimes, or something that is refused by itself.
const INERT: &str = "langfuse. workspace. shared. kubernetes. image.base access.sshPort access.sshAuthorizedKeys";

pub(crate) struct Plan {
    pub(crate) egress: Egress,
    pub(super) policy: String,
    /// The arguments of `sandbox create` that only a new sandbox can take.
    pub(super) fixed: Vec<String>,
}

fn require_honoured(settings: &Settings) -> Result<()> {
    let is_honoured = |field: &str, value: &toml::Value| {
        let is_usual = matches!(
            (field, value.as_str()),
            ("access.egress", Some("allowlist"))
                | ("image.mode", Some("image"))
                | ("image.pullPolicy", Some("missing"))
        );
        let is_off = field.starts_with("access.") && value.as_bool() == Some(false) || value.as_str() == Some("");
        is_usual
            || is_off
            || HONOURED.split(' ').any(|it| it == field)
            || INERT.split(' ').any(|it| field.starts_with(it))
    };
    let others = settings::fields(settings)?.into_iter().filter(|(field, value)| !is_honoured(field, value));
    let (of_guard, others): (Vec<_>, Vec<_>) = others.map(|(field, _)| field).partition(|it| it.starts_with("guard."));
    ensure!(
        others.is_empty(),
        "OpenShell cannot honour {}; leave that out, or use: palisade sandbox install docker",
        some_of(&others, 10)
    );
    ensure!(
        of_guard.is_empty() || settings.acknowledge.iter().any(|name| name == NO_GUARD),
        "there is no guard in an OpenShell sandbox, so {} would not hold; to go on, install with --acknowledge {NO_GUARD}",
        some_of(&of_guard, 5)
    );
    Ok(())
}

impl Plan {
    /// `own` stands for the entry's file.
    pub(super) fn of(entry: &SandboxEntry, own: Settings, state: &StateHome) -> Result<Self> {
        let mut sources = Sources::discover(&entry.folder);
        sources.project = None;
        let mut settings = settings::load_trusted(&sources, Settings::default())?;
        settings.overlay(own);
        require_honoured(&settings)?;
        let advice = "Palisade builds no image for OpenShell; name one that has the user `sandbox`: --image REF";
        let image =
            settings.image.reference.as_deref().filter(|it| !it.is_empty() && !it.starts_with('-')).context(advice)?;
        let egress = reach::resolve(&settings.access, None, Vec::new(), None, state)?;
        let policy = policy::render(&egress.list, &settings.access.request_allow, &settings.access.request_deny)?;

        let (name, email) = (settings.git.user_name.as_deref(), settings.git.user_email.as_deref());
        let variables = [
            (SANDBOX_VARIABLE, Some(RUNTIME)),
            ("SANDBOX_NAME", Some(entry.name.as_str())),
            ("HOME", Some(HOME)),
            ("TZ", settings.timezone.as_deref()),
            ("GIT_AUTHOR_NAME", name),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_EMAIL", email),
        ];
        let set = variables.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?)));
        let variables = set.flat_map(|(name, value)| ["--env".into(), format!("{name}={value}")]);
        Ok(Self { policy, fixed: ["--from".into(), image.into()].into_iter().chain(variables).collect(), egress })
    }
}
