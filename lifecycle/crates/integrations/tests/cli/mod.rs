//! The verbs beside the main job: upgrades, shared files, workspaces, tracing and chat bridges.

mod gateway;
mod langfuse;
mod own_repo;
mod upgrade;
mod vendor;
mod workspace;

use crate::support::fixture::Fixture;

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
