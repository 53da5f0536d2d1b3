//! What the proxy does inside TLS: credentials and request rules. It does no I/O.

mod authority;
mod credential;
mod error;
mod hybrid;
mod local;
mod messages;
mod provider;
mod scrub;
mod tls;

use std::collections::HashSet;
use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::uri::PathAndQuery;
use palisade_policies::hosts::{RequestRefusal, RequestRules};
use tokio_rustls::TlsConnector;

pub use self::authority::Authority;
pub use self::credential::Credential;
pub(crate) use self::credential::decode_basic;
pub use self::error::InterceptionError;
pub use self::local::{LocalAnswer, LocalReply};
pub(crate) use self::messages::Framing;
pub use self::scrub::Scrubber;
use crate::destination::{Destination, HTTP_PORT};
use crate::policy::{Permit, Refusal, Traffic};
use crate::scope::{OwnRepositories, accounts};

/// With these, some servers take a request for another than the one that was judged.
const OVERRIDES: &str = "x-http-method x-http-method-override x-method-override x-original-method x-original-url \
    x-original-uri x-rewrite-url x-original-host x-host forwarded x-forwarded-host x-forwarded-method \
    x-forwarded-prefix x-forwarded-uri";

/// How many replaced credentials are still scrubbed. Each costs a search of its hosts' answers.
const RETIRED_KEPT: usize = 64;

/// Credentials and request rules. TLS is opened for their hosts, which the policy must still allow, and for hosts
/// with a scope.
pub struct Interception {
    authority: Arc<Authority>,
    upstream: TlsConnector,
    credentials: Vec<Credential>,
    /// Earlier ones, the latest first. They are scrubbed, and never sent.
    retired: Vec<Credential>,
    rules: RequestRules,
    local: Vec<Arc<LocalAnswer>>,
    own: OwnRepositories,
    accepted: HashSet<String>,
}

/// The form in which [`Interception::accepting`] takes a token.
pub fn token_digest(token: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, token.as_bytes()))
}

impl Interception {
    /// Origins are verified against `roots`, which are certificates in PEM, and against nothing else.
    pub fn new(
        authority: Arc<Authority>,
        roots: &str,
        credentials: Vec<Credential>,
        rules: RequestRules,
    ) -> Result<Self, InterceptionError> {
        let (retired, local, own, accepted) = Default::default();
        Ok(Self { authority, upstream: tls::connector(roots)?, credentials, retired, local, rules, own, accepted })
    }

    /// Lets these be written to, although GitHub is listed for fetches only.
    #[must_use]
    pub fn writing_to(self, own: OwnRepositories) -> Self {
        Self { own, ..self }
    }

    /// Lets hosts with a scope be sent these tokens, which the client was given as they are. See [`token_digest`].
    #[must_use]
    pub fn accepting(self, digests: impl IntoIterator<Item = String>) -> Self {
        Self { accepted: digests.into_iter().collect(), ..self }
    }

    pub(crate) fn rules(&self) -> &RequestRules {
        &self.rules
    }

    pub(crate) fn own(&self) -> &OwnRepositories {
        &self.own
    }

    /// Whether a header holds a placeholder, whichever host it is for.
    pub(crate) fn is_placeholder(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let mut known = self.credentials.iter().chain(&self.retired);
        known.any(|credential| accounts::holds_only(value, |token| credential.stands_in(name, token)))
    }

    /// Whether a header holds a credential that the operator gave the client for `to`, and no other.
    pub(crate) fn is_ours(&self, to: &Destination, name: &HeaderName, value: &HeaderValue) -> bool {
        accounts::holds_only(value, |token| {
            self.credentials.iter().any(|credential| credential.stands_in(name, token) && credential.may_go_to(to))
                || !self.accepted.is_empty() && self.accepted.contains(&token_digest(token))
        })
    }

    /// A value that was replaced or withdrawn is often still valid, and its hosts may have kept it.
    pub(crate) fn replacing(mut self, earlier: Option<&Self>) -> Self {
        let known = earlier.into_iter().flat_map(|earlier| earlier.credentials.iter().chain(&earlier.retired));
        let gone = known.filter(|old| !self.credentials.iter().any(|new| new.scrubs_as(old)));
        self.retired = gone.take(RETIRED_KEPT).cloned().collect();
        self
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.authority
    }

    pub(crate) fn upstream(&self) -> &TlsConnector {
        &self.upstream
    }

    fn bound_to(&self, destination: &Destination) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().chain(&self.retired).filter(|credential| credential.is_bound_to(destination))
    }

    /// Turns a tunnel to one of our hosts into one that is opened.
    pub(crate) fn intercept_if_needed(&self, permit: Permit) -> Permit {
        let to = permit.destination();
        let is_ours = || {
            self.bound_to(to).next().is_some()
                || self.local.iter().any(|answer| answer.is_about(to))
                || self.judges_requests(&permit)
        };
        match permit.traffic() {
            Traffic::Tls if is_ours() => permit.with_traffic(Traffic::InterceptedTls),
            Traffic::Raw if is_ours() => permit.with_traffic(Traffic::InterceptedWeb),
            _ => permit,
        }
    }

    fn judges_requests(&self, permit: &Permit) -> bool {
        permit.scope().is_some() || self.rules.are_about(&permit.destination().host, permit.destination().port)
    }

    pub(crate) fn judge(
        &self,
        permit: &Permit,
        method: &str,
        target: &str,
        headers: Option<&HeaderMap>,
    ) -> Result<(), Refusal> {
        // Gateways that speak CGI read an underscore as a dash.
        let overrides = |headers: &HeaderMap| {
            let mut names = headers.keys().map(|name| name.as_str().replace('_', "-"));
            names.any(|name| OVERRIDES.split(' ').any(|known| known == name))
        };
        let to = permit.destination();
        let verdict = match self.rules.judge(&to.host, to.port, method, target) {
            Ok(()) if self.judges_requests(permit) && headers.is_some_and(overrides) => Err(RequestRefusal::Overridden),
            verdict => verdict,
        };
        verdict.map_err(|why| Refusal::request(method, target, why))
    }

    /// Puts the real values into headers that are about to go to `to` over verified TLS.
    ///
    /// Gives what the answer must pass through, if `to` has credentials at all. `used` gets the name of each.
    #[doc(hidden)] // Public for the fuzz targets only.
    pub fn swap(&self, to: &Destination, headers: &mut HeaderMap, used: impl FnMut(&str)) -> Option<Scrubber> {
        let bound: Vec<&Credential> = self.bound_to(to).filter(|_| to.port != HTTP_PORT).collect();
        let in_force = self.credentials.iter().filter(|credential| !bound.is_empty() && credential.is_bound_to(to));
        in_force.filter_map(|credential| credential.swap(headers)).for_each(used);
        (!bound.is_empty()).then(|| Scrubber::new(bound.iter().map(|credential| credential.forms()).collect()))
    }
}

/// Judges one request, plain or intercepted, by the method, target and headers that will be sent.
pub(crate) fn judge_request(
    interception: Option<&Interception>,
    permit: Permit,
    method: &str,
    target: PathAndQuery,
    headers: &HeaderMap,
) -> Result<Permit, Refusal> {
    if let Some(interception) = interception {
        interception.judge(&permit, method, target.as_str(), Some(headers))?;
    }
    Ok(permit.for_request(method, target))
}
