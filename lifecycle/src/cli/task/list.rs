//! `palisade task list`

use anyhow::Result;
use jiff::Timestamp;
use palisade_tasks::{State, Summary, Task, Tasks};
use serde::Serialize;

use crate::cli::journal::count;
use crate::cli::{durations, output};
use crate::terminal::print_notice;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also list accepted and dropped tasks that can still be restored
    #[arg(long, short)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// What cannot be told, as of a task that was dropped, is `None`.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    state: &'static str,
    created: Timestamp,
    branch: Option<String>,
    path: Option<String>,
    commits: Option<usize>,
    behind: Option<usize>,
    uncommitted: Option<usize>,
    files: Option<usize>,
    added: Option<usize>,
    removed: Option<usize>,
    held: Option<usize>,
    /// For `task restore`.
    id: Option<String>,
}

impl Row {
    fn of(task: &Task) -> Self {
        let (name, state) = (task.name.to_string(), task.state());
        let summary = (state != State::Incomplete).then(|| task.work()?.summary(&[])).transpose();
        let summary = summary.inspect_err(|error| print_notice(format_args!("task {name}: {error:#}"))).ok().flatten();
        let get = |part: fn(&Summary) -> usize| summary.as_ref().map(part);
        Self {
            state: state.word(),
            created: task.created(),
            branch: Some(task.branch()),
            path: Some(task.root.to_string_lossy().into()),
            commits: get(|it| it.commits),
            behind: get(|it| it.behind),
            uncommitted: get(|it| it.uncommitted),
            files: get(|it| it.files.len()),
            added: get(|it| it.files.iter().filter_map(|file| file.added).sum()),
            removed: get(|it| it.files.iter().filter_map(|file| file.removed).sum()),
            held: Some(task.held_changes().len()),
            id: None,
            name,
        }
    }

    fn cells(self) -> [String; 8] {
        let number = |value: Option<usize>| output::or_dash(value.map(|it| it.to_string()));
        let changes = self
            .files
            .filter(|files| *files > 0)
            .map(|files| format!("{}, +{} -{}", count(files, "file"), number(self.added), number(self.removed)));
        [
            self.name,
            self.state.into(),
            durations::rounded(Timestamp::now().duration_since(self.created)),
            number(self.commits),
            number(self.behind),
            number(self.uncommitted),
            number(self.held),
            output::or_dash(changes.or(self.id.map(|id| format!("kept as {id}")))),
        ]
    }
}

pub(super) fn run(tasks: &Tasks, arguments: &Arguments) -> Result<()> {
    let mut rows = Vec::new();
    for name in tasks.names() {
        rows.extend(tasks.find(&name)?.as_ref().map(Row::of));
    }
    let dropped = tasks.dropped().into_iter().filter(|_| arguments.all);
    rows.extend(dropped.map(|it| Row {
        name: it.name.to_string(),
        state: it.how(),
        created: it.created,
        id: Some(it.id().into()),
        ..Row::default()
    }));
    if arguments.json {
        return output::print_json(&rows);
    } else if rows.is_empty() {
        print_notice("this project has no tasks; start one: palisade run --task NAME -- claude");
        return Ok(());
    }
    let heading = ["NAME", "STATE", "AGE", "COMMITS", "BEHIND", "UNCOMMITTED", "HELD", "CHANGES"];
    Ok(output::print_table(heading, rows.into_iter().map(Row::cells))?)
}
