//! The store, `diff` and `undo`.

mod diff;
mod scene;
mod storage;
mod undo;
mod undo_git;
mod undo_runs;
mod written_logs;
