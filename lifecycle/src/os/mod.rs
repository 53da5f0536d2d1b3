//! Files and programs, handled so that a sandbox cannot steer them.

pub(crate) mod beneath;
pub(crate) mod disk;
pub(crate) mod draft;
pub(crate) mod file_type;
pub(crate) mod hostile;
pub(crate) mod limits;
pub(crate) mod lines;
pub(crate) mod paths;
pub(crate) mod programs;
pub(crate) mod raw_path;
pub(crate) mod scratch;
pub(crate) mod timezone;
pub(crate) mod variables;
