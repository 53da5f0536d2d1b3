use std::fs;

use super::*;
use crate::guard::Level;

fn sources(user: &[u8], project: &[u8]) -> (tempfile::TempDir, Sources) {
    let scratch = tempfile::tempdir().unwrap();
    let [user_file, project_file] = [("user.toml", user), ("project.toml", project)].map(|(name, content)| {
        fs::write(scratch.path().join(name), content).unwrap();
        scratch.path().join(name)
    });
    let trusted = vec![scratch.path().join("absent.toml"), user_file];
    (
        scratch,
        Sources {
            trusted,
            project: Some(ProjectFiles { files: vec![project_file], ..ProjectFiles::default() }),
            ..Sources::default()
        },
    )
}

fn load(user: &str, project: &str) -> Loaded<Settings> {
    sources(user.as_bytes(), project.as_bytes()).1.load(Settings::default())
}

const EVERYTHING: &str = r#"version = 1
name = "demo"
runtime = "docker"
containerName = "box"
checkout = "/srv/code"
timezone = "UTC"
composeOverrides = ["extra.yml"]
acknowledge = ["sandbox.privileged"]

[git]
userName = "Operator"

[storage]
homePath = "/srv/home"

[limits]
cpus = 1.5
memory = "2G"

[langfuse]
enabled = true

[image]
ref = "debian"

[guard]
level = "strict"

[journal]
skip = ["data"]
required = false

[access]
egress = "open"
egressDefaults = false
egressAllow = ["a.example"]
egressDeny = ["b.example"]
allowAddresses = ["127.0.0.0/8"]
credentials = ["API_TOKEN=a.example"]
requestAllow = ["read-only a.example"]
requestDeny = ["push c.example"]
upstreamCa = ["~/root.pem"]
expose = ["~/.aws"]
write = ["../other"]
env = ["API_TOKEN"]
publish = [3000]
hostPorts = [5432]
ssh = true
sshPort = 2200
sshPasswordAuth = true
sshAuthorizedKeys = "ssh-ed25519 AAAA"
dockerSocket = true
nestedNamespaces = true
"#;

#[test]
fn a_file_is_written_as_it_was_read() {
    assert_eq!(toml::to_string(&load(EVERYTHING, "").settings).unwrap(), EVERYTHING);
}

#[test]
fn a_project_only_tightens() {
    let loaded = load("", EVERYTHING);
    let tightened = "guard.level = 'strict'\naccess = { egressDefaults = false, egressDeny = ['b.example'], requestDeny = ['push c.example'] }";
    assert_eq!(loaded.settings, load(tightened, "").settings);
    assert_eq!(
        loaded.untrusted.join(" "),
        "name runtime containerName checkout timezone composeOverrides acknowledge git.userName storage.homePath \
         limits.cpus limits.memory langfuse.enabled image.ref journal.skip journal.required \
         access.egress access.egressAllow access.allowAddresses access.credentials access.requestAllow \
         access.upstreamCa access.expose access.write access.env \
         access.publish access.hostPorts access.ssh access.sshPort access.sshPasswordAuth access.sshAuthorizedKeys \
         access.dockerSocket access.nestedNamespaces"
    );
    assert_eq!(load(EVERYTHING, "access.egressDefaults = true").untrusted, ["access.egressDefaults"]);
}

#[test]
fn only_the_operator_bounds_the_journal() {
    assert_eq!(load("", "").settings.journal.bound(), Some(10 << 30));
    assert_eq!(load("journal.maxSize = '0'", "").settings.journal.bound(), None);
    let loaded = load("journal.maxSize = '1G'", "journal.maxSize = '6M'");
    assert_eq!(loaded.settings.journal.bound(), Some(1 << 30));
    assert!(loaded.problems[0].to_string().contains("project.toml: journal.maxSize limits all projects"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n"));
    assert_eq!(load(&saved, "").settings, load(EVERYTHING, "").settings);
}

#[test]
fn mistakes_name_file_and_line() {
    for (text, expected) in [
        ("version = 1\n[gaurd]\n", "user.toml:2: unknown field `gaurd`"),
        ("[access]\n\negresDeny = []\n", "user.toml:3: unknown field `egresDeny`"),
        ("version = 2\n", "user.toml:1: this palisade reads version 1"),
        ("[access]\npublish = [0]\n", "user.toml:2: "),
        ("[access]\nallowAddresses = ['ten']\n", "user.toml:2: "),
    ] {
        let problem = load(text, "").problems[0].to_string();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_mistake_in_another_table_costs_the_hook_nothing() {
    let text = format!("{EVERYTHING}misspelt = 1\n");
    let loaded = sources(text.as_bytes(), b"").1.load_guard();
    assert_eq!((loaded.settings.level, loaded.problems), (Some(Level::Strict), Vec::new()));
}
