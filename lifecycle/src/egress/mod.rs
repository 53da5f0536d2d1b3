//! A proxy's lists and log: resolving, storing and reloading the one, and reading the other.

pub(crate) mod check;
pub(crate) mod list_file;
pub(crate) mod log;
pub(crate) mod overrides;
pub(crate) mod project_proxies;
pub(crate) mod proxy_dirs;
pub(crate) mod remedy;
mod resolved;
pub(crate) mod suggest;

pub(crate) use self::overrides::{CheckoutAdditions, ListOverrides};
pub(crate) use self::resolved::Egress;
