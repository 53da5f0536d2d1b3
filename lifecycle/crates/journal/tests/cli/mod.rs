//! Checkpoints, `undo` and the exit audit.

mod diff;
mod exit_audit;
mod scene;
mod storage;
mod undo;
mod undo_git;
mod undo_runs;
mod written_logs;
