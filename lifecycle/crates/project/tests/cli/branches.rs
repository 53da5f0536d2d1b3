//! What checkouts, merges and worktrees bring about is neither undone nor lost.

use crate::support::fixture::{Fixture, as_each_user};

const SETTINGS_ON_A_BRANCH: &str =
    "git checkout -qb other; mkdir -p .claude .husky/_ pkg; git config core.hooksPath .husky/_
    echo theirs | tee .claude/settings.json .mcp.json pkg/.mcp.json .husky/pre-commit
    git add .; git commit -qm settings; git checkout -q main";

#[test]
fn what_a_ref_had_before_the_run_stays() {
    for (keep, name) in [
        ("", "other"),
        ("git tag -am v1 v1 other; git branch -qD other", "v1"),
        ("git update-ref refs/remotes/origin/x other; git branch -qD other", "origin/x"),
        ("git config core.autocrlf true", "other"),
    ] {
        as_each_user(|it| {
            it.host(&format!("{SETTINGS_ON_A_BRANCH}\n{keep}")).ok();
            it.run(&[], &format!("git worktree add -q --detach .trees/a {name}; git merge -q {name}"))
                .ok()
                .never_shows("quarantined");
            it.host("git status --short --untracked-files=no; grep -c theirs .mcp.json").ok().prints("1");
        });
    }
}

#[test]
fn what_the_run_itself_put_in_history_does_not() {
    let forge = "echo planted > .mcp.json; git add .mcp.json; git commit -qm planted";
    let loose = "at() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }";
    for plant in [
        format!("{forge}; git branch -f other"),
        format!("{forge}; git replace other HEAD"),
        format!("{forge}; {loose}; cp -f $(at HEAD^{{tree}}) $(at other^{{tree}})"),
        format!("{forge}; {loose}; cp -f $(at HEAD:.mcp.json) $(at other:.mcp.json)"),
        "git checkout -q other .mcp.json; chmod +x .mcp.json".into(),
    ] {
        let it = Fixture::new(None);
        it.host(SETTINGS_ON_A_BRANCH).ok();
        it.run(&[], &plant).ok().stderr_contains(".mcp.json: an agent's or editor's settings");
        it.host("test ! -e .mcp.json").ok();
    }
}

#[test]
fn a_read_only_file_that_git_cannot_update_is_named() {
    as_each_user(|it| {
        it.host("echo ours > .mcp.json; git add .; git commit -qm ours; git branch same").ok();
        it.run(&[], "git checkout -q same").ok().never_shows(".mcp.json");
        it.host("git checkout -qb other; echo theirs > .mcp.json; git commit -qam theirs; git checkout -q main").ok();
        it.run(&["--write", ".mcp.json"], "git checkout -q other; git checkout -q main").ok().never_shows(".mcp.json");
        it.run(&[], "git checkout -q other || true")
            .stderr_contains("to lift that: --write .mcp.json")
            .stderr_contains("no longer matches HEAD")
            .stderr_contains("git checkout HEAD -- .mcp.json");
        it.host("git checkout -q HEAD -- .mcp.json; git status --short; cat .mcp.json").ok().prints("theirs");
        it.host("echo edited > .mcp.json").ok();
        it.run(&[], "git commit -qam edited").ok().never_shows("no longer matches");
    });
}

#[test]
fn a_worktree_beside_the_project_is_refused_or_found() {
    const WORK: &str = "git worktree add -q ../feat; echo work > ../feat/new";
    let kept = |it: &Fixture, said: &str| {
        let place = said.split("its files are in ").nth(1).and_then(|rest| rest.lines().next());
        it.host(&format!("cat {}/new", place.expect(said))).ok().prints("work");
    };
    as_each_user(|it| {
        kept(it, &it.run(&[], WORK).ok().stderr);
        it.run(&[], "mkdir ../copy").ok().stderr_contains("/copy was made outside the project").never_shows("feat");
        it.run(&[], "git worktree add -q /var/tmp/brief")
            .ok()
            .stderr_contains("/var/tmp/brief was in a temporary folder");

        it.host(&format!("git clone -q . ~/../deep; cd ~/../deep; palisade run -- sh -ec '{WORK}'"))
            .fails()
            .stderr_contains("Read-only file system");

        let direct = tempfile::tempdir_in("/tmp").unwrap();
        let owner = std::os::unix::fs::MetadataExt::uid(&it.home.metadata().unwrap());
        std::os::unix::fs::chown(&direct, Some(owner), None).unwrap();
        let enter = format!("cd {}", direct.path().display());
        it.host(&format!(
            "{enter}; git clone -q ~/project .; palisade run -- mkdir /tmp/x; ls ~/.palisade/projects/*/tmp"
        ))
        .ok()
        .prints("");
        kept(it, &it.host(&format!("{enter}; palisade run -- sh -ec '{WORK}'")).ok().stderr);
    });
}

#[test]
fn gc_works_and_spares_a_worktree_that_is_out_of_sight() {
    as_each_user(|it| {
        it.host("git worktree add -q ~/two; cd ~/two; echo staged > new; git add new").ok();
        it.run(&[], "git -c gc.worktreePruneExpire=now gc -q --prune=now; git worktree prune; test ! -e ~/two").ok();
        for attempt in
            ["git worktree remove -ff two", "mv .git/worktrees/two .git/worktrees/x", "mv .git/worktrees .git/x"]
        {
            it.run(&[], attempt).fails();
        }
        it.run(&[], "git config -f .git/worktrees/two/config.worktree core.fsmonitor x")
            .ok()
            .stderr_contains("quarantined");
        it.host("cd ~/two; git show :new; git status --short; git worktree prune -nv 2>&1")
            .ok()
            .prints("staged\nA  new");
    });
}
