//! Why a machine has no broker, and what follows from that.

use anyhow::{Result, ensure};
use palisade_policies::settings::JournalSettings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    OldKernel,
    /// A process can have only one seccomp listener above it.
    Intercepted,
    Forbidden,
    EngineElsewhere,
    NotLinux,
}

impl Absence {
    pub fn cause(self) -> &'static str {
        match self {
            Self::OldKernel => "the journal needs Linux 5.19 or later",
            Self::Intercepted => "another program, such as WSL2's init, already intercepts system calls here",
            Self::Forbidden => "this system does not let Palisade intercept system calls",
            Self::EngineElsewhere => "the engine runs in a virtual machine, as Docker Desktop does, or on another host",
            Self::NotLinux => "the journal needs Linux",
        }
    }

    /// How to get the journal.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::OldKernel => NEWER_KERNEL,
            Self::Intercepted => {
                "On WSL2, set networkingMode=NAT in .wslconfig, and run `wsl --shutdown`. Elsewhere, run palisade \
                 outside that program."
            }
            Self::Forbidden => "Run palisade outside the container or sandbox that forbids it.",
            Self::EngineElsewhere => "Use the native runtime, Podman, or a Docker Engine that runs on this machine.",
            Self::NotLinux => "Run palisade inside a Linux virtual machine.",
        }
    }

    /// Refuses a sandbox, unless the operator has chosen to go without the journal. Then it gives the notice for its start.
    pub fn permit(self, settings: &JournalSettings) -> Result<String> {
        let (cause, remedy) = (self.cause(), self.remedy());
        ensure!(
            !settings.is_required(),
            "the sandbox was not started: it would have no journal, because {cause}.\n{remedy}\n\
             Without the journal, a sandbox can destroy uncommitted work, and create git hooks that run on this machine. \
             To accept that, add --allow-no-journal to `run` or `sandbox install`. For an existing sandbox: \
             palisade config set journal.required false --sandbox NAME"
        );
        Ok(format!(
            "there is no journal in this sandbox, because {cause}. So `palisade undo` has only what the agent's hook \
             sees, and nothing is held: existing git hooks and agent settings are read-only, but new ones and git \
             settings reach this machine. The exit message names those"
        ))
    }
}

/// For the two common machines that have Linux 5.15.
pub const NEWER_KERNEL: &str = "Install a newer kernel. On Ubuntu 22.04: sudo apt install linux-generic-hwe-22.04, and \
    reboot. On WSL2: wsl --update.";
