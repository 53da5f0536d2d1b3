//! Checks that several targets share.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use palisade_policies::text;

pub(super) fn assert_printable(shown: impl Display) {
    let shown = shown.to_string();
    assert_eq!(text::printable(&shown), shown);
}

/// If `text` is a `T`, that prints as text which reads back and prints the same.
pub(super) fn assert_stable<T: Display + FromStr<Err: Debug>>(text: &str) {
    let Ok(shown) = text.parse::<T>().map(|value| value.to_string()) else { return };
    assert_eq!(shown.parse::<T>().expect("what is printed reads back").to_string(), shown);
}
