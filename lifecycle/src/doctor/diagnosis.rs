//! One line of `palisade doctor`'s report.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Health {
    Ok,
    /// Worth knowing, but nothing that was set up is broken.
    Note,
    Problem,
}

#[derive(Serialize)]
pub(crate) struct Diagnosis {
    pub(crate) subject: String,
    pub(crate) status: Health,
    pub(crate) message: String,
    pub(crate) fix: Option<String>,
}

/// What is wrong, and its fix.
pub(crate) type Fault = (String, String);

pub(crate) fn healthy(subject: &str, message: impl Into<String>) -> Diagnosis {
    Diagnosis { subject: subject.into(), status: Health::Ok, message: message.into(), fix: None }
}

pub(crate) fn faulty(subject: &str, status: Health, (message, fix): Fault) -> Diagnosis {
    Diagnosis { subject: subject.into(), status, message, fix: Some(fix) }
}
