//! The catalog's two sections.

use std::fmt;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum CatalogKind {
    Harness,
    #[default]
    Tool,
}

impl fmt::Display for CatalogKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Harness { "harness" } else { "tool" })
    }
}
