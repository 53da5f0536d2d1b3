//! Keeps secrets outside a sandbox: resolves the settings into what the sandbox gets, and what its proxy gets.

mod gaps;
mod grants;
mod inside;
pub mod interception;
pub(crate) mod interception_dir;
pub mod logins;
mod placeholder;
pub mod request;
mod rotation;
mod rules;
mod sources;
mod stored;
mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use palisade_policies::hosts::{Binding, Entry, RequestRules, Rule, Service};
use palisade_policies::settings::{AccessSettings, EgressMode};
use palisade_proxy::{Authority, OwnRepositories};
use palisade_system::display;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

pub use self::grants::Grants;
pub use self::inside::{BUNDLE, over_https};
use self::interception::{InterceptionConfig, Substitution};
pub use self::interception_dir::InterceptionDir;
use self::logins::Logins;
pub use self::placeholder::{Placeholders, shaped_like};
use self::request::CredentialRequest;
pub use self::request::ModelKey;
pub use self::rotation::RotationThread;
pub use self::rules::Rules;
pub use self::sources::SecretSources;
pub use self::stored::Bindings;
pub use self::trust::{machine_roots, roots};
use crate::egress::Egress;
use crate::secrets::{Key, Secret};

/// Whether the list may have hosts whose requests are limited, even with no binding and no rule.
fn has_defaults(access: &AccessSettings) -> bool {
    access.egress_defaults != Some(false) && access.egress != Some(EgressMode::Open)
}

/// The secrets that credentials name.
pub fn named_keys(access: &AccessSettings) -> Result<Vec<Key>> {
    Ok(request::all(access, Vec::new(), Operator::ABSENT)?.into_iter().flat_map(|wanted| wanted.keys).collect())
}

/// What decides on a request to an allowed host.
pub struct RulesInForce {
    pub requests: RequestRules,
    pub own: OwnRepositories,
}

/// Those that a sandbox around the project at `root` would start with.
pub fn request_rules(
    access: &AccessSettings,
    state: &StateHome,
    root: &Path,
    operator: Operator,
) -> Result<RulesInForce> {
    let writable = [root.to_owned()];
    let has_github = access.credentials.contains(&Binding::Service(&Service::GITHUB));
    Ok(RulesInForce {
        requests: Rules::resolve(access, state, &writable, operator)?.compile()?,
        own: Grants::for_github(has_github.then_some(root), &writable).repositories.iter().collect(),
    })
}

/// What credentials are resolved from.
pub struct CredentialInputs<'a> {
    pub access: &'a AccessSettings,
    /// Bound without being asked for.
    pub model_keys: Vec<ModelKey>,
    pub logins: Logins,
    pub sources: SecretSources<'a>,
    /// A folder out of the sandbox's sight, where its placeholders are remembered.
    pub records: &'a Path,
    /// The authority that the sandbox already trusts, if it does.
    pub authority: Option<Arc<Authority>>,
    pub state: &'a StateHome,
    /// What the sandbox may write on the host.
    pub writable: &'a [PathBuf],
    /// The root of the project, whose remotes GitHub's credential may write to.
    pub checkout: Option<&'a Path>,
    /// The values that the sandbox is given as they are. The default hosts take them as the operator's.
    pub passed: Vec<String>,
}

/// One secret, with its value found.
#[derive(Clone)]
struct BoundSecret {
    wanted: CredentialRequest,
    placeholder: String,
    value: Secret,
    source: sources::Source,
}

/// Everything about one sandbox's credentials and request rules, whatever its runtime.
#[derive(Clone)]
pub struct Credentials {
    bound: Vec<BoundSecret>,
    logins: Logins,
    authority: Arc<Authority>,
    /// What the host trusts, in PEM.
    roots: String,
    /// Files that the sandbox can write, and that only its own clients trust.
    untrusted_roots: Vec<PathBuf>,
    rules: Rules,
    grants: Grants,
}

impl CredentialInputs<'_> {
    /// `None` if no host's TLS has to be opened.
    pub fn resolve(self, operator: Operator) -> Result<Option<Credentials>> {
        let rules = Rules::resolve(self.access, self.state, self.writable, operator)?;
        // A task has only stand-ins for the environment files.
        let with_secrets = self.checkout.map(|root| self.state.checkout_of(root));
        let mut found = Vec::new();
        for wanted in request::all(self.access, self.model_keys, operator)? {
            found.extend(
                self.sources
                    .value(&wanted, with_secrets.as_deref(), self.writable, operator)?
                    .map(|(value, source)| (wanted, value, source)),
            );
        }
        let inside = Vec::from_iter(found.extract_if(.., |(wanted, value, _)| !wanted.can_hide(value, operator)));
        let is_for_defaults_only = found.is_empty() && !self.logins.are_needed && rules.is_empty();
        if is_for_defaults_only && !has_defaults(self.access) {
            return Ok(None);
        }
        let has_github = found.iter().any(|(wanted, ..)| wanted.is_github);
        let mut grants = Grants::for_github(self.checkout.filter(|_| has_github), self.writable);
        grants.accept(inside.iter().map(|(_, value, _)| value.expose()).chain(self.passed.iter().map(String::as_str)));
        if let Some(file) = self.access.upstream_ca.iter().find(|file| file.is_relative() && !file.starts_with("~")) {
            anyhow::bail!("access.upstreamCa: write {} as an absolute path, or starting with ~", display::path(file));
        }
        let roots = match trust::roots(&self.access.upstream_ca, self.writable) {
            Err(error) if is_for_defaults_only && self.access.upstream_ca.is_empty() => {
                operator.notify(format_args!("the default hosts are refused: {error:#}"));
                return Ok(None);
            }
            roots => roots?,
        };
        let mut placeholders = Placeholders::open(self.records)?;
        let bind = |(wanted, value, source): (CredentialRequest, Secret, sources::Source)| {
            anyhow::Ok(BoundSecret { placeholder: placeholders.get(&wanted.label, &value)?, wanted, value, source })
        };
        let credentials = Credentials {
            bound: found.into_iter().map(bind).collect::<Result<_>>()?,
            logins: self.logins,
            authority: self.authority.map_or_else(|| Authority::generate().map(Arc::new), Ok)?,
            roots,
            grants,
            untrusted_roots: trust::named_files()
                .into_iter()
                .filter(|file| trust::is_within(file, self.writable))
                .collect(),
            rules,
        };
        credentials.config().check()?;
        Ok(Some(credentials))
    }
}

impl Credentials {
    fn config(&self) -> InterceptionConfig {
        let substitution = |BoundSecret { wanted, placeholder, value, source }: &BoundSecret| Substitution {
            name: wanted.label.clone(),
            placeholder: placeholder.clone(),
            value: Some(value.expose().into()),
            secrets: wanted.keys.iter().filter(|_| wanted.reads_stores).map(Key::to_string).collect(),
            store: source.store,
            project: source.project.clone(),
            hosts: wanted.hosts.iter().cloned().map(Entry::Rule).collect(),
            headers: wanted.headers.iter().map(|&name| name.into()).collect(),
        };
        InterceptionConfig {
            authority: Arc::clone(&self.authority),
            roots: self.roots.clone(),
            substitutions: self.bound.iter().map(substitution).collect(),
            rules: self.rules.clone(),
            logins: self.logins.clone(),
            access_tokens: Default::default(),
            grants: self.grants.clone(),
        }
    }

    pub fn request_rules(&self) -> Result<RequestRules> {
        self.rules.compile()
    }

    /// What origins are verified against, in PEM.
    pub fn roots(&self) -> &str {
        &self.roots
    }

    /// Lines on what stays outside, and on where a request rule does not reach.
    pub fn notices(&self, egress: &Egress) -> Vec<String> {
        let mut notices = Vec::new();
        let describe = |BoundSecret { wanted, .. }: &BoundSecret| {
            format!("{} for {}", wanted.label, wanted.hosts.iter().map(Rule::to_string).collect::<Vec<_>>().join(", "))
        };
        let logins = self.logins.tokens.iter().map(|token| format!("the login of {}", token.name));
        let (unbound, bound): (Vec<_>, Vec<_>) = self.bound.iter().partition(|it| it.wanted.hosts.is_empty());
        notices.extend(unbound.iter().flat_map(|it| it.wanted.keys.first()).map(|key| {
            format!(
                "{key} is only a placeholder inside: the model is on this machine or not on https, so the proxy cannot \
                 add the key. If the model needs it, pass it in: --env {key}"
            )
        }));
        let each: Vec<String> = logins.chain(bound.into_iter().map(describe)).collect();
        if !each.is_empty() {
            notices.push(format!("kept outside, and added by the proxy: {}", each.join("; ")));
        }
        let bound = self
            .bound
            .iter()
            .flat_map(|BoundSecret { wanted, .. }| wanted.hosts.iter().map(|host| (&*wanted.label, host)));
        let is_scoped = |rule: &Rule| {
            request::only_host(rule).is_some_and(|host| egress.scope_of(host, rule.port.unwrap_or(443)).is_some())
        };
        notices.extend(gaps::find(&self.rules, &egress.list.allow, bound.filter(|(_, host)| !is_scoped(host))));
        if self.has_github() {
            let hosts = request::hosts_of(&Binding::Service(&Service::GITHUB));
            let (scoped, named): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| is_scoped(host));
            let named = Vec::from_iter(
                named.iter().filter(|it| egress.allows(&Entry::Rule((**it).clone()))).map(|it| it.to_string()),
            );
            notices.push(match scoped.len() == hosts.len() || named.is_empty() {
                true => self.grants.github_notice(),
                false => format!(
                    "you have named {}, so only request rules limit what GH_TOKEN can do there",
                    named.join(", ")
                ),
            });
            notices.extend(self.grants.notices.clone());
        }
        notices
    }
}
