//! The checks that we ship, and the operator's own.

use std::path::Path;

use anyhow::Result;
use palisade_policies::text;

use crate::UsageError;

pub(super) const COMMON: &str = include_str!("../../data/checks/common.sh");
const FRESH_INSTALL: &str = include_str!("../../data/checks/fresh-install.sh");
const MATRIX: &str = include_str!("../../data/checks/palisade-rows.sh");
const CGROUP_PROBE: &str = include_str!("../../data/checks/cg-probe.sh");
const RESTART: &str = include_str!("../../data/checks/restart.sh");

pub(super) const FIRST_SHELL_ROW: &str = "R13-time-to-shell";
pub(super) const RESTART_ROW: &str = "R08-vm-restart";
const FRESH_INSTALL_ROWS: [&str; 4] =
    ["F1-new-login-shell", "F2-new-interactive-shell", "F3-absolute-path", "F4-empty-environment"];
const MATRIX_ROWS: [&str; 14] = [
    "R01-docker",
    "R02-workspace",
    "R02b-noninteractive-cli",
    "R03-docker-engine-host",
    "R04-cgroup-delegation",
    "R05-sandbox-boot",
    "R06-systemd",
    "R07-container-restart",
    "R12-egress-tls",
    FIRST_SHELL_ROW,
    "R14-hermes-install",
    "R15-hermes-host-install",
    "R16-verify-native",
    "R17-verify-sandbox",
];

pub(super) struct Script {
    /// For the log's name.
    pub(super) name: String,
    pub(super) text: String,
    /// The rows that it must report.
    pub(super) rows: &'static [&'static str],
    pub(super) installs_palisade: bool,
}

impl Script {
    /// `fresh-install` and `checks/fresh-install.sh` name a shipped check. `./checks/fresh-install.sh` is a file.
    pub(super) fn find(wanted: &Path) -> Result<Self> {
        let spelt = wanted.to_string_lossy();
        let short = spelt.strip_prefix("checks/").unwrap_or(&spelt);
        match short.strip_suffix(".sh").unwrap_or(short) {
            name @ "fresh-install" => Ok(Self::shipped(name, FRESH_INSTALL, &FRESH_INSTALL_ROWS)),
            name @ ("palisade-rows" | "agro-rows") => Ok(Self::shipped(name, MATRIX, &MATRIX_ROWS)),
            name @ "cg-probe" => Ok(Self::shipped(name, CGROUP_PROBE, &[])),
            _ => Self::load(wanted),
        }
    }

    pub(super) fn restart(mode: &str) -> Self {
        Self::shipped(&format!("restart-{mode}"), RESTART, &[])
    }

    fn shipped(name: &str, text: &str, rows: &'static [&str]) -> Self {
        Self { name: name.into(), text: text.into(), rows, installs_palisade: true }
    }

    fn load(path: &Path) -> Result<Self> {
        let text = text::read(path, 1024 * 1024).map_err(|error| {
            let shipped = "fresh-install, palisade-rows and cg-probe";
            UsageError(format!("cannot read the check {}: {error}; the shipped checks are {shipped}", path.display()))
        })?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.chars().take(80).map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
        Ok(Self { name, text: text.replace("\r\n", "\n"), rows: &[], installs_palisade: false })
    }

    /// Whether the rows that are run from outside follow it.
    pub(super) fn is_matrix(&self) -> bool {
        matches!(self.name.as_str(), "palisade-rows" | "agro-rows")
    }

    pub(super) fn is_destructive(&self) -> bool {
        self.name == "cg-probe"
    }
}
