//! An allowlist forward proxy: CONNECT, plain HTTP and SOCKS5 on one listener.
//!
//! Every way in asks [`Policy::decide`]. Only that function makes a [`Permit`], the dialer takes nothing else, and
//! it connects only to addresses that have passed [`Policy::check_address`].
//!
//! An [`Interception`] adds credentials and request rules, and TLS is opened for their hosts and for those with a scope.
//!
//! What is hidden from this documentation serves Palisade's other crates, and may change in any release.
//!
//! ```
//! use palisade_proxy::{Policy, Proxy};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::builder().allow(["@github".parse()?]).build()?;
//! let proxy = Proxy::builder(policy).allow_hint("palisade run --allow").build();
//! proxy.serve(std::net::TcpListener::bind("127.0.0.1:0")?)?;
//! // ... the sandbox runs ...
//! proxy.shutdown(std::time::Duration::ZERO).await;
//! assert!(proxy.refusals().destinations.is_empty());
//! # Ok(())
//! # }
//! ```
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]
#![warn(missing_docs)]

mod admin;
mod client;
mod connection;
mod destination;
mod dial;
mod environment;
mod failure;
#[doc(hidden)]
pub mod git;
mod http;
mod interception;
mod limits;
mod listener;
mod local;
mod lock;
mod log;
mod memory;
mod metrics;
mod observer;
mod own_servers;
mod parent;
mod policy;
mod pool;
mod proxy;
mod reactor;
mod record;
mod relay;
mod resolver;
mod route;
mod scope;
mod shared;
mod socks_client;
mod stream;
mod tally;
mod tunnel;
mod upload;
#[doc(hidden)] // Public for the fuzz targets only.
pub mod wire;

pub use crate::destination::Destination;
#[doc(hidden)]
pub use crate::dial::connect_through;
pub use crate::environment::client_environment;
pub use crate::http::DRY_RUN_HEADER;
pub use crate::interception::{
    Authority, Credential, Interception, InterceptionError, LocalAnswer, LocalReply, Scrubber, token_digest,
};
pub use crate::limits::Limits;
pub use crate::listener::Listener;
#[doc(hidden)]
pub use crate::local::{LocalService, LocalSession, Onward};
pub use crate::log::{AccessLog, LogFormat};
pub use crate::observer::{Activity, Blocked, Observer, Outcome, Reply};
pub use crate::parent::{Parent, ParentError};
pub use crate::policy::{AddressClass, Permit, Policy, PolicyBuilder, Refusal, Remedy, RequestKind};
pub use crate::proxy::{Proxy, ProxyBuilder};
#[doc(hidden)]
pub use crate::relay::relay;
#[doc(hidden)]
pub use crate::resolver::lookup;
#[doc(hidden)]
pub use crate::scope::graphql;
pub use crate::scope::{BodyCheck, OwnRepositories, ScopeRefusal, judge_scope};
pub use crate::tally::{Tally, TallyEntry};
