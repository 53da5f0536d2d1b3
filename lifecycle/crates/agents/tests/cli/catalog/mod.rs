//! `harness` and `tool`, against a release server, a registry and install scripts that run on loopback.

mod downloads;
mod programs;
mod sandbox;

use std::fs;

use crate::support::fixture::{Done, Fixture, serve};

/// An operator, and a server for the files of `~/www`.
struct Shop {
    it: Fixture,
    origin: String,
}

impl Shop {
    /// `prepare` runs in `~/www`, which holds `program`.
    fn new(user: Option<u32>, prepare: &str) -> Self {
        let it = Fixture::new(user);
        let program = r"printf '#!/bin/sh\necho warning >&2; echo demo 1.0\n' > program; chmod +x program";
        it.host(&format!("mkdir ~/www; cd ~/www; {program}\n{prepare}")).ok();
        let files = it.home.join("www");
        let port = serve("127.0.0.1", move |path| fs::read(files.join(&path[1..])).ok());
        Self { it, origin: format!("http://127.0.0.1:{port}") }
    }

    /// `ORIGIN` in `entries` stands for the server.
    fn catalog(&self, entries: &str) {
        fs::write(self.it.home.join(".palisade/catalog.toml"), entries.replace("ORIGIN", &self.origin)).unwrap();
    }

    fn digest(&self, file: &str) -> String {
        self.it.host(&format!("sha256sum ~/www/{file}")).ok().stdout[..64].to_owned()
    }

    fn run(&self, words: &str) -> Done {
        self.it.host(&format!("palisade {words} --host"))
    }

    #[track_caller]
    fn has(&self, entry: &str, state: &str) {
        let (shelf, id) = entry.split_once(' ').unwrap();
        let done = self.run(&format!("{shelf} status {id} --json"));
        let rows: serde_json::Value = serde_json::from_str(&done.stdout).unwrap();
        assert_eq!(rows[0]["state"], state, "{done:#?}");
        assert_eq!(done.status.success(), matches!(state, "installed" | "external"));
    }

    /// Everything in the prefix but folders and the lock.
    fn files(&self) -> Done {
        self.it.host("cd ~/.local; find . ! -type d ! -name lock | sort | xargs")
    }
}

#[test]
fn an_agent_may_not_install_on_the_host_or_widen_a_list() {
    let it = Fixture::new(None);
    for (words, is_allowed) in [
        ("tool install herdr --host", false),
        ("harness uninstall --host codex", false),
        ("harness install hermes --sandbox a --allow-hosts", false),
        ("tool list --catalog mine.toml", false),
        ("tool install herdr $(cat flags)", false),
        ("tool install herdr", true),
        ("harness list --host", true),
        ("tool install --host --help", true),
    ] {
        let done = it.host(&format!("palisade guard check 'palisade {words}'"));
        assert_eq!(done.status.success(), is_allowed, "{words}: {done:#?}");
    }
}

#[test]
fn what_cannot_be_installed_is_refused_with_the_way_on() {
    let it = Fixture::new(None);
    it.host("palisade tool install herdr").fails().stderr_contains("there is no sandbox yet").stderr_contains("--host");
    it.host("palisade tool install nothing --host").fails().stderr_contains("there are: agent-browser");
    it.host("palisade tool uninstall nothing --host").fails().stderr_contains("there is no tool named nothing");
    it.host("palisade tool install gh --host").fails().stderr_contains("comes with an image");
    it.host("palisade tool install desktop").fails().stderr_contains("for the host only");
    it.host("palisade harness install t3code --host").fails().stderr_contains("npx --yes t3");
    it.host("PALISADE_SANDBOX=docker palisade tool list --host").fails().stderr_contains("on the host only");
    it.host("echo '[tool.x' > ~/.palisade/catalog.toml; palisade tool list")
        .fails()
        .stderr_contains("catalog.toml")
        .stderr_contains("line 1");
    assert!(!it.home.join(".local").exists());
}
