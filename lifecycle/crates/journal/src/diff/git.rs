//! Says in a few lines what a run did to a repository.

use std::io;
use std::path::Path;

use palisade_system::display;

use super::{Diff, net_changes};
use crate::history::{History, identity};
use crate::repository::index::{Indexes, differing};
use crate::repository::references::{self, Move, STASH, describe, describe_value};
use crate::repository::reftable::{self, LIST, Tables};
use crate::repository::{Part, Repository, reflog};

pub(super) fn summarise<'a>(diff: &mut Diff<'a>, repository: &Repository<'a>, history: &History) {
    if repository.is_new() || repository.is_removed() {
        let verb = if repository.is_new() { "made" } else { "removed" };
        return diff.git.push(format!("the repository {} was {verb}", repository.folder.to_string_lossy()));
    }
    for (name, stretches) in repository.changes.iter().filter(|(name, _)| repository.part(name) == Part::Setting) {
        diff.settings.extend(net_changes(name, stretches, history));
    }
    let parts = [
        (
            "references",
            moves(repository, history).map(|moves| moves.iter().filter(|it| it.name != *STASH).map(say).collect()),
        ),
        ("stash", stash(repository, history)),
        ("index", index(repository, history)),
    ];
    let or_why = |(part, lines): (_, io::Result<_>)| {
        lines.unwrap_or_else(|_| vec![format!("the {part} changed, and cannot be read")])
    };
    let lines = parts.into_iter().flat_map(or_why).chain(lost_objects(repository, history));
    diff.git.extend(lines.map(|line| repository.label() + &line));
}

fn moves(repository: &Repository, history: &History) -> io::Result<Vec<Move>> {
    if let Some((before, after)) = tables(repository, history)? {
        return reftable::moves(&before, &after);
    }
    let mut moves = references::moves(repository, history)?;
    for stretch in repository.stretches("HEAD") {
        let [before, after] =
            [stretch.before, stretch.after.unwrap_or(stretch.before)].map(|it| references::value_of(it, history));
        moves.push(Move { name: "HEAD".into(), before: before?, after: after? });
    }
    moves.retain(|it| it.before != it.after);
    Ok(moves)
}

fn tables<'a>(repository: &Repository, history: &'a History) -> io::Result<Option<(Tables<'a>, Tables<'a>)>> {
    let ends = repository.stretches(LIST).last().and_then(|last| Some((last.before, last.after?)));
    ends.map(|(before, after)| Ok((Tables::at(before, repository, history)?, Tables::at(after, repository, history)?)))
        .transpose()
}

fn say(Move { name, before, after }: &Move) -> String {
    let (name, old, new) = (describe(name), describe_value(before), describe_value(after));
    match (before, after) {
        (None, _) => format!("{name} was made at {new}"),
        (_, None) => format!("{name} was deleted at {old}"),
        _ => format!("{name} moved from {old} to {new}"),
    }
}

fn stash(repository: &Repository, history: &History) -> io::Result<Vec<String>> {
    let mut logs = Vec::new();
    for stretch in repository.stretches(Path::new("logs").join(STASH)) {
        logs.push([history.read(stretch.before)?, history.read(stretch.after.unwrap_or(stretch.before))?]);
    }
    let as_log = |tables: Tables| {
        let line = |entry: Vec<u8>| format!("0 {}\n", String::from_utf8_lossy(&entry).replacen(' ', "\t", 1));
        tables.stash().into_iter().map(line).collect::<String>().into_bytes()
    };
    logs.extend(tables(repository, history).ok().flatten().map(|(before, after)| [before, after].map(as_log)));
    let mut lines = Vec::new();
    for [before, after] in &logs {
        for (verb, one, other) in [("gained", after, before), ("lost", before, after)] {
            lines.extend(
                reflog::only_in(one, other).iter().map(|it| format!("the stash {verb}: {}", reflog::message(it))),
            );
        }
    }
    Ok(lines)
}

fn index(repository: &Repository, history: &History) -> io::Result<Vec<String>> {
    let stretches = repository.stretches("index");
    if stretches.is_empty() {
        return Ok(Vec::new());
    }
    let (indexes, mut paths) = (Indexes::of(repository, history)?, std::collections::BTreeSet::new());
    for stretch in stretches {
        let [before, after] =
            [stretch.before, stretch.after.unwrap_or(stretch.before)].map(|it| indexes.entries(&history.read(it)?));
        paths.extend(differing(&before?, &after?).into_iter().map(|path| String::from_utf8_lossy(path).into_owned()));
    }
    let paths = Vec::from_iter(paths);
    Ok(paths.first().map(|_| format!("the index changed for {}", display::short_list(&paths, 5))).into_iter().collect())
}

fn lost_objects(repository: &Repository, history: &History) -> Option<String> {
    let objects = repository.changes.iter().filter(|(name, _)| repository.part(name) == Part::Object);
    let ends = objects.filter_map(|(_, stretches)| Some((stretches.first()?.before, stretches.last()?.after?)));
    let lost =
        ends.filter(|(before, after)| identity(before).is_some() && !history.is_same_content(before, after)).count();
    (lost > 0).then(|| {
        format!(
            "{lost} of the files that hold git's objects {} removed or repacked",
            if lost == 1 { "was" } else { "were" }
        )
    })
}
