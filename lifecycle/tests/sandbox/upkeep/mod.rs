//! The verbs around the sandboxes: upgrades, shared files, workspaces and integrations.

mod gateway;
mod langfuse;
mod openshell;
mod own_repo;
mod upgrade;
mod vendor;
mod workspace;

use std::fs;

use crate::fixture::Fixture;

impl Fixture {
    /// Puts a shell script first on the PATH.
    fn stand_in(&self, name: &str, script: &str) {
        fs::write(self.top().join("script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        // By another process, since a file that this one has had open for writing may not be runnable yet.
        self.host(&format!("install ~/../script ~/../bin/{name}")).ok();
    }

    /// `path` starts at the home.
    #[track_caller]
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home.join(path)).unwrap()
    }
}

#[test]
fn an_agent_may_only_look() {
    let it = Fixture::new(None);
    for (words, is_allowed) in [
        ("update", false),
        ("vendor --force", false),
        ("workspace create --path x", false),
        ("config repo --yes", false),
        ("config langfuse", false),
        ("langfuse disable --host", false),
        ("gateway hermes --host", false),
        ("vendor --dry-run", true),
        ("workspace list", true),
        ("gateway status", true),
    ] {
        let done = it.host(&format!("palisade guard check 'palisade {words}'"));
        assert_eq!(done.status.success(), is_allowed, "{words}: {done:#?}");
    }
}
