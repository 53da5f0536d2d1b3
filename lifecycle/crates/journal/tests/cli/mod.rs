//! The store, `diff` and `undo`.

mod diff;
mod scene;
mod storage;
mod undo;
mod undo_git;
mod undo_races;
mod undo_runs;
mod undo_tools;
mod written_logs;
