//! An allowlist forward proxy: CONNECT, plain HTTP and SOCKS5 on one listener.
//!
//! Every way in asks [`Policy::decide`]. Only that function makes a [`Permit`], the dialer takes nothing else, and
//! it connects only to addresses that have passed [`Policy::check_address`].
//!
//! An [`Interception`] adds credentials and request rules, and TLS is opened for their hosts alone.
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

mod admin;
mod connection;
mod dial;
mod environment;
mod failure;
mod http;
mod interception;
mod listener;
mod log;
mod metrics;
mod parent;
mod policy;
mod proxy;
mod reactor;
mod relay;
mod resolver;
mod shared;
mod stream;
mod tally;
mod tunnel;
#[doc(hidden)] // Public for the fuzz targets only.
pub mod wire;

#[doc(hidden)]
pub use dial::connect_through;
pub use environment::client_environment;
pub use interception::{Authority, Credential, Interception, InterceptionError, Scrubber};
pub use listener::Listener;
pub use log::{AccessLog, LogFormat};
pub use parent::{Parent, ParentError};
pub use policy::{AddressClass, Cure, Destination, Permit, Policy, PolicyBuilder, Refusal, Way};
pub use proxy::{Limits, Proxy, ProxyBuilder};
#[doc(hidden)]
pub use relay::relay;
#[doc(hidden)]
pub use resolver::lookup;
pub use tally::{Tallied, Tally};
