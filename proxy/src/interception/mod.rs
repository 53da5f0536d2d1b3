//! What the proxy does inside TLS: credentials and request rules. It does no I/O.

mod authority;
mod credential;
mod hybrid;
mod scrub;
mod tls;

use std::sync::Arc;

use hyper::HeaderMap;
use palisade_policies::hosts::{RequestRefusal, RequestRules};
use tokio_rustls::TlsConnector;

pub use self::authority::Authority;
pub use self::credential::Credential;
pub use self::scrub::Scrubber;
use crate::policy::{Destination, HTTP_PORT, Permit, Refusal, Traffic};

/// With these, some servers take a request for another than the one that was judged.
const OVERRIDES: [&str; 5] =
    ["x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"];

/// Why interception could not be set up. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InterceptionError(String);

impl InterceptionError {
    fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }
}

/// Credentials and request rules. TLS is opened for their hosts alone, and those must still be allowed by the policy.
pub struct Interception {
    authority: Arc<Authority>,
    upstream: TlsConnector,
    credentials: Vec<Credential>,
    rules: RequestRules,
}

impl Interception {
    /// Origins are verified against `roots`, which are certificates in PEM, and against nothing else.
    pub fn new(
        authority: Arc<Authority>,
        roots: &str,
        credentials: Vec<Credential>,
        rules: RequestRules,
    ) -> Result<Self, InterceptionError> {
        Ok(Self { authority, upstream: tls::connector(roots)?, credentials, rules })
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.authority
    }

    pub(crate) fn upstream(&self) -> &TlsConnector {
        &self.upstream
    }

    fn bound_to(&self, destination: &Destination) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(|credential| credential.is_bound_to(destination))
    }

    /// Turns a tunnel to one of our hosts into one that is opened.
    pub(crate) fn narrow(&self, permit: Permit) -> Permit {
        let to = permit.destination();
        let is_ours = || self.bound_to(to).next().is_some() || self.rules.are_about(&to.host, to.port);
        match permit.traffic() {
            Traffic::Tls if is_ours() => permit.carrying(Traffic::InterceptedTls),
            Traffic::Raw if is_ours() => permit.carrying(Traffic::InterceptedWeb),
            _ => permit,
        }
    }

    pub(crate) fn judge(
        &self,
        to: &Destination,
        method: &str,
        target: &str,
        headers: Option<&HeaderMap>,
    ) -> Result<(), Refusal> {
        // Gateways that speak CGI read an underscore as a dash.
        let overrides =
            |headers: &HeaderMap| headers.keys().any(|name| OVERRIDES.contains(&&*name.as_str().replace('_', "-")));
        let verdict = match self.rules.judge(&to.host, to.port, method, target) {
            Ok(()) if self.rules.are_about(&to.host, to.port) && headers.is_some_and(overrides) => {
                Err(RequestRefusal::Overridden)
            }
            verdict => verdict,
        };
        verdict.map_err(|why| Refusal::request(method, target, why))
    }

    /// Puts the real values into headers that are about to go to `to` over verified TLS.
    ///
    /// Gives what the answer must pass through, if `to` has credentials at all.
    #[doc(hidden)] // Public for the fuzz targets only.
    pub fn swap(&self, to: &Destination, headers: &mut HeaderMap) -> Option<Scrubber> {
        let bound: Vec<&Credential> = self.bound_to(to).filter(|_| to.port != HTTP_PORT).collect();
        bound.iter().for_each(|credential| credential.swap(headers));
        (!bound.is_empty()).then(|| Scrubber::new(bound.iter().map(|credential| credential.forms()).collect()))
    }
}
