//! What a host of the default list takes: fetches, and a few writes to the operator's own repositories. It does no I/O.

pub(crate) mod accounts;
mod github;
pub mod graphql;
mod refusal;
#[cfg(test)]
mod tests;

use palisade_policies::hosts::{Scope, names_a_method};

pub use self::github::OwnRepositories;
pub use self::refusal::ScopeRefusal;
use crate::destination::Destination;

const JSON: &str = "application/json";
const UPLOAD_PACK: &str = "application/x-git-upload-pack-request";
const LFS: &str = "application/vnd.git-lfs+json";

/// What remains to be done with the body of a request whose method and target have passed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyCheck {
    /// Nothing.
    Any,
    /// There must be none.
    Empty,
    /// It is sent as this media type. As a form, it could name another method.
    Typed(&'static str),
    /// A batch of Git LFS, which must ask for downloads.
    Downloads,
    /// GitHub's GraphQL, which is judged by its operations.
    GraphQl,
    /// A push to the repository at this path, which is judged by its refs.
    Push(String),
}

/// Judges a request to a host of this `scope` by its method and its target, which is the path and query.
pub fn judge_scope(
    scope: Scope,
    own: &OwnRepositories,
    to: &Destination,
    method: &str,
    target: &str,
) -> Result<BodyCheck, ScopeRefusal> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let service = github::Service::at(to);
    if !scope.limits_requests() {
        return Ok(BodyCheck::Any);
    }
    // Storage takes a signed URL, which is good for one file. A host with accounts has no use for one.
    accounts::check_query(query, scope == Scope::FetchOnly && service.is_none())?;
    if scope == Scope::OwnAccount {
        return Ok(BodyCheck::Any);
    }
    if names_a_method(query) {
        return Err(ScopeRefusal::NotAFetch);
    }
    let segments = plain_segments(path).unwrap_or_default();
    match (service, method, &segments[..]) {
        (Some(service), ..) => service.judge(own, method, &segments, path, query),
        (None, "GET" | "HEAD" | "OPTIONS", _) if !announces_push(query) => Ok(BodyCheck::Empty),
        (None, "POST", _) if !query.is_empty() => Err(ScopeRefusal::NotAFetch),
        (None, "POST", [.., "git-upload-pack"]) => Ok(BodyCheck::Typed(UPLOAD_PACK)),
        (None, "POST", [.., "info", "lfs", "objects", "batch"]) => Ok(BodyCheck::Downloads),
        (None, "POST", [.., "-", "npm", "v1", "security", "advisories", "bulk"])
        | (None, "POST", [.., "-", "npm", "v1", "security", "audits"])
        | (None, "POST", [.., "-", "npm", "v1", "security", "audits", "quick"]) => Ok(BodyCheck::Typed(JSON)),
        _ => Err(ScopeRefusal::NotAFetch),
    }
}

pub(crate) fn is_githubs_api(to: &Destination) -> bool {
    matches!(github::Service::at(to), Some(github::Service::Api))
}

/// `None` unless every server reads the path in the same way.
fn plain_segments(path: &str) -> Option<Vec<&str>> {
    let is_plain = |segment: &&str| {
        segment.contains(|c| c != '.')
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~@".contains(&byte))
    };
    Some(Vec::from_iter(path.strip_prefix('/')?.split('/'))).filter(|segments| segments.iter().all(is_plain))
}

/// Git shows the reason for a refusal only if it comes at this first step.
fn announces_push(query: &str) -> bool {
    query == "service=git-receive-pack"
}

/// The batch as it is to be sent: written anew, so that the server finds the very keys that were judged.
pub(crate) fn only_downloads(body: &[u8]) -> Result<(Vec<u8>, &'static str), ScopeRefusal> {
    let mut batch: serde_json::Map<_, _> =
        serde_json::from_slice(body).map_err(|_| ScopeRefusal::Unreadable("it is not a JSON object"))?;
    // Some servers ignore the case of a key.
    batch.retain(|key, _| ["operation", "transfers", "ref", "objects", "hash_algo"].contains(&key.as_str()));
    match batch.get("operation").is_some_and(|operation| operation == "download") {
        true => Ok((serde_json::Value::from(batch).to_string().into(), LFS)),
        false => Err(ScopeRefusal::NotAFetch),
    }
}
