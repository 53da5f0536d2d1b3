//! Programs that copy, move, link or synchronise files.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_effects::disk::Planned;
use palisade_effects::effect::{Effect, Extent, Route, Target, WriteMode};
use palisade_effects::file_kind::FileKind;
use palisade_effects::selection::Selection;
use palisade_effects::value::{Glob, Value};
use palisade_eval::options::Options;
use palisade_eval::{Call, fs};
use palisade_shell::bytes::{path_to_text, text_to_path};

use crate::fetch::{fetch, remotely};
use crate::files::make_directory;
use crate::paths::inside;

const RSYNC_VALUED: &str = "-e -f -T -B --rsh --exclude --include --filter --exclude-from --include-from --files-from --rsync-path --chmod --chown \
                            --port --bwlimit --timeout --link-dest --backup-dir --log-file --password-file";

pub(crate) fn run(call: &mut Call) -> bool {
    match call.name {
        "cp" | "mv" | "install" | "ln" | "ditto" => local(call),
        "rsync" => synchronise(call, &Options::parse(call.args, RSYNC_VALUED)),
        "scp" => synchronise(call, &Options::parse(call.args, "-i -P -o -F -J -c -l -S")),
        _ => return false,
    }
    true
}

fn local(call: &mut Call) {
    let options = Options::parse(
        call.args,
        if call.name == "install" { "-t -m -o -g --mode --owner --group" } else { "-t -S --target-directory" },
    );
    if call.name == "install" && options.has("-d --directory") {
        return options.operands.iter().for_each(|path| make_directory(call, path));
    }
    let here = Value::from(".");
    let (destination, sources) = match (options.value("-t --target-directory"), options.operands.split_last()) {
        (Some(directory), _) => (directory, options.operands.as_slice()),
        (None, Some((_, []))) if call.name == "ln" => (&here, options.operands.as_slice()),
        (None, Some(last_and_rest)) => last_and_rest,
        (None, None) => return,
    };
    let is_directory = !options.has("-T --no-target-directory")
        && (sources.len() > 1
            || options.has("-t --target-directory")
            || destination.text.ends_with('/')
            || fs::is_directory(call, destination));
    let declines = options.has("-n --no-clobber -i") || options.value("--update").is_some_and(|when| when.is("none"));
    let keeps = declines && !options.has("-b --backup");
    for source in sources {
        let destination = if is_directory { inside(destination, source) } else { destination.clone() };
        let program = call.name;
        match program {
            "ln" => link(call, source, &destination, &options),
            "mv" if keeps && fs::target(call, &destination).exists_unsaved => {}
            name => {
                let recursive = name == "mv" || name == "ditto" || options.has("-r -R -a --recursive --archive");
                if name == "mv" {
                    fs::rename(call, source, &destination);
                }
                if options.has("-b --backup") {
                    let target = fs::target(call, &destination);
                    fs::mark_saved(call, &target);
                }
                copy(call, source, &destination, recursive.then(Rc::default), keeps);
            }
        }
    }
}

fn link(call: &mut Call, source: &Value, destination: &Value, options: &Options) {
    let mut target = fs::entry(call, destination);
    target.exists_unsaved &= options.has("-f --force")
        && !options.has("-b --backup")
        && call.disk().on_disk(&target.path) == Some(FileKind::File);
    if source.known().is_some() {
        let leads_to: PathBuf = if options.has("-s --symbolic") && !options.has("-r") {
            text_to_path(&source.text)
        } else {
            fs::target(call, source).path
        };
        let linked = target.path.parent().unwrap_or(&target.path).join(&leads_to);
        let linked = source.with_text(path_to_text(linked));
        if fs::is_directory(call, &linked) {
            let source = fs::target(call, &linked.beneath(Rc::default()));
            call.record(Effect::CopyDirectory { source, destination: target.clone() });
        }
        fs::plan(call, &target, Planned::Link(leads_to));
    }
    call.record(Effect::Write { target, mode: WriteMode::Replace });
}

/// Copies a file to `destination`, or with a selection, a tree. With `keeps`, no file there is replaced.
fn copy(call: &mut Call, source: &Value, destination: &Value, selection: Option<Rc<Selection>>, keeps: bool) {
    let (from, to) = (fs::target(call, source), fs::target(call, destination));
    let context = call.disk().context;
    if let Some(selection) = selection.filter(|_| fs::is_directory(call, source)) {
        // Within the project a tree's files keep their names, and so stay known as secret.
        let stays = context.in_project(&from.path) && context.in_project(&to.path);
        let is_renamed = call.name == "mv" && from.path.parent() == to.path.parent();
        if !stays && !is_renamed {
            let content = fs::read_tree(call, source, &selection);
            call.reveal(&content, Route::Copied(to.clone()));
        }
        let taken = fs::target(call, &source.beneath(Rc::clone(&selection)));
        if !keeps {
            overwrite_tree(call, &taken, &selection, &to);
        }
        call.record(Effect::CopyDirectory { source: taken, destination: to.clone() });
        call.disk().copied_trees.extend(from.local().zip(to.local()).map(|(from, to)| (from.into(), to.into())));
        return make_directory(call, destination);
    }
    if keeps && to.exists_unsaved {
        return;
    }
    let mut content = fs::read(call, source);
    if let Some(text) = from
        .local()
        .filter(|path| content.origin.secret.is_none() && is_script(path))
        .and_then(|path| call.disk().text(path, 1 << 16))
    {
        content = if call.disk().planned.contains_key(&from.path) { content } else { text.into() };
    }
    fs::write(call, destination, &content, WriteMode::Replace);
    if from.path != to.path && (context.in_project(&to.path) || !context.is_disposable(&to.path)) {
        fs::mark_saved(call, &from);
    }
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sh")
}

/// Records the existing files that copying the tree at `from` onto `to` would replace.
fn overwrite_tree(call: &mut Call, from: &Target, selection: &Selection, to: &Target) {
    let Some(root) = to.local().filter(|_| to.exists_unsaved) else { return };
    let mut clashes = Vec::new();
    call.disk().find(&from.path, usize::MAX, |disk, path, kind| {
        let counterpart = root.join(path.strip_prefix(&from.path).unwrap_or(path));
        if kind == FileKind::File && disk.on_disk(&counterpart).is_some() && disk.selects(from, selection, path, kind) {
            clashes.push(counterpart);
        }
        false
    });
    for path in clashes {
        let target = fs::target(call, &path_to_text(path).into());
        call.record(Effect::Write { target, mode: WriteMode::Replace });
    }
}

/// The path in `host:path`.
fn remote_path(operand: &Value) -> Option<Value> {
    let (host, path) = operand.text.split_once(':')?;
    (!host.contains('/')).then(|| operand.with_text(if path.is_empty() { "." } else { path.trim_start_matches("~/") }))
}

/// Whether an option of rsync includes or excludes, and its pattern.
fn filter_rule<'a>((name, value): (&str, &'a str)) -> Option<(bool, &'a str)> {
    match (name, value.split_once([' ', '_'])) {
        ("--include", _) => Some((true, value)),
        // The list may name anything.
        ("--include-from", _) => Some((true, "*")),
        ("--exclude", _) => Some((false, value)),
        ("-f" | "--filter", Some(("+" | "include", pattern))) => Some((true, pattern)),
        ("-f" | "--filter", Some(("-" | "exclude", pattern))) => Some((false, pattern)),
        _ => None,
    }
}

fn synchronise(call: &mut Call, options: &Options) {
    let Some((destination, sources)) =
        options.operands.split_last().filter(|_| !options.has("-n --dry-run --list-only"))
    else {
        return;
    };
    let mut selection = Selection::by_first_match(options.in_order().filter_map(filter_rule), call.budget());
    selection.skips_ignored = options.texts("-f --filter --exclude-from").any(|rule| rule.contains(".gitignore"));
    let selection = Rc::new(selection);
    let deletes =
        options.has("--del --delete --delete-before --delete-during --delete-after --delete-delay --delete-excluded");
    let deletable = if options.has("--delete-excluded") { Rc::default() } else { Rc::clone(&selection) };
    let keeps = options.has("--ignore-existing");
    for source in sources {
        let is_tree = source.text.ends_with(['/', '.']) || fs::is_directory(call, source) || options.has("-r -a");
        let is_into = source.text.ends_with('/')
            || source.text == "."
            || (!destination.text.ends_with('/')
                && !fs::is_directory(call, source)
                && !fs::is_directory(call, destination));
        let final_path = |root: &Value| if is_into { root.clone() } else { inside(root, source) };
        if options.has("--remove-source-files") && remote_path(source).is_none() {
            fs::delete_after_copy(call, source, &final_path(destination));
        }
        match (remote_path(source), remote_path(destination)) {
            (_, Some(path)) => {
                let content = fs::read_tree(call, source, &selection);
                call.reveal(&content, Route::Uploaded);
                // Mirroring a build onto its own directory is how sites are deployed, so only the top is guarded.
                remotely(call, |call| {
                    let target = fs::target(call, &final_path(&path));
                    if deletes && (target.path.iter().count() <= 3 && !target.path.starts_with("/srv")) {
                        call.record(Effect::Delete { target, recursive: true });
                    }
                });
                continue;
            }
            (Some(path), None) => fetch(call, &path, destination, keeps),
            (None, None) => copy(call, source, &final_path(destination), Some(Rc::clone(&selection)), keeps),
        }
        if deletes && is_tree {
            let mut target = fs::target(call, &final_path(destination).beneath(Rc::clone(&deletable)));
            // A directory of the system that does not exist yet has nothing to lose.
            let is_new = !target.exists_unsaved && call.disk().context.in_home(&target.path).is_none();
            if target.extent != Extent::Unknown && !is_new {
                (target.glob, target.created_by_call) = (Glob::Some, false);
                call.record(Effect::Delete { target, recursive: true });
            }
        }
    }
}
