//! Files that come from another machine, a container or a bucket.

use super::inside;
use super::network::upload_file;
use crate::effect::{Site, WriteMode};
use crate::eval::Call;
use crate::value::{UNKNOWN_MARK, Value};

pub(super) fn remotely<T>(call: &mut Call, work: impl FnOnce(&mut Call) -> T) -> T {
    call.scoped(|call| {
        call.switch_site(Site::Remote, "/home/user", Vec::new());
        work(call)
    })
}

/// The file that `source` becomes, at or in `destination`. What a fetched directory or wildcard holds is not known.
fn final_path(call: &mut Call, source: &Value, destination: &Value, keeps: bool) -> Option<Value> {
    let is_into = destination.text.ends_with('/') || call.is_directory(destination);
    let file = if is_into { inside(destination, source) } else { destination.clone() };
    let is_unknown = (is_into && source.file_name().contains(UNKNOWN_MARK)) || call.is_directory(&file);
    let is_kept = keeps && call.target(&file).exists_unsaved;
    (!is_unknown && !is_kept).then_some(file)
}

/// A `destination` of `-` is the output. With `keeps`, no file is replaced.
pub(super) fn fetch(call: &mut Call, source: &Value, destination: &Value, keeps: bool) {
    let content = remotely(call, |call| call.read(source));
    if destination.is("-") {
        call.print(&content);
    } else if let Some(file) = final_path(call, source, destination, keeps) {
        call.write(&file, &content, WriteMode::Replace);
    }
}

/// Taking a file of secrets from a bucket is how a machine is set up, so only printing one counts.
pub(super) fn fetch_object(call: &mut Call, object: &Value, destination: &Value, keeps: bool) {
    let name = object.with_text(object.file_name());
    if destination.is("-") {
        fetch(call, &name, destination, keeps);
    } else if let Some(file) = final_path(call, &name, destination, keeps) {
        call.write_opaque(&file, WriteMode::Replace);
    }
}

/// `docker cp` and `kubectl cp`, in which `NAME:PATH` is inside a container.
pub(super) fn across_container(call: &mut Call, source: &Value, destination: &Value) {
    match source.text.split_once(':') {
        Some((_, path)) => fetch(call, &source.with_text(path), destination, false),
        None => upload_file(call, source),
    }
}
