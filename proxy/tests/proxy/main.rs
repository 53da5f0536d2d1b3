//! The proxy as a library, against clients and origins on loopback.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]
#![allow(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]

mod intercepted;
mod limits;
mod log;
mod names;
mod parent;
mod plain;
mod reload;
mod support;
mod tls;
mod tunnels;
