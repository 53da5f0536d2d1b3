//! The error of the settings' checked types.

use std::borrow::Cow;

/// Why a value cannot be a setting. It prints as advice for people, whose wording may change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(Cow<'static, str>);

impl InvalidValue {
    pub(crate) fn new(advice: impl Into<Cow<'static, str>>) -> Self {
        Self(advice.into())
    }
}
