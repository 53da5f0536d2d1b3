//! The restrictions on every container that Palisade starts, with a renderer for each way to start one.
//!
//! No container keeps a capability that is not named here, and none can gain a privilege. Neither can be switched off.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Hardening {
    pub read_only_root: bool,
    /// Added back after all are dropped.
    pub capabilities: &'static [&'static str],
    /// Turns SELinux's separation off. The other way to read the operator's files would be to relabel them.
    pub disables_labels: bool,
}

impl Hardening {
    /// For a container that runs only this program.
    pub const READ_ONLY: Self = Self { read_only_root: true, capabilities: &[], disables_labels: false };
    /// For one whose image expects to write its own files.
    pub const WRITABLE: Self = Self { read_only_root: false, ..Self::READ_ONLY };

    pub const DROPPED_CAPABILITIES: &str = "ALL";

    /// For Compose's `security_opt`.
    pub fn security_options(self) -> Vec<&'static str> {
        ["no-new-privileges:true"].into_iter().chain(self.disables_labels.then_some("label=disable")).collect()
    }

    /// For `run` and `create` of Docker and Podman.
    pub fn engine_flags(self) -> Vec<String> {
        let mut flags = vec![format!("--cap-drop={}", Self::DROPPED_CAPABILITIES)];
        flags.extend(self.capabilities.iter().map(|name| format!("--cap-add={name}")));
        // Podman 3 refuses Compose's spelling.
        flags.push("--security-opt=no-new-privileges".into());
        flags.extend(self.disables_labels.then(|| "--security-opt=label=disable".into()));
        flags.extend(self.read_only_root.then(|| "--read-only".into()));
        flags
    }

    /// For a container of a pod.
    pub fn security_context(self) -> Value {
        let mut context =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": [Self::DROPPED_CAPABILITIES]}});
        if !self.capabilities.is_empty() {
            context["capabilities"]["add"] = json!(self.capabilities);
        }
        if self.read_only_root {
            context["readOnlyRootFilesystem"] = true.into();
        }
        context
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_the_loosest_drops_capabilities_and_forbids_new_privileges() {
        let loosest = Hardening { read_only_root: false, capabilities: &["CHOWN"], disables_labels: true };
        assert_eq!(
            loosest.engine_flags().join(" "),
            "--cap-drop=ALL --cap-add=CHOWN --security-opt=no-new-privileges --security-opt=label=disable"
        );
        assert_eq!(
            loosest.security_context(),
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["CHOWN"]}})
        );
    }

    #[test]
    fn a_read_only_root_reaches_every_renderer() {
        assert!(Hardening::READ_ONLY.engine_flags().contains(&"--read-only".into()));
        assert_eq!(Hardening::READ_ONLY.security_context()["readOnlyRootFilesystem"], true);
    }
}
