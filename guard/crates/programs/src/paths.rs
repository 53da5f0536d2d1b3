//! Path arithmetic that several programs share.

use palisade_effects::value::Value;
use palisade_eval::{Call, env};

/// `path` with a leading `~` replaced, for programs that do that themselves.
pub fn with_home(call: &mut Call, path: &Value) -> Value {
    match path.text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => path.with_text(env::variable(call, "HOME").text + rest),
        None => path.clone(),
    }
}

/// What `source` is called once it is in `directory`.
pub(crate) fn inside(directory: &Value, source: &Value) -> Value {
    Value { text: format!("{}/{}", directory.text, source.file_name()), origin: Default::default() }
}

/// `path` without its first `count` names, unless it has no more.
pub(crate) fn without_leading(path: &str, count: usize) -> Option<&str> {
    path.splitn(count.saturating_add(1), '/').nth(count)
}
