//! `palisade remote`, `auth` and `node`, as processes. Every provider is a stand-in on this machine.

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
