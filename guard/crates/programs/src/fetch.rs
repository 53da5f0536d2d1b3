//! Files that come from another machine, a container or a bucket.

use palisade_effects::effect::{Site, WriteMode};
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_eval::{Call, env, fs};

use crate::network::upload_file;
use crate::paths::inside;

pub(crate) fn remotely<T>(call: &mut Call, work: impl FnOnce(&mut Call) -> T) -> T {
    call.scoped(|call| {
        env::switch_site(call, Site::Remote, "/home/user", Vec::new());
        work(call)
    })
}

/// The file that `source` becomes, at or in `destination`. What a fetched directory or wildcard holds is not known.
fn final_path(call: &mut Call, source: &Value, destination: &Value, keeps: bool) -> Option<Value> {
    let is_into = destination.text.ends_with('/') || fs::is_directory(call, destination);
    let file = if is_into { inside(destination, source) } else { destination.clone() };
    let is_unknown = (is_into && source.file_name().contains(UNKNOWN_MARK)) || fs::is_directory(call, &file);
    let is_kept = keeps && fs::target(call, &file).exists_unsaved;
    (!is_unknown && !is_kept).then_some(file)
}

/// A `destination` of `-` is the output. With `keeps`, no file is replaced.
pub(crate) fn fetch(call: &mut Call, source: &Value, destination: &Value, keeps: bool) {
    let content = remotely(call, |call| fs::read(call, source));
    if destination.is("-") {
        call.print(&content);
    } else if let Some(file) = final_path(call, source, destination, keeps) {
        fs::write(call, &file, &content, WriteMode::Replace);
    }
}

/// Taking a file of secrets from a bucket is how a machine is set up, so only printing one counts.
pub(crate) fn fetch_object(call: &mut Call, object: &Value, destination: &Value, keeps: bool) {
    let name = object.with_text(object.file_name());
    if destination.is("-") {
        fetch(call, &name, destination, keeps);
    } else if let Some(file) = final_path(call, &name, destination, keeps) {
        fs::write_opaque(call, &file, WriteMode::Replace);
    }
}

/// `docker cp` and `kubectl cp`, in which `NAME:PATH` is inside a container.
pub(crate) fn across_container(call: &mut Call, source: &Value, destination: &Value) {
    match source.text.split_once(':') {
        Some((_, path)) => fetch(call, &source.with_text(path), destination, false),
        None => upload_file(call, source),
    }
}
