//! What must hold for any bytes that reach the command line's parsers.

mod answers;
mod archives;
mod assertions;
pub(crate) mod hook_install;
mod imports;
mod records;
mod runtimes;
mod sandboxes;
mod scratch;
mod settings;
mod wire;

/// A target's name, and a check that panics on a finding.
pub(crate) type Target = (&'static str, fn(&[u8]));

/// Each has its seeds in `fuzz/seeds`.
pub(crate) const TARGETS: &[Target] = &[
    ("agentfile", settings::agentfile),
    ("agro", imports::agro),
    ("cargo_record", records::cargo_record),
    ("catalog", settings::catalog),
    ("check_logs", records::check_logs),
    ("checkpoint", records::checkpoint),
    ("checksums", wire::checksums),
    ("compose", runtimes::compose),
    ("dns", sandboxes::dns),
    ("dotenv", settings::dotenv),
    ("engine", runtimes::engine),
    ("envd", wire::envd),
    ("environment_file", sandboxes::environment_file),
    ("git_config", wire::git_config),
    ("git_settings", sandboxes::git_settings),
    ("keystore", sandboxes::keystore),
    ("kubeconfig", imports::kubeconfig),
    ("kubectl", runtimes::kubectl),
    ("ledger", records::ledger),
    ("listings", answers::listings),
    ("logs", records::logs),
    ("openshell", imports::openshell),
    ("package_managers", answers::package_managers),
    ("registry_pages", wire::registry_pages),
    ("release_archive", archives::release),
    ("request_rules", settings::request_rules),
    ("safety_net", imports::safety_net),
    ("settings", settings::whole),
    ("settings_edit", settings::edit),
    ("signed_object", sandboxes::signed_object),
    ("tool_archive", archives::tool),
    ("urls", wire::urls),
    ("wiring_codex", hook_install::codex),
    ("wiring_hermes", hook_install::hermes),
    ("wiring_json", hook_install::json),
    ("words", wire::words),
];
