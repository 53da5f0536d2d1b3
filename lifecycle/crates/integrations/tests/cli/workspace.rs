//! `workspace`, with real git.

use serde_json::json;

use crate::support::fixture::{Fixture, SECRET};

#[test]
fn a_workspace_is_cloned_whole_or_not_at_all_and_is_a_project() {
    let it = Fixture::new(None);
    // AGRO's address is turned to the local repository, so that the default is tried and never contacted.
    it.host(
        "git config --global url.$HOME/project.insteadOf https://github.com/mifunedev/agro.git
         git tag v1; echo two > README; git commit -qam two; git init -qb main ~/other; git -C ~/other commit -qm other --allow-empty",
    )
    .ok();
    it.host("palisade workspace list").ok().prints("").stderr_contains("palisade workspace create");
    for (words, said) in [
        ("--ref nowhere", "nowhere"),
        ("--path ~/deep/er --ref nowhere", "nowhere"),
        ("--repo ~/nothing", "cannot clone"),
        ("--repo https://me:hunter2@repo.invalid/x", "holds a login"),
        ("Upper", "lower-case"),
        ("a --path b", "cannot be used with"),
        ("--path ~/.palisade", "own state"),
        ("--path ~/.ssh", "is in use"),
    ] {
        it.host(&format!("palisade workspace create {words}")).fails().stderr_contains(said).never_shows("hunter2");
    }
    it.host("ls -A ~ ~/.palisade | grep -e deep -e clone -e workspaces").prints("");

    let root = |name: &str| it.home.join(".palisade/workspaces").join(name);
    let create = |words: &str| it.host(&format!("palisade workspace create --json {words}")).ok().json();
    assert_eq!(create("--ref v1"), json!({"name": "harness", "root": root("harness"), "action": "cloned"}));
    assert_eq!(create("--ref main")["action"], "reused");
    assert_eq!(it.read(".palisade/workspaces/harness/README"), "one\n");
    it.host("mkdir ~/empty; cd ~/empty; palisade workspace create --path . --json; grep -x two README")
        .ok()
        .stdout_contains("\"name\": null");
    it.host("palisade config set workspace.repo ~/other; palisade workspace create acme; mkdir ~/.palisade/workspaces/plain").ok();
    it.host("git -C ~/.palisade/workspaces/acme log --format=%s").prints("other");
    assert_eq!(
        it.host("palisade workspace list --json").json(),
        json!([{"name": "acme", "root": root("acme"), "default": false}, {"name": "harness", "root": root("harness"), "default": true}])
    );

    it.host(&format!(
        "echo KEY={SECRET} > ~/.palisade/.env; cd ~/.palisade/workspaces/harness
         palisade run -- sh -c 'echo new > file; palisade guard check \"echo > file\" && ls -A ../.. ..; cat ../../.env'; cat file"
    ))
    .fails()
    .never_shows(SECRET)
    .never_shows("acme")
    .stdout_contains("harness");
    assert_eq!(it.read(".palisade/workspaces/harness/file"), "new\n");
    it.host("cd ~/.palisade/workspaces; palisade run -- true").fails().stderr_contains("own state");
}
