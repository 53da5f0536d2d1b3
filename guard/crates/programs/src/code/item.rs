//! The value of an expression.

use palisade_effects::value::Value;

/// The name of a temporary file's item. It has a space, so no variable can clash with it.
const TEMPORARY: &str = "temporary file";

#[derive(Clone, Debug, Default)]
pub(super) struct Item {
    pub(super) value: Value,
    /// The members, if it is a list.
    pub(super) members: Vec<Self>,
    /// The keyword or key that it was given under.
    pub(super) label: String,
    /// The name that it was last reached by, such as a module's.
    pub(super) name: String,
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
}

impl Item {
    pub(super) fn unknown() -> Self {
        Value::unknown().into()
    }

    /// `open` is its bracket.
    pub(super) fn list(members: Vec<Self>, open: &str) -> Self {
        let value = Value::joined(members.iter().map(|member| &member.value), " ");
        Self { value, members, name: open.into(), ..Self::default() }
    }

    /// A truth value or a count, which shows nothing of what it was made from.
    pub(super) fn harmless() -> Self {
        Value::from("0").into()
    }

    /// A new temporary file or directory: its path, or a handle that has one.
    pub(super) fn temporary() -> Self {
        Self { name: TEMPORARY.into(), ..Value::from("/tmp/tmp.XXXXXXXX").into() }
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.name == TEMPORARY
    }

    pub(super) fn is_environment(&self) -> bool {
        self.name == "environ"
    }

    pub(super) fn weight(&self) -> usize {
        2 + self.value.text.len() / 32 + self.members.iter().map(Self::weight).sum::<usize>()
    }
}
