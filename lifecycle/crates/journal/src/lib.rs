//! What a sandbox or an agent changed in a project, and how to take it back.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

pub mod checkpoint;
pub mod exit_audit;
pub mod inside;
pub mod records;
pub mod roots;
pub mod storage;
pub mod store;
