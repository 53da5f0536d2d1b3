//! The hosting matrix, read back from logs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use palisade_policies::text::{decode, printable};
use serde::Serialize;

use super::log::LAST_LINE;
use crate::row_result::{RowResult, Status};

/// What comes between the provider and the time in a log's name, and the restart mode that it stands for.
const KINDS: [(&str, Option<&str>); 5] = [
    ("-palisade-rows", None),
    ("-agro-rows", None),
    ("-rows", None),
    ("-restart-sync", Some("sync")),
    ("-restart-settled", Some("settled")),
];

#[derive(Serialize)]
pub struct RunSummary {
    provider: String,
    /// Set for a restart test.
    mode: Option<&'static str>,
    log: String,
    /// Whether the run came to its end.
    complete: bool,
    results: Vec<RowResult>,
}

/// For each provider, the newest log of the matrix and of each restart mode.
pub fn read_logs(folder: &Path) -> Result<Vec<RunSummary>> {
    let entries = fs_err::read_dir(folder)?;
    let names: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let mut logs: Vec<_> = names.iter().filter_map(|name| Some((read_name(name)?, name))).collect();
    logs.sort();
    let newest: BTreeMap<_, _> = logs.into_iter().map(|((_, provider, mode), name)| ((provider, mode), name)).collect();
    ensure!(
        !newest.is_empty(),
        "{} has no log of the matrix or of a restart test; make one: palisade remote check PROVIDER palisade-rows",
        folder.display()
    );
    let read = |((provider, mode), name): ((&str, Option<&'static str>), &String)| {
        let bytes = fs_err::read(folder.join(name))?;
        let text = decode(&bytes).text;
        Ok(RunSummary {
            provider: provider.into(),
            mode,
            log: name.clone(),
            complete: text.lines().any(|line| line.trim() == LAST_LINE || line.starts_with("== keep ")),
            results: text.lines().filter_map(RowResult::find).collect(),
        })
    };
    newest.into_iter().map(read).collect()
}

/// Time, provider and mode.
fn read_name(name: &str) -> Option<(&str, &str, Option<&'static str>)> {
    let stem = name.strip_suffix(".log")?;
    let (rest, time) = stem.split_at_checked(stem.len().checked_sub("-YYYYmmdd-HHMMSS".len())?)?;
    KINDS.into_iter().find_map(|(kind, mode)| Some((time, rest.strip_suffix(kind)?, mode)))
}

pub fn markdown(evidence: &[RunSummary]) -> String {
    let providers: BTreeSet<&str> = evidence.iter().map(|log| log.provider.as_str()).collect();
    let mut rows = BTreeMap::<String, BTreeMap<&str, &RowResult>>::new();
    for log in evidence {
        for outcome in &log.results {
            let row = log.mode.map_or_else(|| outcome.id.clone(), |mode| format!("{} ({mode})", outcome.id));
            let cell = rows.entry(row).or_default().entry(&log.provider).or_insert(outcome);
            // A row that is reported twice has failed if either time did.
            if cell.status != Status::Fail {
                *cell = outcome;
            }
        }
    }
    let line = |first: &str, cell: &dyn Fn(&str) -> String| {
        let cells: String =
            providers.iter().map(|provider| format!(" {} |", escaped(cell(provider).trim_end()))).collect();
        format!("| {} |{cells}\n", escaped(first))
    };
    let mut table = line("Row", &str::to_owned) + &line("---", &|_| "---".into());
    for (row, cells) in &rows {
        table += &line(row, &|provider| match cells.get(provider) {
            Some(outcome) => format!("{} {:.120}", outcome.status, outcome.detail),
            None => "SKIPPED did not run".into(),
        });
    }
    table += "\n";
    for log in evidence {
        table += &format!("- {}{}\n", escaped(&log.log), if log.complete { "" } else { " (the run did not finish)" });
    }
    table
}

/// Escapes a machine's output for Markdown.
fn escaped(text: &str) -> String {
    let escape = |c: char| r"\|<>[]`*&".contains(c).then_some('\\').into_iter().chain([c]);
    printable(text).chars().flat_map(escape).collect()
}
