//! `palisade remote`, `auth` and `node`, as processes. Every provider is a stand-in on this machine.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]

mod attach;
mod auth;
mod checks;
mod clients;
mod clouds;
mod gc;
mod ledger;
mod nodes;
mod programs;
mod sshd;
mod stand_ins;
mod support;
