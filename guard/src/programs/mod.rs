//! What programs do. Each family turns expanded arguments into effects, and knows nothing of shell syntax.
//!
//! A family's `run` tells whether the program was one of its own.

mod archives;
mod cloud;
mod containers;
mod copy;
mod credentials;
pub(crate) mod database;
mod fetch;
mod files;
mod find;
mod forge;
mod git;
mod infrastructure;
mod interpreters;
mod kubernetes;
mod make;
mod network;
mod orm;
mod packages;
mod palisade;
pub(crate) mod patch;
pub(crate) mod powershell;
mod search;
mod system;
mod text;
mod unknown;
mod values;
mod wrappers;
mod xargs;

use crate::eval::Call;
use crate::value::Value;

pub(crate) fn run(call: &mut Call) {
    // A family may look through the options once for each operand.
    let options = call.args.iter().filter(|word| word.text.starts_with('-')).count();
    if !call.budget().spend(options.saturating_sub(16) * (call.args.len() - options)) {
        return;
    }
    let is_known = values::run(call)
        || text::run(call)
        || git::run(call)
        || files::run(call)
        || search::run(call)
        || find::run(call)
        || xargs::run(call)
        || copy::run(call)
        || archives::run(call)
        || wrappers::run(call)
        || interpreters::run(call)
        || packages::run(call)
        || network::run(call)
        || credentials::run(call)
        || containers::run(call)
        || kubernetes::run(call)
        || database::run(call)
        || orm::run(call)
        || infrastructure::run(call)
        || cloud::run(call)
        || forge::run(call)
        || system::run(call)
        || palisade::run(call)
        || patch::run(call)
        || powershell::run(call);
    if !is_known {
        unknown::run(call);
    }
}

/// `path` with a leading `~` replaced, for programs that do that themselves.
pub(crate) fn with_home(call: &mut Call, path: &Value) -> Value {
    match path.text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => path.with_text(call.variable("HOME").text + rest),
        None => path.clone(),
    }
}

/// What `source` is called once it is in `directory`.
fn inside(directory: &Value, source: &Value) -> Value {
    Value { text: format!("{}/{}", directory.text, source.file_name()), origin: Default::default() }
}

/// `path` without its first `count` names, unless it has no more.
fn without_leading(path: &str, count: usize) -> Option<&str> {
    path.splitn(count.saturating_add(1), '/').nth(count)
}

/// The command that `name` and `arguments` make.
fn command(name: &str, arguments: &[Value]) -> Vec<Value> {
    [&[name.into()], arguments].concat()
}

/// Sets the leading `NAME=value` words as variables, and gives the rest.
fn after_assignments<'v>(call: &mut Call, mut words: &'v [Value]) -> &'v [Value] {
    while let Some((name, value)) =
        words.first().and_then(|word| word.text.split_once('=')).filter(|(name, _)| !name.contains('/'))
    {
        call.set_variable(name, words[0].with_text(value));
        words = &words[1..];
    }
    words
}
