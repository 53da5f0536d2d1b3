//! Checkpoints, `undo` and the exit audit.

mod diff;
mod scene;
mod storage;
mod undo;
mod undo_git;
mod undo_runs;
mod written_logs;
