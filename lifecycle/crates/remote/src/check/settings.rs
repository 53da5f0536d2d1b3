//! The environment variables that configure a check.

use std::time::Duration;

use anyhow::{Context, Result};
use palisade_http::Url;
use palisade_system::variables;

use crate::UsageError;
use crate::matrix::tag;

pub(super) const INSTALL_URL: &str = "INSTALL_URL";

pub(super) struct Settings {
    pub(super) tag: String,
    pub(super) keep: bool,
    pub(super) image: Option<String>,
    pub(super) poll: Duration,
    /// The time limit for one script.
    pub(super) limit: Duration,
    /// How long the restart test's `settled` mode waits before it writes its marker.
    pub(super) settle: Duration,
    /// The only variables that are sent to the machine.
    pub(super) forwarded: Vec<(&'static str, String)>,
}

impl Settings {
    pub(super) fn read() -> Result<Self> {
        let read = || -> Result<Self> {
            let seconds =
                |name, default| variables::seconds(name).map(|span| span.unwrap_or(Duration::from_secs(default)));
            let mut forwarded = Vec::new();
            for name in [INSTALL_URL, "AGRO_JS_URL"] {
                if let Some(url) = variables::text(name) {
                    url.parse::<Url>().with_context(|| format!("{name} cannot be sent to a machine"))?;
                    forwarded.push((name, url));
                }
            }
            forwarded.extend(variables::text("SANDBOX_IMAGE").map(|image| ("SANDBOX_IMAGE", image)));
            forwarded.extend(variables::switch("MATRIX_OFFLINE")?.then(|| ("MATRIX_OFFLINE", "1".into())));
            Ok(Self {
                tag: tag()?,
                keep: variables::switch("KEEP")?,
                image: variables::text("IMAGE"),
                poll: seconds("POLL_INTERVAL", 15)?,
                limit: seconds("MATRIX_TIMEOUT", 2400)?,
                settle: seconds("MATRIX_SETTLE", 300)?,
                forwarded,
            })
        };
        read().map_err(|error| UsageError(format!("{error:#}")).into())
    }

    pub(super) fn has_installer(&self) -> bool {
        self.forwarded.iter().any(|(name, _)| *name == INSTALL_URL)
    }
}

/// Whether a forwarded variable is a URL with a query, which may be a secret.
pub(super) fn is_signed((name, value): &(&str, String)) -> bool {
    name.ends_with("_URL") && value.contains('?')
}
