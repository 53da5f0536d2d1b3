//! A proxy's lists and log: resolving, storing and reloading the one, and reading the other.

pub(crate) mod check;
mod given;
pub(crate) mod list_file;
pub(crate) mod log;
pub(crate) mod remedy;
mod resolved;
pub(crate) mod runs;
pub(crate) mod station;
pub(crate) mod suggest;

pub(crate) use self::given::{Additions, Given};
pub(crate) use self::resolved::Egress;
