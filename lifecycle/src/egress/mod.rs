//! The operator's loop round a blocked host: see it, allow it, and have a running proxy take that on.

pub(crate) mod check;
mod given;
pub(crate) mod log;
pub(crate) mod runs;
pub(crate) mod station;
pub(crate) mod suggest;
mod target;

pub(crate) use self::given::Given;
pub(crate) use self::target::{Choice, Target};
