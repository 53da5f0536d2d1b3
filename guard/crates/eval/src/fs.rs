//! What a program reads, writes, moves and deletes.

use std::path::PathBuf;
use std::rc::Rc;

use palisade_effects::disk::Planned;
use palisade_effects::effect::{Effect, Extent, Site, Target, WriteMode};
use palisade_effects::selection::Selection;
use palisade_effects::value::Value;

use crate::call::Call;
use crate::{expand, files, output};

pub fn cwd(call: &Call) -> Value {
    Value::clone(&call.state.cwd)
}

pub fn is_local(call: &Call) -> bool {
    call.state.rarely_changed.site == Site::Local
}

/// The file that `path` leads to.
pub fn target(call: &mut Call, path: &Value) -> Target {
    files::resolve(call.evaluator, &call.state, path, true)
}

/// The directory entry that `path` names, which may be a link.
pub fn entry(call: &mut Call, path: &Value) -> Target {
    files::resolve(call.evaluator, &call.state, path, false)
}

pub fn is_directory(call: &mut Call, path: &Value) -> bool {
    let target = target(call, path);
    target.local().is_some_and(|path| call.disk().is_directory(path))
}

/// The matches of a wildcard that the program expands itself.
pub fn glob(call: &mut Call, pattern: &Value) -> Vec<Value> {
    if !palisade_shell::pattern::has_wildcard(&pattern.text) {
        return vec![pattern.clone()];
    }
    let mut matches = Vec::new();
    expand::expand_glob(call.evaluator, pattern.clone(), &pattern.text, &call.state, &mut matches);
    matches
}

pub fn read(call: &mut Call, path: &Value) -> Value {
    files::read(call.evaluator, &call.state, path, &call.io)
}

/// The content of these files, or the input if there are none.
pub fn read_all(call: &mut Call, paths: &[Value]) -> Value {
    if paths.is_empty() {
        return call.input();
    }
    let mut content = Value::default();
    paths.iter().for_each(|path| content.push(&read(call, path)));
    content
}

/// The content of a file, or of whatever `selection` takes beneath a directory.
pub fn read_tree(call: &mut Call, path: &Value, selection: &Rc<Selection>) -> Value {
    let is_tree = is_directory(call, path) || (!is_local(call) && read(call, path).origin.secret.is_none());
    if is_tree { read(call, &path.beneath(Rc::clone(selection))).transformed() } else { read(call, path) }
}

pub fn write(call: &mut Call, path: &Value, content: &Value, mode: WriteMode) {
    let sink = output::open(call.evaluator, &call.state, path, mode, &call.io);
    output::emit(call.evaluator, &mut call.state, &sink, content);
}

/// Records a write without tracking its content, so running the file later does not count as computed code.
pub fn write_opaque(call: &mut Call, path: &Value, mode: WriteMode) {
    let target = target(call, path);
    call.record(Effect::Write { target, mode });
}

pub fn delete(call: &mut Call, path: &Value, recursive: bool) {
    if !path.text.is_empty() {
        let target = entry(call, path);
        call.record(Effect::Delete { target, recursive });
    }
}

/// Edits files in place with `code`, any text of which may end up in them.
pub fn edit(call: &mut Call, files: &[Value], code: &str) {
    let code: Rc<str> = code.into();
    for file in files {
        write(call, file, &Value::default(), WriteMode::Edit);
        let target = target(call, file);
        if target.site == Site::Local {
            call.disk().edits.push((target.path, Rc::clone(&code)));
        }
    }
}

pub fn rename(call: &mut Call, source: &Value, destination: &Value) {
    record_move(call, source, destination, false);
}

/// Deletes `source` once it is copied to `destination`, which may be an archive.
pub fn delete_after_copy(call: &mut Call, source: &Value, destination: &Value) {
    record_move(call, source, destination, true);
}

fn record_move(call: &mut Call, source: &Value, destination: &Value, by_copy: bool) {
    let (source, destination) = (entry(call, source), target(call, destination));
    // What the call has moved here earlier moves on too.
    let earlier = call.disk().originals(&source, true);
    call.disk().note_move(&source, &destination);
    for source in [source].into_iter().chain(earlier.into_iter().map(|(original, _)| original)) {
        call.record(Effect::Move { source, destination: destination.clone(), by_copy });
    }
}

pub fn plan(call: &mut Call, target: &Target, planned: Planned) {
    if target.extent == Extent::Exact {
        call.disk().planned.insert(target.path.clone(), planned);
    }
}

/// Notes that the call has kept a copy of this file, so that overwriting it loses nothing.
pub fn mark_saved(call: &mut Call, target: &Target) {
    if call.evaluator.changes.saved.len() < 64 {
        call.evaluator.changes.saved.extend(target.local().map(PathBuf::from));
    }
}
