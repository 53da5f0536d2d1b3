//! Checkpoints, `undo` and the exit audit.

mod exit_audit;
mod storage;
mod undo;
