//! Builds the commands that programs run in turn.

use palisade_effects::value::Value;
use palisade_eval::{Call, env};

/// The command that `name` and `arguments` make.
pub(crate) fn command(name: &str, arguments: &[Value]) -> Vec<Value> {
    [&[name.into()], arguments].concat()
}

/// Sets the leading `NAME=value` words as variables, and gives the rest.
pub(crate) fn after_assignments<'v>(call: &mut Call, mut words: &'v [Value]) -> &'v [Value] {
    while let Some((name, value)) =
        words.first().and_then(|word| word.text.split_once('=')).filter(|(name, _)| !name.contains('/'))
    {
        env::set_variable(call, name, words[0].with_text(value));
        words = &words[1..];
    }
    words
}
