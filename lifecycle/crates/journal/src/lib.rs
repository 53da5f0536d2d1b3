//! What a sandbox or an agent changed in a project, and how to take it back.

pub mod checkpoint;
pub mod exit_audit;
pub mod records;
